"""Descript's multi-band STFT discriminator, one window of it. Vocos and NeMo's codec have variants."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.models.discriminators.stack import FeatureMaps, Stack, score_conv, spectrogram_convs
from vocoderlib.models.ops.spectral import Stft

_BAND_EDGES = (0, 0.1, 0.25, 0.5, 0.75, 1)


class BandedDiscriminator(nn.Module):
    """The complex spectrogram in five bands, each with convolutions of its own."""

    def __init__(self, window: int, channels: int, style: str, skip_maps: int) -> None:
        super().__init__()
        self.style = style
        scores_each_band = style == "nemo"
        taper = torch.hann_window(window, periodic=False) / window**0.5 if style == "nemo" else None
        self.stft = Stft(window, window // 4, "reflect" if style == "descript" else "centered", taper)
        edges = [int(edge * (window // 2 + 1)) for edge in _BAND_EDGES]
        self.sizes = [high - low for low, high in pairwise(edges)]
        padding = "reflect" if style == "nemo" else "zeros"
        self.bands = nn.ModuleList()
        for _ in self.sizes:
            convs = spectrogram_convs(2, channels, padding)
            conv_post = score_conv(channels, padding) if scores_each_band else None
            self.bands.append(Stack(convs, conv_post, 0.1, skip_maps))
        self.conv_post = None if scores_each_band else score_conv(channels)

    def forward(self, audio: Tensor) -> list[FeatureMaps]:
        if self.style == "descript":
            audio = F.pad(audio, (0, -audio.shape[1] % self.stft.hop), "reflect")
        spectrogram = torch.view_as_real(self.stft(audio)).permute(0, 3, 1, 2)
        parts = spectrogram.split(self.sizes, -1)
        by_band = [Stack.layers(band, part) for band, part in zip(self.bands, parts, strict=True)]  # type: ignore[arg-type]
        if self.conv_post is None:
            return by_band
        score = self.conv_post(torch.cat([maps[-1] for maps in by_band], -1))
        all_maps = [feature_map for maps in by_band for feature_map in maps]
        return [[*all_maps, score]]
