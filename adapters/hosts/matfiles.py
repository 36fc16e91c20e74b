"""MATLAB files as plain values: a struct is a dict, a struct array a list of dicts, and a cell an object array."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat, savemat
from scipy.io.matlab import matfile_version

from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.limits import check_size
from steadybeam.core.values.grid import Array


def read_variables(path: Path, *names: str) -> list[Any]:
    """Some variables of a .mat file. Arrays keep MATLAB's shape, with at least two axes."""
    require(path.is_file(), f"'{path}' is not a file. Give the path of a .mat file.")
    try:
        with path.open("rb") as file:
            if matfile_version(file)[0] == 2:
                found = _read_hdf5(path, names)
            else:
                found = {name: _plain(value) for name, value in loadmat(file, variable_names=names).items()}
    except SteadybeamError:
        raise
    except Exception as error:  # a damaged file surfaces in SciPy and HDF5 as nearly any kind of error
        raise SteadybeamError(f"Cannot read '{path}' as a MATLAB file: {error}. Save it again, with -v7.") from error
    missing = [name for name in names if name not in found]
    require(not missing, f"'{path}' holds no {' or '.join(missing)}. Save it with {' and '.join(names)}.")
    return [found[name] for name in names]


def file_bytes(variables: Mapping[str, Any]) -> bytes:
    buffer = BytesIO()
    savemat(buffer, _matlab(variables), do_compression=True, long_field_names=True)
    return buffer.getvalue()


def cells(items: Sequence[Any], shape: tuple[int, ...]) -> Array:
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape)


def _plain(value: Any) -> Any:
    if type(value) is not np.ndarray:  # objects, such as matRad's objectives, are of no use here
        return None
    if fields := value.dtype.names:
        structs = [{name: _plain(record[name]) for name in fields} for record in value.ravel()]
        return structs[0] if len(structs) == 1 else structs
    if value.dtype.kind == "O":
        return cells([_plain(item) for item in value.ravel()], value.shape)
    return "".join(value.ravel()) if value.dtype.kind == "U" else value


def _read_hdf5(path: Path, names: Sequence[str]) -> dict[str, Any]:
    try:
        import h5py  # type: ignore[import-untyped]
    except ImportError as error:
        raise SteadybeamError(
            f"'{path}' is of version 7.3. Run `pip install h5py`, or save it in MATLAB with -v7."
        ) from error

    def plain(node: Any) -> Any:
        if isinstance(node, h5py.Group):
            fields = {name: plain(child) for name, child in node.items()}
            # The fields of a struct array are lists of references, which alone have no class.
            if fields and not any("MATLAB_class" in child.attrs for child in node.values()):
                columns = (column.ravel() for column in fields.values())
                return [dict(zip(fields, row, strict=True)) for row in zip(*columns, strict=True)]
            return fields
        is_text = node.attrs.get("MATLAB_class") == b"char"
        if node.attrs.get("MATLAB_empty"):
            return "" if is_text else np.zeros((0, 0))
        check_size("voxels", node.size)
        values = node[()].T
        if values.dtype.kind == "O":
            return cells([plain(node.file[reference]) for reference in values.ravel()], values.shape)
        return values.astype("<u2").tobytes().decode("utf-16-le", "replace") if is_text else values

    with h5py.File(path) as file:
        return {name: plain(file[name]) for name in names if name in file}


def _matlab(value: Any) -> Any:
    """Whole numbers become doubles, since MATLAB's arithmetic on integers rounds."""
    if isinstance(value, Mapping):
        return {name: _matlab(item) for name, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        structs = np.empty(len(value), [(name, object) for name in value[0]])
        for name in value[0]:
            structs[name] = cells([_matlab(struct[name]) for struct in value], (-1,))
        return structs
    return np.asarray(value, float) if isinstance(value, int | list | tuple) else value
