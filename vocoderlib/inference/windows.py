"""Long input in bounded memory: windows that overlap by the network's reach, so the joins are exact."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator

import torch
from torch import Tensor, nn

from vocoderlib.models.generator import StreamState
from vocoderlib.models.ops.convolution import Conv1d, ConvTranspose1d

_MARGIN_FRAMES = 8  # for Fourier transforms and filters, which are no layers
_PROBE_FRAMES = 16
Transform = Callable[[Tensor, StreamState], Tensor]
"""Turns one window of the input into the same stretch of the output."""


def reach(network: nn.Module, run: Callable[[int], object]) -> int:
    """An upper bound on the frames to either side that an output depends on. `run` calls the network on n frames."""
    total = float(_MARGIN_FRAMES)

    def add(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        nonlocal total
        if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
            length = max(inputs[0].shape[-1], output.shape[-1])
            span = layer.dilation[0] * (layer.kernel_size[0] - 1)
            is_lopsided = isinstance(layer, Conv1d | ConvTranspose1d) and not layer.padding[0]  # as a causal one is
            total += (span if is_lopsided else span / 2) * _PROBE_FRAMES / max(length, _PROBE_FRAMES)

    hooks = [layer.register_forward_hook(add) for layer in network.modules()]
    try:
        run(_PROBE_FRAMES)
    finally:
        for hook in hooks:
            hook.remove()
    return math.ceil(total)


def in_windows(
    blocks: Iterable[Tensor],
    transform: Transform,
    units: tuple[int, int],
    frames: int,
    context: Callable[[], int],
    grain: int | None = None,
) -> Iterator[Tensor]:
    """Cut along the last axis, and give about `frames` at a time, each computed with `context()` frames either side.

    `units` are the input's and the output's values a frame. With a `grain`, inputs of many lengths make windows of
    few: a multiple of it, and then a last one of fixed length.
    """
    unit_in, unit_out = units
    state = StreamState()
    pending: Tensor | None = None  # the input from `state.first_frame` on

    def output_until(pending: Tensor, end: int, next_start: int) -> Generator[Tensor, None, Tensor]:
        """Transform the frames before `end`, and give back the input from `next_start` on."""
        start, kept_from = state.first_frame, state.first_kept_frame
        kept_until = end - context()
        output = transform(pending[..., : (end - start) * unit_in], state)
        yield output[..., (kept_from - start) * unit_out : (kept_until - start) * unit_out]
        state.first_frame = next_start
        state.first_kept_frame = kept_until
        return pending[..., (next_start - start) * unit_in :]

    for block in blocks:
        pending = block if pending is None else torch.cat([pending, block], -1)
        received = state.first_frame + pending.shape[-1] // unit_in
        # The first test spares a short input the measuring of the context.
        while received > state.first_kept_frame + frames and received > state.first_kept_frame + frames + context():
            kept_until = state.first_kept_frame + frames
            pending = yield from output_until(pending, kept_until + context(), max(kept_until - context(), 0))

    if pending is None or not pending.shape[-1]:
        return
    left = math.ceil(pending.shape[-1] / unit_in)
    if grain and left > grain + 2 * context():
        last_window = grain + 2 * context()
        whole_grains = (left - 1) // grain * grain
        start = state.first_frame
        pending = yield from output_until(pending, start + whole_grains, start + left - last_window)
    yield transform(pending, state)[..., (state.first_kept_frame - state.first_frame) * unit_out :]
