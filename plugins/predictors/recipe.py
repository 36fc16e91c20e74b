"""The options that say how a network is built and trained."""

from typing import ClassVar

from attrs import field, frozen

from steadybeam.core.contracts.options import Choice, option
from steadybeam.core.errors import require, unknown
from steadybeam.core.values.scene import TARGET

ORGANS = ("bladder", "rectum", "anal_canal", "femur_left", "femur_right")  # the masks that the networks read
FORMS = ("physics", "published", "site")
# The published weights are Eriksson and Zhang's. The others also hold the dose in voxels at the CTV's edge.
DVH_WEIGHTS = {"published": (0.1, 0.3), "physics": (1.0, 10.0), "site": (2.0, 10.0)}  # nominal and scenario


@frozen(kw_only=True)
class OrganLoss:
    roi: str = field(metadata={"doc": "`ctv` or an organ's role."})
    loss: Choice = field(metadata={"doc": "Compares the prediction with the scenario's true dose in it."})
    weight: float = option(1.0, "Its weight.", low=0)

    def __attrs_post_init__(self) -> None:
        if self.roi not in (TARGET, *ORGANS):
            raise unknown("role", self.roi, (TARGET, *ORGANS))


@frozen(kw_only=True)
class Recipe:
    kind: ClassVar[str]
    form: str = option("physics", "`physics` and `published` are for a pelvis; `site` reads any targets and organs.")
    widths: tuple[int, ...] = option((16, 32, 48, 64), "Channels at each level; (4, 4) makes a tiny, quick network.")
    epochs: int = option(40, "Passes over the training patients.", low=1, high=100_000)
    learning_rate: float | None = option(None, "The peak rate; by default 0.004, or half to fine-tune.", low=0)
    batch: int = option(1, "Patients in a step, for each process.", low=1, high=256)
    draws: int = option(2, "Scenarios, or for `site` patches, drawn from a patient in a step.", low=1, high=64)
    rotation_deg: float = option(10.0, "The largest random turn about the left-right axis.", low=0, high=45)
    organ_dropout: float = option(0.08, "The chance that an organ's mask is hidden from the network.", low=0, high=1)
    spatial_loss: Choice = option(Choice("spatial"), "Against the true dose, weighted by the distance to the CTV.")
    dvh_loss: Choice = option(Choice("dvh"), "Against the true nominal dose, in the CTV.")
    dvh_weight: float | None = option(None, "By default 0.1 and 0.3 if published; else 1 (`site` 2) and 10.", low=0)
    organ_losses: tuple[OrganLoss, ...] = option((), "More terms, each a table with `roi`, `loss` and `weight`.")
    mixed_precision: bool | None = option(None, "Train in bfloat16; by default on a CUDA device that has it.")
    seed: int = option(0, "Seeds the first weights, the order of patients and the augmentation.", low=0)

    def __attrs_post_init__(self) -> None:
        check_network(self.form, self.widths)

    @property
    def sees_all(self) -> bool:
        return self.form == "site"


def check_network(form: str, widths: tuple[int, ...]) -> None:
    if form not in FORMS:
        raise unknown("form", form, FORMS)
    require(1 < len(widths) <= 5 and min(widths) > 0 and max(widths) <= 512, "Give 2 to 5 widths, each from 1 to 512.")
