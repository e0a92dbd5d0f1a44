"""A clip's speech, noise and pauses, from what the speech detector says of its frames."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vocoderlib.audio.spectrogram import FRAME_SECONDS, Powers
from vocoderlib.audio.speech import SpeechFrames, audible_energies, find_speech

_CHUNK_FRAMES = 160  # about as many as the detector was trained on
_LONG_PAUSE_SECONDS = 0.5
_SMOOTHING = np.ones(5, np.float32) / 5
_QUIET = 10 ** (-15 / 10)  # against the level of the speech: a pause, unless there is speech in it
_SILENT = 10 ** (-40 / 10)  # a pause in any sound, music too
_FEWEST_SPEECH_FRAMES = 6
_POP_RUMBLE = 0.11  # against the rest of a frame
_STEADY_OVER_MEDIAN = 4
# The detector misses much of the clatter that lies under loud speech, so what it does find there counts for more.
_BURSTS_IN_SPEECH = 3.0
_BURSTS_IN_PAUSES = 0.7
_SNR_RANGE = (-20.0, 60.0)


class Activity:
    """Takes a clip's frames in order, and keeps four numbers of each."""

    def __init__(self) -> None:
        self._waiting: Powers | None = None
        self._energies: list[NDArray[np.float32]] = []
        self._is_pop: list[NDArray[np.bool_]] = []
        self._judged: list[SpeechFrames] = []

    def add(self, powers: Powers) -> None:
        if self._waiting is not None:
            powers = np.concatenate([self._waiting, powers])
        while len(powers) > 1.5 * _CHUNK_FRAMES:  # so that the last chunk is not left with little to go by
            self._judge(powers[:_CHUNK_FRAMES])
            powers = powers[_CHUNK_FRAMES:]
        self._waiting = powers

    def _judge(self, powers: Powers) -> None:
        energies = audible_energies(powers)
        self._energies.append(energies)
        self._is_pop.append(powers[:, 0] > _POP_RUMBLE * energies)
        self._judged.append(find_speech(powers))

    def result(self) -> dict[str, Any]:
        """Nothing, for a clip that is too short to judge."""
        if self._waiting is None or len(self._waiting) < len(_SMOOTHING):
            return {}
        self._judge(self._waiting)
        energies = np.concatenate(self._energies)
        is_speech = np.concatenate([chunk.is_speech for chunk in self._judged])
        shares = np.concatenate([chunk.speech_energy_share for chunk in self._judged])
        pauses = _long_pauses(energies, is_speech)
        for start, end in pauses.tolist():
            energies[start:end] = 0  # or a clean recording would count as noisy for having long pauses

        speech = float(energies @ shares)
        noise = _total_noise(energies * (1 - shares), is_speech, np.concatenate(self._is_pop))
        snr = 10 * math.log10((speech + 1e-30) / (noise + 1e-30))
        return {
            "snr": min(max(snr, _SNR_RANGE[0]), _SNR_RANGE[1]),
            "speech_share": int(np.count_nonzero(is_speech)) / len(is_speech),
            "pauses": (pauses.ravel() * FRAME_SECONDS).tolist(),
            "pause_seconds": float((pauses[:, 1] - pauses[:, 0]).sum() * FRAME_SECONDS),
        }


def _total_noise(noises: NDArray[np.float32], is_speech: NDArray[np.bool_], is_pop: NDArray[np.bool_]) -> float:
    """From each frame's noise, which is a steady part and bursts above that."""
    heard = np.sort(noises[noises > 0])
    if not len(heard):
        return 0.0
    steady = np.minimum(noises, _STEADY_OVER_MEDIAN * heard[len(heard) // 2])
    # Good recordings too have pops of breath on the microphone, or one click of a mouse.
    bursts = (noises - steady) * ~is_pop
    bursts = np.minimum(bursts, np.sort(bursts)[-2])
    return float(steady.sum() + bursts @ np.where(is_speech, _BURSTS_IN_SPEECH, _BURSTS_IN_PAUSES))


def _long_pauses(energies: NDArray[np.float32], is_speech: NDArray[np.bool_]) -> NDArray[np.int64]:
    """(pauses, 2): the first frame of each, and the frame after it."""
    smoothed = np.convolve(energies, _SMOOTHING, "same")
    speech_frames = np.count_nonzero(is_speech)
    is_pause = smoothed < _SILENT * energies.sum() / len(energies)
    if speech_frames >= _FEWEST_SPEECH_FRAMES:
        # The median, so that a shout or a bang does not make the rest seem quiet.
        level = np.sort(smoothed[is_speech])[speech_frames // 2]
        is_pause = (smoothed < _SILENT * level) | ((smoothed < _QUIET * level) & ~is_speech)
    bounded = np.concatenate([[False], is_pause, [False]])
    runs = np.flatnonzero(bounded[1:] != bounded[:-1]).reshape(-1, 2)
    long_runs: NDArray[np.int64] = runs[(runs[:, 1] - runs[:, 0]) * FRAME_SECONDS >= _LONG_PAUSE_SECONDS]
    return long_runs
