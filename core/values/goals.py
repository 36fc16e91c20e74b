"""Dose statistics and goals in the clinic's words: `Organ: V70Gy <= 15 % nominal weight 2`."""

import re
from typing import Self

from attrs import evolve, field, frozen

from steadybeam.core.errors import SteadybeamError, require

NUMBER = r"\d{1,9}(?:[.,]\d{1,9})?"
METRIC = re.compile(
    rf"d? ?(?P<word>mean|max|min)|(?P<kind>[dv]) ?(?P<at>{NUMBER}) ?(?P<unit>%|cc|gy|cgy)?"
    r"|geud ?\(?(?:a ?= ?)?(?P<power>-?\d{1,2}(?:\.\d{1,9})?)\)?"
)
GOAL = re.compile(
    rf"(?P<metric>[^<>]+?) ?(?P<side>[<>])=? ?(?P<limit>{NUMBER}) ?(?P<unit>%|cc|gy|cgy|kev/um)"
    rf"(?: (?:robust|nominal|voxelwise|variable-rbe|optional)| above (?P<above>{NUMBER}) ?gy"
    rf"| weight (?P<weight>{NUMBER})| loss \S+)*"
)
LET_UNIT, VARIABLE = "keV/um", "variable-rbe"
PERCENT_PER_LET = 10.0  # to the optimiser, a keV/um counts as so many per cent of the prescription
LOSS = re.compile(r"\sloss\s+(\S+)", re.IGNORECASE)
EACH_TARGET = "targets"  # in place of an ROI
SPELLINGS = {
    "≤": "<=", "≥": ">=", "gy(rbe)": "gy", "gy (rbe)": "gy", "gyrbe": "gy", "gye": "gy", "cm3": "cc", "cm³": "cc",
    "median": "d50", "voxel-wise": "voxelwise", "variable rbe": "variable-rbe", "\N{GREEK SMALL LETTER MU}m": "um",
}  # fmt: skip
UNITS = {"gy": ("Gy", 1.0), "cgy": ("Gy", 0.01), "%": ("%", 1.0), "cc": ("cc", 1.0), "kev/um": (LET_UNIT, 1.0)}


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

    kind: str  # D, V, mean, max, min, or gEUD with the power `at`
    at: float = 0.0
    unit: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = METRIC.fullmatch(_tidy(text))
        if not match:
            raise SteadybeamError(f"Cannot read '{text}' as a dose statistic. Write D98, D0.03cc, V70Gy, mean or max.")
        if match["power"]:
            require(0 < abs(float(match["power"])) <= 30, f"In '{text}', gEUD takes a power from -30 to 30, but not 0.")
            return cls("gEUD", float(match["power"]))
        if match["word"]:
            return cls(match["word"])
        if match["kind"] == "d":
            at, unit = _quantity(match["at"], match["unit"] or "%")
            require(unit == "cc" or (unit == "%" and at <= 100), f"In '{text}', D takes a volume: up to 100 %, or cc.")
            return cls("D", at, unit)
        require(match["unit"] in ("gy", "cgy", "%"), f"In '{text}', V takes a dose with its unit: V70Gy or V95%.")
        return cls("V", *_quantity(match["at"], match["unit"]))

    def __str__(self) -> str:
        if self.kind not in ("D", "V", "gEUD"):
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
    voxelwise: bool = False  # on each voxel's worst dose of any scenario
    variable_rbe: bool = False  # on the dose by the config's model of RBE
    above_gy: float = 0.0  # a goal in keV/um is on the LET, which counts as zero where the dose is below this
    loss: str = ""  # as an objective; by default the config's
    optional: bool = field(default=False, eq=False)  # left out where no ROI plays its role
    rank: int = field(default=0, eq=False)  # its place among the priorities, from one; a hard goal has none
    level: float = field(default=1.0, eq=False)  # the share of the prescription that 100 % means: a target's own dose

    @classmethod
    def parse(cls, text: str) -> Self:
        roi, _, rest = text.rpartition(":")
        match = GOAL.fullmatch(words := _tidy(rest)) if len(rest) < 200 else None
        if not roi.strip() or not match:
            raise SteadybeamError(
                f"Cannot read the goal '{text}'. Write it like 'ctv: D98 >= 74 Gy' or 'Organ: V70Gy <= 15 %', "
                "then 'nominal', 'voxelwise', 'weight 2' or 'loss NAME' if wanted."
            )
        metric, (limit, unit) = Metric.parse(match["metric"]), _quantity(match["limit"], match["unit"])
        allowed = "cc" if metric.kind == "V" else "Gy"
        of_let, above_gy = unit == LET_UNIT and metric.kind != "V", _quantity(match["above"] or "0")[0]
        require(unit in ("%", allowed) or of_let, f"The limit in '{text}' must be in {allowed} or %.")
        require(of_let == (above_gy > 0), f"A goal on LET has a threshold, unlike '{text}': <= 4 keV/um above 20 Gy.")
        variable = VARIABLE in words.split()
        of_one_kind = variable + ("voxelwise" in words.split()) + of_let < 2 and not (of_let and match["side"] == ">")
        require(of_one_kind, f"The goal '{text}' can be only one of voxelwise, {VARIABLE} and an upper limit on LET.")
        scopes = {*words.split()} & {"robust", "nominal", "voxelwise"}
        require(len(scopes) < 2, f"The goal '{text}' is both {' and '.join(sorted(scopes))}. Keep one.")
        goal = cls(roi.strip(), metric, match["side"] == ">", limit, unit, "nominal" not in scopes)
        weight, loss = _quantity(match["weight"] or "1")[0], "".join(LOSS.findall(rest)[-1:])
        goal = evolve(goal, variable_rbe=variable, above_gy=above_gy)
        voxelwise, optional = "voxelwise" in scopes, "optional" in words.split()
        return evolve(goal, weight=weight, voxelwise=voxelwise, loss=loss, optional=optional)

    @property
    def view(self) -> str:
        """The dose that it is read on, if that is not each scenario's own."""
        if self.voxelwise:
            return "lowest" if self.at_least else "highest"
        return f"LET above {self.above_gy:g} Gy" if self.above_gy else VARIABLE * self.variable_rbe

    @property
    def needs_let(self) -> bool:
        return self.variable_rbe or self.above_gy > 0

    def __str__(self) -> str:
        words = {f"above {self.above_gy:g} Gy": self.above_gy > 0, "nominal": not self.robust}
        words |= {"voxelwise": self.voxelwise, VARIABLE: self.variable_rbe}
        words |= {f"weight {self.weight:g}": self.weight != 1, f"loss {self.loss}": bool(self.loss)}
        side, ending = ">=" if self.at_least else "<=", "".join(f" {word}" for word, said in words.items() if said)
        return f"{self.roi}: {self.metric} {side} {self.limit:g} {self.unit}{ending}"


def dose_limit_percent(goal: Goal, prescription_gy: float) -> float:
    """The dose that a goal is about, in per cent of the prescription. For V70Gy, that is 70 Gy."""
    dose, unit = (goal.metric.at, goal.metric.unit) if goal.metric.kind == "V" else (goal.limit, goal.unit)
    return dose * {"Gy": 100 / prescription_gy, LET_UNIT: PERCENT_PER_LET}.get(unit, goal.level)
