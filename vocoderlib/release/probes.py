"""The test signal and the comparison by which an export is checked against its model."""

import math

import torch
from torch import Tensor

from vocoderlib.errors import VocoderError
from vocoderlib.inference.model import Model

_TOLERANCE = 1e-3
_MOST_CHANGED_TOKENS = 0.03  # the least rounding can change one


def probe(model: Model, frames: int) -> Tensor:
    """A gliding tone with harmonics, over noise."""
    time = torch.arange(frames * model.hop) / model.sample_rate
    tone = sum(torch.sin(2 * torch.pi * k * (140 * time + 40 * time**2)) / k for k in range(1, 9))
    return (0.2 * tone + 0.01 * torch.randn(len(time), generator=torch.Generator().manual_seed(0)))[None]


def compare(wanted: Tensor, made: Tensor, frames: int) -> None:
    """Of audio, or of tokens."""
    wanted, made = wanted.cpu(), made.cpu()
    if made.shape != wanted.shape:
        error, most = math.inf, 0.0
    elif wanted.is_floating_point():
        error, most = float((made - wanted).abs().max()), _TOLERANCE * max(1, float(wanted.abs().max()))
    else:  # by frames, since one changed token changes those of the later codebooks
        error, most = float((made != wanted).any(1).float().mean()), max(_MOST_CHANGED_TOKENS, 1.5 / frames)
    if not error <= most:
        raise VocoderError(
            f"The export differs from the model by {error:.2g} at {frames} frames, so it was not written."
        )
