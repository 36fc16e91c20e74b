"""Axes for charts in SVG, which print sharply and can answer the pointer. `plan_parts.jinja` draws them."""

import math
from typing import Self

import numpy as np
from attrs import frozen
from numpy.typing import ArrayLike

from steadybeam.core.values.grid import Array


def round_step(least: float) -> float:
    """The next of 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * (1 - 1e-9))


def path(x: Array, y: Array) -> str:
    return "M" + " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x.tolist(), y.tolist(), strict=True)) if len(x) else ""


@frozen
class Axis:
    title: str
    low: float
    high: float
    ticks: dict[float, str]

    @classmethod
    def linear(cls, title: str, low: float, high: float, most_ticks: int = 6) -> Self:
        high = high if high > low + 1e-9 * abs(low) else low + max(abs(low), 1)
        step = round_step((high - low) / most_ticks)
        ticks = [number * step for number in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]
        return cls(title, low, high, {tick: f"{tick:g}" for tick in ticks})

    @classmethod
    def decades(cls, title: str, low: float, high: float) -> Self:
        """An axis in powers of ten, for values that are already logarithms."""
        low, high = math.floor(low), math.floor(high) + 1
        powers = range(low, high + 1, (high - low) // 7 + 1)
        return cls(title, low, high, {n: f"{10.0**n:g}" if -3 <= n <= 4 else f"1e{n}" for n in powers})

    def share(self, values: ArrayLike) -> Array:
        return np.asarray((np.asarray(values) - self.low) / (self.high - self.low))


@frozen
class Chart:
    """`width` and `height` are those inside the axes, in pixels from the top left corner."""

    across: Axis
    up: Axis
    width: int
    height: int

    def x(self, values: ArrayLike) -> Array:
        return np.round(self.width * self.across.share(values), 1)

    def y(self, values: ArrayLike) -> Array:
        return np.asarray(np.round(self.height * (1 - self.up.share(values)), 1))

    def line(self, x: ArrayLike, y: ArrayLike) -> str:
        return path(self.x(x), self.y(y))

    def band(self, x: Array, low: Array, high: Array) -> str:
        return self.line(np.append(x, x[::-1]), np.append(high, low[::-1])) + "Z"
