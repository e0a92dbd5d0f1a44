"""The `fast-v2` generator: `fast`'s source and filter make a draft, whose phase is then refined.

Projections onto the mel do most of that, and have no weights. A few stages, each a small network, do the rest.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.config.generators.base import register_generator
from vocoderlib.config.generators.fast_v2 import FastV2Settings
from vocoderlib.config.mel import MelSpec
from vocoderlib.data.batch import Batch
from vocoderlib.models.generator import Output
from vocoderlib.models.generators.fast import Fast, Plan
from vocoderlib.models.generators.mel_repair import MelRepair, damaged
from vocoderlib.models.generators.refiner import Aim, Refiner
from vocoderlib.models.ops.spectral import full_precision
from vocoderlib.models.ops.spectrum import Spectrum
from vocoderlib.models.patches import block_matrices

_MOMENTUM = 0.95
_OVERSHOOT = 1.25  # overlapping frames undo a part of each correction
_LEVEL_REMOVED = 0.8
_DOUBT = 0.1


@register_generator(FastV2Settings)
class FastV2(Fast):
    is_covered: Tensor

    def __init__(
        self,
        mel: MelSpec,
        channels: int,
        layers: int,
        projections: int,
        stages: int,
        stage_channels: int,
        stage_layers: int,
    ) -> None:
        super().__init__(mel, channels, layers, post_filter=False)
        self.projections = projections
        self.repair = MelRepair(mel.bands)
        refiners = [Refiner(mel, stage_channels, stage_layers) for _ in range(stages)]
        self.stages = nn.ModuleList(refiners)
        self.register_buffer("is_covered", self.covered_spread.sum(0), persistent=False)
        # Each pass through the STFT spreads a change by the frames' overlap, but by little beyond a quarter of it.
        spread = (projections + stages) * mel.window_samples / mel.hop / 4
        self.further_reach = self.repair.reach + math.ceil(spread) + sum(stage.reach for stage in refiners)

    def muon_matrices(self) -> list[Tensor]:
        return super().muon_matrices() + block_matrices(self.stages)

    def _backbone_input(self, log_levels: Tensor) -> Tensor:
        """Without most of each frame's level, so that quiet speech looks like loud speech."""
        frame_level = log_levels.exp().mean(-1, keepdim=True).log()
        return super()._backbone_input(log_levels - _LEVEL_REMOVED * frame_level)

    def _wanted_levels(self, mel: Tensor) -> Tensor:
        with torch.no_grad(), full_precision(mel):
            repaired: Tensor = self.repair(self._levels(mel).log(), _DOUBT)
        return repaired.exp()

    def training_pass(self, batch: Batch) -> Output:
        """The repair learns apart from the rest, whose examples therefore stay as they are."""
        output = super().training_pass(batch)
        if not self.training:
            return output
        assert batch.mel is not None
        with full_precision(batch.mel):
            repaired = self.repair(damaged(self._levels(batch.mel).log()))
            true = self._levels(self.mel(batch.audio)).log()  # a paired mel may itself be a prediction
            return output._replace(losses={**output.losses, "repair": F.l1_loss(repaired, true)})

    def _render(
        self, plan: Plan, first_frame: Tensor | int, anchor: tuple[int, Tensor] | None
    ) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            audio, cycles = super()._render(plan, first_frame, anchor)
        log_magnitude = (plan.log_magnitude + plan.gain).clamp(max=10)
        # Where no band sets the level anew, a gain at each step would pile up.
        plan = plan._replace(gain=plan.gain * self.is_covered)

        with torch.no_grad():
            audio, earlier = self._griffin_lim(audio, plan)

        before = self._analysed(earlier)
        for stage in self.stages:
            now = self._analysed(audio)
            with torch.no_grad():
                aim = Aim(log_magnitude, -self._correction(now, plan))
            refined, log_gain = stage(now, before, aim)
            audio = self._synthesised(refined, self._correction(refined, plan) + log_gain)
            before = now
        return audio, cycles

    def _griffin_lim(self, audio: Tensor, plan: Plan) -> tuple[Tensor, Tensor]:
        """With momentum, and towards the mel's levels, which are known, not each bin's. Gives the last two results."""
        earlier = audio
        for _ in range(self.projections):
            ahead = self._analysed(earlier.lerp(audio, 1 + _MOMENTUM))
            audio, earlier = self._synthesised(ahead, self._correction(ahead, plan).mul_(_OVERSHOOT)), audio
        return audio, earlier

    def _analysed(self, audio: Tensor) -> Spectrum:
        real, imaginary = self.mel.stft.parts(audio)
        return Spectrum(real.contiguous(), imaginary.contiguous())

    def _correction(self, spectrum: Spectrum, plan: Plan) -> Tensor:
        """The log of the gain that gives each band the mel's level, and then the plan's gain on top."""
        with full_precision(plan.gain):
            return plan.gain - self._excess(spectrum.magnitude(), plan.log_levels)

    def _synthesised(self, spectrum: Spectrum, log_gain: Tensor) -> Tensor:
        """The audio that is nearest to the spectrum under that gain."""
        scaled = spectrum.scaled(log_gain.exp())
        return self.mel.stft.inverse(scaled.real, scaled.imaginary)
