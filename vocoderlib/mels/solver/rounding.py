"""People choose round numbers, so the roundest value that fits is the likeliest."""

import math

_MOST_DIGITS = 7


def rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def roundings(value: float) -> list[float]:
    """From the roundest to the most exact. 0 comes first."""
    return list(dict.fromkeys([0.0, *(rounded(value, digits) for digits in range(1, _MOST_DIGITS + 1))]))


def digits_of(value: float) -> int:
    """A power of two counts as one digit."""
    if value and math.log2(abs(value)).is_integer():
        return 1
    return next((digits for digits in range(1, _MOST_DIGITS) if rounded(value, digits) == value), _MOST_DIGITS)


def roundest_within(value: float, tolerance: float) -> float:
    two = [math.copysign(2.0 ** round(math.log2(abs(value))), value)] if value else []
    near = [other for other in [*roundings(value), *two] if abs(other - value) <= tolerance]
    return min(near, key=digits_of, default=value)
