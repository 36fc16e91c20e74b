"""A machine's delivery limits, as far as its own plans show them."""

import numpy as np
from attrs import evolve

from steadybeam.core.errors import require
from steadybeam.core.values.machine import Delivery, Machine
from steadybeam.core.values.plan import Plan

# An MU is 2e6 protons on one make of machine and 1e8 on another, so a default limit has to be stated in protons.
SMALLEST_SPOT_PROTONS = 2e6


def shown_by(plan: Plan) -> Delivery:
    """The energies, MU, snout position and field that a plan uses: the machine itself may allow more."""
    scanned_in_mu = plan.spots and all(beam.unit == "MU" for beam in plan.beams)
    require(scanned_in_mu, "The plan has no scanned spots in MU. Give one of the machine's treatment plans.")
    layers = [layer for beam in plan.beams for layer in beam.layers]
    painted_mu = np.concatenate([layer.meterset / layer.paintings for layer in layers])
    widest_mm = 2 * np.abs(np.concatenate([layer.xy_mm for layer in layers])).max(0)
    return Delivery(
        energies_mev=tuple(sorted({layer.energy_mev for layer in layers})),
        min_mu=float(painted_mu.min()),
        max_mu=float(painted_mu.max()),
        snout_position_mm=max(filter(None, (beam.snout_mm for beam in plan.beams if beam.layers)), default=None),
        field_mm=(float(widest_mm[0]), float(widest_mm[1])),
        shifter_per_layer=any(len({not layer.shifter for layer in beam.layers}) > 1 for beam in plan.beams),
    )


def united(machine: Machine, deliveries: list[Delivery]) -> Delivery:
    """What one plan delivered is deliverable. The snout and the couch are those of the first plan."""
    low, high = machine.nominal_mev[[0, -1]]
    energies = sorted({mev for delivery in deliveries for mev in delivery.energies_mev if low <= mev <= high})
    require(
        energies,
        f"The plans use no energy of machine '{machine.name}' ({low:g} to {high:g} MeV). Give plans made for it.",
    )
    tunes = sorted({delivery.spot_tune_id for delivery in deliveries})
    require(len(tunes) == 1, f"The plans use spot tunes {', '.join(tunes)}, and a machine has one. Leave some out.")
    min_mu = min((delivery.min_mu for delivery in deliveries if delivery.min_mu), default=machine.delivery.min_mu)
    max_mu = max(delivery.max_mu or 0 for delivery in deliveries)
    fields_mm = [each.field_mm for each in (*deliveries, machine.delivery)]
    return evolve(
        machine.delivery,
        energies_mev=tuple(energies),
        min_mu=min_mu,
        max_mu=max_mu if max_mu > min_mu else None,
        snout_id=deliveries[0].snout_id,
        snout_position_mm=deliveries[0].snout_position_mm,
        spot_tune_id=tunes[0],
        support_id=deliveries[0].support_id,
        shifter_per_layer=any(each.shifter_per_layer for each in (*deliveries, machine.delivery)),
        field_mm=(max(x for x, _ in fields_mm), max(y for _, y in fields_mm)),
        shifter_offset_mm=next(filter(None, (each.shifter_offset_mm for each in (*deliveries, machine.delivery))), 0.0),
    )


def with_default_min_mu(machine: Machine) -> Machine:
    """A machine with the usual least MU in a spot, for when its own is not known."""
    min_mu = float(f"{SMALLEST_SPOT_PROTONS / machine.protons_per_mu.min():.1g}")
    return evolve(machine, delivery=evolve(machine.delivery, min_mu=min_mu))
