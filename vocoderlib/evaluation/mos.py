"""A predicted MOS from 1 to 5: Microsoft's Distill-MOS, whose weights come in the `distillmos` package."""

import io
import math
from contextlib import redirect_stdout
from functools import cache
from typing import Any

import soxr
import torch
from torch import Tensor
from torch.nn import functional as F

from vocoderlib.audio.stream import Samples

_RATE = 16000
_WINDOW = 122880  # the package pads a shorter clip with zeros to this length
_FEATURE_HOP = 320
_EDGE_FEATURES = 8  # beyond the reach of the convolutions


def distill_mos(audio: Samples, sample_rate: int) -> float:
    clip = torch.from_numpy(soxr.resample(audio, sample_rate, _RATE))[None]
    features = math.ceil(clip.shape[1] / _FEATURE_HOP) + 2 * _EDGE_FEATURES
    network = _network()
    with torch.no_grad():
        if features * _FEATURE_HOP >= _WINDOW:
            return float(network(clip))
        return float(1 + 4 * network.transformer_pool_attn(_window_features(clip, features).mT))


def _window_features(clip: Tensor, count: int) -> Tensor:
    """(1, channels, frames) for the whole window. All silent frames are alike, so only `count` are computed."""
    padded = F.pad(clip, (0, count * _FEATURE_HOP - clip.shape[1]))
    features = _network().cnn(padded / (padded.abs().max() + 1e-8))
    start, end = features.split([count - _EDGE_FEATURES, _EDGE_FEATURES], -1)
    silence = end[..., :1].expand(-1, -1, _WINDOW // _FEATURE_HOP - count)
    return torch.cat([start, silence, end], -1)


@cache
def _network() -> Any:
    from distillmos import ConvTransformerSQAModel

    # It prints where its weights lie, which would spoil --json.
    with redirect_stdout(io.StringIO()), torch.random.fork_rng([]):
        return ConvTransformerSQAModel().eval()
