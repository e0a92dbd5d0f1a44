"""Audio codecs: an encoder, a quantiser and a decoder."""

from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.config.generators.base import register_generator
from vocoderlib.config.generators.codecs import FsqCodecSettings, RvqCodecSettings
from vocoderlib.config.mel import MelSpec
from vocoderlib.data.batch import Batch
from vocoderlib.errors import DataError
from vocoderlib.models.generator import Generator, Output, StreamState
from vocoderlib.models.generators.hifigan import (
    Activation,
    ResidualBlock,
    Upsampler,
    leaky,
    mean_of_blocks,
    streamed_mean,
)
from vocoderlib.models.layers import Snake, audio_conv, bounded, conv, upsample
from vocoderlib.models.ops.spectral import Resampler, full_precision
from vocoderlib.models.quantizers import FiniteScalarQuantizer, Quantized, ResidualVectorQuantizer
from vocoderlib.models.stream_layers import Chain, Pointwise, StreamLayer, residual


class Codec(Generator):
    is_replayable = True
    is_local = True
    encoder: nn.Module
    quantizer: FiniteScalarQuantizer | ResidualVectorQuantizer
    decoder: nn.Module
    tanh_output = False

    def __init__(self, encoder_rates: list[int], decoder_rates: list[int]) -> None:
        """Where the decoder upsamples more than the encoder downsamples, the encoder takes audio at a lower rate."""
        super().__init__()
        self.to_input_rate = Resampler(prod(decoder_rates), prod(encoder_rates))

    def quantize(self, audio: Tensor) -> Quantized:
        with full_precision(audio):
            audio = self.to_input_rate(audio)
        latent = self.encoder(audio[:, None])
        with full_precision(latent):
            quantized: Quantized = self.quantizer(latent.float())
        return quantized

    def to_audio(self, latent: Tensor) -> Tensor:
        return bounded(self.decoder(latent).flatten(1), self.tanh_output)

    def training_pass(self, batch: Batch) -> Output:
        latent, codes, losses = self.quantize(batch.audio)
        return Output(self.to_audio(latent), losses, codes)

    def reconstruct(self, batch: Batch, state: StreamState) -> Tensor:
        return self.training_pass(batch).audio

    def encode(self, audio: Tensor) -> Tensor:
        _, codes, _ = self.quantize(audio)
        return codes

    def check_tokens(self, codes: Tensor) -> None:
        codebooks, size = self.codebook_shape()
        has_its_codebooks = self.quantizer.fewest_codebooks <= codes.shape[1] <= codebooks
        if codes.is_floating_point() or not has_its_codebooks or ((codes.long() < 0) | (codes.long() >= size)).any():
            raise DataError(f"This codec's tokens are whole numbers below {size}, of shape ({codebooks}, frames).")

    def decode(self, codes: Tensor) -> Tensor:
        return self.to_audio(self.quantizer.decode(codes.long()))

    def encoding_stream(self) -> StreamLayer:
        return Chain(self.to_input_rate, self.encoder, Pointwise(lambda latent: self.quantizer(latent.mT)[1].mT))

    def synthesis_stream(self) -> StreamLayer:
        latent = Pointwise(lambda codes: self.quantizer.decode(codes.mT.long()).mT)
        return Chain(latent, self.decoder, Pointwise(lambda audio: bounded(audio, self.tanh_output)))

    def codebook_shape(self) -> tuple[int, int]:
        return self.quantizer.codebooks, self.quantizer.codebook_size


class _HalfSnake(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.sizes, self.snake = [channels // 2, channels - channels // 2], Snake(channels // 2)

    def forward(self, signal: Tensor) -> Tensor:
        periodic, plain = signal.split(self.sizes, 1)
        return torch.cat([self.snake(periodic).mT, F.leaky_relu(plain).mT], -1).mT


_ACTIVATIONS: dict[str, Activation] = {
    "half_snake": _HalfSnake,
    "snake": Snake,
    "lrelu": leaky(0.01),
    "elu": lambda _: nn.ELU(),
}


class _Downsampler(nn.Module):
    def __init__(
        self, channels: int, outputs: int, rates: list[int], kernels: list[int], dilations: list[list[int]], mode: str
    ) -> None:
        super().__init__()
        widths = [channels << stage for stage in range(len(rates) + 1)]
        self.conv_pre = conv(1, channels, 7, padding_mode=mode)
        self.resblocks = nn.ModuleList(
            ResidualBlock(width, kernel, spread, leaky(0.01), True, padding_mode=mode)
            for width in widths[:-1]
            for kernel, spread in zip(kernels, dilations, strict=True)
        )
        self.downs = nn.ModuleList(
            conv(width, 2 * width, 2 * rate, rate, padding_mode=mode)
            for width, rate in zip(widths, rates, strict=False)
        )
        self.conv_post = conv(widths[-1], outputs, 7, padding_mode=mode)

    def forward(self, audio: Tensor) -> Tensor:
        blocks_a_stage = len(self.resblocks) // len(self.downs)
        signal = self.conv_pre(audio)
        for stage, down in enumerate(self.downs):
            signal = mean_of_blocks(self.resblocks, stage, blocks_a_stage, signal)
            signal = down(F.leaky_relu(signal))
        latent: Tensor = self.conv_post(F.leaky_relu(signal))
        return latent

    def streamed(self) -> StreamLayer:
        blocks_a_stage = len(self.resblocks) // len(self.downs)
        stages = [
            Chain(streamed_mean(self.resblocks, stage, blocks_a_stage), Pointwise(F.leaky_relu), down)
            for stage, down in enumerate(self.downs)
        ]
        return Chain(self.conv_pre, *stages, Pointwise(F.leaky_relu), self.conv_post)


@register_generator(FsqCodecSettings)
class FsqCodec(Codec):
    """NeMo's AudioCodecModel."""

    def __init__(
        self,
        mel: MelSpec,
        encoder_channels: int,
        encoder_rates: list[int],
        codebooks: int,
        levels: list[int],
        encoder_dilations: list[int] | None,
        causal_encoder: bool,
        causal_decoder: bool,
        padding: str,
        activation: str,
        tanh_output: bool,
        **shape: Any,
    ) -> None:
        super().__init__(encoder_rates, shape["rates"])
        self.tanh_output = tanh_output
        self.quantizer = FiniteScalarQuantizer(codebooks, levels)
        width, kernels = self.quantizer.dimensions, shape["block_kernels"]
        dilations = [encoder_dilations] * len(kernels) if encoder_dilations else shape["block_dilations"]
        encoder_mode, decoder_mode = ("causal" if causal else padding for causal in (causal_encoder, causal_decoder))
        self.encoder = _Downsampler(encoder_channels, width, encoder_rates, kernels, dilations, encoder_mode)
        activations = dict.fromkeys(("in_blocks", "before_upsampling", "before_output"), _ACTIVATIONS[activation])
        self.decoder = Upsampler(width, **shape, **activations, output_kernel=3, padding_mode=decoder_mode)  # type: ignore[arg-type]


class _Unit(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.block = nn.Sequential(
            Snake(channels),
            conv(channels, channels, 7, dilation=dilation),
            Snake(channels),
            conv(channels, channels, 1),
        )

    def forward(self, signal: Tensor) -> Tensor:
        result: Tensor = signal + self.block(signal)
        return result

    def streamed(self) -> StreamLayer:
        return residual(*self.block)


def _units(channels: int) -> list[nn.Module]:
    return [_Unit(channels, dilation) for dilation in (1, 3, 9)]


@register_generator(RvqCodecSettings)
class RvqCodec(Codec):
    """The Descript Audio Codec (Kumar et al., 2023)."""

    def __init__(
        self,
        mel: MelSpec,
        channels: int,
        rates: list[int],
        encoder_channels: int,
        encoder_rates: list[int],
        **quantizer: Any,
    ) -> None:
        super().__init__(encoder_rates, rates)
        width = encoder_channels
        encoder: list[nn.Module] = [conv(1, width, 7)]
        for rate in encoder_rates:
            encoder += [*_units(width), Snake(width), conv(width, 2 * width, 2 * rate, rate)]
            width *= 2
        self.encoder = nn.Sequential(*encoder, Snake(width), conv(width, width, 3))
        self.quantizer = ResidualVectorQuantizer(width, **quantizer)
        decoder: list[nn.Module] = [conv(width, channels, 7)]
        for rate in rates:
            decoder += [Snake(channels), upsample(channels, channels // 2, rate), *_units(channels // 2)]
            channels //= 2
        self.decoder = nn.Sequential(*decoder, Snake(channels), audio_conv(channels, 7), nn.Tanh())
        for layer in self.modules():
            if isinstance(layer, nn.Conv1d) and layer.bias is not None:
                nn.init.zeros_(layer.bias)
