"""Many clips in few passes of the network. No clip is padded, so each comes out as it would alone."""

import math
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional as F

from vocoderlib.corpora.manifest import batched

_WINDOW_CONTEXTS = 24  # which makes the overlap a twelfth of the work
Run = Callable[[Tensor], Tensor]
"""The network, on a batch of clips of one length."""


def by_length(clips: list[Tensor], run: Run, most_values: int) -> list[Tensor]:
    """Clips of the same shape go together, up to so many values along the last axis. Each has a batch axis of one."""
    by_shape = defaultdict(list)
    for index, clip in enumerate(clips):
        by_shape[clip.shape].append(index)
    results: dict[int, Tensor] = {}
    for shape, indices in by_shape.items():
        for together in batched(indices, max(most_values // shape[-1], 1)):
            outputs = run(torch.cat([clips[index] for index in together]))
            results.update(zip(together, outputs.split(1), strict=True))
    return [results[index] for index in range(len(clips))]


def end_to_end(clips: list[Tensor], run: Run, units: tuple[int, int], context: int, most_frames: int) -> list[Tensor]:
    """Clips of any lengths in batches of two shapes, for a GPU, which plans afresh for each shape that it meets.

    The clips are joined and cut into equal windows. That spoils `context` frames at each clip's ends, which are
    therefore made again from those ends alone. Clips are whole frames, and at least 4 x `context` of them.
    """
    unit_in, unit_out = units
    margin_in, margin_out = context * unit_in, context * unit_out

    joined = torch.cat(clips, -1)
    step = _WINDOW_CONTEXTS * margin_in
    padded = F.pad(joined, (margin_in, margin_in + -joined.shape[-1] % step))
    windows = [padded[..., start : start + step + 2 * margin_in] for start in range(0, joined.shape[-1], step)]
    outputs = _in_full_batches(windows, run, most_frames * unit_in)
    middles = torch.cat([output[..., margin_out : (_WINDOW_CONTEXTS + 1) * margin_out] for output in outputs], -1)

    ends = [torch.cat([clip[..., : 2 * margin_in], clip[..., -2 * margin_in :]], -1) for clip in clips]
    edges = list(accumulate((clip.shape[-1] // unit_in * unit_out for clip in clips), initial=0))
    results = []
    for output, start, stop in zip(_in_full_batches(ends, run, most_frames * unit_in), edges, edges[1:], strict=False):
        middle = middles[..., start + margin_out : stop - margin_out]
        results.append(torch.cat([output[..., :margin_out], middle, output[..., 3 * margin_out :]], -1))
    return results


def _in_full_batches(windows: list[Tensor], run: Run, most_values: int) -> list[Tensor]:
    """The last batch is filled up to a power of two, to keep the shapes few."""
    outputs: list[Tensor] = []
    size = max(most_values // windows[0].shape[-1], 1)
    for together in batched(windows, size):
        filling = min(2 ** math.ceil(math.log2(len(together))), size) - len(together)
        outputs += run(torch.cat(together + together[:1] * filling)).split(1)[: len(together)]
    return outputs
