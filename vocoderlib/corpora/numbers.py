"""Numbers as manifests write them."""

import math
import re
from typing import Any

import numpy as np
import pyarrow as pa

_NO_VALUE = {"", "na", "n/a", "null", "none", "-"}
_THOUSANDS_POINTS = re.compile(r"\s*(\d{1,3}(\.\d{3})*\s*)?")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]\d(?:[.,]\d+)?)")


def parse_numbers(values: list[Any], decimal_comma: bool, are_counts: bool = False) -> pa.Array:
    """Null where there is no value, and NaN for what is no number, or is ambiguous as 1,234 is.

    Among counts, such as milliseconds, 1.234 is ambiguous too, unless another value shows that points are decimal.
    """
    if are_counts and all(_THOUSANDS_POINTS.fullmatch(value) for value in values if isinstance(value, str)):
        values = [math.nan if isinstance(value, str) and "." in value else value for value in values]
    if set(map(type, values)) <= {float, type(None)}:
        return pa.array(values, pa.float64())
    decimal_comma = decimal_comma or any(
        isinstance(value, str) and re.fullmatch(r"\s*(\d+,(\d{1,2}|\d{4,})|0,\d+)\s*", value) for value in values
    )
    return pa.array([_number(value, decimal_comma) for value in values], pa.float64())


def _number(value: Any, decimal_comma: bool) -> float | None:
    if isinstance(value, str):
        value = value.strip()
        if ":" in value:
            return _clock_seconds(value)
        if "," in value:
            if decimal_comma and re.fullmatch(r"\d{1,3}(\.\d{3})+,\d+|\d+,\d+", value):
                value = value.replace(".", "").replace(",", ".")
            elif re.fullmatch(r"\d{1,3}(,\d{3})+\.\d+", value):
                value = value.replace(",", "")
        elif value.lower() in _NO_VALUE:
            return None
    if value is None:
        return None
    try:
        return math.nan if isinstance(value, bool | np.bool_) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _clock_seconds(text: str) -> float:
    """From h:mm:ss or m:ss, with decimals or without."""
    if not (clock := _CLOCK.fullmatch(text)):
        return math.nan
    hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
    return 3600 * hours + 60 * minutes + seconds
