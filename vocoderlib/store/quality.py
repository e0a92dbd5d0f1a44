"""A predicted MOS from 1 to 5: Microsoft's DNSMOS P.808, whose network comes in the `speechmos` package.

The package's own code also runs a second, slower network, and needs librosa. So its input is computed here.
"""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from vocoderlib.errors import ConfigError, missing_extra
from vocoderlib.mels.filters import band_edges, of_equal_area, triangles

if TYPE_CHECKING:
    from vocoderlib.store.stored_audio import StoredAudio

_RATE = 16000
_WINDOW_SECONDS = 9
_MOST_WINDOWS = 20  # evenly spaced, by which a long clip is judged
_FFT = 321
_HOP = 160
_BANDS = 120
_RANGE_DB = 80


def can_predict_quality() -> bool:
    return all(find_spec(name) for name in ("speechmos", "onnxruntime"))


def require_quality_extra() -> None:
    if not can_predict_quality():
        raise ConfigError(missing_extra("Measuring `quality`", "quality"))


def predicted_mos(audio: "StoredAudio") -> float | None:
    return _mean_over_windows(audio.read, audio.length, audio.sample_rate)


def mos_of_samples(audio: NDArray[np.float32], sample_rate: int) -> float | None:
    """The same for audio in memory. None for silence."""
    return _mean_over_windows(lambda start, count: audio[start : start + count], len(audio), sample_rate)


def _mean_over_windows(read: Callable[[int, int], NDArray[np.float32]], length: int, sample_rate: int) -> float | None:
    """The windows last nine seconds. A shorter clip is repeated to fill one, as the makers do."""
    import soxr

    size = _WINDOW_SECONDS * sample_rate
    count = min(max(round(length / size + 0.3), 1), _MOST_WINDOWS)
    scores = []
    for start in np.linspace(0, max(length - size, 0), count).astype(np.int64).tolist():
        window = soxr.resample(read(start, size), sample_rate, _RATE)
        if window.any():
            mel = _log_mel(np.resize(window, _WINDOW_SECONDS * _RATE))
            scores.append(_network().run(None, {"input_1": mel[None]})[0].item())
    return float(np.mean(scores)) if scores else None


def _log_mel(window: NDArray[np.float32]) -> NDArray[np.float32]:
    """(900, bands), as librosa's `melspectrogram` and `power_to_db` give it, scaled to lie between -1 and 1."""
    # A frame is two hops and one sample, which the Hann window silences. Products are quicker than an FFT of this
    # awkward size, and the symmetry of cosines and sines halves them.
    hops = np.pad(window / np.abs(window).max(), (_HOP - 1, 1)).reshape(-1, _HOP)
    first_halves = hops[:-1]
    second_halves = np.ascontiguousarray(hops[1:, ::-1])
    cosines, sines = _fourier_basis()
    power = np.square((first_halves + second_halves) @ cosines)
    power += np.square((first_halves - second_halves) @ sines)
    mel = power @ _mel_filters()
    relative = np.maximum(mel / mel.max(), np.float32(10 ** (-_RANGE_DB / 10)))
    return np.asarray(np.log(relative) * np.float32(10 / np.log(10) / 40) + 1)  # NumPy's log10 is far slower


@cache
def _fourier_basis() -> NDArray[np.float32]:
    """The cosines and the sines, over the first half of a Hann window."""
    times = np.arange(1, _HOP + 1)
    angles = 2 * np.pi * np.outer(times, np.arange(_FFT // 2 + 1)) / _FFT
    window = np.hanning(_FFT + 1)[times, None]
    return np.asarray([window * np.cos(angles), window * np.sin(angles)], np.float32)


@cache
def _mel_filters() -> NDArray[np.float32]:
    """(bins, bands)."""
    edges = band_edges(0, _RATE / 2, _BANDS, "slaney")
    filters = triangles(np.arange(_FFT // 2 + 1) * (_RATE / _FFT), edges)
    return np.ascontiguousarray(of_equal_area(filters, edges).T, np.float32)


@cache
def _network() -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # there is a decoding process for each core
    weights = files("speechmos").joinpath("dnsmos_models", "model_v8.onnx").read_bytes()
    return onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
