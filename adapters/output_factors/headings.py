"""What a column's heading says: its unit, and whether it holds MU. An unknown unit is refused, never guessed."""

import re
from collections.abc import Mapping
from itertools import product

import numpy as np

from steadybeam.adapters.files.table_cells import read_number
from steadybeam.adapters.files.tables import Table
from steadybeam.core.errors import require
from steadybeam.core.values.grid import Array
from steadybeam.core.values.output_factors import BOUNDS

MU_HEADINGS = tuple(
    " ".join(filter(None, words))
    for words in product(
        ("", "beam", "field", "fraction", "clinic", "plan", "planned", "tps"),
        ("mu", "mus", "monitor units", "monitor unit", "meterset"),
        ("", "fx", "per fx", "fraction", "per fraction", "per field", "per beam"),
    )
)
PREDICTED_MU = "predicted_mu"  # the model's own, which `predict` adds to a table
LIKE_MU = 10  # numbers within this factor of the MU that were read could be another version of them
# These match a heading's words, in lower case with one space between them.
_SAYS_MU = re.compile(r"\b(k?mus?|m u|um|me|monitor\w*|meter ?sets?|units|counts|pulses)\b|\bmu(fx|per)")
_RATIO_OF_MU = re.compile(r"(gy|dose|rbe) (per )?mu\b|\bmu (per )?(min|s|sec)\b|%")
_SAYS_OTHER = re.compile(
    r"\b([cm]m|[cm]?gy|mev|kg|deg\w*|angle|rotation|gantry|couch|table|collimator|snout|gap|ssd|sad|depth|thickness"
    r"|distance|position|width|height|length|diameter|size|area|aperture|compensator|bolus|shifter|range|modulation"
    r"|energy|iso\w*|dose|rbe|fractions|temp\w*|pressure|date|time|year|age|id|no|nr|number|index|row|code"
    r"|prescription|rx|wet|margin|smear\w*|extension|roll|pitch|offset|shift|current|tolerance"
    r"|option|version|phase|course|predicted|lower|upper)\b|[°%#]|^(fx|fraction|plan|[xyz])$"
)
CM = dict.fromkeys(("", "cm", "cms", "centimetres", "centimeters", "centimetre", "centimeter"), 1.0)
WATER_CM = CM | {"gcm2": 1.0}
PER_GY = {"": 1.0} | {
    prefix + gray: factor
    for prefix, factor in (("", 1.0), ("c", 100.0), ("centi", 100.0), ("m", 1000.0), ("milli", 1000.0))
    for gray in ("gy", "gray", "gye", "gyeq", "gyrbe", "cge")
}
# Words that describe a quantity and leave its scale alone, as in "cm of water" and "Gy(RBE) per fraction".
_REMARK = re.compile(
    r"^in(?= \w)|\b(r?90( ?%)?|distal|nominal|planned|requested|prescribed|measured|of|in(?= water)|water|h2o|we[td]?"
    r"|eq\w*(\W+sq\w*)?|at|iso\w*|rbe( ?=? ?1[.,]1)?|weighted|physical|per|fraction|fx|fr|field|beam)(?!\w)"
)


def refuse_unread_mu(table: Table, mu: Array | None) -> None:
    """The check would otherwise pass on the model's MU, or on one of two versions of the clinic's."""
    cure = "Head the clinic's MU 'mu'" if mu is None else "Keep one column of MU"
    for column in range(len(table.header)):
        require(
            column == table.columns.get("mu") or not _could_be_mu(table, column, mu),
            f"'{table.source}', column '{table.label(column)}': its numbers could be MU, and were not read as MU. "
            f"{cure}. Remove any other such column, or put its unit in its heading, as in 'Offset (cm)'.",
        )


def _could_be_mu(table: Table, column: int, mu: Array | None) -> bool:
    heading = table.header[column]
    cells = [str(row[column]) for row in table.rows]
    if not re.search(r"\d", "".join(cells)) or (heading == PREDICTED_MU and mu is not None):
        return False
    words = " ".join(re.findall(r"[^\W\d_]+|[°%#]", re.sub(r"(?<=[a-z])(?=[A-Z][a-zU])", " ", heading).casefold()))
    if _SAYS_MU.search(words):
        return not _RATIO_OF_MU.search(words)
    if column in table.columns.values() or _SAYS_OTHER.search(words):
        return False
    values = np.array([_as_mu(cell) for cell in cells])
    if values[0] in (0, 1) and (np.diff(values) == 1).all():  # a count of the rows
        return False
    low, high = BOUNDS["mu"][:2] if mu is None else (mu / LIKE_MU, mu * LIKE_MU)
    return bool(((values >= low) & (values <= high)).any())


def _as_mu(cell: str) -> float:
    try:
        return read_number(re.sub(r"(?i)mus?\s*$", "", cell), set(), ";")
    except ValueError:
        return np.nan


def unit_factor(table: Table, name: str, factors: Mapping[str, float], cure: str) -> float:
    unit = table.unit(name)
    bare = re.sub(r"[\s()\[\]/^,.@_*·-]", "", _REMARK.sub("", unit.replace("²", "2")))
    require(bare in factors, f"{table.where(name, 0)}: the heading gives the unit '{unit}'. {cure}.")
    return factors[bare]
