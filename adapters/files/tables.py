"""Reads and writes tables as people keep them, in CSV or xlsx."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from attrs import evolve, frozen

from steadybeam.adapters.files import table_cells
from steadybeam.adapters.files.text import read_text
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.values.grid import Array
from steadybeam.core.values.reading import Reading

MAX_BYTES = 100_000_000  # of a workbook, once unpacked
MAX_ROWS = 500_000
MAX_CELLS = 10_000_000
TITLE_ROWS = 100  # how far down a header is looked for
Columns = Mapping[str, Sequence[str]]
Rows = Iterator[Sequence[Any]]

_UNIT = r"[cm]m(?:\W?[2²])?|g[ /_]?cm\W?-?[2²]?|mev|[cm]?gy|%"
_HEADING = re.compile(rf"(.*?)(?: ?[(\[]([^;|]*)[)\]]|(?:[ _,/](?:in )?|(?=%))({_UNIT}))?\W*")


@frozen
class Sheet:
    """A sheet with no such table on it."""

    title: str
    number: int
    header_row: int  # the row that is most like the header
    header: Mapping[str, str | None]  # its cells, and the wanted name that each stands for
    most_numbers: int  # in any one row

    @property
    def names(self) -> set[str]:
        return set(filter(None, self.header.values()))


@frozen(eq=False)
class Table:
    source: str
    header: tuple[str, ...]  # every column, as it was typed
    rows: tuple[tuple[Any, ...], ...]  # text; from a workbook also numbers and dates
    row_numbers: tuple[int, ...]  # as a spreadsheet shows them
    columns: Mapping[str, int]  # where each wanted column was found
    separator: str = ""
    header_row: int = 1
    other_sheets: tuple[Sheet, ...] = ()

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def where(self, name: str, index: int) -> str:
        """A cell's place, to begin a message with."""
        return f"'{self.source}', row {self.row_numbers[index]}, column '{self.header[self.columns[name]]}'"

    def label(self, column: int) -> str:
        return self.header[column] or f"no. {column + 1}, with no heading"

    def reading(self, unused: Collection[str] = ()) -> Reading:
        """Which columns were read, and which were left or `unused`. Empty columns are not listed."""
        read = sorted(column for name, column in self.columns.items() if name not in unused)
        left = (c for c in range(len(self.header)) if c not in read and any(str(row[c]).strip() for row in self.rows))
        sheets = (sheet.title for sheet in self.other_sheets)
        return Reading(tuple(map(self.label, read)), tuple(map(self.label, left)), tuple(sheets))

    def unit(self, name: str) -> str:
        """The unit in the column's heading, in lower case; empty if it has none."""
        return _split(self.header[self.columns[name]])[1]

    def text(self, name: str) -> list[str]:
        return [str(row[self.columns[name]]).strip() for row in self.rows]

    def numbers(self, name: str, *, blanks: bool = False) -> Array:
        """Finite numbers. With `blanks`, an empty cell is NaN rather than an error."""
        marks = self._decimal_marks([name]) or self._decimal_marks(self.columns)
        values = np.full(len(self.rows), np.nan)
        for index, row in enumerate(self.rows):
            cell = row[self.columns[name]]
            if blanks and not str(cell).strip():
                continue
            try:
                values[index] = table_cells.read_number(cell, marks, self.separator)
            except ValueError as error:
                raise SteadybeamError(f"{self.where(name, index)}: {error}.") from None
        return values

    def _decimal_marks(self, names: Iterable[str]) -> set[str]:
        """The marks in those numbers that can be read in only one way."""
        cells = {row[self.columns[name]] for name in names for row in self.rows}
        texts = (cell.strip() for cell in cells if isinstance(cell, str))
        return {
            m
            for t in texts
            if table_cells.NUMBER.fullmatch(t) and not table_cells.GROUPED.fullmatch(t)
            for m in ".,"
            if m in t
        }


def read_table(path: Path, columns: Columns, optional: Collection[str] = ()) -> Table:
    """`columns` maps each wanted name to its synonyms. Those in `optional` may be absent; other columns are kept."""
    require(path.is_file(), f"There is no table at '{path}'.")
    _check_size(path, path.stat().st_size, MAX_BYTES, "bytes")
    names = {_split(synonym)[0]: name for name, synonyms in columns.items() for synonym in (name, *synonyms)}
    needed = {name for name in columns if name not in optional}
    tables: list[tuple[str, Table]] = []
    others, workbook = [], path.suffix.lower() in (".xlsx", ".xlsm")
    try:
        for number, (title, separator, rows) in enumerate(_sheets(path) if workbook else _separations(path), 1):
            above: list[Sequence[Any]] = []
            for row in islice(rows, TITLE_ROWS):
                named = _named(row, names)
                if any(named) and needed <= set(named):
                    tables.append((title, _table(path, separator, len(above) + 1, row, named, rows)))
                    _check_title(tables[-1][1], above, needed)
                    break
                above.append(row)
            else:
                others.append(_other_sheet(title, number, above, rows, names))
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise SteadybeamError(f"Cannot read '{path}' ({error}). Save it again as CSV UTF-8 or xlsx.") from error
    if not tables:
        raise _lacking(path, max(others, key=lambda sheet: len(sheet.names)), columns, needed)
    filled = [(title, table) for title, table in tables if table.rows]
    require(filled, f"'{path}' has no rows under its header.")
    titles, table = ", ".join(f"'{title}'" for title, _ in filled), filled[0][1]
    require(len(filled) == 1, f"'{path}' has such a table on each of {titles}, hidden or not. Keep one sheet of rows.")
    sheets = tuple(sheet for sheet in others if workbook and (sheet.header or sheet.most_numbers))
    for sheet in sheets:
        if sheet.most_numbers and len(sheet.names) >= max(2, len(table.columns) / 2):
            raise _lacking(path, sheet, columns, needed)
    return evolve(table, other_sheets=sheets)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]], encoding: str = "utf-8") -> None:
    """A workbook if the name ends in .xlsx, or else CSV. No text becomes a formula. None and NaN are left empty."""
    cells = [["" if cell is None or cell != cell else cell for cell in row] for row in (header, *rows)]
    if path.suffix.lower() == ".xlsx":
        return _write_workbook(path, cells)
    with path.open("w", newline="", encoding=encoding) as file:
        return csv.writer(file).writerows([f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in cells)


def _is_formula(cell: Any) -> bool:
    return (
        isinstance(cell, str)
        and cell.lstrip().startswith(tuple("=+-@"))
        and not table_cells.NUMBER.fullmatch(cell.strip())
    )


def _write_workbook(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def text(value: str) -> Any:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
        cell.data_type = "s"
        return cell if value else None

    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in rows:
        sheet.append([text(cell) if isinstance(cell, str) else cell for cell in row])
    book.save(path)


def _separations(path: Path) -> Iterator[tuple[str, str, Rows]]:
    text = read_text(path)
    for separator in [s for s in ",;\t|" if s in text] or [","]:
        yield "", separator, table_cells.split_rows(text, separator)


def _sheets(path: Path) -> Iterator[tuple[str, str, Rows]]:
    from openpyxl import load_workbook

    content = io.BytesIO(path.read_bytes())
    _check_size(path, sum(item.file_size for item in ZipFile(content).infolist()), MAX_BYTES, "bytes unpacked")
    books = (load_workbook(content, read_only=True, data_only=results).worksheets for results in (True, False))
    for sheet, typed in zip(*books, strict=True):
        sheet.reset_dimensions()  # some programs state them wrongly
        typed.reset_dimensions()
        rows = zip(sheet.rows, typed.values, strict=True)
        yield sheet.title, "", (list(map(_shown, *row, strict=False)) for row in rows)


def _shown(cell: Any, typed: Any) -> Any:
    """A formula that was never calculated stays as it was typed, so that it does not pass for an empty cell."""
    value = typed if cell.value is None and cell.data_type == "n" else cell.value
    return "" if value is None else value


def _named(row: Sequence[Any], names: Mapping[str, str]) -> list[str | None]:
    return [names.get(_split(str(cell))[0]) for cell in row]


def _other_sheet(title: str, number: int, top: Sequence[Sequence[Any]], rest: Rows, names: Mapping[str, str]) -> Sheet:
    headers = [{str(c): name for c, name in zip(row, _named(row, names), strict=True) if c != ""} for row in top]
    most_numbers = max((sum(map(table_cells.is_number, row)) for row in chain(top, rest if title else ())), default=0)
    sheets = (Sheet(title, number, row, header, most_numbers) for row, header in enumerate(headers or [{}], 1))
    return max(sheets, key=lambda sheet: (len(sheet.names), bool(sheet.header)))


def _lacking(path: Path, sheet: Sheet, columns: Columns, needed: set[str]) -> SteadybeamError:
    place = f"'{path}', sheet '{sheet.title}'" if sheet.title else f"'{path}'"
    missing = [name for name in columns if name in needed - sheet.names]
    wanted = "; ".join(" or ".join(f"'{s}'" for s in (name, *columns[name])[:4]) for name in missing)
    # Unless it is plainly a header, the row may hold a patient's name.
    unknown = [f"'{cell[:40]}'" for cell, name in sheet.header.items() if not name and len(sheet.names) > 1]
    return SteadybeamError(
        f"{place}, row {sheet.header_row}: the header lacks a column. Add or rename one for each of: {wanted}."
        + (f" Not known: {', '.join(unknown[:20])}." if unknown else "")
    )


def _check_title(table: Table, above: Sequence[Sequence[Any]], needed: set[str]) -> None:
    for number, row in enumerate(above, 1):
        numbers = {column for column, cell in enumerate(row) if table_cells.is_number(cell)}
        require(
            len(numbers) < 2 or not numbers >= {table.columns[name] for name in needed},
            f"'{table.source}', row {number}: this looks like a row of the table, but its header is row "
            f"{table.header_row}. Move it under that header, or remove it.",
        )


def _table(path: Path, separator: str, top: int, heading: Sequence[Any], named: list[str | None], rows: Rows) -> Table:
    header = [str(cell).strip() for cell in heading]
    found = {name: index for index, name in enumerate(named) if name}
    for name in found:
        twins = " and ".join(f"'{cell}'" for cell, other in zip(header, named, strict=True) if other == name)
        require(named.count(name) == 1, f"'{path}', row {top}: columns {twins} both mean '{name}'. Rename one.")
    body: dict[int, Sequence[Any]] = {}
    for number, row in enumerate(chain([heading], rows), top):
        if separator:
            table_cells.check_quotes(str(path), number, row, separator, len(heading))
        filled = [index for index, cell in enumerate(row) if str(cell).strip()]
        if not filled or row == heading or (filled == [0] and str(row[0]).startswith("#")):
            continue
        if not body and all(
            re.fullmatch(_UNIT + r"|c?gy ?\(rbe|mu|-", str(row[i]).lower().strip(" ()[]")) for i in filled
        ):
            units = {i: str(row[i]).strip(" ()[]") for i in filled}
            header = [f"{cell} ({units[i]})" if i in units else cell for i, cell in enumerate(header)]
            continue
        header += [""] * (filled[-1] + 1 - len(header))
        body[number] = row if separator else row[: filled[-1] + 1]
        _check_size(path, len(body), MAX_ROWS, "rows")
        _check_size(path, len(body) * len(header), MAX_CELLS, "cells")
    if separator:
        table_cells.check_widths(str(path), body, len(heading))
    padded = tuple((*row[: len(header)], *[""] * (len(header) - len(row))) for row in body.values())
    return Table(str(path), tuple(header), padded, tuple(body), found, separator, top)


def _check_size(path: Path, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise SteadybeamError(f"'{path}' has more than the limit of {limit:,} {what}. Split it, or remove some.")


def _split(heading: str) -> tuple[str, str]:
    """`Field Size (cm)` is `fieldsize` in `cm`."""
    match = _HEADING.fullmatch(" ".join(heading[:100].casefold().split()))
    assert match
    return re.sub(r"[\W_]", "", match[1]), (match[2] or match[3] or "").strip()
