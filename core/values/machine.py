"""A scanning proton machine: its beam at each energy, and what it can deliver."""

import numpy as np
from attrs import field, frozen

from steadybeam.core.errors import SteadybeamError, require, unknown
from steadybeam.core.values.grid import Array
from steadybeam.core.values.plan import Beam, Plan, ShifterSetting

GENERIC_NAME = "SB_NOT_A_MACHINE"  # no clinic's system should match it
SAME_SAD = 0.02  # two fits to one machine's source distance agree within this share


@frozen
class RangeShifter:
    id: str
    wet_mm: float
    spr: float = 1.16  # polycarbonate or PMMA; sets the physical thickness


@frozen
class Delivery:
    """What a plan must respect, and what its export must say."""

    energies_mev: tuple[float, ...] = ()  # empty: any energy in the beam table, in steps of 0.1 MeV
    min_mu: float = 0.0  # in each painting of a spot
    max_mu: float | None = None
    snout_id: str = ""
    snout_position_mm: float | None = None  # with no range shifter in, unless the patient is in the way
    spot_tune_id: str = "1"
    layer_switch_s: float = 1.0
    spot_switch_s: float = 0.003
    protons_per_s: float = 5e9
    field_mm: tuple[float, float] = (300.0, 400.0)  # the largest, along X and Y in the isocentre plane
    shifter_offset_mm: float = 0.0  # from the snout upstream to the range shifter's downstream face
    support_id: str = "Couch"
    shifter_per_layer: bool = False  # whether a range shifter can move in between the layers of a beam


@frozen(eq=False)
class Source:
    """The beam of one nominal energy, in the machine's reference plane."""

    mean_mev: float
    spread_mev: float  # one sigma
    protons_per_mu: float
    weight: Array  # [gaussian], adding up to one
    sigma_mm: Array  # [gaussian, axis]
    divergence_rad: Array
    correlation: Array


@frozen(eq=False)
class Machine:
    """The beam table has a row for each nominal energy, with the fields of `Source`; axes are IEC gantry X and Y."""

    name: str
    reference_mm: float  # energies and spot sizes hold this far upstream of the isocentre, with air from there on
    sad_mm: tuple[float, float]  # from the isocentre to the magnets that scan X and Y
    nominal_mev: Array = field(repr=False)
    mean_mev: Array = field(repr=False)
    spread_mev: Array = field(repr=False)
    protons_per_mu: Array = field(repr=False)
    weight: Array = field(repr=False)  # [energy, gaussian]
    sigma_mm: Array = field(repr=False)  # [energy, gaussian, axis]
    divergence_rad: Array = field(repr=False)
    correlation: Array = field(repr=False)
    range_shifters: tuple[RangeShifter, ...] = ()
    delivery: Delivery = Delivery()
    host_name: str = ""  # by which another planning system loads it, which may be too long for DICOM

    @property
    def generic(self) -> bool:
        return self.name == GENERIC_NAME

    @property
    def label(self) -> str:
        """What results call it."""
        return "generic" if self.generic else self.name

    def source(self, energy_mev: float) -> Source:
        """The beam at a nominal energy, linear between rows of the table."""
        low, high = self.nominal_mev[[0, -1]]
        require(
            low - 1e-3 <= energy_mev <= high + 1e-3,
            f"{energy_mev:g} MeV is outside machine '{self.name}' ({low:g} to {high:g} MeV). Use the plan's machine.",
        )
        row = float(np.interp(energy_mev, self.nominal_mev, np.arange(len(self.nominal_mev))))
        below, above, share = int(row), int(np.ceil(row)), row % 1
        columns = (self.mean_mev, self.spread_mev, self.protons_per_mu, self.weight)
        optics = (self.sigma_mm, self.divergence_rad, self.correlation)
        return Source(*(column[below] * (1 - share) + column[above] * share for column in columns + optics))

    def shifter(self, setting: ShifterSetting) -> RangeShifter:
        """The machine's range shifter of that ID, at the thickness that the plan states, if it states one."""
        for known in self.range_shifters:
            if known.id.casefold() == setting.id.casefold():
                return RangeShifter(known.id, setting.wet_mm or known.wet_mm, known.spr)
        error = unknown("range shifter", setting.id, (known.id for known in self.range_shifters))
        raise SteadybeamError(f"{error} Add it to machine '{self.name}'.")

    def other_distances(self, beam: Beam) -> str:
        """A sentence if a beam states source distances that are not this machine's; else empty text."""
        if not beam.sad_mm or np.allclose(np.divide(1, beam.sad_mm), np.divide(1, self.sad_mm), SAME_SAD, 1e-5):
            return ""
        words = "Beam {} has source distances of {:g} and {:g} mm, and the machine {:g} and {:g} mm."
        return words.format(beam.number, *beam.sad_mm, *self.sad_mm)

    def protons_per_unit(self, energy_mev: float, unit: str) -> float:
        return 1.0 if unit == "NP" else self.source(energy_mev).protons_per_mu

    def delivery_time_s(self, plan: Plan) -> float:
        """An estimate for one fraction, without gantry and couch movements."""
        delivery, layers = self.delivery, [(layer, beam.unit) for beam in plan.beams for layer in beam.layers]
        spots = sum(len(layer.meterset) * layer.paintings for layer, _ in layers)
        protons = sum(float(one.meterset.sum() * self.protons_per_unit(one.energy_mev, unit)) for one, unit in layers)
        return delivery.layer_switch_s * len(layers) + delivery.spot_switch_s * spots + protons / delivery.protons_per_s
