"""The tables within a config."""

import re
from typing import Any

import numpy as np
from attrs import Factory, field, frozen

from steadybeam.core.contracts.options import Choice, option
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.values.goals import Metric
from steadybeam.core.values.grid import Vector
from steadybeam.core.values.scene import BODY, TARGET


def required(doc: str) -> Any:
    """A setting that has no default of its own."""
    return field(metadata={"doc": doc})


@frozen(kw_only=True)
class Prescription:
    dose_gy: float = option(77.0, "Gy(RBE) for the course. Set it together with `fractions`.", low=0.01, high=300)
    fractions: int = option(35, "Number of fractions.", low=1, high=200)
    rbe: float = option(1.1, "Constant relative biological effectiveness.", low=0.5, high=3)
    normalise: Metric = option(Metric("D", 50, "%"), "The nominal CTV statistic that is scaled to the dose.")

    def __attrs_post_init__(self) -> None:
        require(self.normalise.kind in ("D", "mean"), "'normalise' takes a dose statistic such as D50, D95 or mean.")

    @property
    def percent_per_gy(self) -> float:
        """The per cent of it that a physical gray in each fraction makes."""
        return 100 * self.fractions * self.rbe / self.dose_gy


@frozen(kw_only=True)
class BeamSettings:
    gantry_deg: float = required("IEC 61217 gantry angle.")
    couch_deg: float = option(0.0, "IEC 61217 couch angle.")
    isocentre_mm: Vector | None = option(
        None,
        "In patient coordinates. By default the CTV's centre, or all targets' if they only fit the field from there.",
    )
    range_shifter: str = option("auto", "An ID, `none`, or `auto` to add one for a target that is too shallow.")
    targets: tuple[str, ...] = option((), "The ROIs that it treats; by default all targets.")


@frozen(kw_only=True)
class AutoBeamSettings:
    count: int = option(3, "How many to choose.", low=1, high=5)
    couch_deg: tuple[float, ...] = option((0.0,), "The couch angles that may be used.")
    apart_deg: float = option(30.0, "The least angle between two of them.", low=10, high=60)


@frozen(kw_only=True)
class TargetSettings:
    dose_gy: float = field(metadata={"doc": "Gy(RBE) for the course. A number alone stands for this."})
    falloff_mm: float | None = option(None, "Its own fall-off, in place of the general one.", low=2, high=30)


@frozen(kw_only=True)
class Derived:
    """An ROI that is made from others, in the order of these steps."""

    union: tuple[str, ...] = required("ROIs, roles or `targets`, to unite.")
    margin_mm: float | Vector = option(0.0, "Grows it, or shrinks it if negative; one length, or one for x, y and z.")
    within: tuple[str, ...] = option((), "Keeps what lies in all of these.")
    less: tuple[str, ...] = option((), "Takes these away.")
    over_images: bool = option(False, "Then unites it over all images, as for an ITV.")

    def __attrs_post_init__(self) -> None:
        margins = np.ravel(self.margin_mm)
        require(self.union, "a derived ROI needs at least one ROI in 'union'.")
        require(margins.min() * margins.max() >= 0 and abs(margins).max() <= 100, "margins have one sign, to 100 mm.")


@frozen(kw_only=True)
class SpotSettings:
    spacing_mm: float | None = option(None, "Between spots; by default 1.1 sigmas at the Bragg peak.", low=1, high=30)
    layer_spacing_mm: float | None = option(None, "Between layers; by default from the peak's width.", low=1, high=30)
    coarseness: float = option(1.0, "Multiplies the default spacing of spots.", low=0.3, high=3)
    layer_coarseness: float = option(1.0, "Multiplies the default spacing of layers.", low=0.3, high=4)
    margin_mm: float = option(6.0, "Spots reach this far beyond the target of every scenario.", low=0, high=30)
    air_gap_mm: float = option(50.0, "From the snout or shifter to the nearest matter in the field.", low=10, high=400)
    avoid: tuple[str, ...] = option((), "ROIs that no spot's ray may cross or stop in.")
    avoid_unknown: bool = option(False, "Spots keep clear of metal and the CT's cut-off edges, in place of a refusal.")
    dropped_percent: float = option(0.0, "The weakest spots and layers go, up to this share of the MU.", low=0, high=10)
    most: int | None = option(None, "Beyond so many spots, the weakest go too.", low=1)


@frozen(kw_only=True)
class Override:
    spr: float | None = option(None, "Stopping-power ratio inside the ROI.", low=0, high=12)
    density_g_cc: float | None = option(None, "Or its mass density.", low=0, high=23)
    off: bool = option(False, "Or switch off the material that was imported with it, and use the CT.")

    def __attrs_post_init__(self) -> None:
        given = (self.spr is not None) + (self.density_g_cc is not None) + self.off
        require(given == 1, "an override takes one of spr, density_g_cc and off.")


@frozen(kw_only=True)
class Naming:
    """How a site's ROIs are recognised. Patterns are regular expressions on a name's words, in lower case."""

    roles: dict[str, tuple[str, ...]] = option(
        Factory(dict), "For a role, patterns of a whole name. A role that ends in `_left` or `_right` needs its side."
    )
    subtracted: tuple[str, ...] = option((), "A name with a minus sign before one of these is a difference of ROIs.")

    def __attrs_post_init__(self) -> None:
        for pattern in (*self.subtracted, *(each for patterns in self.roles.values() for each in patterns)):
            try:
                re.compile(f"({pattern})")
            except re.error as error:
                raise SteadybeamError(f"'{pattern}' is no regular expression ({error}). Correct it.") from None

    @property
    def keys(self) -> tuple[str, ...]:
        """Every role, from the target to the body."""
        return TARGET, *(role for role in self.roles if role not in (TARGET, BODY)), BODY


@frozen(kw_only=True)
class MimicTerm:
    roi: str = required("A role or an ROI's name. A term on a role that the case lacks is left out.")
    loss: Choice = required("The loss term that compares the dose with the prediction.")
    weight: float = option(1.0, "Its weight.", low=0)
    robust: bool = option(True, "In every scenario, or in the nominal one alone.")
    isodose_boost: float = option(0.0, "A voxel counts 1 + this times its share of the prescription.", low=0)


@frozen(kw_only=True)
class AccuracySettings:
    percent: float = option(0.5, "Statistical uncertainty of a CTV voxel, in the nominal scenario.", low=0.05)
    other_percent: float = option(3.0, "The same in other scenarios, before their noise is taken out.", low=0.05)
    correction_percent: float = option(1.2, "For scaling and the last correction; earlier, twice this.", low=0.05)
    denoise: bool = option(True, "If false, other scenarios keep their noise, and run to at most 1 %.")
    protons: int | None = option(None, "Primaries in each scenario, in place of the uncertainties.", low=1, high=1e11)


@frozen(kw_only=True)
class Tolerances:
    dose_percent: float = option(3.0, "Gamma's dose difference, which is global.", low=0.1, high=100)
    distance_mm: float = option(3.0, "Gamma's distance.", low=0.1, high=30)
    pass_percent: float = option(95.0, "The least pass rate.", low=0, high=100)
    mean_percent: float = option(3.0, "The largest difference in an ROI's mean, of gamma's normalisation dose.", low=0)
