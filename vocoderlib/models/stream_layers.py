"""Networks as streams: each layer keeps the end of its input, so that no frame is computed twice.

A chunk of n frames always gives n frames' worth of output, which lags by a fixed delay. What lies before the clip's
start or after its end is replaced by each layer's padding, so the result is that of the whole clip. Signals are
(batch, time, channels).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from vocoderlib.models.ops.convolution import Conv1d, ConvTranspose1d
from vocoderlib.models.ops.spectral import Resampler, Stft

Function = Callable[[Tensor], Tensor]


class Timing(NamedTuple):
    """Of one signal, in its own samples."""

    rate: int
    """Samples a frame."""
    delay: int = 0
    memory: int = 0
    """How far back the network's input counts."""
    shortfall: int = 0
    """By how much a whole clip is shorter than its frames."""


@dataclass
class Progress:
    """Where a stream stands. An export has tensors in place of the numbers."""

    position: Any = 0
    """The frames before this chunk."""
    length: Any = 0
    """The clip's frames so far, with this chunk's. Those after them only push the delayed output out."""
    history: dict[object, Tensor] = field(default_factory=dict)


class StreamLayer(ABC):
    @abstractmethod
    def connect(self, timing: Timing) -> Timing:
        """Called once with its input's timing. Gives its output's."""

    @abstractmethod
    def __call__(self, signal: Tensor, progress: Progress) -> Tensor: ...


class Pointwise(StreamLayer):
    """A function that treats each instant by itself."""

    def __init__(self, function: Function) -> None:
        self._function = function

    def connect(self, timing: Timing) -> Timing:
        return timing

    def __call__(self, signal: Tensor, progress: Progress) -> Tensor:
        return self._function(signal)


def _with_history(layer: object, samples: int, signal: Tensor, progress: Progress) -> Tensor:
    """The signal, after the samples that this layer was given before it."""
    if not samples:
        return signal
    history = progress.history.get(layer)
    if history is None:
        history = signal.new_zeros(signal.shape[0], samples, signal.shape[2])
    window = torch.cat([history, signal], 1)
    progress.history[layer] = window[:, -samples:]
    return window


class Sliding(StreamLayer):
    """A function that slides as a convolution without padding does. A whole clip gets `left` samples before it."""

    def __init__(self, function: Function, span: int, left: int, stride: int = 1, mode: str = "zeros") -> None:
        self._function, self._span, self._left, self._stride, self._mode = function, span, left, stride, mode

    def connect(self, timing: Timing) -> Timing:
        delay = math.ceil((timing.delay + self._span - self._left - self._stride) / self._stride)
        self._history = delay * self._stride + self._left - timing.delay
        self._timing = timing
        return Timing(timing.rate // self._stride, delay, math.ceil((timing.memory + self._left) / self._stride))

    def __call__(self, signal: Tensor, progress: Progress) -> Tensor:
        return self._function(self._window(signal, progress))

    def _window(self, signal: Tensor, progress: Progress) -> Tensor:
        window = _with_history(self, self._history, signal, progress)
        first = progress.position * self._timing.rate - self._timing.delay - self._history
        end = progress.length * self._timing.rate
        is_inside = isinstance(first, int) and first >= 0 and first + window.shape[1] <= end
        return window if is_inside else self._padded(window, first, end)

    def _padded(self, window: Tensor, first: Any, end: Any) -> Tensor:
        places = first + torch.arange(window.shape[1], device=window.device)
        if self._mode == "zeros":
            is_in_clip: Tensor = (places >= 0) & (places < end)
            return window * is_in_clip[:, None]
        if self._mode == "reflect":
            places = torch.minimum(places.abs(), 2 * (end - 1) - places)
        else:
            places = places.clamp(min=0).clamp(max=end - 1)
        # Only outputs outside the clip need a sample from outside the window.
        return window.index_select(1, (places - first).clamp(0, window.shape[1] - 1))


class Unfolding(Pointwise):
    """A function that makes `rate` samples of each. A whole clip loses `cut` of them at its start."""

    def __init__(self, function: Function, rate: int, cut: int = 0, shortfall: int = 0) -> None:
        super().__init__(function)
        self._rate, self._cut, self._shortfall = rate, cut, shortfall

    def connect(self, timing: Timing) -> Timing:
        rate, delay, memory = (self._rate * value for value in (timing.rate, timing.delay, timing.memory))
        return Timing(rate, delay + self._cut, memory - self._cut, self._shortfall)


class Chain(StreamLayer):
    """With no parts, it passes its input on."""

    def __init__(self, *parts: "StreamLayer | nn.Module") -> None:
        self._layers: list[StreamLayer] = []
        for layer in map(streamed, parts):
            self._layers += layer._layers if isinstance(layer, Chain) else [layer]

    def connect(self, timing: Timing) -> Timing:
        for layer in self._layers:
            timing = layer.connect(timing)
        return timing

    def __call__(self, signal: Tensor, progress: Progress) -> Tensor:
        for layer in self._layers:
            signal = layer(signal, progress)
        return signal


class Sum(StreamLayer):
    """Of branches that get the same input. The quicker ones wait for the slowest."""

    def __init__(self, *branches: "StreamLayer | nn.Module") -> None:
        self._branches = [streamed(branch) for branch in branches]

    def connect(self, timing: Timing) -> Timing:
        timings = [branch.connect(timing) for branch in self._branches]
        slowest = max(timings)
        self._waits = [slowest.delay - own.delay for own in timings]
        return slowest._replace(memory=max(own.memory for own in timings))

    def __call__(self, signal: Tensor, progress: Progress) -> Tensor:
        parts = []
        for index, (branch, wait) in enumerate(zip(self._branches, self._waits, strict=True)):
            part = branch(signal, progress)
            parts.append(_with_history((self, index), wait, part, progress)[:, :-wait] if wait else part)
        return sum(parts[1:], parts[0])


class _ResidualUnit(Sliding):
    """An activation that keeps 0, a convolution and what follows, added to their input. Both paths share a history."""

    def __init__(self, activation: Function, first: Sliding, rest: Chain) -> None:
        convolve = first._function
        super().__init__(lambda window: convolve(activation(window)), first._span, first._left, mode=first._mode)
        self._rest = rest

    def connect(self, timing: Timing) -> Timing:
        result = self._rest.connect(super().connect(timing))
        self._skipped = self._history - (result.delay - timing.delay)
        assert self._skipped >= 0, "the later layers must look no further ahead than the first"
        return result

    def __call__(self, signal: Tensor, progress: Progress) -> Tensor:
        window = self._window(signal, progress)
        change = self._rest(self._function(window), progress)
        return change.add_(window.narrow(1, self._skipped, signal.shape[1]))


def residual(*parts: StreamLayer | nn.Module) -> StreamLayer:
    first, second, *rest = map(streamed, parts)
    if type(first) is Pointwise and type(second) is Sliding:
        return _ResidualUnit(first._function, second, Chain(*rest))
    return Sum(Chain(), Chain(first, second, *rest))


def unfolded_channels(rate: int, cut: int = 0, shortfall: int = 0) -> StreamLayer:
    """Of a mono signal whose channels are the samples of one instant."""
    return Unfolding(lambda signal: signal.flatten(1)[..., None], rate, cut, shortfall)


def overlap_add(stft: Stft) -> StreamLayer:
    """From frames of `n_fft` samples to audio, as `Stft.inverse` ends."""
    span = math.ceil(stft.n_fft / stft.hop)

    def hops(marked: Tensor) -> Tensor:
        frames, is_frame = marked[..., :-1], marked[..., -1:]
        envelope = stft.hops(is_frame * stft.window).clamp(min=1e-8)
        return (stft.hops(frames) / envelope)[:, span - 1 : marked.shape[1]]

    # The padding turns this mark into 0, and so tells the envelope where the clip's frames end.
    mark = Pointwise(lambda frames: torch.cat([frames, torch.ones_like(frames[..., :1])], -1))
    shortfall = sum(stft.sides) + stft.hop - stft.n_fft
    return Chain(mark, Sliding(hops, span, span - 1), unfolded_channels(stft.hop, stft.sides[0], shortfall))


def streamed(module: StreamLayer | nn.Module) -> StreamLayer:
    """The stream of a frozen module. One with no `streamed` method of its own is taken for an activation."""
    match module:
        case StreamLayer():
            return module
        case nn.Sequential():
            return Chain(*module)
        case Conv1d(frozen=frozen) if frozen:
            left = module.causal_padding + int(module.padding[0])
            return Sliding(frozen, frozen.span, left, frozen.stride, module.padding_mode)
        case ConvTranspose1d(frozen=upsampling) if upsampling:
            span = upsampling.convolution.span
            unfolding = Unfolding(upsampling.interleaved, upsampling.rate, int(module.padding[0]))
            return Chain(Sliding(upsampling.convolution, span, span - 1), unfolding)
        case Resampler() if module.old != module.new:
            phases = Sliding(
                lambda window: module.phases(window.mT).mT, module.kernel.shape[2], module.width, module.old
            )
            return Chain(phases, unfolded_channels(module.new))
        case Resampler() | nn.Identity():
            return Chain()
        case nn.LeakyReLU() | nn.ELU() | nn.Tanh():
            return Pointwise(module.forward)
    own_stream: Callable[[], StreamLayer] | None = getattr(module, "streamed", None)
    return own_stream() if own_stream else Pointwise(lambda signal: module(signal.mT).mT)
