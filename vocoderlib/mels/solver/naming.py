"""The convention from which a fitted mel is the fewest changes away."""

from vocoderlib.config.conventions import CONVENTIONS, usual_rate
from vocoderlib.config.mel import Logarithm, MelSpec
from vocoderlib.mels.named import NamedMel, changes_from, named_spec
from vocoderlib.mels.solver.evidence import Evidence, is_as_good
from vocoderlib.mels.solver.frames_and_filters import variants
from vocoderlib.mels.solver.rounding import digits_of
from vocoderlib.mels.solver.scaling import NO_FLOOR, in_units, with_unseen_bands

# Audio need not show these. Where it does not, the convention's own are the best guess.
_UNSHOWN = ("clip", "top_db", "floor", "power_floor", "epsilon")
_TRIED = 5
# Each recipe of a system has sizes of its own, while few scale their values.
_COSTS = dict.fromkeys(("n_fft", "hop", "window_length", "bands", "fmin", "fmax"), 0.4) | {"mean": 2, "deviation": 2}
_LIBROSAS_TOP_DB = 80  # its default, and most mels in decibels are its work
_USUAL_FLOORS = (1e-5, 1e-7, 1e-10, 1e-12)


def nearest_name(evidence: Evidence, spec: MelSpec) -> NamedMel:
    by_name = {name: named_spec(name, spec.sample_rate) for name in CONVENTIONS}
    logs: tuple[Logarithm, ...] = ("ln", "log10", "db")
    specs = [in_units(evidence, spec, log, list(by_name.values())) for log in logs]
    candidates = [NamedMel(name, own) for name in by_name for own in specs]
    nearest = sorted(candidates, key=lambda found: complexity(found, _UNSHOWN))[:_TRIED]
    best = min((_with_own_limits(evidence, found) for found in nearest), key=complexity)
    return NamedMel(best.name, with_unseen_bands(evidence, best.spec))


def complexity(found: NamedMel, ignored: tuple[str, ...] = ()) -> float:
    """How much it takes to state a mel. Numbers that are not round are unlikely to be anyone's choice."""
    rate = usual_rate(found.name) or (16000 if found.name == "speecht5" else found.spec.sample_rate)
    cost = 0.0 if rate == found.spec.sample_rate else 0.25
    for name, value in found.changes.items():
        if name in ignored:
            continue
        cost += _COSTS.get(name, 1)
        if name in ("mean", "deviation", "floor", "log_offset"):
            cost += 8 if isinstance(value, list) else digits_of(value) / 2
    return cost


def _with_own_limits(evidence: Evidence, found: NamedMel) -> NamedMel:
    spec, named = found.spec, named_spec(found.name, found.spec.sample_rate)
    least = evidence.error(spec)
    has_own_scaling = not changes_from(named, spec).keys() & {"log", "spectrum", "mean", "deviation"}
    # A convention's bounds mean nothing for values on another scale.
    foreign_bounds = [name for name in ("clip", "top_db") if getattr(named, name) and not has_own_scaling]
    if spec.clip and named.clip and spec.clip[0] == named.clip[0]:
        foreign_bounds = [name for name in foreign_bounds if name != "clip"]
    names = [name for name in _UNSHOWN if name not in foreign_bounds]
    for name in [*names, *names]:  # one may stand in for another
        other = variants(spec, [{name: getattr(named, name)}])[-1]
        if other != spec and is_as_good(evidence.error(other), least):
            spec = other
    if spec.log == "db" and not spec.is_scaled and not spec.top_db:
        limited = spec.but(top_db=_LIBROSAS_TOP_DB)
        spec = limited if evidence.error(limited) <= evidence.error(spec) else spec
    if spec.floor == NO_FLOOR:
        floors = variants(spec, [{"floor": floor} for floor in _USUAL_FLOORS])[1:]
        spec = next((other for other in floors if is_as_good(evidence.error(other), least)), spec)
    return NamedMel(found.name, spec)
