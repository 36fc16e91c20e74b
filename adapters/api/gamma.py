"""The gamma index between two doses, once it is certain that they are of one kind."""

import math
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from steadybeam.adapters.dicom.dose import StoredDose, read_stored_dose
from steadybeam.adapters.dicom.dose_export import write_gamma
from steadybeam.adapters.disk.output import new_file
from steadybeam.core import compute
from steadybeam.core.analysis import gamma as analysis
from steadybeam.core.errors import require
from steadybeam.core.values.case import Roi
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.grid import Volume

FORMAT_VERSION = 1


@frozen(eq=False)
class Comparison:
    gamma: analysis.Gamma
    reference: StoredDose  # as compared
    notes: tuple[str, ...]  # each conversion, and whatever else the rate depends on

    def summary(self) -> dict[str, Any]:
        """What `steadybeam gamma --json` prints."""
        names = "pass_percent points points_outside mean criteria dose_percent distance_mm cutoff_percent local"
        facts = {name: getattr(self.gamma, name) for name in (*names.split(), "normalisation_gy", "max_gamma")}
        return {"version": FORMAT_VERSION, **facts, "notes": list(self.notes)}


def gamma(
    reference: Dose | StoredDose | Path | str,
    evaluated: Dose | StoredDose | Path | str,
    *,
    roi: Roi | None = None,
    rbe: float | None = None,
    fractions: int | None = None,
    scale: float | None = None,
    same_frame: bool = False,
    threads: int | None = None,
    **criteria: Any,
) -> Comparison:
    """Compare two doses, in memory or in RT Dose files, at the reference's voxels: all of them, or those in `roi`.

    The `criteria` are `dose_percent` (3), `distance_mm` (3), `cutoff_percent` (10), `local` and `normalisation_gy`.
    Doses of different kinds are refused unless the conversion is stated. `rbe` multiplies a physical dose that meets
    an RBE-weighted one, `fractions` multiplies a fraction's dose that meets a course's, and `scale` multiplies the
    evaluated dose. `same_frame` vouches that two frames of reference have the same coordinates.
    """
    for name, value in {"rbe": rbe, "fractions": fractions, "scale": scale, "threads": threads}.items():
        require(value is None or 0 < value < math.inf, f"--{name} must be a positive number, not {value}.")
    doses = {"reference": _absolute(reference), "evaluated": _absolute(evaluated)}
    require(
        same_frame or len({dose.frame_of_reference for dose in doses.values()} - {""}) < 2,
        "The doses are in different frames of reference. Give two doses on one CT or, if their coordinates do "
        "agree, --same-frame.",
    )
    notes = []
    for which, factor, why in _conversions(doses, rbe, fractions, scale):
        volume = doses[which].volume
        doses[which] = evolve(doses[which], volume=Volume(volume.grid, volume.values * float(factor)))
        notes.append(f"The {which} dose was multiplied by {factor:g} ({why}).")
    if roi:
        require(roi.coverage, f"ROI '{roi.name}' has no volume. Name another.")
        notes.append(f"Only voxels inside '{roi.name}' count.")
    with compute.threads(threads):
        within = roi.coverage if roi else None
        found = analysis.gamma(doses["reference"].volume, doses["evaluated"].volume, within=within, **criteria)
    require(found.points_outside < found.points, "The two grids do not overlap. Give two doses of one region.")
    if found.points_outside:
        notes.append(f"{found.points_outside:,} of the points lie beyond the evaluated grid, and stay in the count.")
    return Comparison(found, doses["reference"], tuple(notes))


def _absolute(source: Dose | StoredDose | Path | str) -> StoredDose:
    if isinstance(source, Dose):
        return StoredDose.of(source)
    if isinstance(source, StoredDose):
        return source.absolute("A stored dose")
    return read_stored_dose(Path(source)).absolute(f"'{source}'")


def _conversions(
    doses: dict[str, StoredDose], rbe: float | None, fractions: int | None, scale: float | None
) -> list[tuple[str, float, str]]:
    """Which dose to multiply, by what, and why. Every mismatch that lacks its conversion is named at once."""
    steps, refusals = [("evaluated", scale, "--scale")] if scale else [], []
    physical = [which for which, dose in doses.items() if dose.dose_type == "PHYSICAL"]
    if len(physical) == 1 and rbe:
        steps.append((physical[0], rbe, "RBE"))
    elif len(physical) == 1:
        refusals.append(
            f"The {physical[0]} dose is physical (DoseType PHYSICAL) and the other is RBE-weighted (EFFECTIVE). "
            "Give --rbe 1.1 to weight the physical one, or --rbe 1 if it is weighted already."
        )
    parts, spans = zip(*((dose.part, dose.span) for dose in doses.values()), strict=True)
    shorter = min(doses, key=lambda which: doses[which].span)
    stated = "DoseSummationType " + " against ".join(dose.summation or "empty" for dose in doses.values())
    if spans[0] != spans[1] and fractions:
        steps.append((shorter, fractions, "fractions"))
    elif spans[0] != spans[1]:
        refusals.append(
            f"The {shorter} dose may be for one fraction and the other for the course ({stated}). "
            f"Give --fractions N to multiply the {shorter} dose by N, or --fractions 1 if both span the same."
        )
    if parts[0] != parts[1] and not scale:
        refusals.append(
            f"The doses sum different parts of a plan ({stated}). Export the same part for both or, if they are "
            "the same, as with a plan of one beam, give --scale 1."
        )
    require(not refusals, " ".join(refusals))
    return steps


def check_map(path: Path) -> None:
    require(path.suffix.lower() in (".dcm", ".png"), f"A map is a .dcm or a .png file, not '{path.name}'. Rename it.")
    require(not path.exists(), f"'{path}' already exists. Choose another --map, or move it away.")


def save_map(comparison: Comparison, path: Path | str) -> None:
    """A new `.dcm`, an RT Dose in relative units to lay over the CT, or a new `.png` of three planes."""
    check_map(path := Path(path))
    if path.suffix.lower() == ".dcm":
        write_gamma(path, comparison.gamma.map, comparison.reference, comparison.gamma.criteria)
        return
    from steadybeam.adapters.report.gamma import gamma_figure

    with new_file(path) as staging:
        gamma_figure(comparison.gamma, comparison.reference.volume, comparison.notes).savefig(staging, dpi=130)
