"""Bringing another system's audio into line with the recording, in time and in level."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from vocoderlib.audio.stream import Samples

MOST_DELAY_SECONDS = 0.5
_SAME_WAVEFORM = 0.9  # correlations
_SAME_SPECTROGRAM = 0.3
_WINDOW_SECONDS = 0.016
_HOP_SECONDS = 0.001
_TOP_HZ = 4000
_LEAST_DELAY_SECONDS = 0.001  # a spectrogram tells no finer
_LEAST_GAIN_DB = 1.5  # a smaller difference is the system's own error


class Aligned(NamedTuple):
    real: Samples
    fake: Samples
    """Both are cut to the part that they share."""
    delay: int
    """The samples by which the system's audio was late."""
    gain_db: float
    """By which it was too loud."""
    is_alike: bool
    """Whether they are the same sound at any delay."""


def align(real: Samples, fake: Samples, sample_rate: int, lead: int = 0) -> Aligned:
    """With no delay, the recording starts `lead` samples into `fake`."""
    found = find_delay(real, fake[lead:], sample_rate)
    delay = found or 0
    start = lead + delay
    real, fake = real[max(-start, 0) :], fake[max(start, 0) :]
    length = min(len(real), len(fake))
    real, fake = real[:length], fake[:length]
    gain_db = _gain_db(real, fake)
    return Aligned(real, fake * np.float32(10 ** (-gain_db / 20)), delay, gain_db, found is not None)


def find_delay(real: Samples, fake: Samples, sample_rate: int) -> int | None:
    """To the sample if the waveform is kept. A vocoder makes up its own phase, so then spectrograms are compared.

    None if those do not match either.
    """
    most = round(MOST_DELAY_SECONDS * sample_rate)
    delay, correlation = _best_lag(real[None], fake[None], most)
    if correlation > _SAME_WAVEFORM:
        return round(delay)
    hop = round(_HOP_SECONDS * sample_rate)
    frames, correlation = _best_lag(_envelopes(real, sample_rate, hop), _envelopes(fake, sample_rate, hop), most // hop)
    if correlation < _SAME_SPECTROGRAM:
        return None
    if abs(frames * hop) < _LEAST_DELAY_SECONDS * sample_rate:
        return 0
    return round(frames * hop)


def _best_lag(real: NDArray[np.float32], fake: NDArray[np.float32], most: int) -> tuple[float, float]:
    """For two arrays of (channels, time): how late the second is, in fractional steps, and their correlation there."""
    size = fft.next_fast_len(max(real.shape[1], fake.shape[1], most) + most + 1, real=True)
    products = fft.rfft(fake, size) * fft.rfft(real, size).conj()
    by_lag = np.roll(fft.irfft(products.sum(0), size), most)[: 2 * most + 1]
    peak = int(by_lag.argmax())
    if by_lag[peak] <= 0 or peak in (0, 2 * most):
        return 0.0, 0.0
    before, at, after = by_lag[peak - 1 : peak + 2].tolist()
    vertex = (before - after) / (2 * (before - 2 * at + after))  # of the parabola through the three
    return peak - most + vertex, at / float(np.linalg.norm(real) * np.linalg.norm(fake))


def _envelopes(audio: Samples, sample_rate: int, hop: int) -> NDArray[np.float32]:
    """(bins, frames) of compressed magnitudes, each about its mean."""
    size = round(_WINDOW_SECONDS * sample_rate)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(audio, size // 2 + 1), size)[::hop]
    spectra = fft.rfft(frames * np.hanning(size).astype(np.float32))[:, : round(_TOP_HZ * _WINDOW_SECONDS)]
    envelopes = np.sqrt(np.abs(spectra)).T
    return np.asarray(envelopes - envelopes.mean(1, keepdims=True))


def _gain_db(real: Samples, fake: Samples) -> float:
    real_level, fake_level = float(np.linalg.norm(real)), float(np.linalg.norm(fake))
    if not real_level or not fake_level:
        return 0.0
    gain_db = float(20 * np.log10(fake_level / real_level))
    return gain_db if abs(gain_db) > _LEAST_GAIN_DB else 0.0
