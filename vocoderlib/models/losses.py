"""Losses between real and generated audio, under the names that recipes weigh them by."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.config.mel import MelSpec
from vocoderlib.config.plugins import LOSSES, check_options
from vocoderlib.config.recipe import AdversarialSettings
from vocoderlib.models.discriminators.stack import FeatureMaps
from vocoderlib.models.ops.spectral import MelSpectrogram, Stft


class Distance(nn.Module):
    """The L1 distance between the signals' transforms, summed over the transforms and scaled."""

    def __init__(self, transforms: list[nn.Module], scale: float = 1.0) -> None:
        super().__init__()
        self.transforms, self.scale = nn.ModuleList(transforms), scale

    def forward(self, real: Tensor, fake: Tensor) -> Tensor:
        distances = [F.l1_loss(transform(fake), transform(real)) for transform in self.transforms]
        return torch.stack(distances).sum() * self.scale


class _Log1pMagnitude(Stft):
    def __init__(self, n_fft: int) -> None:
        super().__init__(n_fft, n_fft // 4, window=torch.hann_window(n_fft, periodic=False))

    def forward(self, audio: Tensor) -> Tensor:
        return self.magnitude(audio, 1e-5).log1p()


class _Log1pMel(MelSpectrogram):
    """NeMo's: frames are centred, on zeros at the ends, and the last is dropped."""

    def __init__(self, sample_rate: int, scale: int) -> None:
        shape = MelSpec(sample_rate=sample_rate, n_fft=32 << scale, hop=8 << scale, bands=5 << scale)
        style = {"log": "log1p", "area_normalized": False, "window": "symmetric", "padding": "zeros", "epsilon": 1e-5}
        super().__init__(shape.model_copy(update=style))

    def forward(self, audio: Tensor) -> Tensor:
        return super().forward(F.pad(audio, (self.spec.hop // 2,) * 2))[..., :-1]


class LoudnessLoss(nn.Module):
    """The relative error of mel magnitudes under a square root, which is about how loud they are heard.

    A logarithm spends as much on the quietest bands as on those that carry the voice.
    """

    def __init__(self, sample_rate: int) -> None:
        super().__init__()
        sizes = [size * (2 if sample_rate > 32000 else 1) for size in (256, 512, 1024)]
        specs = (
            MelSpec(sample_rate=sample_rate, n_fft=size, hop=size // 4, bands=bands)
            for size, bands in zip(sizes, (32, 64, 128), strict=True)
        )
        self.mels = nn.ModuleList(map(MelSpectrogram, specs))

    def forward(self, real: Tensor, fake: Tensor) -> Tensor:
        terms = []
        for mel in self.mels:
            wanted, made = ((mel(audio) / 2).exp() for audio in (real, fake))
            terms.append(((made - wanted).square().mean() + 1e-12).sqrt() / wanted.square().mean().sqrt())
        return torch.stack(terms).mean()


class StftLoss(nn.Module):
    """Spectral convergence plus log-magnitude distance, averaged over three resolutions (Yamamoto et al., 2020)."""

    def __init__(self) -> None:
        super().__init__()
        shapes = [(1024, 120, 600), (2048, 240, 1200), (512, 50, 240)]
        self.stfts = nn.ModuleList(Stft(n_fft, hop, window=torch.hann_window(length)) for n_fft, hop, length in shapes)

    def forward(self, real: Tensor, fake: Tensor) -> Tensor:
        terms = []
        for stft in self.stfts:
            wanted, made = (Stft.magnitude(stft, audio).clamp(min=1e-7**0.5) for audio in (real, fake))  # type: ignore[arg-type]
            convergence = torch.linalg.matrix_norm(wanted - made) / torch.linalg.matrix_norm(wanted)
            terms.append(convergence.mean() + F.l1_loss(made.log(), wanted.log()))
        return torch.stack(terms).mean()


def full_band_mel(spec: MelSpec) -> MelSpectrogram:
    """The mel of the loss and of validation: a plain one of the model's frames, up to the Nyquist frequency.

    This is HiFi-GAN's `fmax_for_loss: null`.
    """
    return MelSpectrogram(spec.plain().model_copy(update={"fmax": None}))


def signal_loss(name: str, spec: MelSpec) -> nn.Module:
    def log10_mel(scale: int) -> nn.Module:
        shape = {"n_fft": 32 << scale, "hop": 8 << scale, "bands": 5 << scale}
        return MelSpectrogram(
            MelSpec(sample_rate=spec.sample_rate, padding="centered", log="log10").model_copy(update=shape)
        )

    def codec_mel(scales: int) -> nn.Module:
        return Distance([_Log1pMel(spec.sample_rate, scale) for scale in range(scales)], 1 / scales)

    def codec_stft(scales: int) -> nn.Module:
        return Distance([_Log1pMagnitude(32 << scale) for scale in range(scales)], 1 / scales)

    makers: dict[str, Callable[[], nn.Module]] = {
        "mel": lambda: Distance([full_band_mel(spec)]),
        "multi_mel": lambda: Distance([log10_mel(scale) for scale in range(7)]),
        "stft": StftLoss,
        "loudness": lambda: LoudnessLoss(spec.sample_rate),
        "codec_mel": lambda: codec_mel(6),
        "codec_stft": lambda: codec_stft(6),
        "codec_mel_2048": lambda: codec_mel(7),
        "codec_stft_2048": lambda: codec_stft(7),
        "waveform": lambda: Distance([nn.Identity()]),
    }
    if name in makers:
        return makers[name]()
    maker = LOSSES.get(name)
    check_options(maker, {}, f"model.losses.{name}", leading=1)
    loss: nn.Module = maker(spec)
    return loss


def discriminator_loss(real: Tensor, fake: Tensor, settings: AdversarialSettings) -> Tensor:
    """From one sub-discriminator's scores."""
    real, fake = real.float(), fake.float()
    if settings.objective == "hinge":
        return F.relu(1 - real).mean() + F.relu(1 + fake).mean()
    loss = (1 - real).square().mean() + fake.square().mean()
    return loss / 2 if settings.reduction == "mean" else loss


def adversarial_loss(fake: Tensor, settings: AdversarialSettings) -> Tensor:
    """The generator's, from one sub-discriminator's scores of generated audio."""
    shortfall = 1 - fake.float()
    if settings.objective == "hinge":
        return F.relu(shortfall).mean()
    return shortfall.square().mean()


def feature_matching_loss(real: FeatureMaps, fake: FeatureMaps, settings: AdversarialSettings) -> Tensor:
    distances = torch.stack(
        [(made - wanted).abs().mean(dtype=torch.float32) for wanted, made in zip(real, fake, strict=True)]
    )
    return distances.mean() if settings.reduction == "mean" else distances.sum()
