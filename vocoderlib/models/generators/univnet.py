"""UnivNet's generator (Jang et al., 2021): noise, shaped by convolutions whose kernels each mel frame predicts."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.config.generators.base import register_generator
from vocoderlib.config.generators.univnet import UnivNetSettings
from vocoderlib.config.mel import MelSpec
from vocoderlib.models.generator import Generator, StreamState
from vocoderlib.models.layers import audio_conv, conv, upsample
from vocoderlib.models.ops.frozen import suits_onednn

SLOPE = 0.2
_PRIME = 2**31 - 1


def _activated(*layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.LeakyReLU(SLOPE))))


def _tanh(value: Tensor) -> Tensor:
    """In synthesis on a CPU by way of the sigmoid, which takes under half the time there."""
    if value.requires_grad or not suits_onednn(value):
        return value.tanh()
    return (2 * value).sigmoid_().mul_(2).sub_(1)


class _Block(nn.Module):
    def __init__(self, bands: int, channels: int, rate: int, dilations: list[int], hidden: int) -> None:
        super().__init__()
        self.predictor_input = _activated(conv(bands, hidden, 5))
        self.predictor_units = nn.ModuleList(
            _activated(conv(hidden, hidden, 3), conv(hidden, hidden, 3)) for _ in range(3)
        )
        self.kernels = conv(hidden, len(dilations) * channels * 2 * channels * 3, 3)
        self.biases = conv(hidden, len(dilations) * 2 * channels, 3)
        self.up = upsample(channels, channels, rate)
        self.convs = nn.ModuleList(conv(channels, channels, 3, dilation=dilation) for dilation in dilations)

    def forward(self, coarse: Tensor, mel: Tensor) -> Tensor:
        features = self.predictor_input(mel)
        for unit in self.predictor_units:
            features = features + unit(features)
        signal: Tensor = self.up(F.leaky_relu(coarse, SLOPE))
        (batch, channels, _), frames, layers = signal.shape, mel.shape[2], len(self.convs)
        # (layer, example and frame, tap and input channel, output channel)
        kernels = self.kernels(features).mT.reshape(batch * frames, layers, channels, 2 * channels, 3)
        kernels = kernels.permute(1, 0, 4, 2, 3).reshape(layers, batch * frames, 3 * channels, 2 * channels)
        biases = self.biases(features).mT.reshape(batch * frames, layers, 1, 2 * channels)
        for dilated, kernel, bias in zip(self.convs, kernels.unbind(0), biases.unbind(1), strict=True):
            padded = F.pad(F.leaky_relu(dilated(F.leaky_relu(signal, SLOPE)), SLOPE).mT, (0, 0, 1, 1))
            taps = torch.cat([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], -1)
            gate, value = torch.baddbmm(bias, taps.reshape(batch * frames, -1, 3 * channels), kernel).chunk(2, -1)
            signal = signal + (gate.sigmoid() * _tanh(value)).reshape(batch, -1, channels).mT
        return signal


@register_generator(UnivNetSettings)
class UnivNet(Generator):
    is_replayable = True
    is_local = True

    def __init__(
        self,
        mel: MelSpec,
        channels: int,
        rates: list[int],
        dilations: list[int],
        noise_channels: int,
        predictor_channels: int,
    ) -> None:
        super().__init__()
        self.noise_channels = noise_channels
        self.conv_pre = conv(noise_channels, channels, 7, padding_mode="reflect")
        self.blocks = nn.ModuleList(_Block(mel.bands, channels, rate, dilations, predictor_channels) for rate in rates)
        self.conv_post = audio_conv(channels, 7, padding_mode="reflect")

    def noise_at(self, first_frame: int, mel: Tensor) -> Tensor:
        """Gaussian noise fixed by each frame's number, so that synthesis repeats and its chunks agree."""
        frames = first_frame + torch.arange(mel.shape[2], device=mel.device)
        state = frames * 2 * self.noise_channels + torch.arange(2 * self.noise_channels, device=mel.device)[:, None]
        for _ in range(4):  # quadratic steps modulo a prime, which stay within 64 bits
            state = state % _PRIME
            state = (state * state + 48271 * state + 1013904223) % _PRIME
        radius, angle = ((state.float() + 1) / 2147483904).chunk(2)
        return ((-2 * radius.log()).sqrt() * (2 * torch.pi * angle).cos()).expand(mel.shape[0], -1, -1)

    def forward(self, mel: Tensor, noise: Tensor | None = None) -> Tensor:
        if noise is None:
            shape = (mel.shape[0], self.noise_channels, mel.shape[2])
            noise = torch.randn(shape, device=mel.device) if self.training else self.noise_at(0, mel)
        signal = self.conv_pre(noise)
        for block in self.blocks:
            signal = block(signal, mel)
        audio: Tensor = self.conv_post(F.leaky_relu(signal, SLOPE))[:, 0]
        return audio.tanh()

    def synthesize(self, mel: Tensor, signals: Mapping[str, Tensor], state: StreamState) -> Tensor:
        audio: Tensor = self(mel, self.noise_at(state.first_frame, mel))
        return audio
