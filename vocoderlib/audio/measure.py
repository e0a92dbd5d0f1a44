"""What one pass over a clip learns about it. Thresholds are applied later, so changing one decodes nothing."""

import math
from typing import Any

import numpy as np
import xxhash

from vocoderlib.audio.activity import Activity
from vocoderlib.audio.bandwidth import bandwidth
from vocoderlib.audio.clipping import Amplitudes
from vocoderlib.audio.fingerprint import Fingerprinter
from vocoderlib.audio.spectrogram import FRAME_SECONDS, Spectrogram
from vocoderlib.audio.stream import DecodeError, Samples

_FRAME_SECONDS = 0.02
_SILENCE = 10 ** (-40 / 10)  # a frame's energy, against the loudest frame's
_NEAR_FULL_SCALE = 0.98
_SHORT_SECONDS = 2.0
_LEAST_SPEECH_SHARE = 0.05


def finite_extremes(block: Samples) -> tuple[float, float]:
    """The highest sample and the lowest."""
    high, low = float(block.max()), float(block.min())
    if not math.isfinite(high - low):
        raise DecodeError("non_finite", "it holds NaN or infinite samples. Make it again, or remove it")
    return high, low


class Mixer:
    """Averages the channels. Where that cancels, as opposite-phase stereo does, it takes the loudest from then on."""

    def __init__(self, channel: int | None) -> None:
        self._channel = channel
        self.cancelled = False

    def select(self, block: Samples) -> Samples:
        if self._channel is None:
            return block
        if self._channel >= block.shape[1]:
            message = f"channel {self._channel} was asked for, and it has {block.shape[1]}. Channels count from 0"
            raise DecodeError("no_such_channel", message)
        return block[:, self._channel, None]

    def mix(self, block: Samples) -> Samples:
        channels = block.shape[1]
        if channels == 1:
            return np.ascontiguousarray(block[:, 0])
        rows = np.ascontiguousarray(block.T)
        mixed: Samples = rows.sum(0) / np.float32(channels)
        energies = np.einsum("ij,ij->i", rows, rows)
        # Unrelated channels keep mean / channels of their energy. Under half of that, they cancel.
        if energies.max() > 1e-7 * len(block) and mixed @ mixed < 0.5 * energies.mean() / channels:
            self._channel, self.cancelled = int(energies.argmax()), True
            mixed = rows[self._channel]
        return mixed


class LevelMeter:
    """Makes the few measurements by which a rule can reject a clip. They cost next to nothing."""

    def __init__(self, sample_rate: int) -> None:
        self._rate = sample_rate
        self._samples = 0
        self._peak = 0.0
        self._swing = 0.0
        self._channel_count = 1

    def inspect(self, block: Samples, high: float, low: float) -> None:
        """See the samples as they were, before any mixing, with their extremes."""
        self._peak = max(self._peak, high, -low)
        self._swing = max(self._swing, (high - low) / 2)
        self._channel_count = max(self._channel_count, block.shape[1])

    def add(self, mono: Samples) -> None:
        self._samples += len(mono)

    def result(self) -> dict[str, Any]:
        seconds = self._samples / self._rate
        return {"seconds": seconds, "peak": self._peak, "swing": self._swing, "channels": self._channel_count}


class Meter(LevelMeter):
    """Makes the measurements that need the source's own samples, block by block.

    Each has a row in `store.measurements`. Raise its version there when you change how it is made.
    """

    def __init__(self, sample_rate: int) -> None:
        super().__init__(sample_rate)
        self._frame = max(1, round(_FRAME_SECONDS * sample_rate))
        self._hash = xxhash.xxh3_64(seed=sample_rate)
        self._sum = 0.0
        self._clipped_run = 0
        self._energies: list[Samples] = []  # of each frame
        self._rest = np.empty(0, np.float32)  # the start of a frame that the next block completes
        self._amplitudes = Amplitudes()
        self._spectrogram = Spectrogram(sample_rate)
        self._activity = Activity()
        self._fingerprinter = Fingerprinter()
        self._opening: list[Samples] = []  # all of a short clip

    def inspect(self, block: Samples, high: float, low: float) -> None:
        super().inspect(block, high, low)
        self._amplitudes.add(block, self._peak)
        if max(high, -low) >= _NEAR_FULL_SCALE:
            self._clipped_run = max(self._clipped_run, *map(_longest_flat_top, block.T))

    def add(self, mono: Samples) -> None:
        super().add(mono)
        self._hash.update(mono.data)
        self._sum += float(np.einsum("i->", mono))
        self._add_energies(mono)
        powers = self._spectrogram.add(mono)
        self._activity.add(powers)
        self._fingerprinter.add(powers)
        if self._samples < _SHORT_SECONDS * self._rate:
            self._opening.append(mono.copy())

    def _add_energies(self, mono: Samples) -> None:
        if len(self._rest):
            mono = np.concatenate([self._rest, mono])
        whole = len(mono) // self._frame * self._frame
        frames = mono[:whole].reshape(-1, self._frame)
        self._energies.append(np.einsum("ij,ij->i", frames, frames))
        self._rest = mono[whole:]

    def result(self) -> dict[str, Any]:
        energies = np.concatenate(self._energies)
        total_energy = float(energies.sum()) + float(self._rest @ self._rest)
        mean = self._sum / self._samples
        energies -= np.float32(min(mean * mean * self._frame, 1e30))  # an offset is not sound
        sounding = np.flatnonzero(energies >= energies.max(initial=0) * _SILENCE)
        first = int(sounding[0]) if len(sounding) else 0
        last = int(sounding[-1]) if len(sounding) else len(energies) - 1
        seconds = self._samples / self._rate
        activity = self._activity.result()
        is_speech = activity.get("speech_share", 0) > _LEAST_SPEECH_SHARE
        return {
            **super().result(),
            **activity,
            **self._fingerprint(),
            "source_rate": self._rate,
            "content": self._hash.intdigest(),
            "level": math.sqrt(total_energy / self._samples),
            "mean": mean,
            "clipped_run": self._clipped_run,
            "clipped_share": self._amplitudes.clipped_share(self._peak, seconds, is_speech),
            "silent_share": 1 - len(sounding) / len(energies) if len(energies) else 0.0,
            "leading_silence": first * self._frame / self._rate,
            "trailing_silence": (len(energies) - 1 - last) * self._frame / self._rate,
            "bandwidth": bandwidth(*self._spectrogram.moments(), self._rate),
        }

    def _fingerprint(self) -> dict[str, Any]:
        fingerprinter = self._fingerprinter
        if self._samples < _SHORT_SECONDS * self._rate:
            # Two takes of one word differ little, so the fingerprint must not depend on where the frames fall.
            margin = np.zeros(round(FRAME_SECONDS * self._rate), np.float32)
            samples = np.concatenate([margin, *self._opening, margin])
            fingerprinter = Fingerprinter(FRAME_SECONDS / 4)
            fingerprinter.add(Spectrogram(self._rate, FRAME_SECONDS / 4).add(samples))
        return {"fingerprint": fingerprinter.words(), "sound_seconds": fingerprinter.sound_seconds()}


def _longest_flat_top(channel: Samples) -> int:
    """The longest run of equal samples near full scale."""
    top = np.flatnonzero(np.abs(channel) >= _NEAR_FULL_SCALE)
    breaks = np.flatnonzero((np.diff(top) != 1) | (np.diff(channel[top]) != 0))
    return int(np.diff(breaks, prepend=-1, append=len(top) - 1).max())
