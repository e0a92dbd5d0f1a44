"""A 32-bit hash for every 50 ms of audio, which survives a change of gain, sample rate, codec or boundaries.

Each bit is the sign of a difference of log energies, taken across two adjacent bands and two adjacent frames. The same
audio gives nearly the same bits, and unrelated audio agrees in about half of them.

Work directories store these hashes for audio that may no longer exist, so the constants here are a stored format.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vocoderlib.audio.spectrogram import choose_fft_size
from vocoderlib.audio.stream import Samples

Hashes = NDArray[np.uint32]
"""One for each frame. 0 marks a frame that identifies nothing, as in digital silence or a steady tone."""
ReadSamples = Callable[[int, int], Samples]
"""Takes the index of the first sample and the sample count."""

HOP_SECONDS = 0.05
WINDOW_SECONDS = 0.08
SPAN_SECONDS = HOP_SECONDS + WINDOW_SECONDS
"""The audio that one hash depends on."""
PHASE_COUNT = 8
"""A query is hashed at this many offsets within a hop, so that one of them aligns with the other audio's frames."""
WEAK_BIT_COUNT = 6
_BAND_CENTRES_HZ = np.geomspace(700 + 80, 700 + 3400, 35) - 700  # the outer two only bound their neighbours
_RELATIVE_FLOOR = 1e-3  # of a frame's energy. Lossy codecs and noise change the weaker bands
_MIN_MEAN_DIFFERENCE = 0.05
_FRAMES_PER_CHUNK = 2048


class QueryHashes(NamedTuple):
    hashes: Hashes
    """`PHASE_COUNT` for each hop. Every `PHASE_COUNT`th of them, from the first, is what `hash_frames` gives."""
    weak_bits: Hashes
    """For each hash, a mask of the `WEAK_BIT_COUNT` bits that distortion is most likely to flip."""


def hash_frames(read: ReadSamples, sample_count: int, sample_rate: int) -> Hashes:
    """Return one hash for each hop."""
    chunks = _compute_differences(read, sample_count, sample_rate, phase_count=1)
    return np.concatenate([np.empty(0, np.uint32), *map(_pack_signs, chunks)])


def hash_query(read: ReadSamples, sample_count: int, sample_rate: int) -> QueryHashes:
    hashes, weak_bits = [np.empty(0, np.uint32)], [np.empty(0, np.uint32)]
    for differences in _compute_differences(read, sample_count, sample_rate, PHASE_COUNT):
        hashes.append(_pack_signs(differences))
        weakest = np.argpartition(np.abs(differences), WEAK_BIT_COUNT, axis=1)[:, :WEAK_BIT_COUNT]
        weak_bits.append(np.bitwise_or.reduce(np.uint32(1) << weakest.astype(np.uint32), axis=1))
    return QueryHashes(np.concatenate(hashes), np.concatenate(weak_bits))


def hash_query_samples(audio: Samples, sample_rate: int) -> QueryHashes:
    audio = np.ascontiguousarray(audio)
    return hash_query(lambda start, count: audio[start : start + count], len(audio), sample_rate)


def _pack_signs(differences: NDArray[np.float32]) -> Hashes:
    hashes: Hashes = np.packbits(differences > 0, bitorder="little").view("<u4")
    hashes[np.einsum("ij->i", np.abs(differences)) < 32 * _MIN_MEAN_DIFFERENCE] = 0
    return hashes


def _compute_differences(
    read: ReadSamples, sample_count: int, sample_rate: int, phase_count: int
) -> Iterator[NDArray[np.float32]]:
    """Yield arrays of shape (hash_count, 32), so that memory does not grow with `sample_count`."""
    window, fft_size, filters = _build_analysis(sample_rate)
    step = HOP_SECONDS * sample_rate / phase_count
    frame_count = int((sample_count - len(window)) // step) + 1
    for first_frame in range(0, frame_count - phase_count, _FRAMES_PER_CHUNK):
        end_frame = min(first_frame + _FRAMES_PER_CHUNK + phase_count, frame_count)
        starts = (np.arange(first_frame, end_frame) * step).astype(np.int64)
        samples = read(int(starts[0]), int(starts[-1] - starts[0]) + len(window))
        shape = (len(samples) - len(window) + 1, len(window))
        frames = np.ndarray(shape, np.float32, samples, strides=samples.strides * 2)[starts - starts[0]]
        frames *= window
        spectra = np.fft.rfft(frames, fft_size, norm="ortho")[:, : len(filters)]  # this norm keeps float32
        energies = (spectra.real**2 + spectra.imag**2) @ filters
        totals = np.einsum("ij->i", energies)
        log_energies = np.log(energies + (_RELATIVE_FLOOR * totals + 1e-30)[:, None])
        slopes = log_energies[:, 1:] - log_energies[:, :-1]
        differences = slopes[phase_count:] - slopes[:-phase_count]
        differences[(totals[phase_count:] == 0) | (totals[:-phase_count] == 0)] = 0
        yield differences


@lru_cache(16)
def _build_analysis(sample_rate: int) -> tuple[Samples, int, NDArray[np.float32]]:
    """Return the window, the FFT size, and triangular filters of shape (bin_count, 33)."""
    window = np.hanning(round(WINDOW_SECONDS * sample_rate) + 2)[1:-1]
    fft_size = choose_fft_size(len(window), minimum=len(window))
    frequencies = np.fft.rfftfreq(fft_size, 1 / sample_rate)
    frequencies = frequencies[frequencies < _BAND_CENTRES_HZ[-1]]
    peaks = np.eye(len(_BAND_CENTRES_HZ))[1:-1]
    filters = np.stack([np.interp(frequencies, _BAND_CENTRES_HZ, peak) for peak in peaks], axis=1)
    return window.astype(np.float32), fft_size, filters.astype(np.float32)
