"""A mel's values for chosen frames of a clip, in NumPy."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.fft import rfft

from vocoderlib.audio.stream import Samples
from vocoderlib.config.mel import FRAMING, MelSpec
from vocoderlib.mels.compression import compress, statistics_of, within_top_db
from vocoderlib.mels.filters import Floats, mel_filters

Frames = NDArray[np.int64]
_FRAMING = (*FRAMING, "preemphasis")
_SUMMING = (
    *_FRAMING, "epsilon", "power_floor", "spectrum", "bands", "fmin", "fmax", "scale", "area_normalized", "filter_rate"
)  # fmt: skip


def _only(spec: MelSpec, names: tuple[str, ...]) -> MelSpec:
    return MelSpec(**{name: getattr(spec, name) for name in names})


def left_padding(spec: MelSpec) -> int:
    if spec.padding == "none":
        return 0
    return spec.n_fft // 2 if spec.extra_frames else (spec.n_fft - spec.hop) // 2


def evenly_spaced(first: int, end: int, most: int) -> Frames:
    return np.unique(np.linspace(first, end - 1, min(most, max(end - first, 0))).round().astype(np.int64))


class Analyser:
    """Many mels of the same frames of one clip. Those with the same framing share their Fourier transform."""

    def __init__(self, audio: Samples, frames: Frames) -> None:
        self._audio, self._frames = audio, frames
        self._power = lru_cache(8)(self._power_of)
        self._energies = lru_cache(16)(self._energies_of)

    def _power_of(self, framing: MelSpec) -> Samples:
        starts = self._frames * framing.hop
        left = left_padding(framing)
        right = max(int(starts.max()) + framing.n_fft - left - len(self._audio), 0)
        audio = self._audio.copy()
        audio[1:] -= np.float32(framing.preemphasis) * self._audio[:-1]
        if framing.padding.endswith("zeros"):
            padded = np.pad(audio, (left, right))
        else:
            padded = np.pad(audio, (left, right), "reflect")
        length = framing.window_samples
        window = np.hanning(length + (framing.window == "periodic"))[:length].astype(np.float32)
        frames = sliding_window_view(padded, length)[starts + (framing.n_fft - length) // 2]
        spectrum = rfft(frames * window, framing.n_fft)
        return np.asarray(np.square(spectrum.real) + np.square(spectrum.imag))

    def _energies_of(self, spec: MelSpec, gain: float) -> Floats:
        power = self._power(_only(spec, _FRAMING)) * np.float32(gain**2) + np.float32(spec.epsilon)
        power = np.maximum(power, np.float32(spec.power_floor))
        spectrum = power if spec.spectrum == "power" else np.sqrt(power)
        return np.asarray(mel_filters(spec) @ spectrum.T, np.float64)

    def energies(self, spec: MelSpec, gain: float = 1.0) -> Floats:
        """What the filters sum, (bands, frames), for the audio times `gain`."""
        return self._energies(_only(spec, _SUMMING), gain)

    def mel(self, spec: MelSpec, gain: float = 1.0, peak: float | None = None) -> Floats:
        statistics = statistics_of(spec)
        mel = compress(self.energies(spec, gain), spec, statistics)
        return np.asarray(within_top_db(mel, spec, statistics, peak=peak))


def mel_of(audio: Samples, spec: MelSpec) -> Floats:
    return Analyser(audio, np.arange(spec.frame_count(len(audio)))).mel(spec)
