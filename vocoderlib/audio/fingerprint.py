"""512 bits that a clip shares, but for a few, with its copies at any gain or rate, and in any codec.

Take the loudness of each band from 200 Hz to 3.3 kHz as a curve in time, and mix the curves in pairs of random ways.
Each bit says which curve of a pair leads the other, at one rate of modulation. A delay turns both alike, so a copy
needs no aligning. Another take of the same words has another rhythm, and about half of its bits differ.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from vocoderlib.audio.spectrogram import FRAME_SECONDS, Powers

WORDS = 8
"""Of 64 bits."""
_BANDS = slice(5, 41)
_SHAPES = 20  # cosines across the bands
_PERIOD_SECONDS = 400 * FRAME_SECONDS
_MODULATIONS = np.linspace(4, 96, 64).astype(np.int64)  # in cycles a period: 0.25 to 6 Hz. Each gives a byte.


class Fingerprinter:
    def __init__(self, frame_seconds: float = FRAME_SECONDS) -> None:
        self._frame_seconds = frame_seconds
        # Folding a long clip onto one period keeps its spectrum at these rates, in constant memory.
        self._folded = np.zeros((_SHAPES, round(_PERIOD_SECONDS / frame_seconds)), np.float32)
        self._frames = 0
        self._amplitude = 0.0
        self._energy = 0.0

    def add(self, powers: Powers) -> None:
        amplitudes = np.sqrt(powers[:, _BANDS])
        frame_amplitudes = np.einsum("ij->i", amplitudes)
        self._amplitude += float(frame_amplitudes.sum())
        self._energy += float(frame_amplitudes @ frame_amplitudes)

        curves = _cosines() @ np.sqrt(amplitudes).T
        period = self._folded.shape[1]
        while curves.size:
            start = self._frames % period
            part = curves[:, : period - start]
            self._folded[:, start : start + part.shape[1]] += part
            self._frames += part.shape[1]
            curves = curves[:, part.shape[1] :]

    def sound_seconds(self) -> float:
        """How long an even sound of the same content would be. Silence adds nothing to it."""
        return self._amplitude**2 / self._energy * self._frame_seconds if self._energy else 0.0

    def words(self) -> list[int]:
        spectra = np.fft.rfft(self._folded, norm="ortho").T[_MODULATIONS]
        mixed = _mixtures() @ spectra.view(np.float32).reshape(len(_MODULATIONS), _SHAPES, 2)
        first, second = mixed[:, :8], mixed[:, 8:]
        leads = first[..., 1] * second[..., 0] > first[..., 0] * second[..., 1]
        words: list[int] = np.packbits(leads).view("<u8").tolist()
        return words


@cache
def _cosines() -> NDArray[np.float32]:
    """(shapes, bands). The finer shapes vary less in speech, so they are raised."""
    bands = _BANDS.stop - _BANDS.start
    shapes = np.arange(_SHAPES)[:, None]
    cosines: NDArray[np.float64] = np.cos(np.pi * shapes * (np.arange(bands) + 0.5) / bands) * np.sqrt(shapes + 1)
    return cosines.astype(np.float32)


@cache
def _mixtures() -> NDArray[np.float32]:
    """(modulations, 16, shapes) of 1 and -1. NumPy keeps Philox's raw output the same in every release."""
    bits = np.random.Philox(key=0).random_raw(len(_MODULATIONS) * 16 * _SHAPES) & np.uint64(1)
    signs: NDArray[np.float32] = 2 * bits.astype(np.float32) - 1
    return signs.reshape(len(_MODULATIONS), 16, _SHAPES)
