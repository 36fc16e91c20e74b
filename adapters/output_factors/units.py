"""The unit in a column's heading. One that is not known is refused, never taken for the usual one."""

import re
from collections.abc import Mapping

from steadybeam.adapters.files.tables import Table
from steadybeam.core.errors import require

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


def unit_factor(table: Table, name: str, factors: Mapping[str, float], cure: str) -> float:
    unit = table.unit(name)
    bare = re.sub(r"[\s()\[\]/^,.@_*·-]", "", _REMARK.sub("", unit.replace("²", "2")))
    require(bare in factors, f"{table.where(name, 0)}: the heading gives the unit '{unit}'. {cure}.")
    return factors[bare]
