"""Running a network's stream layers: chunks go in, and as much of the whole clip's output as they settle comes out."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from vocoderlib.models.stream_layers import Progress, StreamLayer, Timing

_MOST_FRAMES = 128  # in one pass, so that a long chunk's first output comes soon


class Stream:
    """Tensors are (batch, channels, time), or (batch, samples) for audio. One object serves any number of clips."""

    def __init__(self, layers: StreamLayer, unit: int, fewest_frames: int) -> None:
        """`unit` is the input's values a frame. A clip is lengthened to `fewest_frames`, as it is when whole."""
        self._layers, self.unit, self._fewest_frames = layers, unit, fewest_frames
        self.timing = layers.connect(Timing(unit))
        self.lookahead = math.ceil(self.timing.delay / self.timing.rate)
        self.reach = max(self.lookahead, math.ceil(self.timing.memory / self.timing.rate))
        """The frames to either side that an output depends on."""

    def run(self, blocks: Iterable[Tensor], chunk_frames: int | None) -> Iterator[Tensor]:
        """With no `chunk_frames`, every whole frame is taken as soon as it has come."""
        progress = Progress()
        least, most = self.unit * (chunk_frames or 1), self.unit * (chunk_frames or _MOST_FRAMES)
        pending = newest = None
        for block in blocks:
            if not block.shape[-1]:
                continue
            newest = block
            pending = newest if pending is None or not pending.shape[-1] else torch.cat([pending, newest], -1)
            while pending.shape[-1] >= least:
                taken = min(pending.shape[-1] // self.unit * self.unit, most)
                progress.length += taken // self.unit
                yield from self._advance(pending[..., :taken], progress, progress.length)
                pending = pending[..., taken:]
        if pending is not None and newest is not None:
            yield from self._finish(pending, newest[..., -1:], progress)

    def _finish(self, pending: Tensor, last: Tensor, progress: Progress) -> Iterator[Tensor]:
        frames = progress.length + math.ceil(pending.shape[-1] / self.unit)
        progress.length = max(frames, self._fewest_frames)
        missing = (frames + self.lookahead - progress.position) * self.unit - pending.shape[-1]
        if self.unit == 1:
            chunk = torch.cat([pending, last.expand(-1, -1, missing)], -1)
        else:  # audio ends in silence
            chunk = F.pad(pending, (0, missing))
        if chunk.shape[-1]:
            yield from self._advance(chunk, progress, frames)

    def _advance(self, chunk: Tensor, progress: Progress, frames: int) -> Iterator[Tensor]:
        """Gives the part of the output, if any, that lies within a clip of so many frames."""
        rate, delay, _, shortfall = self.timing
        with torch.inference_mode():
            output = self.step(chunk, progress)
        first = progress.position * rate - delay
        progress.position += chunk.shape[-1] // self.unit
        kept = output[..., max(-first, 0) : max(frames * rate - shortfall - first, 0)]
        if kept.shape[-1]:
            yield kept.clone()  # the caller could not change a tensor of inference mode

    def step(self, chunk: Tensor, progress: Progress) -> Tensor:
        """Whole frames in, and as many out, late by `timing.delay`."""
        output = self._layers(chunk.mT if chunk.ndim == 3 else chunk[..., None], progress)
        return output.mT if self.timing.rate == 1 else output[..., 0]
