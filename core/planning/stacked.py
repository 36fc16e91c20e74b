"""One operator for every image, and for dose times LET beside the dose."""

from collections.abc import Collection
from typing import Any

import numpy as np
from attrs import evolve, frozen

from steadybeam.core.contracts.operators import operator_of
from steadybeam.core.contracts.protocols import DoseOperator
from steadybeam.core.errors import require
from steadybeam.core.planning.sample import Sample
from steadybeam.core.values.dose import DoseRequest
from steadybeam.core.values.grid import Array
from steadybeam.core.values.scene import Scene


@frozen(eq=False)
class Stacked:
    """Each part gives some rows and columns of the whole. Any rows of dose times LET follow all those of dose."""

    parts: list[tuple[DoseOperator, slice, Array | slice]]
    shape: tuple[int, int]

    def forward(self, weights: Array) -> Array:
        doses = np.zeros(self.shape, np.float32)
        for operator, rows, columns in self.parts:
            doses[rows, columns] = operator.forward(weights)
        return doses

    def adjoint(self, doses: Array) -> Array:
        pulls = ((operator, doses[rows, columns]) for operator, rows, columns in self.parts)
        return np.asarray(sum((operator.adjoint(pull) for operator, pull in pulls if pull.any()), 0.0))


def operator_for(
    engine: Any, request: DoseRequest, scene: Scene, sample: Sample, with_let: Collection[str]
) -> DoseOperator:
    """To the sample's voxels in each of the request's scenarios, with dose times LET in the structures `with_let`."""
    require(
        hasattr(engine, "let_operator") or not with_let,
        f"{type(engine).__name__} has no operator for LET, which a goal needs. Set another optimiser_engine.",
    )
    whole = evolve(request, images={image: own.spr for image, (_, own) in scene.others.items()})
    requests = [whole] if "images" in getattr(engine, "offers", ()) else whole.on_each_image()
    parts, count, start = list[tuple[DoseOperator, slice, Array | slice]](), len(request.scenarios), 0
    for asked in requests:
        rows = slice(start, start := start + len(asked.scenarios))
        parts.append((operator_of(engine, asked, sample.voxels), rows, slice(None)))
        if with_let:
            wanted = [r.columns for (key, _), r in sample.regions.items() if key in with_let]
            columns = np.unique(np.concatenate(wanted))
            below = slice(count + rows.start, count + rows.stop)
            parts.append((engine.let_operator(asked, sample.voxels[columns]), below, columns))
    return Stacked(parts, (count * (1 + bool(with_let)), len(sample.voxels))) if parts[1:] else parts[0][0]
