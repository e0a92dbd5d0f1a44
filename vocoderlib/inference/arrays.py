"""Between what callers give, arrays or tensors with a batch axis or without, and the network's tensors."""

# ruff: noqa: UP047  (one type variable serves the whole package)

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vocoderlib.errors import DataError

Array = TypeVar("Array", Tensor, NDArray[Any])
_MOST_CHANNELS = 8


def as_tensor(block: Array, axes: int, device: torch.device) -> Tensor:
    """With a batch axis. One clip has so many `axes`."""
    tensor = block.detach() if isinstance(block, Tensor) else torch.from_numpy(np.array(block))
    if tensor.ndim not in (axes, axes + 1):
        raise DataError(f"Expected {axes} or {axes + 1} axes, not shape {tuple(tensor.shape)}.")
    if tensor.is_floating_point():
        tensor = tensor.float()
        if not tensor.isfinite().all():
            raise DataError("Expected finite values, and the input holds NaN or infinite ones.")
    return (tensor[None] if tensor.ndim == axes else tensor).to(device)


def like(given: Array, axes: int, result: Tensor) -> Array:
    """The result for an input, as the same kind, and with a batch axis only if that had one."""
    shaped = result[0] if given.ndim == axes else result
    return shaped if isinstance(given, Tensor) else shaped.cpu().numpy()


def through(blocks: Iterable[Array], axes: int, run: Callable[[Iterator[Array]], Iterator[Tensor]]) -> Iterator[Array]:
    """What `run` makes of the blocks, like the first of them."""
    remaining = iter(blocks)
    for first in remaining:
        if axes == 1:  # a later block may well be a few samples of many clips
            refuse_channels_last(first)
        for output in run(chain([first], remaining)):
            yield like(first, axes, output)


def refuse_channels_last(audio: Array) -> None:
    """Sound files are read as (samples, channels), which would pass for a batch of very short clips."""
    if not hasattr(audio, "shape"):
        raise DataError(f"Expected audio as an array or a tensor, not a {type(audio).__name__}.")
    shape = tuple(audio.shape)
    if len(shape) == 2 and 0 < shape[1] <= _MOST_CHANNELS < shape[0]:
        raise DataError(
            f"Expected audio as (samples,) or (clips, samples), not shape {shape}, which looks like (samples, "
            "channels). Mix it down with audio.mean(1), or give audio.T to take each channel as a clip."
        )


def joined(parts: Iterable[Array]) -> Array:
    if not (listed := list(parts)):
        raise DataError("The input is empty.")
    if isinstance(listed[0], Tensor):
        return torch.cat(listed, -1)
    return np.concatenate(listed, -1)
