"""Splits CSV text into rows, and refuses those that lose a row or put a cell under the wrong heading."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence

from steadybeam.adapters.files.table_cells import is_number
from steadybeam.core.errors import SteadybeamError, require

_ENDLESS = "\0"  # no text holds it, so it marks a cell that never ends


def split_rows(text: str, separator: str) -> Iterator[list[str]]:
    """It raises nothing, because `separator` is a guess until a header is found."""
    try:
        for row in csv.reader(io.StringIO(f"{text}\n{_ENDLESS}"), delimiter=separator, skipinitialspace=True):
            if row != [_ENDLESS]:
                yield row
    except csv.Error:  # a cell beyond the module's limit of 128 kB
        yield [f"\n{_ENDLESS}"]


def check_quotes(source: str, number: int, row: Sequence[str], separator: str, width: int) -> None:
    """A note may span lines. But a later quote closes a stray one, which makes one cell of the rows between."""
    for cell in (cell for cell in row if "\n" in cell):
        numbers = sum(map(is_number, re.split(f"[\n{separator}]", cell)))
        like_the_rows = numbers or not any(map(is_number, row))
        holds_a_row = separator in cell and (numbers > 2 or (cell.count(separator) >= width - 1 and like_the_rows))
        require(
            _ENDLESS not in cell and not holds_a_row,
            f"'{source}', row {number}: a quote (\") is not closed, and would hide what follows. Close or remove it.",
        )


def check_widths(source: str, rows: Mapping[int, Sequence[str]], width: int) -> None:
    """Every row may end in a spare separator. One may stop early if it leaves out only text, such as a note."""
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
