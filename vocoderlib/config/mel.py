"""The complete specification of a mel spectrogram."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from vocoderlib.config.base import Settings, always_stored, stored_once_set

Padding = Literal["reflect", "zeros", "centered", "centered-zeros", "none"]
Logarithm = Literal["ln", "log10", "db", "log1p"]
FRAMING = ("sample_rate", "n_fft", "hop", "window_length", "window", "padding")


class MelSpec(Settings):
    """The settings are in the order in which they apply."""

    sample_rate: PositiveInt
    """Taken from the config's `sample_rate`."""
    preemphasis: Annotated[float, Field(ge=0, le=1)] = stored_once_set(0.0)
    """Each sample loses this much of the one before it."""
    n_fft: Annotated[int, Field(gt=0, le=2**15)] = 1024
    """Size of the Fourier transform."""
    hop: PositiveInt = 256
    """Samples from one frame to the next."""
    window_length: PositiveInt | None = None
    """Default: `n_fft`."""
    window: Literal["periodic", "symmetric"] = "periodic"
    """The kind of Hann window."""
    padding: Padding = "reflect"
    """`reflect` and `zeros` pad (n_fft - hop) / 2 at each end. `centered` reflects n_fft / 2, for one frame more, and
    `centered-zeros` pads that with zeros. `none` keeps only the frames that lie within the audio."""
    epsilon: NonNegativeFloat = 0.0
    """Added to the power under the square root."""
    power_floor: NonNegativeFloat = stored_once_set(0.0)
    """The power is raised to this under the square root."""
    spectrum: Literal["magnitude", "power"] = stored_once_set("magnitude")
    """What the filters sum."""
    bands: Annotated[int, Field(gt=0, le=2048)] = 80
    """Number of mel bands."""
    fmin: NonNegativeFloat = 0.0
    """Lowest frequency, in Hz."""
    fmax: PositiveFloat | None = None
    """Highest frequency, in Hz. Default: the Nyquist frequency."""
    scale: Literal["slaney", "htk"] = "slaney"
    """The mel scale."""
    area_normalized: bool = True
    """Give every filter the same area (Slaney's normalisation)."""
    filter_rate: PositiveInt | None = stored_once_set(None)
    """The sample rate that the filters were built for, if it is not the audio's. `fmin` and `fmax` are at that rate."""
    floor: PositiveFloat = 1e-5
    """Values are raised to this before `ln`, `log10` or `db`."""
    log_offset: NonNegativeFloat = stored_once_set(0.0)
    """Added inside the logarithm, in place of `floor`."""
    log: Logarithm = "ln"
    """The compression. `db` is 20 log10 of magnitudes, or 10 log10 of power."""
    top_db: PositiveFloat | None = stored_once_set(None)
    """Values are raised to this many decibels below the largest of their clip."""
    mean: float | list[float] = stored_once_set(0.0)
    """Subtracted from the logarithm: one number, or one for each band."""
    deviation: PositiveFloat | list[PositiveFloat] = stored_once_set(1.0)
    """The result is divided by this: one number, or one for each band."""
    clip: tuple[float | None, float | None] | None = stored_once_set(None)
    """The lowest and the highest value that come out. Either may be null."""

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.top_frequency > (nyquist := max(self.design_rate, self.sample_rate if self.n_fft % 2 else 0) / 2):
            raise ValueError(f"fmax {self.fmax:g} is above the Nyquist frequency: use {nyquist:g} or less")
        if self.fmin >= self.top_frequency:
            raise ValueError(f"fmin {self.fmin:g} must be below fmax {self.top_frequency:g}")
        if not self.hop <= self.window_samples <= self.n_fft:
            raise ValueError(f"need hop <= window_length <= n_fft, not {self.hop}, {self.window_samples}, {self.n_fft}")
        for name, values in (("mean", self.mean), ("deviation", self.deviation)):
            if isinstance(values, list) and len(values) != self.bands:
                raise ValueError(f"{name} has {len(values)} values for {self.bands} bands: give one, or one for each")
        if self.bounds[0] >= self.bounds[1]:
            raise ValueError("clip must be [lowest, highest]")
        if self.log == "log1p" and self.log_offset:
            raise ValueError("log1p has an offset of 1 already: for another, use log: ln")
        return self

    def but(self, **changes: Any) -> Self:
        """A checked copy."""
        return type(self)(**dict(self) | changes)

    def with_exact_bins(self) -> Self:
        """With the filters as librosa has them. torchaudio's put an odd transform's last bin half a bin too high."""
        if self.n_fft % 2 == 0 or self.filter_rate:
            return self
        last_bin_hertz = round(self.n_fft // 2 * self.sample_rate / self.n_fft)
        return self.but(filter_rate=2 * last_bin_hertz, fmax=self.top_frequency)

    @property
    def design_rate(self) -> int:
        return self.filter_rate or self.sample_rate

    @property
    def top_frequency(self) -> float:
        return self.fmax or self.design_rate / 2

    @property
    def window_samples(self) -> int:
        return self.window_length or self.n_fft

    @property
    def extra_frames(self) -> int:
        """A padded mel of n samples has n // hop frames, and this many more."""
        return int(self.padding.startswith("centered"))

    def frame_count(self, samples: int) -> int:
        if self.padding == "none":
            return max((samples - self.n_fft) // self.hop + 1, 0)
        return samples // self.hop + self.extra_frames

    @property
    def exponent(self) -> int:
        return 2 if self.spectrum == "power" else 1

    @property
    def offset(self) -> float:
        return 1.0 if self.log == "log1p" else self.log_offset

    @property
    def decibels_per_nat(self) -> float:
        return 20 / self.exponent / math.log(10)

    @property
    def units_per_nat(self) -> float:
        """What `log` makes of a factor of e."""
        return {"log10": 1 / math.log(10), "db": self.decibels_per_nat}.get(self.log, 1.0)

    @property
    def is_scaled(self) -> bool:
        return self.mean != 0 or self.deviation != 1

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = self.clip or (None, None)
        return -math.inf if low is None else low, math.inf if high is None else high

    def plain(self) -> "MelSpec":
        """The same frames and number of bands as a natural logarithm of magnitudes, with nothing done after it."""
        has_extras = self.model_dump().keys() != ALWAYS_STORED
        if self.log in ("ln", "log1p") and not has_extras:
            return self
        return MelSpec(bands=self.bands, **{name: getattr(self, name) for name in FRAMING})

    def resolved(self) -> dict[str, Any]:
        """For comparing: two ways to write one mel give the same."""
        return self.model_dump(mode="json") | {"fmax": self.top_frequency, "window_length": self.window_samples}


ALWAYS_STORED = always_stored(MelSpec)
