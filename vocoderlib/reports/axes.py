"""The axes of charts. The browser draws the charts, so that they take its fonts, its width and its dark mode."""

import math
from dataclasses import dataclass

_ROUND_STEPS = (1, 2, 5, 10)
_MOST_TICKS = 5


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    is_logarithmic: bool = False

    def place(self, value: float) -> float:
        """From 0 at the low end to 100 at the high one."""
        low, high, value = (math.log(end) if self.is_logarithmic else end for end in (self.low, self.high, value))
        return round(100 * (value - low) / (high - low), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The place and the label of each."""
        is_wide = self.is_logarithmic and self.high > 10 * self.low
        values = self._powers() if is_wide else self._round_numbers()
        return [(self.place(value), number_text(value)) for value in values]

    def _round_numbers(self) -> list[float]:
        least = (self.high - self.low) / _MOST_TICKS
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(unit * factor for factor in _ROUND_STEPS if unit * factor >= least)
        return [step * count for count in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]

    def _powers(self) -> list[float]:
        exponents = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        factors = (1, 3) if self.high < 200 * self.low else (1,)
        values = [factor * 10.0**exponent for exponent in exponents for factor in factors]
        values = [value for value in values if self.low <= value <= self.high]
        return values[:: math.ceil(len(values) / _MOST_TICKS)]


def linear_axis(low: float, high: float) -> Axis:
    """Values that are all but equal get some room about them."""
    if high - low > 1e-4 * abs(high):
        return Axis(low, high)
    room = 0.1 * abs(high) or 1
    return Axis(low - room, high + room)


def axis_for(low: float, high: float, logarithmic_from: float = math.inf) -> Axis:
    """Logarithmic if the values are positive, and the highest is that many times the lowest."""
    if low > 0 and high >= logarithmic_from * low:
        return Axis(low, high, is_logarithmic=True)
    return linear_axis(low, high)


def number_text(value: float) -> str:
    if 1e6 <= abs(value) < 1e9:
        return f"{value / 1e6:.5g}M"
    if 1e4 <= abs(value) < 1e6:
        return f"{value / 1e3:.5g}k"
    return f"{value:.3g}" if 0 < abs(value) < 1e-3 else f"{value:.5g}"
