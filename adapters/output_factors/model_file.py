"""A saved output-factor model: one file, which holds each setup's predictor as that predictor's plugin saved it."""

from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from attrs import frozen

from steadybeam.core.contracts.options import Choice, structure, unstructure
from steadybeam.core.contracts.registry import Registry
from steadybeam.core.contracts.saved import load_arrays, save_arrays
from steadybeam.core.errors import require
from steadybeam.core.output_factors.model import OutputFactorModel, SetupModel, Suspect
from steadybeam.core.output_factors.validation import Accuracy
from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import Fields

KIND, VERSION = "steadybeam output-factor model", 1


@frozen
class _Header:
    choice: Choice
    setups: tuple[dict[str, str], ...]
    suspects: tuple[Suspect, ...]
    at_random: Accuracy | None
    by_date: Accuracy | None
    simulated: bool


def write_model(path: Path, model: OutputFactorModel) -> None:
    setups = tuple(dict(part.setup) for part in model.parts)
    header = unstructure(_Header(model.choice, setups, model.suspects, model.at_random, model.by_date, model.simulated))
    arrays = {}
    with TemporaryDirectory() as folder:
        for index, part in enumerate(model.parts):
            part.predictor.save(file := Path(folder, str(index)))
            arrays[f"predictor {index}"] = np.fromfile(file, np.uint8)
            arrays[f"measured {index}"] = part.measured.settings
    about = {"model": header, "checksum": _checksum(arrays), "steadybeam": version("steadybeam")}
    save_arrays(path, KIND, VERSION, about, arrays)


def read_model(path: Path, registry: Registry) -> OutputFactorModel:
    saved, arrays = load_arrays(path, KIND, VERSION)
    require(saved.get("checksum") == _checksum(arrays), f"'{path}' is damaged. Copy or fit it again.")
    header = structure(saved.get("model"), _Header, f"'{path}'")
    require(0 < len(arrays) == 2 * len(header.setups), f"'{path}' is damaged. Copy or fit it again.")
    predictor, parts = registry.create("predictor", header.choice), []
    with TemporaryDirectory() as folder:
        for index, setup in enumerate(header.setups):
            arrays[f"predictor {index}"].tofile(file := Path(folder, str(index)))
            parts.append(SetupModel(setup, predictor.load(file), Fields.from_settings(arrays[f"measured {index}"])))
    checks = header.suspects, header.at_random, header.by_date
    return OutputFactorModel(header.choice, tuple(parts), *checks, header.simulated)


def _checksum(arrays: dict[str, Array]) -> str:
    """A flipped bit in a stored measurement would otherwise change MU in silence."""
    return sha256(b"".join(name.encode() + arrays[name].tobytes() for name in sorted(arrays))).hexdigest()
