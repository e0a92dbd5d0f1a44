"""HiFi-GAN's generator (Kong et al., 2020), and the body that BigVGAN and NeMo's codec share with it.

Layers are named as in the official checkpoints, but for V3's `convs`, which is `convs1` here. They keep torch's default
initialisation, as the published models in effect did: their own was applied to a weight that weight norm then
recomputed.
"""

from collections.abc import Callable
from functools import reduce
from itertools import repeat
from typing import Any

import torch
from torch import Tensor, nn

from vocoderlib.config.generators.base import register_generator
from vocoderlib.config.generators.hifigan import HifiGanSettings
from vocoderlib.config.mel import MelSpec
from vocoderlib.models.generator import Generator
from vocoderlib.models.layers import added, audio_conv, conv, upsample
from vocoderlib.models.stream_layers import Chain, Pointwise, StreamLayer, Sum, residual

Activation = Callable[[int], nn.Module]
"""Makes an activation for this many channels."""


class ResidualBlock(nn.Module):
    def __init__(
        self, channels: int, kernel: int, dilations: list[int], activation: Activation, paired: bool, **options: Any
    ) -> None:
        super().__init__()
        self.convs1 = nn.ModuleList(conv(channels, channels, kernel, 1, dilation, **options) for dilation in dilations)
        self.convs2 = nn.ModuleList(conv(channels, channels, kernel, **options) for _ in dilations if paired)
        self.activations = nn.ModuleList(activation(channels) for _ in range(2 * len(dilations)))

    def forward(self, signal: Tensor) -> Tensor:
        for index, dilated in enumerate(self.convs1):
            change = dilated(self.activations[2 * index](signal))
            if self.convs2:
                change = self.convs2[index](self.activations[2 * index + 1](change))
            signal = added(change, signal)
        return signal

    def streamed(self) -> StreamLayer:
        units = []
        for index, dilated in enumerate(self.convs1):
            second = [self.activations[2 * index + 1], self.convs2[index]] if self.convs2 else []
            units.append(residual(self.activations[2 * index], dilated, *second))
        return Chain(*units)


def mean_of_blocks(blocks: nn.ModuleList, stage: int, count: int, signal: Tensor) -> Tensor:
    """The paper's multi-receptive field fusion: the mean of one stage's `count` residual blocks."""
    total: Tensor = reduce(added, (blocks[stage * count + index](signal) for index in range(count)))
    return total / count if count > 1 else total


def streamed_mean(blocks: nn.ModuleList, stage: int, count: int) -> StreamLayer:
    return Chain(Sum(*blocks[stage * count : (stage + 1) * count]), Pointwise(lambda total: total / count))


class Upsampler(nn.Module):
    """Stages of a transposed convolution and parallel residual blocks. It ends before the output's bounding."""

    def __init__(
        self,
        inputs: int,
        channels: int,
        rates: list[int],
        block_kernels: list[int],
        block_dilations: list[list[int]],
        kernels: list[int] | None = None,
        *,
        in_blocks: Activation,
        before_upsampling: Activation,
        before_output: Activation,
        paired_convs: bool = True,
        output_kernel: int = 7,
        output_bias: bool = True,
        padding_mode: str = "zeros",
        grouped_upsampling: bool = False,
    ) -> None:
        super().__init__()
        widths, mode = [channels >> stage for stage in range(len(rates) + 1)], {"padding_mode": padding_mode}
        self.conv_pre = conv(inputs, channels, 7, **mode)  # type: ignore[arg-type]
        self.activations = nn.ModuleList(map(before_upsampling, widths[:-1]))
        self.ups = nn.ModuleList(
            upsample(inputs, outputs, rate, kernel, padding_mode == "causal", outputs if grouped_upsampling else 1)
            for inputs, outputs, rate, kernel in zip(widths, widths[1:], rates, kernels or repeat(None), strict=False)
        )
        self.resblocks = nn.ModuleList(
            ResidualBlock(width, kernel, dilations, in_blocks, paired_convs, **mode)
            for width in widths[1:]
            for kernel, dilations in zip(block_kernels, block_dilations, strict=True)
        )
        self.activation_post = before_output(widths[-1])
        self.conv_post = audio_conv(widths[-1], output_kernel, bias=output_bias, padding_mode=padding_mode)

    def forward(self, features: Tensor) -> Tensor:
        blocks_a_stage = len(self.resblocks) // len(self.ups)
        signal = self.conv_pre(features)
        for stage, (activation, up) in enumerate(zip(self.activations, self.ups, strict=True)):
            signal = up(activation(signal))
            signal = mean_of_blocks(self.resblocks, stage, blocks_a_stage, signal)
        audio: Tensor = self.conv_post(self.activation_post(signal))[:, 0]
        return audio

    def streamed(self) -> StreamLayer:
        blocks_a_stage = len(self.resblocks) // len(self.ups)
        stages = [
            Chain(activation, up, streamed_mean(self.resblocks, stage, blocks_a_stage))
            for stage, (activation, up) in enumerate(zip(self.activations, self.ups, strict=True))
        ]
        return Chain(self.conv_pre, *stages, self.activation_post, self.conv_post)


def leaky(slope: float) -> Activation:
    return lambda _: nn.LeakyReLU(slope)


@register_generator(HifiGanSettings)
class HifiGan(Upsampler, Generator):
    is_replayable = True
    is_local = True
    mean: Tensor
    scale: Tensor

    def __init__(self, mel: MelSpec, standardize_input: bool, **shape: Any) -> None:
        super().__init__(
            mel.bands, **shape, in_blocks=leaky(0.1), before_upsampling=leaky(0.1), before_output=leaky(0.01)
        )
        self.standardize_input = standardize_input
        if standardize_input:
            self.register_buffer("mean", torch.zeros(mel.bands))
            self.register_buffer("scale", torch.ones(mel.bands))

    def mel_features(self, mel: Tensor) -> Tensor:
        return (mel - self.mean[:, None]) / self.scale[:, None] if self.standardize_input else mel

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(self.mel_features(features)).tanh()

    def synthesis_stream(self) -> StreamLayer:
        return Chain(Pointwise(lambda mel: self.mel_features(mel.mT).mT), self.streamed(), Pointwise(torch.tanh))
