"""The parts of a network and of its training, each against something worked out another way."""

import numpy as np
import pytest
import torch
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from steadybeam.core.contracts.registry import Registry
from steadybeam.core.values.scenarios import Scenario
from steadybeam.plugins.predictors import ScenarioUNet
from steadybeam.plugins.predictors.augment import rotated
from steadybeam.plugins.predictors.beam_view import BeamView, sketch
from steadybeam.plugins.predictors.channels import reader
from steadybeam.plugins.predictors.loss import Loss
from steadybeam.plugins.predictors.muon import _orthogonal
from steadybeam.plugins.predictors.unet import CHANNELS, UNet, _Doubling


@settings(max_examples=12)
@given(st.tuples(*[st.integers(1, 9)] * 3))
def test_a_box_of_any_shape_gives_the_same_alone_as_in_a_batch(shape):
    torch.manual_seed(0)
    network, boxes = UNet((3, 4, 5), False), torch.randn(2, CHANNELS, *shape)
    torch.nn.init.ones_(network.head)
    assert network(boxes).shape == (2, *shape)
    torch.testing.assert_close(network(boxes[:1]), network(boxes)[:1], atol=1e-4, rtol=1e-4)


def test_doubling_is_a_transposed_convolution():
    layer, x = _Doubling(3, 2), torch.randn(2, 3, 2, 3, 4)
    torch.nn.init.zeros_(layer.bias)
    kernel = layer.weight.view(2, 2, 2, 2, 3).permute(4, 3, 0, 1, 2)
    torch.testing.assert_close(layer(x), torch.nn.functional.conv_transpose3d(x, kernel, stride=2))


@pytest.mark.parametrize("shape", [(6, 40), (40, 6)])
def test_a_step_keeps_the_gradients_directions_and_evens_their_sizes(shape):
    gradient = torch.randn(shape, generator=torch.manual_seed(0)) * torch.logspace(0, -1, shape[1])
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    assert torch.linalg.matrix_norm(_orthogonal(gradient) - left @ right, 2) < 0.35


def test_the_loss_is_the_published_one(balls):
    example, random = balls.training[1], np.random.default_rng(0)
    anatomy, true = example.anatomy, example.percent.astype(np.float32)
    predicted = true[1:3] + random.normal(0, 3, true[1:3].shape).astype(np.float32)
    weight, ctv = np.maximum(np.exp(-0.05 * np.maximum(anatomy.distance_mm, 0)), 0.01), anatomy.masks["ctv"] > 0
    x, y, z = np.ix_(*[2.5 * (np.arange(160) - 79.5)] * 3)  # the published field, around this ball of 10 mm
    field = np.maximum(np.exp(-0.05 * np.maximum(np.sqrt(x**2 + y**2 + z**2) - 10, 0)), 0.01)
    spatial = ((predicted - true[1:3]) ** 2 * weight / field.sum()).sum() / 2
    dvh = ((np.sort(predicted[:, ctv]) - np.sort(true[0][ctv])) ** 2).mean()

    loss = Loss.of(ScenarioUNet(), "published", Registry.discover())
    assert loss(torch.tensor(predicted), true[1:3], true[0], anatomy).item() == pytest.approx(spatial + 0.3 * dvh, 5e-3)


def test_a_rotation_turns_the_beams_and_the_shifts_with_the_patient(balls):
    example = balls.training[0]
    points_mm = example.anatomy.grid.points(np.arange(example.anatomy.grid.size))
    points_mm = (points_mm - points_mm.mean(0)).reshape(*example.anatomy.grid.shape, 3)
    direction, shift_mm = np.array([0.0, 0.6, 0.8]), (0.0, 5.0, 0.0)
    anatomy = evolve(example.anatomy, directions=direction[None], depth_mm=(points_mm @ direction)[None])
    ramp = evolve(example, anatomy=anatomy, scenarios=(Scenario(shift_mm),), percent=(points_mm @ shift_mm)[None])

    turned, middle = rotated(ramp, 10), np.linalg.norm(points_mm, axis=-1) < 15
    assert np.degrees(np.arccos(turned.anatomy.directions[0] @ direction)) == pytest.approx(10)
    assert turned.anatomy.depth_mm[0][middle] == pytest.approx(
        points_mm[middle] @ turned.anatomy.directions[0], abs=0.01
    )
    assert turned.percent[0][middle] == pytest.approx(points_mm[middle] @ turned.scenarios[0].shift_mm, abs=0.01)


def test_a_beam_sees_how_far_a_voxel_lies_behind_a_ball(balls):
    anatomy = balls.training[2].anatomy  # 12 mm in radius
    x, y, z = anatomy.grid.points(np.arange(anatomy.grid.size)).T.reshape(3, *anatomy.grid.shape)
    view, on_axis = BeamView.all_of(anatomy)[1], np.hypot(y, z) < 3  # this beam flies along +x
    assert view.beyond_mm.numpy()[on_axis] == pytest.approx(x[on_axis] - 12, abs=2.5)
    assert view.beside_mm.numpy() == pytest.approx(np.hypot(y, z) - 12, abs=1.3)


def test_the_sketch_of_a_beam_overshoots_beside_a_bone(balls):
    anatomy = balls.training[2].anatomy  # 12 mm in radius
    x, y, z = anatomy.grid.points(np.arange(anatomy.grid.size)).T.reshape(3, *anatomy.grid.shape)
    (reached, peak, _), on_axis = sketch(anatomy, 1).numpy(), np.hypot(y, z) < 3
    assert reached[on_axis & (x < 5)].min() > 0.95 and reached[x > 28].max() < 0.05
    assert peak[on_axis & (x < -35)].max() < 0.6 < 0.95 < peak[on_axis & (np.abs(x) < 5)].min()
    deeper = sketch(evolve(anatomy, depth_mm=anatomy.depth_mm + 20), 1)
    assert deeper[0].numpy() == pytest.approx(reached, abs=1e-3)
    beside = sketch(evolve(anatomy, depth_mm=anatomy.depth_mm + 10 * (y > 0)), 1)[0].numpy()
    behind = on_axis & (x > 18) & (x < 23)  # spots for the shielded side overshoot on the open one
    assert beside[behind & (y < 0)].mean() > reached[behind & (y < 0)].mean() + 0.2


def test_the_first_guess_of_a_scenario_moves_against_the_patient(balls):
    example = balls.training[1]
    _, guess = reader("physics", example.nominal)(Scenario((0, 2.5, 0)))
    assert guess.numpy()[:, :-1] == pytest.approx(example.percent[0][:, 1:], abs=0.1)
