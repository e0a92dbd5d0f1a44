"""Vocos (Siuzdak, 2024): a ConvNeXt at the frame rate, and an inverse STFT."""

import math

from torch import Tensor

from vocoderlib.config.generators.base import register_generator
from vocoderlib.config.generators.vocos import VocosSettings
from vocoderlib.config.mel import MelSpec
from vocoderlib.models.generator import Generator
from vocoderlib.models.layers import ConvNeXt
from vocoderlib.models.ops.products import Linear
from vocoderlib.models.ops.spectral import stft_for
from vocoderlib.models.stream_layers import Chain, Pointwise, StreamLayer, overlap_add


@register_generator(VocosSettings)
class Vocos(Generator):
    is_replayable = True
    is_local = True

    def __init__(self, mel: MelSpec, channels: int, hidden_channels: int, layers: int) -> None:
        super().__init__()
        self.backbone = ConvNeXt(mel.bands, channels, hidden_channels, layers)
        self.head = Linear(channels, 2 * (mel.n_fft // 2 + 1))
        self.stft = stft_for(mel)

    def _spectrum(self, features: Tensor) -> tuple[Tensor, Tensor]:
        log_magnitude, phase = self.head(features).float().chunk(2, -1)
        magnitude = log_magnitude.clamp(max=math.log(100)).exp()  # clamped first: inf would poison the gradient
        return magnitude * phase.cos(), magnitude * phase.sin()

    def forward(self, mel: Tensor) -> Tensor:
        return self.stft.inverse(*self._spectrum(self.backbone(mel)))

    def synthesis_stream(self) -> StreamLayer:
        frames = Pointwise(lambda features: self.stft.inverse_frames(*self._spectrum(features)))
        return Chain(self.backbone, frames, overlap_add(self.stft))
