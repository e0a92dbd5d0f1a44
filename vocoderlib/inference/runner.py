"""A frozen network, and the three ways to run it: in windows, in batches and as a stream. All on tensors."""

import logging
import math
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from vocoderlib.config.recipe import Recipe
from vocoderlib.data.batch import Batch, compute_signals
from vocoderlib.errors import ConfigError, VocoderError
from vocoderlib.inference.batches import by_length, end_to_end
from vocoderlib.inference.precision import Precision, computing_in
from vocoderlib.inference.signal_stack import SignalStack
from vocoderlib.inference.streams import Stream
from vocoderlib.inference.windows import Transform, in_windows, reach
from vocoderlib.models.generator import Generator, StreamState
from vocoderlib.models.network import Network

log = logging.getLogger(__name__)
CHUNK_FRAMES = 1024
_STREAM_WINDOW_FRAMES = 32
_GPU_GRAIN = 64  # cuDNN plans afresh for each length, which takes ten times as long as the synthesis
_GPU_BATCH_SAMPLES = 2**22
_GPU_BYTES_A_SAMPLE = 2**13  # over twice what the widest preset takes
_FEWEST_FRAMES = 8  # reflection needs something to reflect
_NOT_LOCAL = "This generator is not known to be local"
_DECLARE_LOCAL = "If each sample depends only on nearby frames, set `is_local = True` in its class"


class Work(NamedTuple):
    transform: Transform
    units: tuple[int, int]
    """The input's and the output's values a frame."""


class Runner:
    def __init__(self, recipe: Recipe, network: Network, device: torch.device, precision: Precision) -> None:
        self._network, self._generator = network, network.generator
        self._recipe, self._hop, self._device, self._precision = recipe, recipe.hop, device, precision
        self.fewest_audio_frames = max(_FEWEST_FRAMES, recipe.mel.n_fft // recipe.hop + 1)
        self.mel_context = math.ceil(recipe.mel.n_fft / recipe.mel.hop / 2) + 1
        # A subclass may add attention, so it does not inherit `is_local` from a built-in generator.
        module_type = type(self._generator.unwrap())
        self.is_local = self._generator.is_local if self._is_built_in else bool(vars(module_type).get("is_local"))
        self.grain = _GPU_GRAIN if device.type == "cuda" and self.is_local else None
        self.reconstruction = Work(self._reconstruct, (self._hop, self._hop))
        self.encoding = Work(self._encode, (self._hop, 1))
        self.decoding = Work(self._decode, (1, self._hop))

    @cached_property
    def context(self) -> int:
        """The frames to either side that a frame of reconstructed audio can depend on."""
        if self.synthesis_stream:
            analysis = self.encoding_stream.reach if self.encoding_stream else self.mel_context
            return analysis + self.synthesis_stream.reach

        def run(frames: int) -> None:
            self._network(self.batch_of(torch.zeros(1, frames * self._hop, device=self._device)))

        return reach(self._network, run) + self._generator.further_reach

    @cached_property
    def synthesis_stream(self) -> Stream | None:
        layers = self._is_built_in and self._generator.synthesis_stream()
        return Stream(layers, 1, _FEWEST_FRAMES) if layers else None

    @cached_property
    def encoding_stream(self) -> Stream | None:
        layers = self._is_built_in and self._generator.encoding_stream()
        return Stream(layers, self._hop, self.fewest_audio_frames) if layers else None

    @property
    def _is_built_in(self) -> bool:
        """A plug-in that changes one of our generators would inherit a stream that lacks the change."""
        registry, name = self._recipe.generator.registration()
        return registry.origin(name) is None

    def validate_local(self) -> None:
        if not self.is_local:
            raise ConfigError(f"{_NOT_LOCAL}, so it has no bounded look-ahead. {_DECLARE_LOCAL}.")

    def batch_of(self, audio: Tensor) -> Batch:
        """With the generator's conditioning signals, computed from this audio."""
        if not self._generator.signals:
            return Batch(audio)
        signals = compute_signals(audio.cpu().numpy(), self._generator.signals, self._recipe.mel)
        return Batch(audio, None, signals).to(self._device)

    def whole_frames(self, audio: Tensor) -> Tensor:
        frames = max(math.ceil(audio.shape[1] / self._hop), self.fewest_audio_frames)
        return F.pad(audio, (0, frames * self._hop - audio.shape[1]))

    def synthesis(self, stack: SignalStack) -> Work:
        def synthesize(window: Tensor, state: StreamState) -> Tensor:
            missing = max(_FEWEST_FRAMES - window.shape[2], 0)
            mel, signals = stack.apart(F.pad(window, (0, missing), "replicate"))
            audio = self._generator.synthesize(mel, signals, state).flatten(1)
            return audio[:, : audio.shape[1] - missing * self._hop]

        return Work(synthesize, (1, self._hop))

    def _reconstruct(self, window: Tensor, state: StreamState) -> Tensor:
        batch = self._network.with_mel(self.batch_of(self.whole_frames(window)))
        return self._generator.reconstruct(batch, state).flatten(1)[:, : window.shape[1]]

    def _encode(self, window: Tensor, state: StreamState) -> Tensor:
        return self._generator.encode(self.whole_frames(window))[..., : math.ceil(window.shape[1] / self._hop)]

    def _decode(self, codes: Tensor, state: StreamState) -> Tensor:
        padding = codes[..., -1:].expand(-1, -1, max(_FEWEST_FRAMES - codes.shape[2], 0))
        return self._generator.decode(torch.cat([codes, padding], -1))[:, : codes.shape[2] * self._hop]

    def _at_precision(self, work: Work) -> Transform:
        def transform(window: Tensor, state: StreamState) -> Tensor:
            try:
                with computing_in(self._precision, self._device):
                    output = work.transform(window, state)
            except torch.OutOfMemoryError:
                raise VocoderError("The GPU ran out of memory. Free some, or give a lower --batch-frames.") from None
            return output.float() if output.is_floating_point() else output

        return transform

    def in_windows(self, work: Work, blocks: Iterable[Tensor], frames: int | None = None) -> Iterator[Tensor]:
        if not self.is_local:
            frames = sys.maxsize  # one window, however long the input is
        # A frame of a low-rate codec holds several times the samples, and takes as many times the memory.
        frames = frames or min(CHUNK_FRAMES, CHUNK_FRAMES * 512 // self._hop)
        return in_windows(blocks, self._at_precision(work), work.units, frames, lambda: self.context, self.grain)

    def streamed(
        self, work: Work, stream: Stream | None, blocks: Iterable[Tensor], chunk_frames: int | None
    ) -> Iterator[Tensor]:
        if stream:
            return stream.run(blocks, chunk_frames)
        if not self.is_local:
            log.warning(
                "%s, so the stream's output comes only when its input has ended. %s.", _NOT_LOCAL, _DECLARE_LOCAL
            )
        return self.in_windows(work, blocks, chunk_frames or _STREAM_WINDOW_FRAMES)

    def in_batches(self, work: Work, clips: list[Tensor], most_frames: int | None) -> list[Tensor]:
        """Each clip has a batch axis of one."""
        most_frames = most_frames or self._usual_batch_frames()
        unit = work.units[0]
        padded = [F.pad(clip, (0, -clip.shape[-1] % unit)) for clip in clips]
        transform = self._at_precision(work)

        def whole(batch: Tensor) -> Tensor:
            return torch.cat(list(self.in_windows(work, [batch])), -1)

        results: dict[int, Tensor] = {}
        if self._can_join(padded):
            long = {index: clip for index, clip in enumerate(padded) if clip.shape[-1] >= 4 * self.context * unit}
            if long:
                outputs = end_to_end(
                    list(long.values()),
                    lambda batch: transform(batch, StreamState()),
                    work.units,
                    self.context,
                    most_frames,
                )
                results.update(zip(long, outputs, strict=True))
        rest = {index: clip for index, clip in enumerate(padded) if index not in results}
        results.update(zip(rest, by_length(list(rest.values()), whole, most_frames * unit), strict=True))
        return [results[index] for index in range(len(clips))]

    def _usual_batch_frames(self) -> int:
        if self._device.type != "cuda":
            return max(CHUNK_FRAMES * 256 // self._hop, 1)
        free_bytes, _ = torch.cuda.mem_get_info(self._device)
        free_bytes += torch.cuda.memory_reserved(self._device) - torch.cuda.memory_allocated(self._device)
        # A power of two, so that the shapes stay the same when the free memory varies.
        affordable = 2 ** math.floor(math.log2(max(free_bytes // _GPU_BYTES_A_SAMPLE, 1)))
        return max(int(min(_GPU_BATCH_SAMPLES, affordable)) // self._hop, 1)

    def _can_join(self, clips: list[Tensor]) -> bool:
        """Only where a sample depends on its near neighbours alone, and not on its place in the clip."""
        generator = self._generator
        has_no_state = type(generator).synthesize is Generator.synthesize
        sees_whole_clips = generator.signals or self._recipe.mel.top_db
        are_alike = len({clip.shape[:-1] for clip in clips}) == 1
        return bool(self.grain and has_no_state and are_alike and not sees_whole_clips)
