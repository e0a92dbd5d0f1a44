"""Small layers, so that each network reads like its table."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import weight_norm

from vocoderlib.models.ops.convolution import Conv1d, ConvTranspose1d
from vocoderlib.models.ops.products import Linear
from vocoderlib.models.ops.spectral import full_precision
from vocoderlib.models.stream_layers import Chain, Pointwise, StreamLayer, residual


def normed[Layer: nn.Module](layer: Layer) -> Layer:
    weight_norm(layer)
    return layer


def same_conv(inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1, **options: Any) -> Conv1d:
    """Divides the length by the stride."""
    span = dilation * (kernel - 1) + 1
    overhang = span - stride if kernel % 2 == 0 else span - 1
    padding = (overhang + 1) // 2
    return Conv1d(inputs, outputs, kernel, stride, padding, dilation, **options)


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1, **options: Any) -> Conv1d:
    return normed(same_conv(inputs, outputs, kernel, stride, dilation, **options))


class _FullPrecisionConv(Conv1d):
    def forward(self, input: Tensor) -> Tensor:
        with full_precision(input):
            return super().forward(input.float())


def audio_conv(inputs: int, kernel: int, **options: Any) -> Conv1d:
    """Makes the samples, in float32. bf16 would round them to a hiss only 56 dB below the signal."""
    return normed(_FullPrecisionConv(inputs, 1, kernel, padding=kernel // 2, **options))


def upsample(
    inputs: int, outputs: int, rate: int, kernel: int | None = None, causal: bool = False, groups: int = 1
) -> ConvTranspose1d:
    """Multiplies the length by exactly `rate`, odd or even."""
    overlap = (kernel or 2 * rate) - rate
    padding, output_padding = (0, 0) if causal else ((overlap + 1) // 2, overlap % 2)
    return normed(ConvTranspose1d(inputs, outputs, rate + overlap, rate, padding, output_padding, groups))


def conv2d(
    inputs: int, outputs: int, kernel: tuple[int, int], stride: int = 1, dilation: int = 1, mode: Any = "zeros"
) -> nn.Conv2d:
    """The stride is along the last axis, and the dilation along the one before."""
    padding = (dilation * (kernel[0] // 2), kernel[1] // 2)
    return nn.Conv2d(inputs, outputs, kernel, (1, stride), padding, (dilation, 1), padding_mode=mode)


def fold_weight_norm(network: nn.Module) -> None:
    """HiFi-GAN's `remove_weight_norm`, for any network."""
    for layer in list(network.modules()):
        if parametrize.is_parametrized(layer, "weight"):
            parametrize.remove_parametrizations(layer, "weight")


def freeze(network: nn.Module) -> None:
    """For inference, once the weights are folded and on their device. They must not change afterwards."""
    for layer in network.modules():
        if isinstance(layer, Conv1d | ConvTranspose1d | Linear):
            layer.freeze()


def snake(signal: Tensor, frequency: Tensor, divisor: Tensor) -> Tensor:
    angle = signal * frequency
    wave = angle.sin().square() if angle.requires_grad else angle.sin_().square_()
    return torch.addcmul(signal, wave, (divisor + 1e-9).reciprocal())


def bounded(audio: Tensor, by_tanh: bool) -> Tensor:
    return audio.tanh() if by_tanh else audio.clamp(-1, 1)


def added(own: Tensor, other: Tensor) -> Tensor:
    """`own` may be overwritten. In synthesis that keeps the sum in the cache; autograd would only copy it."""
    return own + other if own.requires_grad else own.add_(other)


class Snake(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(1, channels, 1))

    def forward(self, signal: Tensor) -> Tensor:
        return snake(signal, self.alpha, self.alpha)


class ConvNeXtBlock(nn.Module):
    """On (batch, frames, channels)."""

    def __init__(self, channels: int, hidden_channels: int, scale: float) -> None:
        super().__init__()
        self.dwconv = same_conv(channels, channels, 7, groups=channels)
        self.norm = nn.LayerNorm(channels, 1e-6)
        self.pwconv1, self.pwconv2 = Linear(channels, hidden_channels), Linear(hidden_channels, channels)
        self.gamma = nn.Parameter(torch.full((channels,), scale))

    def forward(self, features: Tensor) -> Tensor:
        return torch.addcmul(features, self.gamma, self._change(self.dwconv(features.mT).mT))

    def _change(self, mixed: Tensor) -> Tensor:
        change: Tensor = self.pwconv2(F.gelu(self.pwconv1(self.norm(mixed))))
        return change

    def streamed(self) -> StreamLayer:
        return residual(self.dwconv, Pointwise(lambda mixed: self.gamma * self._change(mixed)))


class ConvNeXt(nn.Module):
    """(batch, inputs, frames) to (batch, frames, channels)."""

    def __init__(self, inputs: int, channels: int, hidden_channels: int, layers: int) -> None:
        super().__init__()
        self.embed = same_conv(inputs, channels, 7)
        self.norm = nn.LayerNorm(channels, 1e-6)
        self.convnext = nn.Sequential(*(ConvNeXtBlock(channels, hidden_channels, 1 / layers) for _ in range(layers)))
        self.final_layer_norm = nn.LayerNorm(channels, 1e-6)
        for layer in self.modules():
            if isinstance(layer, nn.Conv1d | nn.Linear) and layer.bias is not None:
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = self.final_layer_norm(self.convnext(self.norm(self.embed(features).mT)))
        return result

    def streamed(self) -> StreamLayer:
        return Chain(self.embed, Pointwise(self.norm), self.convnext, Pointwise(self.final_layer_norm))
