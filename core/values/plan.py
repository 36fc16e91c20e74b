"""A scanned proton plan: beams of energy layers of spots."""

import math
from typing import Self

import numpy as np
from attrs import evolve, field, frozen

from steadybeam.core.errors import require
from steadybeam.core.limits import check_size
from steadybeam.core.values.grid import Array, Vector, vector


@frozen
class ShifterSetting:
    """A range shifter in the beam."""

    id: str
    distance_mm: float  # from the isocentre to its downstream face
    wet_mm: float | None = None  # water-equivalent thickness; None leaves it to the machine


@frozen(eq=False)
class Layer:
    energy_mev: float  # nominal
    xy_mm: Array  # [spot, 2] in the isocentre plane, along IEC gantry X and Y
    meterset: Array  # [spot], for one fraction, in the beam's unit
    shifter: ShifterSetting | None = None
    paintings: int = 1  # scans of the layer, over which each spot's meterset is shared


@frozen(eq=False)
class Beam:
    """One field of a plan, with its angles by IEC 61217."""

    gantry_deg: float
    couch_deg: float
    isocentre_mm: Vector = field(converter=vector)
    layers: tuple[Layer, ...] = ()
    name: str = ""
    number: int = 1
    unit: str = "MU"  # or "NP", a number of protons
    unmodelled: tuple[str, ...] = ()  # why no dose can be computed for it, such as "an aperture"
    boluses: frozenset[int] = frozenset()  # by their ROI numbers
    snout_mm: float | None = None  # from the isocentre; None leaves it to the machine
    sad_mm: tuple[float, float] | None = None  # the source distances for X and Y, where the plan states them

    @property
    def spots(self) -> int:
        return sum(len(layer.meterset) for layer in self.layers)

    @property
    def xy_mm(self) -> Array:
        """Every spot's position, layer by layer."""
        return np.concatenate([layer.xy_mm for layer in self.layers])

    @property
    def meterset(self) -> float:
        return math.fsum(layer.meterset.sum() for layer in self.layers)


@frozen(eq=False)
class Plan:
    beams: tuple[Beam, ...]
    fractions: int = 1
    machine_name: str = ""
    position: str = "HFS"
    frame_of_reference: str = ""
    prescription_gy: float | None = None  # Gy(RBE) for the course, where the plan states it
    uid: str = ""  # its SOPInstanceUID, if it was read from DICOM
    calibration_name: str = ""  # of the CT calibration with which steadybeam made it; empty for others' plans
    levels_gy: tuple[tuple[float, int | None], ...] = ()  # every target dose that it states, with any ROI number

    def __attrs_post_init__(self) -> None:
        check_size("spots", self.spots)

    @property
    def spots(self) -> int:
        return sum(beam.spots for beam in self.beams)

    @property
    def layers(self) -> int:
        return sum(len(beam.layers) for beam in self.beams)

    @property
    def weights(self) -> Array:
        """Every spot's meterset, beam by beam and layer by layer."""
        return np.concatenate([np.zeros(0), *(layer.meterset for beam in self.beams for layer in beam.layers)])

    @property
    def beam_of_spot(self) -> Array:
        return np.repeat(np.arange(len(self.beams)), [beam.spots for beam in self.beams])

    def with_weights(self, weights: Array) -> Self:
        require(len(weights) == self.spots, f"{len(weights)} weights do not fit a plan of {self.spots} spots.")
        ends = np.cumsum([len(layer.meterset) for beam in self.beams for layer in beam.layers])
        parts = iter(np.split(np.array(weights, float), ends[:-1]))
        layers = [tuple(evolve(layer, meterset=next(parts)) for layer in beam.layers) for beam in self.beams]
        return evolve(self, beams=tuple(evolve(b, layers=ls) for b, ls in zip(self.beams, layers, strict=True)))

    def without_empty_spots(self) -> Self:
        """The plan with only the spots that have weight, and only the layers and beams that hold any."""

        def used(layer: Layer) -> Layer:
            return evolve(layer, xy_mm=layer.xy_mm[layer.meterset > 0], meterset=layer.meterset[layer.meterset > 0])

        beams = [evolve(b, layers=tuple(used(ly) for ly in b.layers if ly.meterset.any())) for b in self.beams]
        return evolve(self, beams=tuple(beam for beam in beams if beam.layers))
