"""All of a mel's settings after the filters' sums: the logarithm, the scaling, and floors and ceilings."""

import math
from typing import Any, NamedTuple

import numpy as np

from vocoderlib.config.mel import Logarithm, MelSpec
from vocoderlib.mels.compression import in_nats, statistics_of
from vocoderlib.mels.filters import Floats
from vocoderlib.mels.solver.evidence import MATCH, Evidence, is_as_good
from vocoderlib.mels.solver.frames_and_filters import variants
from vocoderlib.mels.solver.rounding import digits_of, rounded, roundest_within

NO_FLOOR = 1e-20
_EPSILONS = [10.0**exponent for exponent in range(-12, -3)]


class _Lines(NamedTuple):
    """A mel's values as `slopes * nats + intercepts`, each (bands, 1), and the error of that."""

    slopes: Floats
    intercepts: Floats
    error: float


class _Regression:
    def __init__(self, evidence: Evidence) -> None:
        self._given = evidence.given
        self._usable = evidence.is_unclamped & evidence.is_inner
        self._counted = self._usable & (evidence.is_seen & evidence.is_trusted)[:, None]

    def lines(self, energies: Floats, offset: float, by_band: bool) -> _Lines:
        nats = np.log(energies + offset + NO_FLOOR)
        weights, axis = (self._usable, 1) if by_band else (self._counted, None)

        def mean(values: Floats) -> Floats:
            return np.asarray((values * weights).sum(axis, keepdims=True) / weights.sum(axis, keepdims=True).clip(1))

        centred = nats - mean(nats)
        slopes = mean(centred * self._given) / mean(centred**2).clip(1e-30)
        intercepts = mean(self._given) - slopes * mean(nats)
        differences = np.abs(slopes * nats + intercepts - self._given)[self._counted]
        return _Lines(slopes, intercepts, float(differences.mean() / self._given.std()) if differences.size else 1.0)


def fit_scaling(evidence: Evidence, spec: MelSpec) -> MelSpec:
    """`spec` has the right frames and filters. The result has `log: ln`, and as few floors as the mels show."""
    regression = _Regression(evidence)
    spec = _with_guard(evidence, regression, spec.but(floor=NO_FLOOR))
    spec = _with_exact_emphasis(evidence, regression, spec)
    energies = evidence.energies(spec)
    lines, by_band = (regression.lines(energies, spec.log_offset, by_band) for by_band in (False, True))
    if lines.error > max(1.5 * by_band.error, MATCH / 2):
        seen, bands = np.flatnonzero(evidence.is_seen), np.arange(spec.bands)
        slopes, intercepts = (np.interp(bands, seen, line[seen, 0]) for line in by_band[:2])
        spec = spec.but(mean=(-intercepts / slopes).tolist(), deviation=(1 / slopes).tolist())
    else:
        spec = spec.but(mean=float(-lines.intercepts.item() / lines.slopes.item()), deviation=1 / lines.slopes.item())
    zeros = {"centered": "centered-zeros", "reflect": "zeros"}.get(spec.padding, spec.padding)
    for _ in range(2):  # one clip may show an absolute floor, and another `top_db`
        spec = _with_limits(evidence, spec)
    return min(spec, spec.but(padding=zeros), key=evidence.error_at_edges)


def _with_guard(evidence: Evidence, regression: _Regression, spec: MelSpec) -> MelSpec:
    """What is added to keep the logarithm finite: under the root, or inside the logarithm."""

    def error(candidate: MelSpec) -> float:
        return regression.lines(evidence.energies(candidate), candidate.log_offset, by_band=True).error

    def with_offset(candidate: MelSpec) -> MelSpec:
        energies = evidence.energies(candidate)

        def error_at(exponent: float) -> float:
            return regression.lines(energies, 10**exponent, by_band=True).error

        exponent = min(np.arange(-14.0, 3).tolist(), key=error_at)
        for step in 0.5 ** np.arange(1, 13):
            exponent = min((exponent, exponent - step, exponent + step), key=error_at)
        least = error_at(exponent)
        offsets = [roundest_within(10**exponent, share * 10**exponent) for share in (0.5, 0.1, 0.01, 1e-3, 1e-4)]
        if error_at(0) < max(2 * least, 1e-4) and error_at(0) < error(candidate) / 2:
            return candidate.but(log_offset=1)  # log1p, whose offset quiet audio hardly shows
        fitting = [offset for offset in offsets if is_as_good(error_at(math.log10(offset)), least)]
        return candidate.but(log_offset=min(fitting, key=digits_of, default=10**exponent))

    if is_as_good(error(spec), 0):
        return spec
    epsilons = [{"epsilon": value} for value in _EPSILONS]
    with_root = min(variants(spec, [*epsilons, {"power_floor": 1e-10}]), key=error)
    with_log = with_offset(spec)
    # The simplest come first. With both guards, either may be the one that shows more.
    candidates = [spec, with_root, with_log, with_offset(with_root), min(variants(with_log, epsilons), key=error)]
    errors = list(map(error, candidates))
    return next(candidate for candidate, own in zip(candidates, errors, strict=True) if is_as_good(own, min(errors)))


def _with_exact_emphasis(evidence: Evidence, regression: _Regression, spec: MelSpec) -> MelSpec:
    """Pre-emphasis shows most in the bands' levels, which the search for the frames is blind to."""

    def error(candidate: MelSpec, by_band: bool = False) -> float:
        return regression.lines(evidence.energies(candidate), spec.log_offset, by_band).error

    least = error(spec, by_band=True)
    if not spec.preemphasis or is_as_good(error(spec), least):
        return spec
    best = spec.but(preemphasis=round(spec.preemphasis, 2))
    for step in (0.04, 0.02, 0.01, 0.01, 0.005):
        near = [{"preemphasis": round(best.preemphasis + change, 3)} for change in (-step, step)]
        best = min(variants(best, near), key=error)
    return best if error(best) < MATCH / 2 else spec


def with_unseen_bands(evidence: Evidence, spec: MelSpec) -> MelSpec:
    """A band that stays at its floor has its neighbours' deviation, and the mean that gives that floor's value."""
    if not isinstance(spec.mean, list) or evidence.is_seen.all():
        return spec
    excess = np.median(evidence.made(spec.but(clip=None)) - evidence.given, 1) * spec.deviation
    means = np.where(evidence.is_seen, spec.mean, spec.mean + excess)
    return spec.but(mean=[rounded(mean, 6) for mean in means])


def _with_limits(evidence: Evidence, spec: MelSpec) -> MelSpec:
    """Where the mel is higher or lower than the spec gives, a floor or a ceiling has held it."""
    given, statistics = evidence.given, statistics_of(spec)
    excess = (given - evidence.made(spec)) * statistics.deviation  # in nats
    bands = evidence.is_seen if isinstance(spec.mean, list) else evidence.is_trusted
    counted = bands[:, None] & evidence.is_inner
    noise = max(float(np.quantile(np.abs(excess[counted]), 0.2)), 4e-6 * float((given * statistics.deviation).std()))
    is_raised = counted & (excess > 30 * noise) & ~evidence.is_unclamped
    is_lowered = counted & (excess < -30 * noise) & ~evidence.is_unclamped
    precision = 10 * noise  # in nats
    low, high = spec.clip or (None, None)
    value_precision = precision / float(statistics.deviation.max())

    if is_lowered.any():
        high = roundest_within(float(np.median(given[is_lowered])), value_precision)
        spec = _simplest(evidence, spec, [({"clip": (low, high)}, high)])
        low, high = spec.clip or (None, None)
    if not is_raised.any():
        return spec
    nats = in_nats(given, spec, statistics)
    floor = math.exp(np.median(nats[is_raised]))
    floor = roundest_within(floor, floor * precision)
    below_peak = np.median((evidence.peaks(spec)[evidence.pair_of] - nats)[is_raised]) * spec.decibels_per_nat
    top_db = roundest_within(float(below_peak), precision * spec.decibels_per_nat)
    low = roundest_within(float(np.median(given[is_raised])), value_precision)
    limits: list[tuple[dict[str, Any], float]] = [({"floor": floor}, floor), ({"clip": (low, high)}, low)]
    if top_db.is_integer():  # any other is a floor that happens to lie there
        limits.append(({"top_db": top_db}, top_db))
    return _simplest(evidence, spec, limits)


def _simplest(evidence: Evidence, spec: MelSpec, limits: list[tuple[dict[str, Any], float]]) -> MelSpec:
    """Of the limits that explain the mels equally well, the one that is the roundest number."""
    candidates = [(variants(spec, [changes])[-1], digits_of(value)) for changes, value in limits]
    errors = [float(evidence.errors(candidate).mean()) for candidate, _ in candidates]
    if min(errors) >= evidence.errors(spec).mean():
        return spec
    # A rounded limit is a little off at every value that it holds.
    fitting = [found for found, error in zip(candidates, errors, strict=True) if is_as_good(error, min(errors) + 1e-4)]
    return min(fitting, key=lambda found: found[1])[0]


def in_units(evidence: Evidence, spec: MelSpec, log: Logarithm, usual: list[MelSpec]) -> MelSpec:
    """A fitted spec with another logarithm, and with the statistics of a `usual` one or the roundest that fit."""
    unit = spec.but(log=log).units_per_nat
    mean, deviation = (np.multiply(values, unit).tolist() for values in (spec.mean, spec.deviation))
    if isinstance(mean, list):
        mean, deviation = ([rounded(value, 6) for value in values] for values in (mean, deviation))
    spec = spec.but(log=log, mean=mean, deviation=deviation)
    if not isinstance(mean, list):
        scaled = [named for named in usual if named.log == log and named.is_scaled]
        spec = _with_round_statistics(evidence, spec, scaled)
    return spec.but(log="log1p", log_offset=0) if log == "ln" and spec.log_offset == 1 else spec


def _with_round_statistics(evidence: Evidence, spec: MelSpec, usual: list[MelSpec]) -> MelSpec:
    assert isinstance(spec.mean, float) and isinstance(spec.deviation, float)
    least, middle = evidence.error(spec), float(evidence.given.mean())
    choices: list[dict[str, Any]] = [{"mean": 0, "deviation": 1}]
    choices += [{"mean": named.mean, "deviation": named.deviation} for named in usual]
    for share in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6):
        deviation = roundest_within(spec.deviation, share * spec.deviation)
        mean = spec.mean + (spec.deviation - deviation) * middle
        choices.append({"mean": roundest_within(mean, share * spec.deviation), "deviation": deviation})
    fitting = (other for other in variants(spec, choices)[1:] if is_as_good(evidence.error(other), least))
    return next(fitting, spec)
