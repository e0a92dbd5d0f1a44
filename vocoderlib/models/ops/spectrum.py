"""Complex spectra as two real tensors, because ONNX has no complex numbers."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from vocoderlib.models.ops.spectral import length


@dataclass(frozen=True)
class Spectrum:
    """Each part is (batch, frames, bins)."""

    real: Tensor
    imaginary: Tensor

    def __add__(self, other: "Spectrum") -> "Spectrum":
        return Spectrum(self.real + other.real, self.imaginary + other.imaginary)

    def __mul__(self, other: "Spectrum") -> "Spectrum":
        real = (self.real * other.real).addcmul_(self.imaginary, other.imaginary, value=-1)
        return Spectrum(real, (self.real * other.imaginary).addcmul_(self.imaginary, other.real))

    def scaled(self, gain: Tensor | float) -> "Spectrum":
        return Spectrum(self.real * gain, self.imaginary * gain)

    def beyond(self, earlier: "Spectrum", momentum: Tensor | float) -> "Spectrum":
        """Further along the line from `earlier` to here, by this share of its length."""
        weight = 1 + momentum
        return Spectrum(earlier.real.lerp(self.real, weight), earlier.imaginary.lerp(self.imaginary, weight))

    def conjugate(self) -> "Spectrum":
        return Spectrum(self.real, -self.imaginary)

    def magnitude(self) -> Tensor:
        """Never 0, so that it can be divided by, and has a gradient."""
        return length(self.real, self.imaginary, 1e-12)

    def shifted(self, frames: int = 0, bins: int = 0) -> "Spectrum":
        """Later by so many frames, and higher by so many bins. Zeros move in."""
        sides = (bins, -bins, frames, -frames)
        return Spectrum(F.pad(self.real, sides), F.pad(self.imaginary, sides))
