"""Reads MCsquare's beam data library (BDL), with the meaning that MCsquare's `Sample_particle` gives each field."""

import math
import re
from collections.abc import Iterator

import numpy as np

from steadybeam.core.errors import SteadybeamError, require, unknown
from steadybeam.core.physics.matter import PLASTIC_SPR_PER_G_CC
from steadybeam.core.values.grid import Array
from steadybeam.core.values.machine import Machine, RangeShifter

DISTANCES = ("Nozzle exit to Isocenter distance", "SMX to Isocenter distance", "SMY to Isocenter distance")
SHIFTER = "Range Shifter parameters"
TABLE = "Beam parameters"
SHIFTER_KEYS = ("RS_ID", "RS_type", "RS_material", "RS_density", "RS_WET")
_OPTICS = [(quantity, axis) for axis in "xy" for quantity in ("SpotSize", "Divergence", "Correlation")]
COLUMNS = (
    *("NominalEnergy", "MeanEnergy", "EnergySpread", "ProtonsMU"),
    *(name for n in "12" for name in (f"Weight{n}", *(f"{quantity}{n}{axis}" for quantity, axis in _OPTICS))),
)

Line = tuple[int, str]


def is_bdl(text: str) -> bool:
    return text.lstrip().startswith("--") or any(_heading(line) for _, line in _lines(text))


def parse_bdl(text: str, name: str) -> Machine:
    """The machine as the text states it, with no delivery limits. Its physics is not checked here."""
    sections = _sections(text)
    for heading in (TABLE, *DISTANCES):
        require(
            sections[heading],
            f"'{heading}' is missing. Give a whole BDL in the lookup-table (UPenn) layout; polynomials are not read.",
        )
        require(len(sections[heading]) == 1, f"'{heading}' appears more than once. Keep one.")
    reference, sad_x, sad_y = (_distance(heading, sections[heading][0]) for heading in DISTANCES)
    table = _table(sections[TABLE][0])
    nominal, mean, spread_percent, protons = table[:, :4].T
    gaussians = table[:, 4:].reshape(len(table), -1, 7)
    total = gaussians[..., 0].sum(1, keepdims=True)
    require((total > 0).all(), f"the weights at {nominal[total.argmin()]:g} MeV add up to nothing. Correct them.")
    gaussians = gaussians[:, gaussians[..., 0].any(0)]
    return Machine(
        name=name,
        reference_mm=reference,
        sad_mm=(sad_x, sad_y),
        nominal_mev=nominal,
        mean_mev=mean,
        spread_mev=spread_percent * nominal / 100,
        protons_per_mu=protons,
        weight=gaussians[..., 0] / total,
        sigma_mm=gaussians[..., [1, 4]],
        divergence_rad=gaussians[..., [2, 5]],
        correlation=gaussians[..., [3, 6]],
        range_shifters=tuple(filter(None, map(_shifter, sections[SHIFTER]))),
    )


def _lines(text: str) -> Iterator[Line]:
    for number, line in enumerate(text.splitlines(), 1):
        if content := " ".join(line.partition("#")[0].split()):
            yield number, content


def _heading(line: str) -> str | None:
    spelt = line.casefold().replace("centre", "center").rstrip(" :")
    return next((heading for heading in (*DISTANCES, SHIFTER, TABLE) if heading.casefold() == spelt), None)


def _sections(text: str) -> dict[str, list[list[Line]]]:
    """For each heading, the lines under each of its appearances. Only a title may come before the first."""
    sections: dict[str, list[list[Line]]] = {heading: [] for heading in (*DISTANCES, SHIFTER, TABLE)}
    title: list[Line] = []
    current = title
    for number, line in _lines(text):
        if heading := _heading(line):
            current = []
            sections[heading].append(current)
        else:
            current.append((number, line))
    for number, line in title:
        require(not line.upper().startswith("RS_"), f"line {number} is not under '{SHIFTER}'. Add that heading.")
    return sections


def _number(word: str, line: int) -> float:
    usable = re.fullmatch(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", word) and math.fabs(float(word)) < 1e30
    require(usable, f"line {line}: '{word[:40]}' is not a number. Write it with a decimal point, and no unit.")
    return float(word)


def _distance(heading: str, lines: list[Line]) -> float:
    require(lines, f"'{heading}' has no value. Put it on the next line, in mm.")
    for number, line in lines[1:]:
        raise SteadybeamError(f"line {number}: '{line[:40]}' is not a known heading. Correct it, or start it with #.")
    return _number(lines[0][1], lines[0][0])


def _shifter(lines: list[Line]) -> RangeShifter | None:
    keys = {key.casefold(): key for key in SHIFTER_KEYS}
    given: dict[str, tuple[str, int]] = {}
    for number, line in lines:
        word, value, *_ = *re.split(r" ?= ?| ", line, maxsplit=1), ""
        if word.casefold() not in keys:
            raise SteadybeamError(f"line {number}: {unknown('range shifter key', word[:40], SHIFTER_KEYS)}")
        key = keys[word.casefold()]
        require(key not in given, f"line {number}: a second {key}. Start each range shifter with '{SHIFTER}'.")
        given[key] = value, number
    kind, number = given.get("RS_type", ("binary", 0))
    if kind.casefold() in ("none", "empty"):
        return None
    require(kind.casefold() in ("binary", "analog"), f"line {number}: RS_type is binary, analog, none or empty.")
    missing = [key for key in ("RS_ID", "RS_density", "RS_WET") if key not in given]
    require(not missing, f"a range shifter lacks {' and '.join(missing)}. Add a line for each.")
    # RS_material is a row of one installation's list, so plastic is assumed. That sets only how thick the slab is.
    spr = round(PLASTIC_SPR_PER_G_CC * _number(*given["RS_density"]), 4)
    return RangeShifter(given["RS_ID"][0], _number(*given["RS_WET"]), spr)


def _table(lines: list[Line]) -> Array:
    require(len(lines) > 2, f"'{TABLE}' needs the number of energies, the column names, and a row for each energy.")
    (first, count), (second, header), *rows = lines
    names = header.casefold().split()
    in_order = len(names) in (11, 18) and names == [name.casefold() for name in COLUMNS[: len(names)]]
    require(in_order, f"line {second}: the columns must be, in this order: {' '.join(COLUMNS)}.")
    for number, row in rows:
        found = len(row.split())
        require(found == len(names), f"line {number} has {found} values, not {len(names)}. Is the file cut short?")
    stated = _number(count.split()[0], first)
    require(
        len(rows) - 1 <= stated <= len(rows) and stated,  # MCsquare reads those announced, and its default has one more
        f"line {first} announces {stated:g} energies, but the table has {len(rows)}. Restore the rows or the count.",
    )
    table = np.array([[_number(word, number) for word in row.split()] for number, row in rows[: int(stated)]])
    return np.asarray(table[table[:, 0].argsort()])
