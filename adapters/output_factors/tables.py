"""Tables of fields: a clinic's measurements, fields to predict, and one patient's fields."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from attrs import evolve

from steadybeam.adapters.files.tables import Table, read_table, write_table
from steadybeam.adapters.output_factors.dates import read_dates
from steadybeam.adapters.output_factors.headings import CM, MU_HEADINGS, PER_GY, WATER_CM, refuse_unread_mu, unit_factor
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import Fields, Measurements, PatientFields, check_bounds
from steadybeam.core.values.reading import Reading

SETUP = {
    "room": ("treatment room", "tx room", "room id", "room no", "room number", "room name", "gantry room"),
    "machine": ("treatment machine", "machine id", "machine name"),
    "beamline": (),
    "snout": ("snout size", "snout id", "snout name", "snout type"),
}
FIELD = {
    "range": ("r", "beam range", "r90"),
    "modulation": ("mod", "m", "modulation width", "mod width", "sobp", "sobp width"),
    "field_size": ("fs", "equivalent square", "equivalent field size", "eq sq"),
    "aperture_x": ("x", "field x", "field size x", "size x", "fs x", "aperture width"),
    "aperture_y": ("y", "field y", "field size y", "size y", "fs y", "aperture height"),
    **SETUP,
}
FACTOR = {"output_factor": ("of", "output", "measured", "measured of", "measured output factor", "measured output")}
DOSE = {"dose": ("field dose", "dose per fraction", "fraction dose", "beam dose", "dosegy", "dosegyrbe")}
HISTORY = {"date": ("measurement date", "qa date", "date measured", "measured on"), "source": ()}
PATIENT = {
    "mu": MU_HEADINGS,
    "name": ("field name", "beam name"),
    "field": ("field id",),
    "beam": ("beam id",),
    "patient": ("patient name", "pat name", "pt name"),
    "patient_id": ("mrn", "pat id", "pt id", "patient no", "patient number"),
}
SIMULATED = "simulated"  # in the column `source`
NUMBERS_OF_A_FIELD = 3  # a row with a range, a modulation and a dose has at least so many


def read_measurements(path: Path, warn: Callable[[str], object] | None = None) -> Measurements:
    """A clinic's measurements. Dates serve only to validate, so with `warn` faulty ones are reported and left out."""
    table = _read(path, FACTOR | HISTORY, "output_factor")
    fields, factors, dates = fields_of(table), _bounded(table, "output_factor"), None
    try:
        dates = read_dates(table, "date") if "date" in table else None
    except SteadybeamError as error:
        if warn is None:
            raise
        warn(f"The dates are not used. {error}")
    simulated = "source" in table and SIMULATED in map(str.lower, table.text("source"))
    return Measurements(fields, factors, dates, simulated, reading_of(table, *["date"] * (dates is None)))


def read_fields(path: Path) -> Table:
    """A table of fields to predict, for `fields_of`, `doses_of` and `write_extended`."""
    return _read(path, DOSE)


def read_patient(path: Path) -> PatientFields:
    table = _read(path, DOSE | FACTOR | PATIENT, "dose")
    for sheet in table.other_sheets:
        require(
            sheet.most_numbers < NUMBERS_OF_A_FIELD,
            f"'{path}', sheet '{sheet.title}': its rows of numbers could be fields, and would not be checked. "
            "Put every field under one header, and remove that sheet, which may be hidden.",
        )
    patient = []
    for column in (name for name in ("patient", "patient_id") if name in table):
        for index, text in enumerate(texts := table.text(column)):
            the_same = text.lower() in ("", next(filter(None, texts), "").lower())
            require(the_same, f"{table.where(column, index)}: a second patient. Check one patient's fields at a time.")
        patient += list(filter(None, texts))[:1]
    naming = [name for name in ("name", "field", "beam") if name in table]
    names = table.text(naming[0]) if naming else [""] * len(table.rows)
    fields, doses, mu = fields_of(table), doses_of(table), _bounded(table, "mu") if "mu" in table else None
    refuse_unread_mu(table, mu)
    sheets = tuple(f"no. {sheet.number}" for sheet in table.other_sheets)  # a title may be the patient's name
    return PatientFields(
        fields,
        doses,
        mu,
        _bounded(table, "output_factor", "measured", blanks=True) if "output_factor" in table else None,
        [name or f"Row {row}" for name, row in zip(names, table.row_numbers, strict=True)],
        ", ".join(patient),
        evolve(reading_of(table, *naming[1:]), sheets_left=sheets),
    )


def reading_of(table: Table, *unused: str) -> Reading:
    return table.reading({"aperture_x", "aperture_y", *unused} - set(_lengths(table)))


def fields_of(table: Table) -> Fields:
    def length(name: str, quantity: str = "") -> Array:
        unit_factor(table, name, WATER_CM if name in ("range", "modulation") else CM, "Convert the column to cm")
        return _bounded(table, name, quantity)

    depth, width = length("range"), length("modulation")
    if "field_size" in table:
        size = length("field_size")
    else:
        size = np.sqrt(length("aperture_x", "field_size") * length("aperture_y", "field_size"))
    setup = {name: table.text(name) for name in SETUP if name in table and any(table.text(name))}
    for name, labels in setup.items():
        if "" in labels:
            raise SteadybeamError(f"{table.where(name, labels.index(''))}: the cell is empty. Name the {name}.")
    return Fields(depth, width, size, setup, np.array(table.row_numbers))


def doses_of(table: Table) -> Array:
    doses = table.numbers("dose") / unit_factor(table, "dose", PER_GY, "Give one fraction's dose in Gy, cGy or mGy")
    check_bounds("dose", doses, lambda index: table.where("dose", index))
    return doses


def write_measurements(path: Path, data: Measurements) -> None:
    names = ("range", "modulation", "field_size")
    columns: dict[str, Any] = dict(zip(names, data.fields.settings.T.tolist(), strict=True))
    columns |= {"output_factor": data.output_factor.tolist(), **data.fields.setup}
    if data.date is not None:
        columns["date"] = data.date.tolist()
    if data.simulated:
        columns["source"] = [SIMULATED] * len(data)
    write_table(path, list(columns), zip(*columns.values(), strict=True))


def write_extended(path: Path, table: Table, added: Mapping[str, Sequence[Any]]) -> None:
    """Writes all of a table's columns, then the added ones. Its settings are written as plain numbers."""
    columns: list[Sequence[Any]] = list(zip(*table.rows, strict=True))
    for name in _lengths(table):
        columns[table.columns[name]] = table.numbers(name).tolist()
    header = [f"earlier {name}" if name.casefold() in added else name for name in table.header]
    write_table(path, [*header, *added], zip(*columns, *added.values(), strict=True))


def _lengths(table: Table) -> Iterator[str]:
    yield from ("range", "modulation")
    yield from ("field_size",) if "field_size" in table else ("aperture_x", "aperture_y")


def _read(path: Path, more: Mapping[str, Sequence[str]], *needed: str) -> Table:
    columns = {**FIELD, **more}
    table = read_table(path, columns, set(columns) - {"range", "modulation", *needed})
    require(
        all(name in table for name in _lengths(table)),
        f"'{path}', row {table.header_row}: the header lacks a column. "
        "Add 'field_size', or 'aperture_x' and 'aperture_y'.",
    )
    return table


def _bounded(table: Table, name: str, quantity: str = "", *, blanks: bool = False) -> Array:
    values = table.numbers(name, blanks=blanks)
    check_bounds(quantity or name, values, lambda index: table.where(name, index), blanks=blanks)
    return values
