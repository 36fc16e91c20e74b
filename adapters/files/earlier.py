"""What `plan --from` goes on from: a result's folder, or the checkpoint of a run that was interrupted."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from attrs import evolve

from steadybeam.adapters.dicom.identity import completed
from steadybeam.adapters.dicom.plan import read_plan
from steadybeam.adapters.dicom.plan_export import write_plan
from steadybeam.adapters.disk.output import resolved
from steadybeam.adapters.disk.resumable import digest, read_keys, replacing
from steadybeam.core.compute import meanwhile
from steadybeam.core.contracts.config import Settings, with_optional_goals
from steadybeam.core.contracts.options import structure
from steadybeam.core.contracts.sections import BeamSettings
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.values.case import Case
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.scene import TARGET

OF_THE_PATIENT = ("rois", "derived", "overrides", "prescription", "targets")  # these outlast a change of preset


def read_earlier(folder: Path, stated: Settings, on_top: bool) -> tuple[Plan, dict[str, Any]]:
    """A plan, and those of its settings that still hold beside the `stated` ones. A checkpoint has none."""
    finished = (folder / "RP.dcm").is_file()
    path = folder / "RP.dcm" if finished else checkpoint_of(folder)
    require(path.is_file(), f"'{folder}' holds no RP.dcm, and no run into it was interrupted. Give a plan's folder.")
    require(
        on_top or stated.keys() & {"prescription", "targets"} or not (folder / "RD_sum.dcm").exists(),
        f"The prescription of '{folder}' includes a dose that was given before. Give --on-top-of again, or a new one.",
    )
    plan, summary = read_plan(path), folder / "summary.json"
    angles = {(beam.gantry_deg, beam.couch_deg) for beam in plan.beams}
    named = stated.get("beams", ())
    beams = () if isinstance(named, str) else structure(named, tuple[BeamSettings, ...], "the setting 'beams'")
    unchanged = not beams or angles == {(b.gantry_deg % 360, b.couch_deg % 360) for b in beams}
    require(unchanged, f"--from keeps the beams of '{folder}', and the settings give others. Leave out one of the two.")
    settings = _inherited(read_keys(summary, "config", versioned=False)["config"], stated) if summary.exists() else {}
    return plan, settings


def _inherited(settings: dict[str, Any], stated: Settings) -> dict[str, Any]:
    if "couch" not in settings and settings["ignored_wet_mm"] == 8:  # the default of 0.1.0, and no choice
        del settings["ignored_wet_mm"]
    if settings.get("targets") or "targets" in stated:  # these say what the target is, and its dose
        settings["rois"].pop(TARGET, None)
        del settings["prescription"]["dose_gy"]
    if "targets" in stated:
        settings.pop("targets", None)
    if "preset" in stated:
        return {key: settings[key] for key in OF_THE_PATIENT if settings.get(key)}
    return with_optional_goals(settings) | {"threads": None, "device": "auto"}


def checkpoint_of(out: Path) -> Path:
    """In the user's cache folder, since an output appears whole or not at all."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "steadybeam" / f"{digest(str(resolved(out)))}.dcm"


@contextmanager
def checkpoints(out: Path, case: Case, machine: Machine) -> Iterator[Callable[[Plan], None]]:
    """A function that keeps a plan, with no word of the patient. The file stays only if the run is interrupted."""
    path, nameless = checkpoint_of(out), evolve(case, identity={})
    resumed, identity = path.exists(), meanwhile(lambda: completed(nameless))

    def keep(plan: Plan) -> None:
        with suppress(OSError, SteadybeamError), replacing(path) as staged:
            write_plan(staged, plan, evolve(nameless, identity=identity()), machine)

    try:
        yield keep
    except SteadybeamError:
        if not resumed:  # a mistake in the command must not cost the interrupted run
            path.unlink(missing_ok=True)
        raise
    path.unlink(missing_ok=True)
