"""The one file format of saved models: safetensors, with a versioned JSON header. Nothing in it is code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.values.grid import Array


def save_arrays(path: Path, kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    metadata = {"steadybeam": json.dumps({"kind": kind, "version": version, **header})}
    path.write_bytes(save({name: array.copy(order="C") for name, array in arrays.items()}, metadata))


def load_arrays(path: Path, kind: str, version: int) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and arrays of a file of this kind, in this format version or an earlier one."""
    require(path.is_file(), f"There is no {kind} file at '{path}'.")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["steadybeam"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        found_kind, found_version = header["kind"], int(header["version"])
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise SteadybeamError(f"'{path}' is truncated, or is not a saved {kind}. Copy or make it again.") from error
    require(found_kind == kind, f"'{path}' holds a {found_kind}, not a {kind}.")
    require(
        found_version <= version,
        f"'{path}' is from a newer version (format {found_version}; this reads {version}). Upgrade steadybeam.",
    )
    return header, arrays
