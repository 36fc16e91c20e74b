"""What a dose and its LET make together: a variable-RBE dose, and the LET where the dose matters."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from attrs import field, frozen

from steadybeam.core.contracts.config import Config
from steadybeam.core.contracts.protocols import RbeModel
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.contracts.sections import Prescription
from steadybeam.core.errors import require
from steadybeam.core.patient.labels import labelled, required_label
from steadybeam.core.values.dose import Dose
from steadybeam.core.values.goals import VARIABLE, Goal
from steadybeam.core.values.grid import Array
from steadybeam.core.values.scene import BODY, Scene

TARGET_GY, OTHER_GY = 10.0, 2.0  # alpha/beta


@frozen(eq=False)
class Biology:
    model: RbeModel | None
    course: Prescription
    alpha_beta_gy: Array = field(repr=False)  # for each voxel of the dose grid, by flat index

    @classmethod
    def on_each(cls, scene: Scene, config: Config, registry: Registry) -> dict[str, Self]:
        return {image: cls.of(own, config, registry) for image, own in scene.every.items()}

    @classmethod
    def of(cls, scene: Scene, config: Config, registry: Registry) -> Self:
        """Where ROIs overlap, the smallest decides. A voxel at an edge is inside, unless another with a goal has it."""
        stated = {required_label(scene, name, "alpha_beta_gy"): gy for name, gy in config.alpha_beta_gy.items()}
        if not config.rbe_model:
            return cls(None, config.prescription, np.zeros(0))
        other_gy = stated.pop(BODY, OTHER_GY)
        own = [(label, TARGET_GY) for label in scene.targets]
        own += sorted(stated.items(), key=lambda item: -scene.structures[item[0]].volume_cc)
        organs = [(label, other_gy) for label, goal in labelled(scene, config.goals) if goal.variable_rbe]
        values = np.full(scene.grid.size, other_gy, np.float32)
        for share, regions in ((0, own), (0.5, organs + own)):
            for label, gy in regions:
                values[scene.structures[label].core(share) if label != BODY else []] = gy
        return cls(registry.create("rbe", config.rbe_model), config.prescription, values)

    def weighted_gy(self, gy: Array, let_kev_um: Array, voxels: Array) -> Array:
        """A course's dose at the constant RBE in some voxels, along the last axis, as that by the model."""
        assert self.model
        physical = gy / self.course.rbe
        parts = np.broadcast_arrays(physical / self.course.fractions, let_kev_um, self.alpha_beta_gy[voxels])
        weighted = physical * np.reshape(self.model(*(part.ravel() for part in parts)), gy.shape)
        require(np.isfinite(weighted).all(), "The RBE model returned NaN or infinity. Check that plugin.")
        return np.asarray(weighted)

    def views(self, dose: Dose, goals: Iterable[Goal]) -> dict[str, Array]:
        """On the whole grid: any variable-RBE dose, and the LET as each goal on it reads it."""
        if dose.let_kev_um is None:
            return {}
        found = {goal.view: dose.let_kev_um * (dose.gy >= goal.above_gy) for goal in goals if goal.above_gy}
        if self.model:
            found[VARIABLE], some = dose.gy.copy(), np.flatnonzero(dose.gy > 1e-4 * self.course.dose_gy)
            found[VARIABLE].ravel()[some] = self.weighted_gy(dose.gy.ravel()[some], dose.let_kev_um.ravel()[some], some)
        return found
