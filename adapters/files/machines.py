"""Machine files: MCsquare's BDL, and our own versioned TOML."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from attrs import asdict, frozen

from steadybeam.adapters.disk.output import new_file
from steadybeam.adapters.files.bdl import is_bdl, parse_bdl
from steadybeam.adapters.files.text import read_text
from steadybeam.core.commissioning.checks import check_machine
from steadybeam.core.commissioning.delivery import with_default_min_mu
from steadybeam.core.contracts.config import parse_toml
from steadybeam.core.contracts.options import structure
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.physics.generic import generic_machine
from steadybeam.core.values.machine import Delivery, Machine, RangeShifter

VERSION = 1
MAX_BYTES = 5_000_000


@frozen
class _Gaussian:
    sigma_mm: tuple[float, float]
    divergence_rad: tuple[float, float]
    correlation: tuple[float, float]
    weight: float = 1.0


@frozen
class _Energy:
    nominal_mev: float
    mean_mev: float
    spread_mev: float
    protons_per_mu: float
    gaussians: tuple[_Gaussian, ...]


@frozen
class _File:
    version: int
    name: str
    reference_mm: float
    sad_mm: tuple[float, float]
    energies: tuple[_Energy, ...]
    range_shifters: tuple[RangeShifter, ...] = ()
    delivery: Delivery = Delivery()


def load_machine(source: str | Path | Machine) -> Machine:
    """`'generic'`, a BDL file, a steadybeam machine file, or a machine in memory. What is implausible is refused."""
    if isinstance(source, str) and source.casefold() == "generic":
        return generic_machine()
    try:
        machine = source if isinstance(source, Machine) else _read(Path(source))
        check_machine(machine)
    except SteadybeamError as error:
        raise SteadybeamError(f"Machine '{source.name if isinstance(source, Machine) else source}': {error}") from error
    return machine


def save_machine(machine: Machine, path: str | Path) -> None:
    """Write a new file in our own format, which `load_machine` reads back exactly."""
    text = _to_toml(load_machine(machine))
    with new_file(Path(path)) as staged:
        staged.write_text(text, "utf-8")


def _read(path: Path) -> Machine:
    require(path.is_file(), "there is no such file. Give an MCsquare BDL file, a machine file, or 'generic'.")
    require(path.stat().st_size <= MAX_BYTES, f"it is larger than the limit of {MAX_BYTES:,} bytes. Is it a machine?")
    text = read_text(path)
    require(text.strip(), "it is empty. Give a BDL or a machine file.")
    if not is_bdl(text):
        return _from_toml(text)
    machine = parse_bdl(text, re.sub(r"[^\w.-]", "_", path.stem, flags=re.ASCII)[:16])
    check_machine(machine)
    return with_default_min_mu(machine)


def _from_toml(text: str) -> Machine:
    content = parse_toml(text, "it is not an MCsquare BDL, and")
    stated = type(content.get("version")) is int
    require(stated, f"it states no format. A machine file starts with 'version = {VERSION}'.")
    readable = content["version"] == VERSION
    require(readable, f"it is in format {content['version']!r}, and this version reads {VERSION}. Upgrade steadybeam.")
    file = structure(content, _File, "the file")
    rows = sorted(file.energies, key=lambda row: row.nominal_mev)
    require(len({len(row.gaussians) for row in rows}) == 1, "list energies, each with the same number of Gaussians.")
    columns = {name: [getattr(row, name) for row in rows] for name in _ENERGY_FIELDS}
    columns |= {name: [[getattr(g, name) for g in row.gaussians] for row in rows] for name in _GAUSSIAN_FIELDS}
    arrays: dict[str, Any] = {name: np.array(column, float) for name, column in columns.items()}
    return Machine(
        file.name, file.reference_mm, file.sad_mm, range_shifters=file.range_shifters, delivery=file.delivery, **arrays
    )


_ENERGY_FIELDS = ("nominal_mev", "mean_mev", "spread_mev", "protons_per_mu")
_GAUSSIAN_FIELDS = ("weight", "sigma_mm", "divergence_rad", "correlation")


def _to_toml(machine: Machine) -> str:
    def fields(names: tuple[str, ...], *index: int) -> dict[str, Any]:
        return {name: getattr(machine, name)[index].tolist() for name in names}

    rows, gaussians = map(range, machine.weight.shape)
    energies = [
        fields(_ENERGY_FIELDS, row) | {"gaussians": [fields(_GAUSSIAN_FIELDS, row, each) for each in gaussians]}
        for row in rows
    ]
    content = {"version": VERSION, "name": machine.name, "reference_mm": machine.reference_mm, "sad_mm": machine.sad_mm}
    content |= {"delivery": asdict(machine.delivery, filter=lambda _, value: value is not None)}
    content |= {"range_shifters": list(map(asdict, machine.range_shifters)), "energies": energies}
    return "# A steadybeam machine. Pairs of numbers are for IEC gantry X and Y.\n" + tomli_w.dumps(content)
