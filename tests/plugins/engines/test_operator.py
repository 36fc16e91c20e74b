"""The pencil beam's operator on several images, and its form in torch, which runs here on torch's CPU device."""

import numpy as np
import pytest
import torch
from attrs import evolve
from phantoms import box, one_layer

from steadybeam.core.devices import Device
from steadybeam.core.physics.generic import generic_machine
from steadybeam.core.values.dose import DoseRequest
from steadybeam.core.values.grid import Grid, Volume
from steadybeam.core.values.scenarios import NOMINAL, Scenario
from steadybeam.plugins.engines import PencilBeam
from steadybeam.plugins.engines.pencil_beam import on_device
from steadybeam.plugins.engines.pencil_beam.on_device import OnDevice

GRID = Grid((-58.5, -58.5, -58.5), (3, 3, 3), (40, 40, 40))
FIELD = [(x, y) for x in range(-12, 13, 4) for y in range(-12, 13, 6)]
PLAN = evolve(one_layer(100, FIELD, 20), beams=(*one_layer(100, FIELD, 20).beams, *one_layer(95, FIELD, 250).beams))
BONE, MOVED = (Volume(GRID, 1 + 0.7 * box(GRID, (x, -30, 0), (8, 10, 40))) for x in (8, -4))
SCENARIOS = NOMINAL, Scenario((3, 0, 2), -3), Scenario(image="moved"), Scenario((0, -4, 1), 3, image="moved")
REQUEST = DoseRequest(BONE, generic_machine(), PLAN, GRID, SCENARIOS, images={"moved": MOVED})
VOXELS = np.flatnonzero(box(GRID, (0, 0, 4), (40, 40, 20)))
WEIGHTS = np.random.default_rng(0).random(PLAN.spots)
PULL = np.random.default_rng(1).normal(size=(len(SCENARIOS), len(VOXELS))).astype(np.float32)


def off(found, wanted):
    return np.abs(found - wanted).max() / np.abs(wanted).max()


def test_one_operator_for_all_images_gives_each_its_own_dose():
    operator = PencilBeam().operator(REQUEST, VOXELS)
    alone = evolve(REQUEST, plan=PLAN.with_weights(WEIGHTS)).on_each_image()
    wanted = np.array([dose.gy.ravel()[VOXELS] for own in alone for dose in PencilBeam().doses(own)])
    assert off(operator.forward(WEIGHTS), wanted) < 0.015 < 0.1 < off(wanted[2], wanted[0])
    assert operator.adjoint(PULL) @ WEIGHTS == pytest.approx(np.vdot(operator.forward(WEIGHTS), PULL), rel=1e-3)


@pytest.mark.parametrize("let", [False, True])
def test_the_operator_in_torch_is_the_compiled_one(let):
    compiled = PencilBeam().operator(REQUEST, VOXELS, let)
    in_torch = OnDevice(compiled, "cpu")
    for scale in 1, 3:  # its graph serves again
        assert off(in_torch.forward(scale * WEIGHTS), compiled.forward(scale * WEIGHTS)) < 1e-4
        assert off(in_torch.adjoint(scale * PULL), compiled.adjoint(scale * PULL)) < 1e-4
    assert not in_torch.failed


def test_a_device_that_runs_out_of_memory_hands_over(monkeypatch, caplog):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    compiled = PencilBeam().operator(REQUEST, VOXELS)
    in_torch = OnDevice(compiled, "cpu")
    monkeypatch.setattr(torch, "einsum", full)
    assert (in_torch.adjoint(PULL) == compiled.adjoint(PULL)).all() and "out of memory" in caplog.text


def test_a_device_that_is_wrong_is_not_used(monkeypatch, caplog):
    right = on_device._places
    monkeypatch.setattr(on_device, "_places", lambda points, shape: right(points._replace(at=points.at + 0.1), shape))
    compiled = PencilBeam().operator(REQUEST, VOXELS)
    assert (OnDevice(compiled, "cpu").forward(WEIGHTS) == compiled.forward(WEIGHTS)).all()
    assert "disagrees" in caplog.text


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU here")
def test_on_a_gpu_the_operator_runs_there():
    with Device("cuda").in_force():
        operator = PencilBeam().operator(REQUEST, VOXELS)
    assert off(operator.adjoint(PULL), operator.cpu.adjoint(PULL)) < 1e-4 and not operator.failed
