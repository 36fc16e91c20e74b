"""Dose statistics and goals in the clinic's words: `Organ: V70Gy <= 15 % nominal weight 2`."""

import re
from typing import Self

from attrs import field, frozen

from steadybeam.core.errors import SteadybeamError, require

NUMBER = r"\d{1,9}(?:[.,]\d{1,9})?"
METRIC = re.compile(rf"d? ?(?P<word>mean|max|min)|(?P<kind>[dv]) ?(?P<at>{NUMBER}) ?(?P<unit>%|cc|gy|cgy)?")
GOAL = re.compile(
    rf"(?P<metric>[^<>]+?) ?(?P<side>[<>])=? ?(?P<limit>{NUMBER}) ?(?P<unit>%|cc|gy|cgy)"
    rf"(?P<scope> robust| nominal)?(?: weight (?P<weight>{NUMBER}))?(?P<late_scope> robust| nominal)?"
)
SPELLINGS = {
    "≤": "<=", "≥": ">=", "gy(rbe)": "gy", "gy (rbe)": "gy", "gyrbe": "gy", "gye": "gy", "cm3": "cc", "cm³": "cc",
    "median": "d50",
}  # fmt: skip
UNITS = {"gy": ("Gy", 1.0), "cgy": ("Gy", 0.01), "%": ("%", 1.0), "cc": ("cc", 1.0)}


def _tidy(text: str) -> str:
    text = " ".join(text.casefold().split())
    for spelling, usual in SPELLINGS.items():
        text = text.replace(spelling, usual)
    return text


def _quantity(number: str, unit: str = "%") -> tuple[float, str]:
    require(
        not re.fullmatch(r"[1-9]\d{0,2},\d{3}", number),
        f"'{number}' could hold a thousands separator or a decimal comma. Write it with a decimal point or neither.",
    )
    name, factor = UNITS[unit]
    return float(number.replace(",", ".")) * factor, name


@frozen
class Metric:
    """`D` is the least dose in the hottest `at` % or cc; `V` the volume that gets `at` Gy or % of the prescription."""

    kind: str  # D, V, mean, max or min
    at: float = 0.0
    unit: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = METRIC.fullmatch(_tidy(text))
        if not match:
            raise SteadybeamError(f"Cannot read '{text}' as a dose statistic. Write D98, D0.03cc, V70Gy, mean or max.")
        if match["word"]:
            return cls(match["word"])
        if match["kind"] == "d":
            at, unit = _quantity(match["at"], match["unit"] or "%")
            require(unit == "cc" or (unit == "%" and at <= 100), f"In '{text}', D takes a volume: up to 100 %, or cc.")
            return cls("D", at, unit)
        require(match["unit"] in ("gy", "cgy", "%"), f"In '{text}', V takes a dose with its unit: V70Gy or V95%.")
        return cls("V", *_quantity(match["at"], match["unit"]))

    def __str__(self) -> str:
        if self.kind not in ("D", "V"):
            return self.kind
        return f"{self.kind}{self.at:g}{'' if (self.kind, self.unit) == ('D', '%') else self.unit}"


@frozen
class Goal:
    """A limit on a dose is in Gy or % of the prescription; one on a volume is in % of the ROI or cc."""

    roi: str
    metric: Metric
    at_least: bool
    limit: float
    unit: str
    robust: bool = True  # in every scenario, or in the nominal one alone
    weight: float = 1.0
    optional: bool = field(default=False, eq=False)  # a preset's goal is left out where no ROI plays its role

    @classmethod
    def parse(cls, text: str) -> Self:
        roi, _, rest = text.rpartition(":")
        match = GOAL.fullmatch(_tidy(rest)) if len(rest) < 200 else None
        if not roi.strip() or not match:
            raise SteadybeamError(
                f"Cannot read the goal '{text}'. Write it like 'ctv: D98 >= 74 Gy' or 'Organ: V70Gy <= 15 %', "
                "then 'nominal' or 'weight 2' if wanted."
            )
        metric, (limit, unit) = Metric.parse(match["metric"]), _quantity(match["limit"], match["unit"])
        allowed = "cc" if metric.kind == "V" else "Gy"
        require(unit in ("%", allowed), f"The limit in '{text}' must be in {allowed} or %.")
        robust = " nominal" not in (match["scope"], match["late_scope"])
        return cls(roi.strip(), metric, match["side"] == ">", limit, unit, robust, _quantity(match["weight"] or "1")[0])

    def __str__(self) -> str:
        side, scope = ">=" if self.at_least else "<=", "" if self.robust else " nominal"
        weight = "" if self.weight == 1 else f" weight {self.weight:g}"
        return f"{self.roi}: {self.metric} {side} {self.limit:g} {self.unit}{scope}{weight}"
