"""The training loop. Every random draw is seeded by its epoch and place, so a run resumes exactly."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import torch
from attrs import Factory, define, evolve, fields
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from steadybeam.core.contracts.options import unstructure
from steadybeam.core.contracts.protocols import Progress
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.contracts.training import Checkpoint, Pairs
from steadybeam.core.errors import require
from steadybeam.core.limits import memory_bytes
from steadybeam.core.values.anatomy import Anatomy, Example
from steadybeam.core.values.grid import Array, span
from steadybeam.core.values.scenarios import NOMINAL
from steadybeam.plugins.predictors.any_site import Channels, patch_doses
from steadybeam.plugins.predictors.augment import rotated, without
from steadybeam.plugins.predictors.channels import doses, parts, reader
from steadybeam.plugins.predictors.domain import TrainingDomain
from steadybeam.plugins.predictors.loss import Loss
from steadybeam.plugins.predictors.model import DoseModel
from steadybeam.plugins.predictors.muon import Muon
from steadybeam.plugins.predictors.recipe import ORGANS, Recipe
from steadybeam.plugins.predictors.unet import UNet, network_for

LEARNING_RATE = 4e-3
WARM_UP = 0.03  # of the steps
SETTLED = 0.3  # of the epochs; then batch norm holds its statistics, since a batch is one patient and differs from all
VALIDATION_DRAWS = 4
PATCH = (64, 64, 48)  # voxels
CACHED = 0.25  # of the memory, at most, for the patients' channels


@define
class Run:
    recipe: Recipe
    network: UNet
    optimiser: Muon
    loss: Loss
    peak_rate: float
    best: DoseModel
    training_loss: list[float] = Factory(list)
    validation_loss: list[float] = Factory(list)
    _channels: dict[tuple[int, int], Channels] = Factory(dict)  # of the patients met so far, while there is room

    @classmethod
    def start(
        cls, recipe: Recipe, data: Pairs, base: DoseModel | None, registry: Registry, resume: Checkpoint | None
    ) -> Self:
        """A run from random weights, or from those of a `base` model, whose form and widths then hold."""
        form, widths = (base.form, base.widths) if base else (recipe.form, recipe.widths)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(recipe.seed)
            network = network_for(recipe.kind, form, widths).to("cuda" if torch.cuda.is_available() else "cpu")
        if resume:
            best = DoseModel.of(recipe.kind, resume.header["model"], _under("best.", resume.arrays), "the checkpoint")
        else:
            cases = ((given, ()) if isinstance(given, Anatomy) else parts(given) for given, _ in data)
            domain = TrainingDomain.of(cases, any_beams=form == "site")
            options = {f.name: unstructure(getattr(recipe, f.name)) for f in fields(Recipe)}
            options |= {"form": form, "widths": widths, "fine_tune": base is not None}
            best = DoseModel(recipe.kind, form, widths, domain.after(base.domain) if base else domain, options, {})
        if base:
            network.restore(base.weights)
        rate = LEARNING_RATE / (2 if base else 1) if recipe.learning_rate is None else recipe.learning_rate
        run = cls(recipe, network, Muon(network), Loss.of(recipe, form, registry), rate, best)
        if resume:
            run._resume(resume)
        return run

    def epochs(self, data: Pairs, validation: Pairs, progress: Progress) -> Iterator[None]:
        """Trains, and yields after each epoch, or once if none is left."""
        recipe, (rank, processes) = self.recipe, _place()
        steps = math.ceil(len(data) / (recipe.batch * processes))
        # Batch norm's statistics are averaged after each epoch, not taken from the first process at each step.
        shared = DistributedDataParallel(self.network, broadcast_buffers=False) if processes > 1 else self.network
        if len(self.training_loss) >= recipe.epochs:
            yield
        for epoch in range(len(self.training_loss), recipe.epochs):
            order, total = np.random.default_rng([recipe.seed, epoch]).permutation(len(data)), 0.0
            self.network.train(epoch < SETTLED * recipe.epochs and not self.best.recipe["fine_tune"])
            for step in range(steps):
                first = (step * processes + rank) * recipe.batch
                for place in range(first, first + recipe.batch):
                    random = np.random.default_rng([recipe.seed, epoch, place + 1])
                    loss = self._loss(shared, data, int(order[place % len(data)]), random) / recipe.batch
                    loss.backward()  # type: ignore[no-untyped-call]
                    total += loss.item() / steps
                done = (epoch * steps + step + 0.5) / (recipe.epochs * steps)
                self.optimiser.step(self.peak_rate * min(done / WARM_UP, 1 - done))
                progress(f"Training the {recipe.kind} network", epoch * steps + step + 1, recipe.epochs * steps)
            self._end_epoch(total, validation)
            yield

    def checkpoint(self) -> Checkpoint:
        arrays = {f"best.{name}": values for name, values in self.best.weights.items()}
        arrays |= {f"now.{name}": values for name, values in self.network.arrays().items()}
        arrays |= {f"moment.{name}": values.cpu().numpy().copy() for name, values in self.optimiser.moments.items()}
        losses = {"training_loss": [*self.training_loss], "validation_loss": [*self.validation_loss]}
        return Checkpoint({"model": self.best.header, **losses}, arrays)

    def _resume(self, checkpoint: Checkpoint) -> None:
        self.network.restore(_under("now.", checkpoint.arrays))
        for name, values in self.optimiser.moments.items():
            values.copy_(torch.tensor(checkpoint.arrays[f"moment.{name}"]))
        self.training_loss = list(checkpoint.header["training_loss"])
        self.validation_loss = list(checkpoint.header["validation_loss"])

    def _loss(self, network: nn.Module, data: Pairs, number: int, random: np.random.Generator | None) -> Tensor:
        """One patient's loss. With no `random`, on the same few scenarios every time, and with no augmentation."""
        recipe, (given, true) = self.recipe, data[number]
        if self.best.form == "site":
            return self._on_patches(network, (id(data), number), given, true, random)
        if isinstance(given, Anatomy):
            example = Example(given, (NOMINAL,), true[None])
        else:
            count = min(recipe.draws if random else VALIDATION_DRAWS, len(true))
            drawn = (random or np.random.default_rng(true.size)).choice(len(true), count, replace=False)
            scenarios = (NOMINAL, *(given.scenarios[number] for number in drawn))
            example = Example(given.anatomy, scenarios, np.concatenate([given.percent[None], true[drawn]]))
        shown = example
        if random:
            example = rotated(example, random.uniform(-1, 1) * recipe.rotation_deg)
            shown = without(example, [role for role in ORGANS if random.random() < recipe.organ_dropout])
        asked = slice(0 if isinstance(given, Anatomy) else 1, None)
        read = reader(self.best.form, shown.anatomy if isinstance(given, Anatomy) else shown.nominal)
        inputs = [read(scenario) for scenario in example.scenarios[asked]]
        with self._precision():
            predicted = doses(network, inputs)
        return self.loss(predicted, example.percent[asked], example.percent[0], example.anatomy)

    def _on_patches(
        self, network: nn.Module, key: tuple[int, int], given: Any, true: Array, random: np.random.Generator | None
    ) -> Tensor:
        """Patches around voxels that get dose, mirrored at random. Their size does not depend on the patient's."""
        channels = self._channels.get(key) or Channels.of(given, self.best.domain.organs)
        if sum(each.bytes for each in self._channels.values()) < CACHED * memory_bytes():
            self._channels[key] = channels
        (anatomy, scenarios), draw = parts(given), random or np.random.default_rng(key[1])
        true, count = true.reshape(-1, *anatomy.grid.shape), self.recipe.draws if random else VALIDATION_DRAWS
        nominal, size = true[0] if given is anatomy else given.percent, np.minimum(PATCH, anatomy.grid.shape)
        centres = 4 * draw.choice(np.argwhere(nominal[::4, ::4, ::4] > 0.2 * nominal[::4, ::4, ::4].max()), count)
        starts = (centres + draw.integers(4, size=(count, 3)) - size // 2).clip(0, anatomy.grid.shape - size)
        drawn = [(span(start, start + size), int(draw.integers(len(true)))) for start in starts]
        hidden = [channel for channel in channels.organs if random and random.random() < self.recipe.organ_dropout]
        axes = [0] if random and random.random() < 0.5 else []

        def mirror(values: Tensor) -> Tensor:
            return values.flip(axes) if axes else values

        inputs = (channels.read(scenarios[number], patch, hidden) for patch, number in drawn)
        with self._precision():
            found = patch_doses(network, [(mirror(values), mirror(guess)) for values, guess in inputs])
        pairs = zip(map(mirror, found), drawn, strict=True)
        losses = [self.loss.on_patch(one, true[n], nominal, anatomy, patch) for one, (patch, n) in pairs]
        return torch.stack(losses).mean()

    def _precision(self) -> torch.autocast:
        device, mixed = self.network.head.device.type, self.recipe.mixed_precision
        by_default = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast(device, torch.bfloat16, by_default if mixed is None else mixed)

    def _end_epoch(self, training_loss: float, validation: Pairs) -> None:
        rank, processes = _place()
        _average(*(buffer for buffer in self.network.buffers() if buffer.is_floating_point()))
        self.network.eval()
        with torch.no_grad():
            mine = range(rank, len(validation), processes)
            held_out = sum(self._loss(self.network, validation, n, None).item() for n in mine)
        both = self.network.head.new_tensor([training_loss, held_out * processes / max(len(validation), 1)])
        _average(both)
        require(both.isfinite().all(), "The loss is no longer finite. Lower learning_rate, or check the loss terms.")
        self.training_loss.append(both[0].item())
        self.validation_loss += [both[1].item()] if len(validation) else []
        rough = self.best.form == "site"  # a few patches are too noisy to choose an epoch by
        if rough or not len(validation) or self.validation_loss[-1] == min(self.validation_loss):
            self.best = evolve(self.best, weights=self.network.arrays(np.float16))


def _under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}


def _place() -> tuple[int, int]:
    """This process's rank, and how many train together."""
    joined = distributed.is_available() and distributed.is_initialized()
    return (distributed.get_rank(), distributed.get_world_size()) if joined else (0, 1)


def _average(*tensors: Tensor) -> None:
    """Sets each to its mean over the processes."""
    processes = _place()[1]
    for tensor in tensors if processes > 1 else ():
        distributed.all_reduce(tensor.div_(processes))
