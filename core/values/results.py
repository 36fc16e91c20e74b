"""What the jobs return. Doses are Gy(RBE) for the course."""

from collections.abc import Mapping
from enum import Enum

import numpy as np
from attrs import field, frozen

from steadybeam.core.values.dose import Dose
from steadybeam.core.values.goals import Goal
from steadybeam.core.values.grid import Array, Grid, Volume
from steadybeam.core.values.scenarios import Scenario

KEPT_VOXELS = 60_000_000  # of all scenarios' doses together


ACCUMULATED = "accumulated"  # the mean of all images' nominal doses, on the reference anatomy
EXTREMES = ("lowest", "highest")  # the views of a voxel's dose over all scenarios


class Status(Enum):
    CONVERGED = "converged"
    ITERATION_LIMIT = "stopped at the iteration limit"
    STALLED = "stopped because no step improved the plan"
    INFEASIBLE = "could not meet the constraints"


@frozen(eq=False)
class Solution:
    weights: Array = field(repr=False)
    status: Status
    objective: tuple[float, ...] = field(repr=False)  # after each iteration
    violation: tuple[float, ...] = field(repr=False)  # the largest breach of a constraint after each iteration
    state: object = field(default=None, repr=False)  # the solver's own, such as multipliers, for a warm start

    @property
    def iterations(self) -> int:
        return len(self.objective)


@frozen(eq=False)
class ScenarioDoses:
    """A dose for each scenario, in a box on the dose grid's lattice."""

    grid: Grid
    scenarios: tuple[Scenario, ...]
    gy: Array = field(repr=False)  # [scenario, x, y, z]

    def volume(self, scenario: int) -> Volume:
        return Volume(self.grid, self.gy[scenario].astype(np.float32))

    def at(self, points_mm: Array) -> Array:
        """`[scenario, point]`; NaN beyond the box."""
        low, high = self.grid.bounds_mm
        values = np.array([self.volume(scenario).at(points_mm) for scenario in range(len(self.gy))])
        return np.where(((points_mm >= low) & (points_mm <= high)).all(1), values, np.float32(np.nan))


def coarsened(box: Grid, scenarios: int) -> Grid:
    """The grid on which so many scenarios' doses are kept: the box itself, or larger voxels if it has too many."""
    coarser = (box.size * scenarios / KEPT_VOXELS) ** (1 / 3)
    return box if coarser <= 1 else box.respaced(coarser * float(np.cbrt(1000 * box.voxel_cc)))


@frozen(eq=False)
class Prediction:
    """The doses that the mimicker follows."""

    doses: ScenarioDoses
    source: str  # the predictors' names, or where the doses came from
    notes: tuple[str, ...] = ()


@frozen
class Verdict:
    goal: Goal
    value: float  # in the goal's unit, in the scenario that is worst for it
    scenario: Scenario
    error: float = 0.0  # the standard uncertainty of the value, by Monte Carlo noise

    @property
    def where(self) -> str:
        return f"voxel-wise {self.goal.view}" if self.goal.voxelwise else self.scenario.label

    @property
    def met(self) -> bool:
        return self.value >= self.goal.limit if self.goal.at_least else self.value <= self.goal.limit


@frozen(eq=False)
class Dvh:
    """Cumulative: `volume_percent[i]` of the region gets `dose_gy[i]` or more; linear in between."""

    dose_gy: Array = field(repr=False)
    volume_percent: Array = field(repr=False)
    volume_cc: float
    mean_gy: float
    coldest: tuple[int, float] = (0, 0.0)  # a voxel's flat index and dose
    hottest: tuple[int, float] = (0, 0.0)


Dvhs = Mapping[str, tuple[Dvh, ...]]  # for each structure, one for each scenario


@frozen(eq=False)
class Evaluation:
    """A plan's dose in every scenario, by the verifying engine."""

    engine: str
    nominal: Dose
    doses: ScenarioDoses  # float16, around the irradiated region: for pictures, not for statistics
    dvhs: Dvhs
    verdicts: tuple[Verdict, ...]
    protons: tuple[int, ...]  # for each scenario
    uncertainty_percent: tuple[float, ...]
    extremes: Mapping[str, Volume]  # each voxel's `lowest` and `highest` dose of any scenario
    views: Mapping[str, Dvhs]  # the histograms of those by the same names, and of any variable RBE or LET
    more: Mapping[str, Volume] = field(factory=dict)  # any nominal variable-RBE dose, and any that is `ACCUMULATED`

    def histograms(self, goal: Goal) -> tuple[Dvh, ...]:
        """Those that a goal is read on. Its ROI is the key of a structure."""
        return (self.views[goal.view] if goal.view else self.dvhs)[goal.roi]
