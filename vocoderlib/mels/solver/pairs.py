"""A clip and its mel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import soxr

from vocoderlib.audio.decode import read_audio, with_stream
from vocoderlib.audio.embedded import Containers
from vocoderlib.audio.mel_files import BadMelError, read_array
from vocoderlib.audio.stream import DecodeError, Samples
from vocoderlib.errors import ConfigError, DataError

MOST_PAIRS = 32
SHORTEST_SECONDS = 0.2
MOST_SECONDS = 30
"""Of each clip, only the start is compared."""


@dataclass(frozen=True)
class Pair:
    audio: Samples
    """Up to `MOST_SECONDS` of it."""
    sample_rate: int
    mel: Samples
    """Whole. Until it is solved, it may lie either way round."""
    seconds: float
    """Of the whole clip."""
    peak: float
    recorded_rate: int

    @classmethod
    def of(cls, audio: Samples, sample_rate: int, mel: Samples) -> Self:
        peak = float(np.abs(audio).max(initial=0))
        return cls(audio[: MOST_SECONDS * sample_rate], sample_rate, mel, len(audio) / sample_rate, peak, sample_rate)

    def at(self, sample_rate: int) -> Self:
        if sample_rate == self.sample_rate:
            return self
        audio = soxr.resample(self.audio, self.sample_rate, sample_rate)
        peak = self.peak if self.seconds > MOST_SECONDS else float(np.abs(audio).max())
        return replace(self, audio=audio, sample_rate=sample_rate, peak=peak)

    def with_bands_first(self, bands: int, square_is_transposed: bool) -> Self:
        is_transposed = square_is_transposed if self.mel.shape == (bands, bands) else len(self.mel) != bands
        return replace(self, mel=self.mel.T) if is_transposed else self


def read_pairs(paths: Sequence[str]) -> list[Pair]:
    """The first audio file goes with the first .npy file, and so on, however the two kinds are mixed."""
    mels = [path for path in paths if path.lower().endswith(".npy")]
    audio = [path for path in paths if not path.lower().endswith(".npy")]
    if not mels or len(mels) != len(audio):
        raise ConfigError(
            f"Give each audio file with its mel, saved by numpy.save: `vocoder mel-check a.wav a.npy`. Of the "
            f"{len(paths)} files given, {len(mels)} end in .npy."
        )
    if len(mels) > MOST_PAIRS:
        raise ConfigError(f"Give at most {MOST_PAIRS} pairs. Two or three are enough.")
    return [_read_pair(*pair) for pair in zip(audio, mels, strict=True)]


def _read_pair(audio_path: str, mel_path: str) -> Pair:
    try:
        mel = read_array(mel_path)
    except BadMelError as error:
        raise DataError(f"{mel_path} {error}.") from None
    try:
        with Containers() as containers:
            rate = with_stream({"path": audio_path}, containers, lambda stream: stream.sample_rate)
    except DecodeError as error:
        raise DataError(f"{audio_path}: {error}.") from None
    pair = Pair.of(read_audio({"path": audio_path}, rate), rate, mel)
    if not pair.audio.any() or pair.seconds < SHORTEST_SECONDS:
        raise DataError(
            f"{audio_path} is silent or very short, and shows nothing of a mel. Give a few seconds of speech."
        )
    return pair
