"""Passively modulated proton fields, and their dose per monitor unit relative to the reference field's."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
from attrs import Factory, evolve, field, frozen
from attrs.converters import optional
from numpy.typing import ArrayLike

from steadybeam.core.errors import SteadybeamError, require
from steadybeam.core.values.grid import Array
from steadybeam.core.values.reading import Reading

# Each quantity's lowest and highest value, and the likely cure for one beyond them.
BOUNDS = {
    "range": (0.5, 39.9, "Give it in cm (g/cm2), not mm"),  # 250 MeV protons stop at 38 cm
    "modulation": (0.1, 39.9, "Give it in cm (g/cm2), not mm"),
    "field_size": (0.3, 45.0, "Give it in cm, not mm"),
    "output_factor": (1e-4, 1e5, "Give a ratio to the reference field"),  # wide: a slipped point is found by the fit
    "measured": (0.05, 10.0, "Give a ratio to the reference field, near 1"),  # of one patient's field: no fit sees it
    "dose": (1e-3, 35.0, "Give the field's Gy(RBE) for one fraction, or put cGy in the heading"),
    "mu": (1e-3, 1e6, "Give the field's monitor units for one fraction"),
}


def check_bounds(name: str, values: Array, where: Callable[[int], str], *, blanks: bool = False) -> None:
    """Refuses a value that no clinic would have. `where` words its place, given its index."""
    low, high, cure = BOUNDS[name]
    for index in np.flatnonzero(~((values >= low) & (values <= high) | (blanks & np.isnan(values))))[:1]:
        raise SteadybeamError(f"{where(int(index))}: {values[index]:g} is not between {low:g} and {high:g}. {cure}.")


def _numbers(values: ArrayLike) -> Array:
    return np.array(values, dtype=float).ravel()


def _days(values: ArrayLike | None) -> Array | None:
    return None if values is None else np.array(values, dtype="datetime64[D]")


def _labels(setup: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """`Room A` and `room  a` are one room, and `10` and `10.0` one snout."""
    return {
        name: np.array([" ".join(str(v).casefold().split()).removesuffix(".0") for v in np.ravel(values)], object)
        for name, values in setup.items()
    }


@frozen(eq=False)
class Fields:
    """Any number of fields: one item of each array for each."""

    range_cm: Array = field(converter=_numbers)  # to the distal 90 %, in water
    modulation_cm: Array = field(converter=_numbers)
    size_cm: Array = field(converter=_numbers)  # sqrt(x * y) of the aperture, at the isocentre
    setup: dict[str, Array] = field(factory=dict, converter=_labels)  # such as each field's room and snout
    rows: Array = field(  # what messages call each field: its row in the user's table
        default=Factory(lambda self: np.arange(len(self.range_cm)) + 1, takes_self=True), repr=False
    )

    def __attrs_post_init__(self) -> None:
        columns = {"range": self.range_cm, "modulation": self.modulation_cm, "field_size": self.size_cm}
        for name, labels in self.setup.items():
            self.check_length(name, labels)
        for name, values in columns.items():
            self.check(name, values)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Self:
        setup = {name: labels[index] for name, labels in self.setup.items()}
        return type(self)(self.range_cm[index], self.modulation_cm[index], self.size_cm[index], setup, self.rows[index])

    def check_length(self, name: str, values: Array | Sequence[Any]) -> None:
        require(len(values) == len(self), f"'{name}' has {len(values)} values for {len(self)} fields. Give one each.")

    def check(self, name: str, values: Array, *, blanks: bool = False) -> None:
        """That there is one believable value of this quantity for each field."""
        self.check_length(name, values)
        check_bounds(name, values, lambda index: f"Row {self.rows[index]}, column '{name}'", blanks=blanks)

    @classmethod
    def from_settings(cls, settings: Array) -> Self:
        return cls(settings[:, 0], settings[:, 1], settings[:, 2])

    @property
    def settings(self) -> Array:
        """`[field, (range, modulation, size)]`."""
        return np.column_stack([self.range_cm, self.modulation_cm, self.size_cm])

    @property
    def r(self) -> Array:
        """Kooy's `(R - M) / M`. It stays at zero once the modulation reaches the surface."""
        return np.maximum(self.range_cm / self.modulation_cm - 1, 0)


@frozen(eq=False)
class OutputFactors:
    """Measured, or predicted with the 95 % interval of a new measurement."""

    value: Array = field(converter=_numbers)
    lower: Array | None = field(default=None, converter=optional(_numbers))
    upper: Array | None = field(default=None, converter=optional(_numbers))


@frozen(eq=False)
class Measurements:
    fields: Fields
    output_factor: Array = field(converter=_numbers)
    date: Array | None = field(default=None, converter=_days)  # NaT where it is not known
    simulated: bool = False
    reading: Reading = Factory(Reading)

    def __attrs_post_init__(self) -> None:
        self.fields.check("output_factor", self.output_factor)
        if self.date is not None:
            self.fields.check_length("date", self.date)

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, index: Any) -> Self:
        date = None if self.date is None else self.date[index]
        return evolve(self, fields=self.fields[index], output_factor=self.output_factor[index], date=date)

    def without(self, rows: Collection[int]) -> Self:
        """All but some rows, which are numbered as in `fields.rows`."""
        return self[~np.isin(self.fields.rows, list(rows))]

    @property
    def examples(self) -> list[tuple[Fields, OutputFactors]]:
        """The measurements as `Predictor.fit` takes them."""
        return [(self.fields, OutputFactors(self.output_factor))]


@frozen(eq=False)
class PatientFields:
    """One patient's fields for one fraction. It needs the clinic's MU, a measurement of each field, or both."""

    fields: Fields
    dose_gy: Array = field(converter=_numbers)  # RBE-weighted
    mu: Array | None = field(default=None, converter=optional(_numbers))
    output_factor: Array | None = field(default=None, converter=optional(_numbers))  # NaN where not measured
    names: Sequence[str] = Factory(lambda self: [f"Row {row}" for row in self.fields.rows], takes_self=True)
    patient: str = field(default="", repr=False)
    reading: Reading = Factory(Reading)

    def __attrs_post_init__(self) -> None:
        require(len(self.fields), "There are no fields to check. Give at least one.")
        self.fields.check("dose", self.dose_gy)
        self.fields.check_length("names", self.names)
        if self.output_factor is not None:
            self.fields.check("measured", self.output_factor, blanks=True)
        if self.mu is not None:
            self.fields.check("mu", self.mu)
        require(
            self.mu is not None or (self.output_factor is not None and not np.isnan(self.output_factor).any()),
            "There is nothing to check. Add a column 'mu' with the clinic's MU, or each field's 'output_factor'.",
        )


def monitor_units(dose_gy: Array, output_factor: Array, gy_per_mu: float, rbe: float) -> Array:
    """The MU for an RBE-weighted dose. `gy_per_mu` is the reference field's physical dose."""
    likely = 1e-5 <= gy_per_mu <= 0.2
    require(likely, f"{gy_per_mu:g} is no believable reference dose per MU. Give it in Gy: 1 cGy per MU is 0.01.")
    require(1 <= rbe <= 2, f"An RBE of {rbe:g} is not between 1 and 2. Give 1.1, or 1 for physical doses.")
    return np.asarray(dose_gy / (rbe * output_factor * gy_per_mu))
