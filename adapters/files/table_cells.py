"""Numbers as people type them into a table."""

import math
import re
from typing import Any

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")  # 1,234 and 1.234,5


def is_number(cell: Any) -> bool:
    text = _plain(cell)
    return bool(NUMBER.fullmatch(text) or GROUPED.fullmatch(text))


def read_number(cell: Any, marks: set[str], separator: str) -> float:
    """`marks` are the decimal marks in use nearby, which settle whether 1,234 is near one or over a thousand."""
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
