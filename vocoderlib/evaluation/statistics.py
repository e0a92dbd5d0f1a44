"""Means with their 95% intervals, and the paired differences between systems."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from vocoderlib.config.metrics import METRICS, Metric

Entry = dict[str, Any]


class Interval(NamedTuple):
    mean: float
    margin: float | None
    """Half the width. One value gives none."""

    @property
    def excludes_zero(self) -> bool:
        return self.margin is not None and abs(self.mean) > self.margin


def interval(values: Sequence[float], weights: Sequence[float] | None = None) -> Interval:
    """Student's interval of the mean. Unequal weights count as fewer values: Kish's effective sample size."""
    shares = np.ones(len(values)) if weights is None else np.array(weights, float)
    shares /= shares.sum()
    mean = float(shares @ values)
    freedom = 1 / (shares @ shares) - 1
    if freedom < 1 - 1e-9:
        return Interval(mean, None)
    variance = shares @ np.square(np.subtract(values, mean))
    return Interval(mean, float(stdtrit(freedom, 0.975) * math.sqrt(variance / freedom)))


def summary(values: list[float | None]) -> Entry:
    """None stands for a clip that the metric could not score."""
    scored = [value for value in values if value is not None]
    mean, margin = interval(scored) if scored else (None, None)
    return {"mean": mean, "margin": margin, "unscored": len(values) - len(scored)}


def is_improvement(metric: Metric, difference: float) -> bool:
    return difference > 0 if METRICS[metric].higher_is_better else difference < 0


def paired_differences(clips: dict[str, list[Entry]], rates: dict[str, int]) -> list[Entry]:
    """Each system less each later one. `clips` has every system's entries for one corpus, in the same order."""
    entries = []
    for model, against in combinations(clips, 2):
        pairs = [(own["metrics"], other["metrics"]) for own, other in zip(clips[model], clips[against], strict=True)]
        for metric, about in METRICS.items():
            scored = [(own.get(metric), other.get(metric)) for own, other in pairs]
            differences = [own - other for own, other in scored if own is not None and other is not None]
            if not differences or (about.depends_on_rate and rates[model] != rates[against]):
                continue
            difference = interval(differences)
            entries.append({
                "model": model,
                "against": against,
                "corpus": clips[model][0]["corpus"],
                "metric": metric,
                "clips": len(differences),
                "mean": difference.mean,
                "margin": difference.margin,
                "verdict": _verdict(metric, difference),
            })  # fmt: skip
    return entries


def _verdict(metric: Metric, difference: Interval) -> str:
    if not difference.excludes_zero:
        return "cannot tell"
    return "better" if is_improvement(metric, difference.mean) else "worse"
