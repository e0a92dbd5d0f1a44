"""Whether a mel can be of a model's kind, from its values alone. Only what no audio gives is refused."""

import numpy as np

from vocoderlib.audio.stream import Samples
from vocoderlib.config.mel import MelSpec
from vocoderlib.mels.compression import compress, expand, in_nats, statistics_of
from vocoderlib.mels.filters import Floats, band_centres, mel_filters

_MOST_FRAMES = 20_000
_VOICE_HZ = (150, 3400)  # which even a telephone has, while other bands may be empty


def why_not_its_kind(mel: Samples, spec: MelSpec) -> str | None:
    first = max(mel.shape[1] - _MOST_FRAMES, 0) // 2
    values, statistics = mel[:, first : first + _MOST_FRAMES].astype(np.float64), statistics_of(spec)
    nats = in_nats(values, spec, statistics)
    lowest = compress(np.zeros((spec.bands, 1)), spec, statistics)
    undershoot = 0.5 if spec.log == "log1p" else 2 * spec.exponent  # as an acoustic model's mels do
    heights = nats - in_nats(lowest, spec, statistics)
    if heights.min() < -undershoot and np.percentile(heights, 1) < -undershoot:  # the first test is the quicker
        return f"it falls to {np.percentile(values, 1):.1f}, and this model's mels stop at {lowest.min():.1f}"
    if nats.max() > 100 or _mean_power(expand(values, spec, statistics), spec) > (1 + spec.preemphasis) ** 2:
        return "it would be louder than full scale, as mels that are normalised, linear or differently scaled are"
    if spec.is_scaled or spec.spectrum == "power" or spec.offset:
        return None

    if spec.log == "ln" and _spans_little(nats):
        crest, flicker, _ = _contrast(nats, spec)
        # Noisy audio spans as little, but flickers more. Its predicted mels do not flicker, but keep their crest.
        if crest < 2.1 and flicker < 0.2:
            return "its values span as little as log10 ones do, and this model takes natural logarithms"
    if spec.log == "log10":
        crest, flicker, swell = _contrast(nats, spec)
        # A tone or a sweep has such a crest, but is steady.
        if crest > 6.3 and flicker > 0.5 and swell > 0.7:
            return "its values span as much as natural logarithms do, and this model takes log10"
    return None


def _spans_little(nats: Floats) -> bool:
    low, high = np.percentile(nats, [1, 99.5])
    return bool(3 < high - low < 5.5 and low > -5.5 and high < 1)


def _mean_power(energies: Floats, spec: MelSpec) -> float:
    """Of the audio, by Parseval's theorem, were the spectrum flat within each band."""
    filters = mel_filters(spec)
    areas = filters.sum(1, keepdims=True).clip(1e-9)
    widths = areas / filters.max(1, keepdims=True).clip(1e-9) * (areas > 1e-9)
    powers = (energies.clip(0) / areas) ** (2 / spec.exponent)
    window_energy = 3 / 8 * spec.window_samples
    return float(2 * (widths * powers).sum(0).mean() / (spec.n_fft * window_energy))


def _contrast(nats: Floats, spec: MelSpec) -> tuple[float, float, float]:
    """In the louder half of the frames: the top band's lead, how much bands move, and how much the top does."""
    centres = band_centres(spec)
    voice = nats[(centres > _VOICE_HZ[0]) & (centres < _VOICE_HZ[1])]
    if len(voice) < 4 or voice.shape[1] < 4:
        return 0.0, 0.0, 0.0
    peaks = voice.max(0)
    is_loud = peaks >= np.median(peaks)
    crest = np.median((peaks - np.median(voice, 0))[is_loud])
    flicker = np.median(np.abs(np.diff(voice))[:, is_loud[1:] | is_loud[:-1]])
    return float(crest), float(flicker), float(peaks[is_loud].std())
