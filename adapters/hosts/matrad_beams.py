"""What matRad and pyRadPlan have in common: their kinds of ROI, their angles, and spots grouped by ray."""

from collections import defaultdict
from typing import Any

import numpy as np
from attrs import evolve

from steadybeam.core.commissioning.base_data import PROTONS_PER_WEIGHT
from steadybeam.core.errors import require
from steadybeam.core.physics.frame import BeamFrame
from steadybeam.core.values.case import Case
from steadybeam.core.values.grid import Array
from steadybeam.core.values.machine import Machine
from steadybeam.core.values.plan import Beam, Plan, ShifterSetting

KINDS = {"TARGET": "CTV", "EXTERNAL": "EXTERNAL"}


def as_head_first_supine(case: Case, stated: str | None) -> Case:
    """Both hosts turn the gantry as if every patient were head first and supine."""
    note = f"The CT was taken in position {stated}, but the host's angles are those of an HFS patient, as are these."
    return evolve(case, position="HFS", notes=(*case.notes, note) if stated and stated != "HFS" else case.notes)


def steering(plan: Plan, machine: Machine) -> list[dict[str, Any]]:
    """matRad's `stf`, with each spot's weight for one fraction."""
    require(plan.position == "HFS", f"The plan is for position {plan.position}, and matRad knows only HFS.")
    return [_beam(beam, machine) for beam in plan.beams]


def weights_of(stf: list[dict[str, Any]]) -> Array:
    return np.concatenate([ray["weight"] for beam in stf for ray in beam["ray"]])


def _beam(beam: Beam, machine: Machine) -> dict[str, Any]:
    sad_mm = float(np.mean(machine.sad_mm))
    to_patient = BeamFrame.of(beam, "HFS", machine.sad_mm).axes[[0, 2, 1]]  # matRad's beam runs along its y
    source_mm = np.array([0, -sad_mm, 0])
    spots = defaultdict(list)
    for layer in sorted(beam.layers, key=lambda layer: layer.energy_mev):
        scale = machine.protons_per_unit(layer.energy_mev, beam.unit) / PROTONS_PER_WEIGHT
        shifter = _shifter(layer.shifter, machine, sad_mm)
        for (x, y), meterset in zip(layer.xy_mm.tolist(), layer.meterset, strict=True):
            spots[x, 0.0, y].append((layer.energy_mev, meterset * scale, shifter))
    rays = []
    for place, members in spots.items():
        (energies, weights, shifters), position_mm = zip(*members, strict=True), np.array(place)
        places = {"rayPos": position_mm, "targetPoint": 2 * position_mm - source_mm}
        ray: dict[str, Any] = {f"{name}_bev": mm for name, mm in places.items()}
        ray |= {name: mm @ to_patient for name, mm in places.items()}
        ray |= {"energy": list(energies), "weight": list(weights), "rangeShifter": list(shifters)}
        alike = {"focusIx": 1, "numParticlesPerMU": PROTONS_PER_WEIGHT, "minMU": 0.0, "maxMU": np.inf}
        rays.append(ray | {name: [value] * len(members) for name, value in alike.items()})
    gaps_mm = np.diff(np.unique([x for x, _, _ in spots]))
    return {
        "gantryAngle": beam.gantry_deg,
        "couchAngle": beam.couch_deg,
        "bixelWidth": float(gaps_mm.min().round(2)) if len(gaps_mm) else 5.0,
        "radiationMode": "protons",
        "machine": machine.host_name or machine.name,
        "SAD": sad_mm,
        "isoCenter": np.array(beam.isocentre_mm),
        "sourcePoint_bev": source_mm,
        "sourcePoint": source_mm @ to_patient,
        "numOfRays": len(rays),
        "numOfBixelsPerRay": [len(members) for members in spots.values()],
        "totalNumOfBixels": beam.spots,
        "ray": rays,
    }


def _shifter(setting: ShifterSetting | None, machine: Machine, sad_mm: float) -> dict[str, float]:
    if not setting:
        return {"ID": 0, "eqThickness": 0.0, "sourceRashiDistance": 0.0}
    from_source_mm = sad_mm - setting.distance_mm
    return {"ID": 1, "eqThickness": machine.shifter(setting).wet_mm, "sourceRashiDistance": from_source_mm}
