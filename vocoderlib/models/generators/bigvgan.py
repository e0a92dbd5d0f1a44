"""BigVGAN's generator (Lee et al., 2023): HiFi-GAN's, with periodic activations applied at twice the rate."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.config.generators.base import register_generator
from vocoderlib.config.generators.bigvgan import BigVganSettings
from vocoderlib.config.mel import MelSpec
from vocoderlib.models.generator import Generator
from vocoderlib.models.generators.hifigan import Upsampler
from vocoderlib.models.layers import added, bounded, snake
from vocoderlib.models.ops.frozen import FrozenConvolution
from vocoderlib.models.stream_layers import Chain, Pointwise, Sliding, StreamLayer, Unfolding


def _half_band_filter() -> Tensor:
    attenuation = 2.285 * 5 * math.pi * 1.2 + 7.95
    taps = torch.kaiser_window(12, False, 0.1102 * (attenuation - 8.7)) * torch.sinc((torch.arange(12) - 5.5) / 2)
    return taps / taps.sum()


class AntiAliasedSnake(nn.Module):
    """Upsample by two, activate, and downsample.

    The doubled signal is never interleaved: its even and odd samples are each a plain filtering of the input.
    """

    taps: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha, self.beta = nn.Parameter(torch.zeros(channels)), nn.Parameter(torch.zeros(channels))
        phases = _half_band_filter().view(6, 2).T
        self.register_buffer("taps", phases[:, None, None, None].repeat(1, channels, 1, 1, 1), persistent=False)

    def _filter(self, image: Tensor, taps: Tensor) -> Tensor:
        return F.conv2d(image, taps, groups=len(taps))

    def forward(self, signal: Tensor) -> Tensor:
        frequency, divisor = self.alpha.exp()[:, None, None], self.beta.exp()[:, None, None]
        image = signal.unsqueeze(2).contiguous(memory_format=torch.channels_last)
        if torch.compiler.is_compiling():  # inductor mistakes the layout of the gradient of torch's own padding
            padded = _between(image[..., :1], 3, image, image[..., -1:], 3)
        else:
            padded = F.pad(image, (3, 3, 0, 0), "replicate")
        early, late = self.taps
        even = snake(self._filter(padded, 2 * early), frequency, divisor)[..., :-1]
        odd = snake(self._filter(padded, 2 * late), frequency, divisor)[..., 1:]
        first, last = even[..., :1], odd[..., -1:]
        even, odd = _between(first, 2, even, last, 3), _between(first, 3, odd, last, 2)
        return added(self._filter(odd, early), self._filter(even, late)).squeeze(2)

    def streamed(self) -> StreamLayer:
        """Here the doubled signal is interleaved, so that its ends are padded as any other signal's."""
        early, late = self.taps[:, :, :, 0]
        channels = len(early)
        to_even, to_odd = (FrozenConvolution(2 * taps, None, groups=channels) for taps in (early, late))
        down = FrozenConvolution(torch.stack([early, late], -1).flatten(2), None, stride=2, groups=channels)
        frequency, divisor = self.alpha.exp(), self.beta.exp()

        def both_phases(window: Tensor) -> Tensor:
            """Each even sample, after the odd one that comes before it."""
            return torch.cat([to_odd(window), to_even(window)], -1)

        return Chain(
            Sliding(both_phases, span=6, left=3, mode="replicate"),
            Unfolding(lambda phases: phases.unflatten(2, (2, channels)).flatten(1, 2), rate=2, cut=1),
            Pointwise(lambda doubled: snake(doubled, frequency, divisor)),
            Sliding(down, span=12, left=5, stride=2, mode="replicate"),
        )


def _between(first: Tensor, before: int, image: Tensor, last: Tensor, after: int) -> Tensor:
    """Joined along time, with channels last kept."""
    in_order = [first] * before + [image] + [last] * after
    parts = [part.permute(0, 2, 3, 1) for part in in_order]
    return torch.cat(parts, 2).permute(0, 3, 1, 2)


@register_generator(BigVganSettings)
class BigVgan(Upsampler, Generator):
    is_replayable = True
    is_local = True

    def __init__(self, mel: MelSpec, tanh_output: bool, **shape: Any) -> None:
        super().__init__(
            mel.bands,
            **shape,
            in_blocks=AntiAliasedSnake,
            before_upsampling=nn.Identity,
            before_output=AntiAliasedSnake,
        )
        self.tanh_output = tanh_output

    def forward(self, features: Tensor) -> Tensor:
        return bounded(super().forward(features), self.tanh_output)

    def synthesis_stream(self) -> StreamLayer:
        return Chain(self.streamed(), Pointwise(lambda audio: bounded(audio, self.tanh_output)))
