"""What a dose engine is asked for."""

from collections.abc import Callable

from attrs import field, frozen

from steadybeam.core.values.dose import Dose
from steadybeam.core.values.grid import Array, Grid, Volume
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Plan
from steadybeam.core.values.scenarios import NOMINAL, Scenario


@frozen(eq=False)
class DoseRequest:
    """An engine with no statistical noise ignores the fields from `seed` to `focus`."""

    spr: Volume  # stopping-power ratios; there is air around it
    machine: Machine
    plan: Plan
    grid: Grid  # fixed to the patient
    scenarios: tuple[Scenario, ...] = (NOMINAL,)
    seed: int = 0
    uncertainty_percent: float = 1.0  # stop at this mean uncertainty of a voxel in the focus...
    protons: int | None = None  # ...or after this many primaries in each scenario
    focus: Array | None = field(default=None, repr=False)  # flat voxel indices; None is above half the maximum
    let: bool = False  # whether the first scenario's LET is wanted, if the engine has it
    # To save time, an engine may stop a scenario at an uncertainty of up to `rough_percent` if its dose `suffices`.
    rough_percent: float = 0.0
    suffices: Callable[[Dose], bool] = field(default=bool, repr=False)
