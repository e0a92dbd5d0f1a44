"""A recipe: all that the one training loop needs to know about a model."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from vocoderlib.config.base import Settings, is_users_own, suggestion
from vocoderlib.config.discriminators import DiscriminatorSettings
from vocoderlib.config.generators.base import GeneratorSettings, parse_generator
from vocoderlib.config.losses import GAN_LOSSES, SIGNAL_LOSSES
from vocoderlib.config.mel import MelSpec
from vocoderlib.config.plugins import GENERATOR_SETTINGS, LOSSES
from vocoderlib.config.presets import DEFAULT_PRESET, DEFAULT_SEGMENT, whole_frames

Fraction = Annotated[float, Field(ge=0, lt=1)]
Normalization = Literal["peak", "loudness", "none"]
SHORTEST_SEGMENT = 2048  # the longest window of any loss or discriminator


class OptimizerSettings(Settings):
    kind: Literal["adamw", "muon"] = "adamw"
    """`muon` updates the matrices of ConvNeXt blocks with Muon, and all else with AdamW."""
    lr: PositiveFloat = 2e-4
    """Peak learning rate."""
    betas: tuple[Fraction, Fraction] = (0.8, 0.99)
    """Adam's decay rates."""
    weight_decay: NonNegativeFloat = 0.01
    """Decoupled weight decay."""
    clip_generator: PositiveFloat | None = None
    """Largest gradient norm of the generator."""
    clip_discriminator: PositiveFloat | None = None
    """Largest gradient norm of the discriminators."""


class ScheduleSettings(Settings):
    kind: Literal["exponential", "cosine", "constant"] = "exponential"
    """`cosine` spans the whole budget, in steps or in minutes."""
    decay_per_step: Annotated[float, Field(gt=0, le=1)] = 0.99999876
    """The factor of `exponential`. The default, 0.99999876, is HiFi-GAN's 0.999 per epoch of 809 steps."""
    warmup_steps: NonNegativeInt = 0
    """The rate rises from zero over this many steps."""
    final_lr: NonNegativeFloat = 0.0
    """Where `cosine` ends."""


class AdversarialSettings(Settings):
    objective: Literal["least_squares", "hinge"] = "least_squares"
    """The adversarial loss."""
    reduction: Literal["sum", "family_mean", "mean"] = "sum"
    """Sum over sub-discriminators, average within each family, or average over all. `mean`, as in NeMo's codec, also
    halves the least-squares discriminator loss, and averages feature matching over the layers."""
    match_scores: bool = True
    """Count the score map in feature matching."""
    every: PositiveInt = 1
    """Update the discriminators on one step in this many."""
    warmup_steps: NonNegativeInt = 0
    """Train the generator alone for this many steps first."""
    catch_up_steps: NonNegativeInt | None = None
    """After `init_from` with no discriminators, steps in which they are trained but the generator ignores them.
    Default: a tenth of the run, at most 5,000."""


class Architecture(Settings):
    """What inference needs, and so what an export holds."""

    generator: Annotated[SerializeAsAny[GeneratorSettings], BeforeValidator(parse_generator)]
    mel: MelSpec
    """A convention's name, or a mapping that overrides one (`convention: name`). A codec is only scored with it."""
    normalize: Normalization = "peak"
    """One gain for each clip: to a peak of `peak`, or to `loudness`."""
    peak: PositiveFloat = 0.95
    """The target of `normalize: peak`."""
    loudness: Annotated[float, Field(le=0)] = -16.0
    """The target of `normalize: loudness`, in LUFS."""

    @model_validator(mode="after")
    def _fits_the_hop(self) -> Self:
        if self.sample_rate * self.input_hop % self.hop:
            raise ValueError("the encoder's and decoder's rates give an input rate that is no whole number")
        if self.takes_mel and self.hop != self.mel.hop:
            raise ValueError(
                f"the generator upsamples by {self.hop}, but the mel's hop is {self.mel.hop}: "
                f"choose generator.rates whose product is {self.mel.hop}, or set mel.hop to {self.hop}"
            )
        return self

    @property
    def sample_rate(self) -> int:
        return self.mel.sample_rate

    @property
    def takes_mel(self) -> bool:
        return self.generator.takes_mel

    @property
    def hop(self) -> int:
        """Output samples a frame."""
        return self.generator.hop or self.mel.hop

    @property
    def input_hop(self) -> int:
        return self.generator.input_hop or self.hop

    @property
    def input_sample_rate(self) -> int:
        """A codec whose decoder upsamples more than its encoder downsamples takes audio at a lower rate."""
        return self.sample_rate * self.input_hop // self.hop


class Recipe(Architecture):
    preset: str = DEFAULT_PRESET
    """The preset that the other settings override."""
    discriminators: dict[str, DiscriminatorSettings | None] = {}
    """Families by name; null removes one of the preset's."""
    losses: dict[str, NonNegativeFloat]
    """The weight of each loss; 0 removes one."""
    adversarial: AdversarialSettings = AdversarialSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    segment_samples: Annotated[int, Field(ge=SHORTEST_SEGMENT)] = DEFAULT_SEGMENT
    """Length of a training example."""
    gain_range_db: tuple[float, float] = (0.0, 0.0)
    """Each example gets a further random gain from this range."""
    speed_range: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    """Each example is played at a random speed from this range, which shifts its pitch and formants."""
    rotate_phase: bool = False
    """Rotate the phase of each example by a random angle."""
    ema_decay: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Validate and export a moving average of the generator's weights."""

    @field_validator("losses")
    @classmethod
    def _known_losses(cls, losses: dict[str, float], info: ValidationInfo) -> dict[str, float]:
        generator = info.data.get("generator")
        if generator is None or not is_users_own(info):
            return losses
        usable = [*SIGNAL_LOSSES, *GAN_LOSSES, *LOSSES.entries(), *generator.loss_names()]
        of_other_generators = [
            name for settings in GENERATOR_SETTINGS.entries().values() for name in settings.own_losses
        ]
        for name, weight in losses.items():
            if name in usable:
                continue
            if name not in of_other_generators:
                raise ValueError(
                    f"unknown loss '{name}': {suggestion(name, usable)} (a generator lists its own in `own_losses`)"
                )
            if weight:
                raise ValueError(f"a {generator.kind} generator has no '{name}' loss: set losses.{name} to 0")
        return losses

    @model_validator(mode="after")
    def _trainable(self) -> Self:
        if self.segment_samples % self.hop or self.segment_samples < self.mel.n_fft:
            fitting = whole_frames(self.segment_samples, self.hop, self.mel.n_fft)
            raise ValueError(
                f"segment_samples must be a multiple of the hop, {self.hop}, and hold a frame: use {fitting}"
            )
        if self.optimizer.kind == "muon" and not self.generator.supports_muon:
            raise ValueError(f"a {self.generator.kind} generator has no matrices for Muon: use optimizer.kind adamw")
        if not self.active_losses.keys() - set(GAN_LOSSES):
            raise ValueError(f"give a weight to at least one of the losses {', '.join(SIGNAL_LOSSES)}")
        if self.families and not self.active_losses.keys() & set(GAN_LOSSES):
            raise ValueError("the discriminators would go unused: give losses.adversarial a weight, or remove them")
        return self

    @property
    def families(self) -> dict[str, DiscriminatorSettings]:
        return {name: family for name, family in self.discriminators.items() if family is not None}

    @property
    def active_losses(self) -> dict[str, float]:
        return {name: weight for name, weight in self.losses.items() if weight}

    @property
    def signal_losses(self) -> list[str]:
        """The active losses that compare real with generated audio."""
        others = [*GAN_LOSSES, *self.generator.loss_names()]
        return [name for name in self.active_losses if name not in others]

    def structure(self) -> dict[str, Any]:
        """The settings that a checkpoint's tensors depend on, which a resume cannot change."""
        return {
            "generator": self.generator.model_dump(mode="json", exclude=set(self.generator.training_only)),
            "mel": self.mel.resolved(),
            "discriminators": {
                name: family.model_dump(mode="json", exclude={"weight", "skip_maps"})
                for name, family in self.families.items()
            },
            "optimizer": {"kind": self.optimizer.kind},
        }
