"""Short-time Fourier transforms and mels. They run in float32 whatever the precision around them."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchaudio.functional import melscale_fbanks
from torchaudio.transforms import Resample

from vocoderlib.config.mel import MelSpec, Padding
from vocoderlib.mels import compression
from vocoderlib.mels.filters import emphasis_gains


def full_precision(like: Tensor) -> torch.autocast:
    return torch.autocast(like.device.type, enabled=False)


class Resampler(nn.Module):
    """torchaudio's filter. Its own module reads a length back from a tensor, which breaks a compiled graph."""

    kernel: Tensor

    def __init__(self, old: int, new: int) -> None:
        super().__init__()
        self.old, self.new = old // math.gcd(old, new), new // math.gcd(old, new)
        if old != new:
            design = Resample(old, new)
            self.width = design.width
            self.register_buffer("kernel", design.kernel, persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        if self.old == self.new:
            return audio
        phases = self.phases(F.pad(audio[:, None], (self.width, self.width + self.old)))
        return phases.mT.flatten(1)[:, : audio.shape[1] * self.new // self.old]

    def phases(self, padded: Tensor) -> Tensor:
        return F.conv1d(padded, self.kernel, stride=self.old)


def _centred_in(window: Tensor, n_fft: int) -> Tensor:
    left = (n_fft - len(window)) // 2
    return F.pad(window, (left, n_fft - len(window) - left))


def length(real: Tensor, imaginary: Tensor, epsilon: float) -> Tensor:
    return (real * real).addcmul_(imaginary, imaginary).add_(max(epsilon, 1e-30)).sqrt_()


class _Magnitude(torch.autograd.Function):
    """|rfft|, whose gradient is one real inverse transform. Autograd would take a complex one of twice the size."""

    @staticmethod
    def forward(ctx: Any, frames: Tensor, epsilon: float) -> Tensor:
        spectrum = torch.fft.rfft(frames)
        ctx.save_for_backward(spectrum, magnitude := length(spectrum.real, spectrum.imag, epsilon))
        ctx.n_fft = frames.shape[-1]
        return magnitude

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        spectrum, magnitude = ctx.saved_tensors
        weights = gradients[0] / magnitude
        weights[..., 1 : (ctx.n_fft + 1) // 2].mul_(0.5)  # the inverse counts these bins twice
        return torch.fft.irfft(spectrum * weights, ctx.n_fft, norm="forward"), None


class Stft(nn.Module):
    """Audio to complex (batch, frames, bins). `none` is padded as `reflect` is: training needs a frame for each hop."""

    window: Tensor

    def __init__(self, n_fft: int, hop: int, padding: Padding = "centered", window: Tensor | None = None) -> None:
        super().__init__()
        self.n_fft, self.hop, self.mode = n_fft, hop, "constant" if padding.endswith("zeros") else "reflect"
        total = n_fft if padding.startswith("centered") else n_fft - hop
        self.sides = (total // 2, total - total // 2)
        window = torch.hann_window(n_fft) if window is None else window
        self.register_buffer("window", _centred_in(window, n_fft), persistent=False)

    def frames(self, audio: Tensor) -> Tensor:
        return F.pad(audio.float(), self.sides, self.mode).unfold(-1, self.n_fft, self.hop) * self.window

    def forward(self, audio: Tensor) -> Tensor:
        spectrum: Tensor = torch.fft.rfft(self.frames(audio))
        return spectrum

    def parts(self, audio: Tensor) -> tuple[Tensor, Tensor]:
        """Real and imaginary. ONNX has no complex numbers, so an export multiplies by the transform's matrix."""
        if torch.onnx.is_in_onnx_export():
            cosines, sines = _fourier_basis(self.n_fft)
            return self.frames(audio) @ cosines.T, self.frames(audio) @ -sines.T
        real, imaginary = torch.view_as_real(torch.fft.rfft(self.frames(audio))).unbind(-1)
        return real, imaginary

    def magnitude(self, audio: Tensor, epsilon: float = 0.0) -> Tensor:
        if torch.compiler.is_compiling():
            return length(*self.parts(audio), epsilon)
        magnitude: Tensor = _Magnitude.apply(self.frames(audio), epsilon)
        return magnitude

    def inverse(self, real: Tensor, imaginary: Tensor) -> Tensor:
        with full_precision(real):
            frames = self.inverse_frames(real, imaginary)
            envelope = self._overlap_add(self.window.expand(1, frames.shape[1], -1))
            return self._overlap_add(frames) / envelope.clamp(min=1e-8)

    def inverse_frames(self, real: Tensor, imaginary: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            cosines, sines = _fourier_basis(self.n_fft)
            counted = torch.tensor([1.0] + [2.0] * (len(cosines) - 2) + [1.0 + self.n_fft % 2])[:, None] / self.n_fft
            return real @ (cosines * counted) - imaginary @ (sines * counted)
        if not real.is_cpu:  # cuFFT does not always ignore the imaginary parts that end bins cannot have
            imaginary = F.pad(imaginary[..., 1 : (self.n_fft + 1) // 2], (1, 1 - self.n_fft % 2))
        frames: Tensor = torch.fft.irfft(torch.complex(real.float(), imaginary.float()), self.n_fft)
        return frames

    def _overlap_add(self, frames: Tensor) -> Tensor:
        spare = -self.n_fft % self.hop
        return self.hops(frames).flatten(1)[:, self.sides[0] : -(self.sides[1] + spare) or None]

    def hops(self, frames: Tensor) -> Tensor:
        """The frames under the window, overlapped and added: (batch, hops, hop)."""
        count = math.ceil(self.n_fft / self.hop)
        if frames.requires_grad or torch.compiler.is_compiling():
            pieces = (frames * self.window).split(self.hop, -1)
            shifted = [
                F.pad(piece, (0, self.hop - piece.shape[-1], index, count - 1 - index))
                for index, piece in enumerate(pieces)
            ]
            hops = sum(shifted[1:], shifted[0])
        else:  # adding in place spares three passes over the frames
            hops = frames.new_zeros(len(frames), frames.shape[1] + count - 1, self.hop)
            pairs = zip(frames.split(self.hop, -1), self.window.split(self.hop), strict=True)
            for index, (piece, window) in enumerate(pairs):
                hops[:, index : index + frames.shape[1], : len(window)].addcmul_(piece, window)
        return hops


def _fourier_basis(n_fft: int) -> tuple[Tensor, Tensor]:
    turns = torch.outer(torch.arange(n_fft // 2 + 1), torch.arange(n_fft)) % n_fft
    angles = turns * (2 * math.pi / n_fft)
    return angles.cos(), angles.sin()


def stft_for(spec: MelSpec) -> Stft:
    return Stft(spec.n_fft, spec.hop, spec.padding, torch.hann_window(spec.window_samples, spec.window == "periodic"))


class MelSpectrogram(nn.Module):
    filters: Tensor
    """(bins, bands)."""
    mean: Tensor
    deviation: Tensor

    def __init__(self, spec: MelSpec) -> None:
        super().__init__()
        self.spec, self.stft = spec, stft_for(spec)
        norm = "slaney" if spec.area_normalized else None
        with warnings.catch_warnings(action="ignore"):  # the shortest windows of a multi-scale loss have empty bands
            filters = melscale_fbanks(
                spec.n_fft // 2 + 1, spec.fmin, spec.top_frequency, spec.bands, spec.design_rate, norm, spec.scale
            )
        self.register_buffer("filters", filters, persistent=False)
        for name, values in compression.statistics_of(spec)._asdict().items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        return self.within_top_db(self.of_part(audio))

    def of_part(self, audio: Tensor) -> Tensor:
        """For a part of a clip. `within_top_db` then takes the whole."""
        spec = self.spec
        with full_precision(audio):
            if spec.preemphasis:
                audio = audio.float() - spec.preemphasis * F.pad(audio.float(), (1, -1))
            spectrum = self.stft.magnitude(audio, spec.epsilon)
            if spec.power_floor:
                spectrum = spectrum.clamp(min=math.sqrt(spec.power_floor))
            if spec.spectrum == "power":
                spectrum = spectrum.square()
            mel: Tensor = compression.compress((spectrum @ self.filters).mT, spec, self._statistics, torch)
            return mel

    def within_top_db(self, mel: Tensor) -> Tensor:
        limited: Tensor = compression.within_top_db(mel, self.spec, self._statistics, torch)
        return limited

    def expand(self, mel: Tensor) -> Tensor:
        """What the filters summed."""
        energies: Tensor = compression.expand(mel, self.spec, self._statistics, torch)
        return energies

    def emphasised_filters(self) -> Tensor:
        """The filters as they act on the audio's own spectrum, before pre-emphasis."""
        return self.filters * torch.from_numpy(emphasis_gains(self.spec)).to(self.filters)[:, None]

    @property
    def _statistics(self) -> compression.Statistics:
        return compression.Statistics(self.mean, self.deviation)
