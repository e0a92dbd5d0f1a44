"""Acoustic models give mels that are blurred or rough. Here such mels are made for training, and mended.

Mels are log levels of (batch, frames, bands).
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.models.ops.products import Linear

_POOLED_FRAMES = 8  # to either side
_DAMAGED_SHARE = 0.6
_AXES = (1, 2)
_DETAILS = 5
_ZONES = 3
_CHANNELS = 64
_MOST_BLUR = 1.3
_MOST_NOISE = 0.3  # the deviation of a natural logarithm


def _detail(mel: Tensor, axis: int) -> Tensor:
    """What a blur of (1/4, 1/2, 1/4) takes away."""
    along = mel.transpose(axis, 2)
    padded = torch.cat([along[..., :1], along, along[..., -1:]], -1)
    return (along / 2 - (padded[..., :-2] + padded[..., 2:]) / 4).transpose(axis, 2)


def damaged(mel: Tensor) -> Tensor:
    """Some examples are blurred, half as many get noise, and the rest stay as they are."""
    chance, noise, *blurs = torch.rand(2 + len(_AXES), len(mel), 1, 1, device=mel.device)
    is_rough = chance < _DAMAGED_SHARE / 3
    is_blurred = (chance < _DAMAGED_SHARE) & ~is_rough
    for axis, blur in zip(_AXES, blurs, strict=True):
        mel = mel - is_blurred * _MOST_BLUR * blur * _detail(mel, axis)
    deviation: Tensor = is_rough * _MOST_NOISE * noise
    return mel + deviation * torch.randn_like(mel)


class MelRepair(nn.Module):
    """Tells from the strength of a mel's finest details whether it is blurred or rough, and filters it to suit.

    It does so for a few overlapping zones of bands, and so has the same weights for any number of bands.
    """

    reach = _POOLED_FRAMES + 2
    zones: Tensor

    def __init__(self, bands: int) -> None:
        super().__init__()
        distances = torch.linspace(0, _ZONES - 1, bands)[:, None] - torch.arange(_ZONES)
        self.register_buffer("zones", (1 - distances.abs()).clamp(min=0), persistent=False)
        statistics = _DETAILS * _ZONES
        self.hidden = Linear(statistics, _CHANNELS)
        self.amounts = Linear(_CHANNELS, statistics)
        for parameter in self.amounts.parameters():
            nn.init.zeros_(parameter)

    def forward(self, mel: Tensor, doubt: float = 0.0) -> Tensor:
        """Each filter's amount shrinks by `doubt`, so that a sound mel comes out exactly as it went in."""
        over_time, over_bands = _detail(mel, 1), _detail(mel, 2)
        finer = [_detail(over_time, 1), _detail(over_bands, 2), _detail(over_time, 2)]
        details = torch.stack([over_time, over_bands, *finer], 2)

        strengths = (details.abs() @ self.zones / self.zones.sum(0).clamp(min=1)).flatten(2)
        strengths = F.avg_pool1d(strengths.mT, 2 * _POOLED_FRAMES + 1, 1, _POOLED_FRAMES, count_include_pad=False).mT
        logs = (strengths + 1e-3).log().unflatten(2, (_DETAILS, _ZONES))
        # Against the detail over time, which tells how lively the sound itself is.
        statistics = torch.cat([logs[:, :, :1] + 2, 4 * (logs[:, :, 1:] - logs[:, :, :1]) + 1], 2).flatten(2)

        amounts: Tensor = self.amounts(F.relu(self.hidden(statistics))).unflatten(2, (_DETAILS, _ZONES))
        amounts = amounts - amounts.clamp(-doubt, doubt) if doubt else amounts
        return mel + ((amounts @ self.zones.T) * details).sum(2)
