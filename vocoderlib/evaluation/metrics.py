"""Scores of generated audio against its reference."""

import math
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import soxr
import torch
from torchaudio.functional import create_dct

from vocoderlib.audio.stream import Samples
from vocoderlib.config.metrics import Metric
from vocoderlib.evaluation.mos import distill_mos
from vocoderlib.mels.named import named_spec
from vocoderlib.models.losses import StftLoss, full_band_mel
from vocoderlib.store.quality import mos_of_samples

_CEPSTRA = 13
_MOS_SECONDS = 0.25  # as for PESQ. The predictors would give a number for anything.
_PESQ_RATE = 16000
_PITCH_STEP_SECONDS = 0.01
_PITCH_FLOOR_HZ = 60
_PITCH_CEILING_HZ = 800
_PITCH_WINDOW_SECONDS = 3 / _PITCH_FLOOR_HZ  # Praat needs three periods of the lowest pitch
_STFT_PADDING = 1024  # half the longest window of StftLoss
_STOI_SECONDS = 0.384  # its 30 frames


class _UnscorableError(Exception):
    """The clip is too short or too quiet for this metric."""


class Pair:
    """A reference and what a model made of it. Every model is scored with the same transforms, whatever its own mel."""

    def __init__(self, real: Samples, fake: Samples, sample_rate: int) -> None:
        self._real = real[: len(fake)]  # audio that is made from a paired mel ends at the last whole frame
        self._fake = fake
        self._rate = sample_rate

    def score(self, metric: Metric) -> float:
        """NaN where the clip is too short or too quiet for the metric, or holds NaN. Any other error is raised."""
        measure: Callable[[], float] = getattr(self, metric)
        try:
            self._require_more_samples_than(0)
            return measure() if np.isfinite(self._fake).all() else math.nan
        except _UnscorableError:
            return math.nan

    def _require_more_samples_than(self, count: float) -> None:
        if len(self._real) <= count:
            raise _UnscorableError

    @cached_property
    def _mels(self) -> torch.Tensor:
        """(2, bands, frames): the reference's, then the generated audio's."""
        spec = named_spec("hifigan", self._rate)
        self._require_more_samples_than((spec.n_fft - spec.hop) // 2)  # the padding, which is a reflection
        both = torch.from_numpy(np.stack([self._real, self._fake]))
        mels: torch.Tensor = full_band_mel(spec)(both)
        return mels

    @cached_property
    def _pitch_tracks(self) -> list[Any]:
        """Praat's `frequency` and `strength` in each frame, for both signals. Unvoiced frames have frequency 0."""
        import parselmouth

        self._require_more_samples_than(_PITCH_WINDOW_SECONDS * self._rate)
        tracks = []
        for signal in (self._real, self._fake):
            sound = parselmouth.Sound(signal, self._rate)
            pitch = sound.to_pitch_ac(_PITCH_STEP_SECONDS, _PITCH_FLOOR_HZ, pitch_ceiling=_PITCH_CEILING_HZ)
            tracks.append(pitch.selected_array)
        return tracks

    def mos(self) -> float:
        self._require_more_samples_than(_MOS_SECONDS * self._rate)
        return distill_mos(self._fake, self._rate)

    def dnsmos(self) -> float:
        self._require_more_samples_than(_MOS_SECONDS * self._rate)
        if (score := mos_of_samples(self._fake, self._rate)) is None:
            raise _UnscorableError
        return score

    def mel(self) -> float:
        real, fake = self._mels
        return float((real - fake).abs().mean())

    def stft(self) -> float:
        self._require_more_samples_than(_STFT_PADDING)
        return float(StftLoss()(torch.from_numpy(self._real)[None], torch.from_numpy(self._fake)[None]))

    def mcd(self) -> float:
        """Mel-cepstral distortion in dB, without the coefficient that holds the level."""
        real, fake = self._mels
        bands = len(real)
        cepstra = (real - fake).T @ create_dct(_CEPSTRA + 1, bands, None)[:, 1:] / (2 * bands)
        distances = (2 * cepstra.square().sum(1)).sqrt()
        return float(10 / math.log(10) * distances.mean())

    def pesq(self) -> float:
        from pesq import BufferTooShortError, NoUtterancesError, pesq

        real = soxr.resample(self._real, self._rate, _PESQ_RATE)
        fake = soxr.resample(self._fake, self._rate, _PESQ_RATE)
        if not real.any():
            raise _UnscorableError
        try:
            return float(pesq(_PESQ_RATE, real, fake, "wb"))
        except (BufferTooShortError, NoUtterancesError):
            raise _UnscorableError from None
        except ValueError as error:
            # Silent generated audio scores NaN, which pesq then tries to read as an error code.
            if "NaN to integer" not in str(error):
                raise
            raise _UnscorableError from None

    def stoi(self) -> float:
        from pystoi import stoi

        self._require_more_samples_than(_STOI_SECONDS * self._rate)
        with warnings.catch_warnings():
            # With too little left once silence is dropped, pystoi only warns, and gives 1e-5.
            warnings.filterwarnings("error", "Not enough STFT frames", RuntimeWarning)
            try:
                return float(stoi(self._real, self._fake, self._rate))
            except RuntimeWarning:
                raise _UnscorableError from None

    def pitch(self) -> float:
        """RMS error in cents, over the frames that are voiced in both."""
        real, fake = (track["frequency"] for track in self._pitch_tracks)
        voiced = (real > 0) & (fake > 0)
        if not voiced.any():
            raise _UnscorableError
        cents = 1200 * np.log2(fake[voiced] / real[voiced])
        return float(np.sqrt(np.mean(cents**2)))

    def periodicity(self) -> float:
        real, fake = (track["strength"] for track in self._pitch_tracks)
        return float(np.sqrt(np.mean((real - fake) ** 2)))

    def voicing(self) -> float:
        """The share of frames that are voiced in only one."""
        real, fake = (track["frequency"] > 0 for track in self._pitch_tracks)
        return float(np.mean(real != fake))

    def si_sdr(self) -> float:
        real, fake = (signal.astype(np.float64) - signal.mean() for signal in (self._real, self._fake))
        if not real.any():
            raise _UnscorableError
        target = real * (fake @ real) / (real @ real)
        noise = fake - target
        return float(10 * np.log10((target @ target + 1e-12) / (noise @ noise + 1e-12)))
