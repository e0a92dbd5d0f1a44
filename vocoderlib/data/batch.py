"""What one training step takes. It travels whole, so the step and the CUDA graphs need not know what is in it."""

import traceback
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from vocoderlib.audio.stream import Samples
from vocoderlib.config.mel import MelSpec
from vocoderlib.errors import ConfigError

Signal = Callable[[Samples, MelSpec], ArrayLike]
"""Computes a conditioning signal, such as pitch, from one clip. It gives (channels, frames), with the mel's frames."""


class Batch(NamedTuple):
    audio: Tensor
    """(examples, samples)."""
    mel: Tensor | None = None
    """(examples, bands, frames). From the loader it holds only paired mels, and NaN where a clip has none."""
    signals: Mapping[str, Tensor] = {}
    """The generator's conditioning signals by name, each (examples, channels, frames)."""

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """With each tensor changed."""
        mel = None if self.mel is None else change(self.mel)
        return Batch(change(self.audio), mel, {name: change(signal) for name, signal in self.signals.items()})

    def tensors(self) -> list[Tensor]:
        mels = [] if self.mel is None else [self.mel]
        return [self.audio, *mels, *self.signals.values()]

    def to(self, device: torch.device) -> "Batch":
        return self.map(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))

    def part(self, index: int, parts: int) -> "Batch":
        """One of so many equal parts."""
        return self.map(lambda tensor: tensor.chunk(parts)[index])


def make_batch(audio: Samples, paired_mels: Samples | None, signals: Mapping[str, Signal], spec: MelSpec) -> Batch:
    mel = None if paired_mels is None else torch.from_numpy(paired_mels)
    return Batch(torch.from_numpy(audio), mel, compute_signals(audio, signals, spec))


def compute_signals(audio: Samples, signals: Mapping[str, Signal], spec: MelSpec) -> dict[str, Tensor]:
    """For (examples, samples) of audio."""
    frames = audio.shape[1] // spec.hop + spec.extra_frames
    computed = {}
    for name, signal in signals.items():
        try:
            values = np.stack([np.asarray(signal(clip, spec), np.float32) for clip in audio])
        except Exception as error:  # it is the user's code, and would fail again on the same example
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise ConfigError(
                f"The signal '{name}' failed at {place.filename}:{place.lineno} with {type(error).__name__}: {error}. "
                "Make its function work on any audio, silence included."
            ) from error
        if values.ndim != 3 or values.shape[2] != frames:
            raise ConfigError(
                f"The signal '{name}' has shape {values.shape[1:]} for {audio.shape[1]} samples. "
                f"It must be (channels, {frames}), with one column for each frame of the mel."
            )
        if not np.isfinite(values).all():
            raise ConfigError(f"The signal '{name}' holds NaN or infinite values. Give 0 where it is undefined.")
        computed[name] = torch.from_numpy(values)
    return computed
