"""What a physicist measures to commission a machine. Energies are nominal, as plans state them."""

from typing import Any

import numpy as np
from attrs import field, frozen

from steadybeam.core.errors import require
from steadybeam.core.values.grid import Array

MAX_MEASUREMENTS = 2000  # of each kind


def distal_mm(depth_mm: Array, dose: Array, share: float) -> float:
    """Where a curve first falls to a share of its peak, beyond the peak; its last depth if it never does."""
    peak = dose.argmax()
    below = next(iter(peak + np.flatnonzero(dose[peak:] <= share * dose[peak])), len(dose) - 1)
    return float(np.interp(share * dose[peak], dose[[below, below - 1]], depth_mm[[below, below - 1]]))


def _floats(values: Any) -> Array:
    return np.array(values, float)


def _energy(_: object, __: object, mev: float) -> None:
    require(20 <= mev <= 280, f"A nominal energy of {mev:g} MeV is not from 20 to 280. Check the energy column.")


@frozen(eq=False)
class DepthDose:
    """One spot's curve in water, read by a round chamber on its axis."""

    energy_mev: float = field(validator=_energy)
    depth_mm: Array = field(repr=False, converter=_floats)  # with the water-equivalent thickness of windows
    dose: Array = field(repr=False, converter=_floats)  # in any unit

    def __attrs_post_init__(self) -> None:
        depth, dose, what = self.depth_mm, self.dose, f"The depth dose at {self.energy_mev:g} MeV"
        require(depth.ndim == 1 and depth.shape == dose.shape, f"{what} needs one dose for each depth.")
        require(10 <= len(depth) <= 20_000, f"{what} has {len(depth)} points. Give from 10 to 20,000.")
        require(np.isfinite([depth, dose]).all(), f"{what} holds something that is not a number. Remove it.")
        require(depth[0] >= 0 and (np.diff(depth) > 0).all(), f"{what} needs depths from 0 up, each given once.")
        require(dose.min() > -0.05 * dose.max(), f"{what} has no dose, or negative doses. Check the polarity.")
        require(dose[0] < 0.7 * dose.max(), f"{what} starts in its peak. Include the plateau.")
        require(dose[-1] < 0.2 * dose.max(), f"{what} ends before it falls to 20 % of its peak. Scan deeper.")

    @property
    def r80_mm(self) -> float:
        return distal_mm(self.depth_mm, self.dose, 0.8)


@frozen(eq=False)
class SpotSizes:
    """One spot in air, in one or more planes."""

    energy_mev: float = field(validator=_energy)
    upstream_mm: Array = field(converter=_floats)  # [plane], from the isocentre towards the nozzle
    sigma_mm: Array = field(converter=_floats)  # [plane, gaussian, axis]: the core, and perhaps a halo
    halo_weight: float = 0.0  # the second Gaussian's share of the protons

    def __attrs_post_init__(self) -> None:
        planes, sigma, what = self.upstream_mm, self.sigma_mm, f"The spot at {self.energy_mev:g} MeV"
        shapes = [(*planes.shape, 2, 2)] + [(*planes.shape, 1, 2)] * (self.halo_weight == 0)
        usable = planes.ndim == 1 and planes.size and sigma.shape in shapes
        require(usable, f"{what} needs sigmas [plane, gaussian, axis].")
        require((np.abs(planes) <= 3000).all(), f"{what} has a plane more than 3 m from the isocentre. Check the unit.")
        require(((sigma >= 0.5) & (sigma <= 200)).all(), f"{what} needs sigmas from 0.5 to 200 mm. Check the unit.")
        require(0 <= self.halo_weight <= 0.5, f"{what} has a halo weight of {self.halo_weight:g}. Give 0 to 0.5.")


@frozen
class Output:
    """Physical dose to water per MU on the plateau, in one of the two usual set-ups."""

    energy_mev: float = field(validator=_energy)
    depth_mm: float
    per_mu: float  # one spot: Gy mm2 in the depth-dose chamber. A field: Gy at its centre, with 1 MU in every spot
    spacing_mm: float | None = None  # between the field's spots, in the isocentre plane; None for one spot
    field_mm: float = 100.0  # between the outer spots of the square field

    def __attrs_post_init__(self) -> None:
        what = f"The dose per MU at {self.energy_mev:g} MeV"
        require(0 < self.per_mu < np.inf, f"{what} must be above zero. Check the dose and the MU.")
        is_even = self.spacing_mm is None or (0.5 <= self.spacing_mm <= 10 and 40 <= self.field_mm <= 400)
        require(is_even, f"{what} needs an even field: 40 to 400 mm wide, with spots 0.5 to 10 mm apart.")


def _by_energy(items: Any) -> tuple[Any, ...]:
    return tuple(sorted(items, key=lambda item: item.energy_mev))


@frozen(eq=False)
class Measurements:
    depth_doses: tuple[DepthDose, ...] = field(converter=_by_energy)
    spot_sizes: tuple[SpotSizes, ...] = field(converter=_by_energy)
    outputs: tuple[Output, ...] = field(converter=_by_energy)
    chamber_radius_mm: float
    surface_mm: float = 0.0  # from the isocentre upstream to the water's surface
    notes: tuple[str, ...] = ()  # on what the tables held besides

    def __attrs_post_init__(self) -> None:
        for kind, mev in self.energies_mev.items():
            require(0 < len(mev) <= MAX_MEASUREMENTS, f"Give from 1 to {MAX_MEASUREMENTS:,} {kind}, not {len(mev):,}.")
            require(kind == "doses per MU" or len(set(mev)) == len(mev), f"Give the {kind} of each energy once.")
        low, high = self.span_mev
        require(low <= high, f"The measurements share no energy: {self.spans}. Measure all three over one range.")
        require(len({s.sigma_mm.shape[1] for s in self.spot_sizes}) == 1, "Give a halo at every energy, or at none.")
        require(
            10 <= self.chamber_radius_mm <= 200,
            f"A chamber radius of {self.chamber_radius_mm:g} mm is not from 10 to 200. Give the wide chamber's, in mm.",
        )
        require(abs(self.surface_mm) <= 1000, "The water's surface is more than 1 m from the isocentre. Give it in mm.")

    @property
    def energies_mev(self) -> dict[str, list[float]]:
        kinds = {"depth doses": self.depth_doses, "spot sizes": self.spot_sizes, "doses per MU": self.outputs}
        return {kind: [item.energy_mev for item in items] for kind, items in kinds.items()}  # type: ignore[attr-defined]

    @property
    def span_mev(self) -> tuple[float, float]:
        """The energies that all three kinds cover."""
        return max(map(min, self.energies_mev.values())), min(map(max, self.energies_mev.values()))

    @property
    def spans(self) -> str:
        return ", ".join(f"{kind} cover {mev[0]:g} to {mev[-1]:g} MeV" for kind, mev in self.energies_mev.items())
