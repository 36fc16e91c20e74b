"""Going on from an earlier plan: its beams, and its weights on the spots that are placed now."""

from collections.abc import Sequence

import numpy as np
import scipy
from attrs import evolve

from steadybeam.core.contracts.sections import BeamSettings
from steadybeam.core.physics.pencil import Pencil
from steadybeam.core.values.case import Case
from steadybeam.core.values.grid import Array
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Beam, Plan


def beams_of(earlier: Plan, case: Case, configured: Sequence[BeamSettings]) -> tuple[BeamSettings, ...]:
    """Its angles, with what the config says of a beam there. Its isocentres hold in its own frame of reference."""
    own = {(each.gantry_deg % 360, each.couch_deg % 360): each for each in configured}
    same = earlier.frame_of_reference in ("", case.frame_of_reference) or not case.frame_of_reference

    def kept(beam: Beam) -> BeamSettings:
        plain = BeamSettings(gantry_deg=beam.gantry_deg, couch_deg=beam.couch_deg)
        centre_mm = beam.isocentre_mm if same else None
        return evolve(own.get((beam.gantry_deg, beam.couch_deg), plain), isocentre_mm=centre_mm)

    return tuple(map(kept, earlier.beams))


def carried_mu(earlier: Plan, spots: Plan, machine: Machine) -> Array:
    """Each earlier spot's protons go to the nearest new one, by position and range: itself, if little has changed."""

    def places_mm(beam: Beam) -> Array:
        ranges_mm = [Pencil.of(machine, layer.energy_mev, layer.shifter).range_mm for layer in beam.layers]
        return np.column_stack([beam.xy_mm, _for_spots(beam, ranges_mm)])

    def protons_each(beam: Beam) -> Array:
        return _for_spots(beam, [machine.protons_per_unit(layer.energy_mev, beam.unit) for layer in beam.layers])

    mu = []
    for old, new in zip(earlier.beams, spots.beams, strict=True):
        nearest, given = scipy.spatial.KDTree(places_mm(new)).query(places_mm(old))[1], Plan((old,)).weights
        mu.append(np.bincount(nearest, given * protons_each(old), new.spots) / protons_each(new))
    old_gy, new_gy = (plan.prescription_gy and plan.prescription_gy / plan.fractions for plan in (earlier, spots))
    return np.concatenate(mu) * (new_gy / old_gy if old_gy and new_gy else 1)


def _for_spots(beam: Beam, values: Sequence[float]) -> Array:
    return np.repeat(values, [len(layer.meterset) for layer in beam.layers])
