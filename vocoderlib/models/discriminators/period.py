"""HiFi-GAN's multi-period discriminator (MPD), one period of it."""

from itertools import pairwise

from torch import Tensor
from torch.nn import functional as F

from vocoderlib.models.discriminators.stack import FeatureMaps, Stack
from vocoderlib.models.layers import conv


class PeriodDiscriminator(Stack):
    """Each phase of the period is a 1-D signal of its own, which is what the paper's (5, 1) kernels see."""

    def __init__(
        self, period: int, channels: list[int], slope: float, padding: str, always_pad: bool, skip_maps: int
    ) -> None:
        strides = [3] * (len(channels) - 1) + [1]
        convs = [
            conv(*pair, 5, stride, padding_mode=padding)
            for pair, stride in zip(pairwise([1, *channels]), strides, strict=True)
        ]
        super().__init__(convs, conv(channels[-1], 1, 3, padding_mode=padding), slope, skip_maps)
        self.period, self.always_pad = period, always_pad

    def forward(self, audio: Tensor) -> list[FeatureMaps]:
        missing = -audio.shape[1] % self.period
        if self.always_pad and not missing:
            missing = self.period
        phases = F.pad(audio, (0, missing), "reflect").unflatten(1, (-1, self.period)).mT
        return [self.layers(phases.flatten(0, 1)[:, None])]
