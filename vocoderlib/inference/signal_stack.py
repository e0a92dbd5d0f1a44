"""A mel and its conditioning signals as one tensor, so that they are cut into windows together."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vocoderlib.errors import DataError
from vocoderlib.inference.arrays import Array


class SignalStack:
    """The signals' channels follow the mel's bands, in the order of `names`."""

    def __init__(self, bands: int, names: list[str]) -> None:
        self._bands = bands
        self._names = names
        self._channels: list[int] = []

    def together(self, mels: Iterable[Array], signals: Mapping[str, Iterable[Array]]) -> Iterator[Array]:
        if signals.keys() != set(self._names):
            if not self._names:
                raise DataError(f"This model takes only a mel, and not {', '.join(signals)}.")
            raise DataError(
                f"This model takes {', '.join(self._names)} beside its mel, and got {', '.join(signals) or 'none'}. "
                "Give it audio, or in Python give each as a keyword. `model.signals(audio)` computes them."
            )
        for mel, *chunks in zip_longest(mels, *(signals[name] for name in self._names)):
            yield self._stacked(mel, chunks)

    def _stacked(self, mel: Any, chunks: list[Any]) -> Any:
        if mel is None or any(chunk is None for chunk in chunks):
            raise DataError("The mel and its signals come in different numbers of chunks.")
        if mel.ndim in (2, 3) and mel.shape[-2] != self._bands:
            raise DataError(f"This model takes mels of shape ({self._bands}, frames), not {tuple(mel.shape[-2:])}.")
        if not chunks:
            return mel
        for name, chunk in zip(self._names, chunks, strict=True):
            if chunk.ndim != mel.ndim or chunk.shape[:-2] != mel.shape[:-2] or chunk.shape[-1] != mel.shape[-1]:
                raise DataError(
                    f"The signal '{name}' has shape {tuple(chunk.shape)}, and the mel {tuple(mel.shape)}. "
                    "Give it as (channels, frames), with the mel's frames."
                )
            if not torch.as_tensor(chunk).isfinite().all():
                raise DataError(f"The signal '{name}' holds NaN or infinite values. Give 0 where it is undefined.")
        self._channels = [chunk.shape[-2] for chunk in chunks]
        if isinstance(mel, Tensor):
            return torch.cat([mel, *(torch.as_tensor(chunk).to(mel) for chunk in chunks)], -2)
        return np.concatenate([mel, *chunks], -2)

    def apart(self, window: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        mel, *signals = window.split([self._bands, *self._channels], 1)
        return mel, dict(zip(self._names, signals, strict=True))
