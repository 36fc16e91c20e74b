"""Bundled presets. Each is a TOML file beside this one, laid over those that it builds on."""

import tomllib
from importlib.resources import files
from typing import Any, ClassVar

from attrs import frozen

from steadybeam.core.contracts.config import merge
from steadybeam.core.contracts.hooks import Factories, hookimpl

STEADYBEAM_API = 1


@frozen
class Goals:
    """For any site: covers the CTV robustly and conformally. Set the beams, and add goals for the organs."""

    layers: ClassVar[tuple[str, ...]] = ("base", "pelvis", "goals")

    def __call__(self) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for name in self.layers:
            settings = merge(settings, tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text("utf-8")))
        return settings


@frozen
class ProstateGoals(Goals):
    """The published hand-written prostate plan, with hot-spot limits. Needs no networks."""

    layers = ("base", "pelvis", "prostate-limits", "prostate-goals")


@frozen
class Prostate(Goals):
    """Mimics the predicted scenario doses, under coverage and hot-spot constraints."""

    layers = ("base", "pelvis", "mimic", "prostate-limits")


@frozen
class Paper(Goals):
    """The published method: the published networks, IPOPT, and mimicking with no constraints."""

    layers = ("base", "pelvis", "mimic", "paper")


@frozen
class NonRobust(Goals):
    """A conformal prostate plan for the nominal scenario alone, as the networks are trained on."""

    layers = ("base", "pelvis", "non-robust")


@hookimpl
def steadybeam_presets() -> Factories:
    return {
        "prostate": Prostate,
        "paper": Paper,
        "prostate-goals": ProstateGoals,
        "goals": Goals,
        "non-robust": NonRobust,
    }
