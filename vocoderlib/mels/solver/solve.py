"""From pairs of audio and mels to the settings that made the mels, or to why none did."""

import math
from dataclasses import replace

from vocoderlib.mels.named import usual_specs
from vocoderlib.mels.solver.diagnosis import Diagnosis
from vocoderlib.mels.solver.frames_and_filters import FOLLOWS, NEARLY_EXACT, Search
from vocoderlib.mels.solver.geometry import Geometry
from vocoderlib.mels.solver.guesses import MOST_FRAMES, guess_timing
from vocoderlib.mels.solver.level import with_scaling, would_be_usual
from vocoderlib.mels.solver.pairs import Pair

_FEWEST_FRAMES = 24
_BANDS = range(8, 513)
_RATES = (22050, 24000, 16000, 44100, 48000, 32000, 40000, 8000)
_MOST_DRIFT = 2  # samples, over the frames that were compared
_UNRELATED = (
    "It does not follow this audio. It may be of another file or of a trimmed copy, or be a linear spectrogram or "
    "cepstra. Give a mel that was computed from the whole of this very file."
)


def solve(pairs: list[Pair]) -> Diagnosis:
    """The longest pair gives the frames and the filters. All of them give the scaling, and all must match."""
    longest = max(pairs, key=lambda pair: pair.seconds)
    ways_round = [replace(longest, mel=mel) for mel in (longest.mel, longest.mel.T) if len(mel) in _BANDS]
    limits = f"{_BANDS[0]} to {_BANDS[-1]} bands and at least {_FEWEST_FRAMES} frames"
    of_wrong_shape = Diagnosis(notes=[f"It has shape {longest.mel.shape}. Give a mel of {limits}."])
    if not ways_round:
        return of_wrong_shape
    (_, timing), pair = max(((guess_timing(pair), pair) for pair in ways_round), key=lambda found: found[0][0])
    if pair.mel.shape[1] < _FEWEST_FRAMES:
        return of_wrong_shape
    pairs = [other.with_bands_first(len(pair.mel), pair.mel is not longest.mel) for other in pairs]
    if any(len(other.mel) != len(pair.mel) for other in pairs):
        return Diagnosis(notes=["The mels have different numbers of bands. Give mels from one system."])

    error, shape, rate = _best_geometry(pair, timing)
    if error > FOLLOWS:
        return Diagnosis(notes=[_UNRELATED])
    nearest = _at_likeliest_rate(pairs, pair, shape, rate) if error < NEARLY_EXACT else Diagnosis()
    if nearest.found or nearest.notes:
        return nearest
    note = (
        f"It follows the audio, with a hop of about {shape.hop * 1000 / rate:.2f} ms, but not exactly. It may be "
        "predicted; be of audio that was trimmed or filtered, or of one channel; or have another window than Hann's, "
        "or Kaldi's filters. Give a mel that your system computed from the whole of this file."
    )
    return replace(nearest, notes=[note])


def _best_geometry(pair: Pair, timing: Geometry) -> tuple[float, Geometry, int]:
    """Its error, and the rate in whose samples it is."""

    def fit(rate: int, start: Geometry) -> tuple[float, Geometry, int]:
        return *Search(pair.at(rate), start).fit(start), rate

    best = fit(pair.sample_rate, timing)
    if best[0] > NEARLY_EXACT and (known := _likeliest_convention(pair)):  # a short clip gives a poor first guess
        best = min(best, fit(*known), key=lambda found: found[0])
    if best[0] > NEARLY_EXACT and pair.sample_rate < (highest := max(_RATES)):
        wider = fit(highest, timing.resampled(highest / pair.sample_rate))  # the filters may reach above the audio
        best = wider if wider[0] < best[0] - 0.5 else best
    return best


def _likeliest_convention(pair: Pair) -> tuple[int, Geometry] | None:
    """Among those that give a mel of this shape."""
    found = []
    for spec in usual_specs(_RATES[:5]):
        frames = spec.frame_count(round(pair.seconds * spec.sample_rate))
        if spec.bands == len(pair.mel) and abs(frames - pair.mel.shape[1]) <= 1:
            found.append((spec.sample_rate, Geometry.of(spec)))
    return min(dict.fromkeys(found), key=lambda one: Search(pair.at(one[0]), one[1]).error(one[1]), default=None)


def _at_likeliest_rate(pairs: list[Pair], longest: Pair, shape: Geometry, analysed_rate: int) -> Diagnosis:
    """A mel may be of the audio at any rate at which its hop is a whole number. At a wrong one its level is off."""
    frames = min(longest.mel.shape[1], MOST_FRAMES)
    best = Diagnosis()
    rivals = []
    fits_own_rate = False
    for rate in dict.fromkeys([longest.sample_rate, *_RATES]):
        own = shape.resampled(rate / analysed_rate)
        drift = abs(own.hop - round(own.hop)) * frames
        if drift > _MOST_DRIFT or own.fmax > 1.01 * (own.filter_rate or rate) / 2:
            continue
        if rate > longest.sample_rate and fits_own_rate:
            continue  # a louder copy of the audio is likelier than an upsampled one
        fits_own_rate |= rate == longest.sample_rate
        if best.found and not would_be_usual(best.found, longest, rate / best.found.spec.sample_rate):
            rivals += [rate] if rate < best.found.spec.sample_rate and rate in _RATES[:3] else []
            continue
        search = Search(longest.at(rate), own)
        if rate != analysed_rate:
            own = search.fit(own)[1]
        if not (spec := search.settings(own)):
            continue
        diagnosis = with_scaling([pair.at(rate) for pair in pairs], spec)
        if diagnosis.found and not diagnosis.found.has_fitted_mean:
            return diagnosis
        best = min(best, diagnosis, key=_rank)
    if best.found and rivals:
        note = (
            f"At {rivals[0]} Hz it would look the same. If your system resamples, give audio at the rate that it uses."
        )
        return replace(best, notes=[*best.notes, note])
    return best


def _rank(diagnosis: Diagnosis) -> float:
    """A match, then a known reason for none, then the least error."""
    if diagnosis.found:
        return -2
    return -1 if diagnosis.notes else diagnosis.error or math.inf
