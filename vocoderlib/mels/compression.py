"""From a mel's filter sums to its values, and back. `xp` is NumPy or torch, and values are (..., bands, frames)."""

import math
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from vocoderlib.config.mel import MelSpec

Values = Any


class Statistics(NamedTuple):
    """Each is (bands, 1)."""

    mean: Values
    deviation: Values


def statistics_of(spec: MelSpec) -> Statistics:
    return Statistics(*(np.broadcast_to(values, spec.bands)[:, None] for values in (spec.mean, spec.deviation)))


def compress(energies: Values, spec: MelSpec, statistics: Statistics, xp: ModuleType = np) -> Values:
    """All but `top_db`, which needs the whole clip."""
    if spec.log == "log1p":
        mel = xp.log1p(energies)
    else:
        guarded = energies + spec.log_offset if spec.log_offset else energies.clip(min=spec.floor)
        mel = xp.log(guarded) if spec.log == "ln" else xp.log10(guarded)
    if spec.log == "db":
        mel = mel * (20 / spec.exponent)
    if spec.is_scaled:
        mel = (mel - statistics.mean) / statistics.deviation
    return mel.clip(*spec.bounds) if spec.clip else mel


def within_top_db(
    mel: Values, spec: MelSpec, statistics: Statistics, xp: ModuleType = np, peak: float | None = None
) -> Values:
    """`peak` is the largest value of the whole clip in nats, where `mel` is only a part of it."""
    if not spec.top_db:
        return mel
    largest = xp.amax(in_nats(mel, spec, statistics), (-2, -1))[..., None, None] if peak is None else peak
    lowest = (largest - spec.top_db / spec.decibels_per_nat) * spec.units_per_nat
    return xp.maximum(mel, (lowest - statistics.mean) / statistics.deviation)


def in_nats(mel: Values, spec: MelSpec, statistics: Statistics) -> Values:
    """The natural logarithm that the values stand for."""
    if spec.is_scaled:
        mel = mel * statistics.deviation + statistics.mean
    if spec.log == "db":
        return mel / spec.decibels_per_nat
    return mel * math.log(10) if spec.log == "log10" else mel


def expand(mel: Values, spec: MelSpec, statistics: Statistics, xp: ModuleType = np) -> Values:
    """The inverse of `compress`."""
    energies = xp.exp(in_nats(mel, spec, statistics))
    return energies - spec.offset if spec.offset else energies
