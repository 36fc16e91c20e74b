"""Dates as people type them into a table."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cache

import numpy as np

from steadybeam.adapters.files.tables import Table
from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.values.grid import Array

_TIME = re.compile(r"[T ]\s*\d{1,2}:\d\d.*")
_PLAIN = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d")
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
_SPREADSHEET_EPOCH = date(1899, 12, 30)


def read_dates(table: Table, name: str) -> Array:
    """A column of dates, with NaT for an empty cell. The whole column settles whether the day comes first."""
    texts, read = table.text(name), cache(_readings)
    readings = [read(text) for text in texts]
    for index, (text, pair) in enumerate(zip(texts, readings, strict=True)):
        if text and not any(pair):
            raise SteadybeamError(f"{table.where(name, index)}: '{text[:40]}' is not a date. Write it as 2024-03-31.")
    orders = [order for order in (0, 1) if all(pair[order] for pair in readings if any(pair))]
    if len(orders) != 1:
        for index, (one, other) in enumerate(readings):
            require(
                one == other,
                f"{table.where(name, index)}: the column does not show whether the day or the month comes first in "
                f"'{texts[index]}'. Write dates as 2024-03-31.",
            )
    return np.array([pair[orders[0]] for pair in readings], "datetime64[D]")


def _readings(text: str) -> tuple[date | None, date | None]:
    """With the day first, and with the month first."""
    if re.fullmatch(r"[2-6]\d{4}([.,]\d+)?", text):
        return (day := _SPREADSHEET_EPOCH + timedelta(int(text[:5]))), day
    bare = _TIME.sub("", text[:60])
    words = " ".join(re.findall(r"\d+|[^\W\d]{3,}", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", bare)))
    if plain := _parse(words, _PLAIN):
        return plain, plain
    day_first = _parse(words, _DAY_FIRST)
    return day_first, day_first if "." in bare and day_first else _parse(words, _MONTH_FIRST)


def _parse(words: str, formats: tuple[str, ...]) -> date | None:
    for spelling in formats:
        with suppress(ValueError):
            return datetime.strptime(words, spelling).date()
    return None
