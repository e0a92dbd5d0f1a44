"""What can be scored: a model, a folder of another system's audio, Griffin-Lim, and the recordings themselves."""

import os
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from vocoderlib.audio.decode import read_audio, with_stream
from vocoderlib.audio.embedded import Containers
from vocoderlib.audio.stream import DecodeError, Samples
from vocoderlib.corpora.folders import list_files
from vocoderlib.errors import DataError
from vocoderlib.evaluation.alignment import MOST_DELAY_SECONDS, Aligned, align
from vocoderlib.evaluation.clips import Clip
from vocoderlib.evaluation.griffin_lim import griffin_lim
from vocoderlib.evaluation.pairing import pair_files
from vocoderlib.inference.model import Model
from vocoderlib.model_io.sources import holds_model
from vocoderlib.models.ops.spectral import MelSpectrogram
from vocoderlib.utils.locations import is_audio

_SLACK_SECONDS = 0.25  # by which the length of a system's audio may differ, as systems pad or drop frames


@dataclass(frozen=True)
class Output:
    real: Samples
    fake: Samples
    seconds_taken: float | None = None
    corrections: dict[str, float] = field(default_factory=dict)
    """What was done to bring the two into line."""
    caveat: str | None = None
    """What makes its scores doubtful, as words that follow the system's name."""


class NoOutputError(DataError):
    """A folder's file for a clip cannot be used."""


class System(ABC):
    sample_rate: int

    @abstractmethod
    def output(self, clip: Clip, real: Samples) -> Output:
        """`real` is the clip's audio at `sample_rate`."""


class ModelSystem(System):
    def __init__(self, model: Model) -> None:
        self.model = model
        self.sample_rate = model.sample_rate

    def output(self, clip: Clip, real: Samples) -> Output:
        mel = clip.paired_mel(self.model)
        began = time.perf_counter()
        fake = self.model.reconstruct(real) if mel is None else self.model(mel, **self.model.signals(real))
        caveat = None if mel is None else "was given the corpus's predicted mel, and not the recording's own,"
        return Output(real, fake[: len(real)], time.perf_counter() - began, caveat=caveat)


class GriffinLim(System):
    def __init__(self, mel: MelSpectrogram) -> None:
        self._mel = mel
        self.sample_rate = mel.spec.sample_rate

    def output(self, clip: Clip, real: Samples) -> Output:
        began = time.perf_counter()
        fake = griffin_lim(self._mel, real)
        return Output(real, fake, time.perf_counter() - began)


class Recordings(System):
    def __init__(self, sample_rate: int) -> None:
        self.sample_rate = sample_rate

    def output(self, clip: Clip, real: Samples) -> Output:
        return Output(real, real)


class AudioFolder(System):
    """What another system made of the clips. It is scored at the rate of its first file."""

    def __init__(self, folder: str, files: list[str]) -> None:
        self.folder = folder
        self._files = files
        self._paths: dict[Clip, str] = {}
        self.sample_rate = self._first_rate()

    def _first_rate(self) -> int:
        with Containers() as containers:
            for file in self._files:
                with suppress(DecodeError):
                    row = {"path": os.path.join(self.folder, file)}
                    return int(with_stream(row, containers, lambda stream: stream.sample_rate))
        raise DataError(f"{self.folder} holds no audio that can be read. `vocoder check` tells what is wrong with it.")

    def pair_with(self, clips: list[Clip]) -> None:
        """Give all the corpus's clips, so that a stem that several of them have is known not to be enough."""
        self._paths = {clip: os.path.join(self.folder, file) for clip, file in pair_files(clips, self._files).items()}
        if not self._paths:
            raise DataError(
                f"No file in {self.folder} can be paired with a clip: it has {self._files[0]}, and the corpus has "
                f"{clips[0].name}. Give each file the stem of its clip, and its folders too where stems repeat."
            )

    def has(self, clip: Clip) -> bool:
        return clip in self._paths

    def output(self, clip: Clip, real: Samples) -> Output:
        path, rate = self._paths[clip], self.sample_rate
        seconds = len(real) / rate
        try:
            start = self._start_of(clip, path)
            lead = min(start, MOST_DELAY_SECONDS)  # in case it comes early
            fake = self._read(path, start - lead, lead + seconds + MOST_DELAY_SECONDS)
        except DataError as error:
            raise NoOutputError(str(error).removesuffix(".")) from None
        aligned = align(real, fake, rate, round(lead * rate))
        missing_start = max(-aligned.delay, 0)
        if len(aligned.fake) < max(len(real) - missing_start - _SLACK_SECONDS * rate, len(real) / 2):
            raise NoOutputError(f"{path} has only {len(aligned.fake) / rate:.2f} s of its {seconds:.2f} s")
        corrections = {"delay_ms": 1000 * aligned.delay / rate, "gain_db": aligned.gain_db}
        return Output(aligned.real, aligned.fake, corrections=corrections, caveat=_caveat(aligned))

    def _start_of(self, clip: Clip, path: str) -> float:
        """A file that is about as long as a segment holds that alone. A longer one holds its whole recording."""
        if not clip.start:
            return 0.0
        if clip.seconds is None:
            return 0.0 if os.path.splitext(path)[0].endswith(f"~{clip.number}") else clip.start
        longest = clip.seconds + _SLACK_SECONDS
        seconds = len(self._read(path, 0.0, longest + _SLACK_SECONDS)) / self.sample_rate
        return clip.start if seconds > longest else 0.0

    def _read(self, path: str, start: float, seconds: float) -> Samples:
        return read_audio({"path": path, "offset": start, "duration": seconds}, self.sample_rate)


def _caveat(aligned: Aligned) -> str | None:
    """The signs of a file that was paired with the wrong clip, or of a folder that also holds the recordings."""
    if not aligned.is_alike:
        return "has audio that does not resemble the recording"
    if np.array_equal(aligned.real, aligned.fake):
        return "has the recording itself"
    return None


def audio_folder_at(location: str) -> AudioFolder | None:
    """None unless it is a folder with audio and no model."""
    folder = os.path.expanduser(location)
    if not os.path.isdir(folder) or holds_model(folder):
        return None
    files = list(filter(is_audio, list_files(folder)))
    return AudioFolder(folder, files) if files else None
