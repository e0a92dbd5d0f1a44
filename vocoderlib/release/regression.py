"""Whether a new model is worse than a promoted one. Both are scored afresh, on the same held-out audio."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vocoderlib.config.metrics import METRICS, Metric, promotion_metrics
from vocoderlib.data.shares import weighted_mean
from vocoderlib.evaluation.clips import Clip, LoadedClip, Selection
from vocoderlib.evaluation.comparison import NothingScoredError, evaluate
from vocoderlib.evaluation.statistics import interval, is_improvement
from vocoderlib.inference.model import Model
from vocoderlib.release.held_out_copy import HeldOutSet

Entry = dict[str, Any]
# Fewer clips tell too little of the noise: their interval would let a ruined model through.
_FEWEST_CLIPS = 5
_ERROR_ALLOWANCE = 0.02  # a share of the kept model's error
_MOS_ALLOWANCE = 0.1
# A model that ruins only some clips widens its own interval, so that is capped, at this many allowances.
_MOST_ALLOWANCES = 3


class Comparison(NamedTuple):
    is_acceptable: bool
    reason: str
    deficits: dict[Metric, float]
    """By how much the new model's mean is worse, for each metric on which it is, even if within the noise."""


def compare_models(
    new: Model, old: Model, held_out: HeldOutSet, metrics: list[Metric], by_mean: bool
) -> Comparison | None:
    """With `by_mean`, there is one metric and no allowance for noise. Return None if no clip can be scored."""
    clips: list[Clip] = [
        LoadedClip(corpus, f"held-out clip {index + 1}", None, None, None, index, audio, new.sample_rate, mel)
        for index, (corpus, (audio, mel)) in enumerate(zip(held_out.corpora, held_out.clips, strict=True))
    ]
    if not clips:
        return None
    try:
        result = evaluate({"new": new, "old": old}, Selection(clips), metrics, floor=False)
    except NothingScoredError:
        return None
    scores, shares = result["scores"], held_out.shares
    verdict = is_as_good(metrics[0], scores, shares) if by_mean else is_no_worse(result["clips"], shares, metrics)
    gains = {metric: means[0] - means[1] for metric in metrics if (means := _compute_means(metric, scores, shares))}
    return Comparison(*verdict, {metric: abs(gain) for metric, gain in gains.items() if is_improvement(metric, -gain)})


def _compute_means(metric: Metric, scores: list[Entry], shares: dict[str, float]) -> tuple[float, float] | None:
    """Return the new model's mean and the old one's, or None if the new one could be scored on fewer clips."""
    found = {(entry["model"], entry["corpus"]): entry["metrics"][metric] for entry in scores}
    corpora = [name for model, name in found if model == "old" and found[model, name]["mean"] is not None]
    if not corpora or any(found["new", name]["unscored"] > found["old", name]["unscored"] for name in corpora):
        return None
    new, old = (
        weighted_mean({name: found[model, name]["mean"] for name in corpora}, shares) for model in ("new", "old")
    )
    return new, old


def is_as_good(metric: Metric, scores: list[Entry], shares: dict[str, float]) -> tuple[bool, str]:
    """By the means alone."""
    if not (means := _compute_means(metric, scores, shares)):
        return False, _unscored(metric)
    new, old = means
    return not is_improvement(metric, old - new), f"its {metric} is {new:.4f}, against {old:.4f}"


def is_no_worse(clips: list[Entry], shares: dict[str, float], metrics: Sequence[Metric] = ()) -> tuple[bool, str]:
    """On every metric, within the noise of the differences between the two models' scores of each clip."""
    new, old = ([entry for entry in clips if entry["model"] == model] for model in ("new", "old"))
    reasons = []
    for metric in metrics or promotion_metrics(None):
        pairs = [pair for pair in zip(new, old, strict=True) if pair[1]["metrics"][metric] is not None]
        if any(own["metrics"][metric] is None for own, _ in pairs):
            return False, _unscored(metric)
        if not pairs:
            continue
        is_worse, reason = _is_worse(metric, pairs, shares)
        if is_worse:
            return False, f"{reason}, which is worse"
        reasons.append(reason)
    if not reasons:
        return False, "the held-out clips are too short to compare them on"
    return True, "it is no worse: " + "; ".join(reasons)


def _is_worse(metric: Metric, pairs: list[tuple[Entry, Entry]], shares: dict[str, float]) -> tuple[bool, str]:
    new, old = np.array([[entry["metrics"][metric] for entry in pair] for pair in pairs]).T
    weights = _clip_weights([entry["corpus"] for entry, _ in pairs], shares)
    difference, margin = interval((new - old).tolist(), weights)
    old_mean = float(np.average(old, weights=weights))
    effective_clips = sum(weights) ** 2 / sum(weight**2 for weight in weights)
    allowance = _ERROR_ALLOWANCE * old_mean if METRICS[metric].needs_reference else _MOS_ALLOWANCE
    if margin is None or round(effective_clips) < _FEWEST_CLIPS:
        margin = allowance
    margin = min(margin, _MOST_ALLOWANCES * allowance)
    is_worse = abs(difference) > margin and not is_improvement(metric, difference)
    return is_worse, f"its {metric} is {old_mean + difference:.4f}, against {old_mean:.4f} ±{margin:.4f}"


def _clip_weights(corpora: list[str], shares: dict[str, float]) -> list[float]:
    """Each corpus's clips divide its share. Those that are only validated on count if there are no others."""
    counts = Counter(corpora)
    if not counts.keys() & shares.keys():
        shares = dict.fromkeys(counts, 1.0)
    return [shares.get(corpus, 0.0) / counts[corpus] for corpus in corpora]


def _unscored(metric: Metric) -> str:
    return f"{metric} could not score it on the clips that it scored the other on"
