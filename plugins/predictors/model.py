"""A trained network as plain data, and its file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from attrs import field, frozen

from steadybeam.core.contracts.options import structure, unstructure
from steadybeam.core.contracts.saved import load_arrays, save_arrays
from steadybeam.core.values.grid import Array
from steadybeam.plugins.predictors.domain import TrainingDomain
from steadybeam.plugins.predictors.recipe import check_network

FORMAT = 2


@frozen(eq=False)
class DoseModel:
    kind: str
    form: str
    widths: tuple[int, ...]
    domain: TrainingDomain
    recipe: Mapping[str, Any] = field(repr=False)  # the options that it was trained with
    weights: Mapping[str, Array] = field(repr=False)  # in float16

    def __attrs_post_init__(self) -> None:
        check_network(self.form, self.widths)

    @property
    def header(self) -> dict[str, Any]:
        domain = unstructure(self.domain)
        return {"form": self.form, "widths": self.widths, "domain": domain, "recipe": self.recipe}

    @classmethod
    def of(cls, kind: str, header: Mapping[str, Any], weights: Mapping[str, Array], where: str) -> Self:
        if isinstance(old := header.get("experience"), dict):  # format 1's names
            ranges = {key.replace("sprawl", "elongation"): seen for key, seen in old.get("ranges", {}).items()}
            header = {**header, "domain": old | {"ranges": ranges}}
        types = {"form": str, "widths": tuple[int, ...], "domain": TrainingDomain, "recipe": dict[str, Any]}
        read: dict[str, Any] = {key: structure(header.get(key), each, where) for key, each in types.items()}
        return cls(kind=kind, weights=weights, **read)

    def save(self, path: Path) -> None:
        save_arrays(path, f"{self.kind} dose model", FORMAT, self.header, self.weights)

    @classmethod
    def load(cls, path: Path, kind: str) -> Self:
        return cls.of(kind, *load_arrays(path, f"{kind} dose model", FORMAT), f"the model file '{path}'")
