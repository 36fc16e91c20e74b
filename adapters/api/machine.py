"""`machine import` and `machine fit`."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from attrs import evolve

from steadybeam.adapters.dicom import read_delivery, read_plan
from steadybeam.adapters.files.machines import load_machine
from steadybeam.core.commissioning.checks import check_geometry
from steadybeam.core.commissioning.delivery import united, with_default_min_mu
from steadybeam.core.commissioning.fit import commission
from steadybeam.core.commissioning.residuals import Commissioning, Criteria
from steadybeam.core.compute import threads as thread_pool
from steadybeam.core.contracts.options import structure
from steadybeam.core.contracts.protocols import Progress, silent
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.errors import require
from steadybeam.core.physics.tank import Tank
from steadybeam.core.values.machine import Delivery, Machine, RangeShifter
from steadybeam.core.values.measurements import Measurements

PlanDelivery = str | Path | tuple[str, Delivery]


def import_machine(
    source: str | Path | Machine, plans: Iterable[PlanDelivery] = (), *, name: str | None = None
) -> Machine:
    """A machine, with the name and delivery limits that the clinic's own plans show to be deliverable.

    Each plan is an RT Ion Plan file, or a machine name with a `Delivery`. `name` overrides theirs.
    """
    machine = load_machine(source)
    found = [_delivery_of(plan, machine) for plan in plans]
    names = sorted({plan_name for plan_name, _ in found} - {""})
    require(
        name or len(names) < 2,
        f"The plans are for different machines: {', '.join(names)}. If their beams are matched, choose with --name.",
    )
    name = name or next(iter(names), machine.name)
    require(
        not machine.generic or name == machine.name,
        "The generic beam matches no clinic, and cannot take a clinic's name. Start from a BDL, or use 'machine fit'.",
    )
    delivery = united(machine, [delivery for _, delivery in found]) if found else machine.delivery
    return load_machine(evolve(machine, name=name, delivery=delivery))


def fit_machine(
    measured: Measurements,
    *,
    name: str,
    nozzle_mm: float,
    sad_mm: tuple[float, float],
    range_shifters: Sequence[RangeShifter] = (),
    engine: str = "mc-lite",
    protons: int = 200_000,
    criteria: Mapping[str, float] | None = None,
    threads: int | None = None,
    registry: Registry | None = None,
    progress: Progress = silent,
) -> Commissioning:
    """The machine with which `engine` reproduces the measurements, and its residuals against each of them.

    `nozzle_mm` and `sad_mm` run from the isocentre to the nozzle's exit, and to the magnets that scan X and Y.
    `protons` are simulated for each curve. `criteria` changes the fitted range and the tolerances.
    """
    check_geometry(name, nozzle_mm, sad_mm, range_shifters)
    require(protons >= 10_000, f"{protons:,} protons give curves too noisy to fit. Use at least 10,000.")
    require(threads is None or threads > 0, "--threads must be at least 1.")
    tank = Tank((registry or Registry.discover()).create("engine", engine), measured.surface_mm, protons)
    with thread_pool(threads):
        limits = structure(criteria or {}, Criteria, "the criteria")
        result = commission(measured, tank, name, nozzle_mm, sad_mm, progress, limits)
    machine = load_machine(evolve(result.machine, range_shifters=tuple(range_shifters)))
    provenance: dict[str, Any] = {"steadybeam": version("steadybeam"), "engine": engine, "protons": protons}
    provenance |= {"chamber_radius_mm": measured.chamber_radius_mm, "surface_mm": measured.surface_mm}
    return evolve(result, machine=with_default_min_mu(machine), provenance=provenance)


def _delivery_of(plan: PlanDelivery, machine: Machine) -> tuple[str, Delivery]:
    if isinstance(plan, tuple):
        return plan

    for beam in read_plan(Path(plan)).beams:
        differ = machine.other_distances(beam)
        require(machine.generic or not differ, f"'{plan}': {differ} Give plans that were made for this machine.")
    return read_delivery(Path(plan))
