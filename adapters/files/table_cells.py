"""Numbers as people type them, and rows of CSV text that neither lose a cell nor put one under the wrong heading."""

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from steadybeam.core.errors import SteadybeamError, require

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")  # 1,234 and 1.234,5
_ENDLESS = "\0"  # no text holds it, so it marks a cell that never ends


def is_number(cell: Any) -> bool:
    text = _plain(cell)
    return bool(NUMBER.fullmatch(text) or GROUPED.fullmatch(text))


def read_number(cell: Any, marks: set[str], separator: str) -> float:
    """A cell's number. The decimal `marks` in use nearby settle whether 1,234 is near one or over a thousand."""
    text = _plain(cell)
    if isinstance(cell, str) and (grouped := GROUPED.fullmatch(text)):
        mark = grouped[1]
        if not NUMBER.fullmatch(text) or (marks and mark not in marks):
            text = text.replace(mark, "")
        elif not marks and mark == "," and separator != ";":
            raise ValueError(f"'{text}' can be read in two ways. Write it with a decimal point and no grouping")
    if not NUMBER.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
        found = f"'{text[:40]}' is not a number" if text else "the cell is empty"
        raise ValueError(f"{found}. Put a plain number there, or remove the row")
    return value


def _plain(cell: Any) -> str:
    return " ".join(str(cell).split()).replace("\N{MINUS SIGN}", "-")


def split_rows(text: str, separator: str) -> Iterator[list[str]]:
    """The rows of CSV text. It raises nothing, because `separator` is a guess until a header is found."""
    try:
        for row in csv.reader(io.StringIO(f"{text}\n{_ENDLESS}"), delimiter=separator, skipinitialspace=True):
            if row != [_ENDLESS]:
                yield row
    except csv.Error:  # a cell beyond the module's limit of 128 kB
        yield [f"\n{_ENDLESS}"]


def check_quotes(source: str, number: int, row: Sequence[str], separator: str, width: int) -> None:
    """Refuses a stray quote, which makes one cell of the rows up to the next. A note may still span lines."""
    for cell in (cell for cell in row if "\n" in cell):
        numbers = sum(map(is_number, re.split(f"[\n{separator}]", cell)))
        like_the_rows = numbers or not any(map(is_number, row))
        holds_a_row = separator in cell and (numbers > 2 or (cell.count(separator) >= width - 1 and like_the_rows))
        require(
            _ENDLESS not in cell and not holds_a_row,
            f"'{source}', row {number}: a quote (\") is not closed, and would hide what follows. Close or remove it.",
        )


def check_widths(source: str, rows: Mapping[int, Sequence[str]], width: int) -> None:
    """Refuses a row of another width than the header's, but for a spare separator or a missing note at its end."""
    shortest = min(map(len, rows.values()), default=width)
    needed = max((i + 1 for row in rows.values() for i in range(shortest, len(row)) if is_number(row[i])), default=0)
    for number, row in rows.items():
        if len(row) > max(width, shortest) or "".join(row[width:]).strip():
            raise SteadybeamError(
                f"'{source}', row {number}: more cells than the header has ({len(row)} for {width}). "
                "Remove the spare one, or quote a cell that holds the separator."
            )
        if len(row) < min(needed, width):
            raise SteadybeamError(
                f"'{source}', row {number}: fewer cells than the header has ({len(row)} for {width}). "
                "Add the missing one, or a separator to leave it empty."
            )
