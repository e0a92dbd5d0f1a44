"""Settings for the training run, whatever the model."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from vocoderlib.config.base import Settings, Text, is_users_own, listed, stored_once_set, without_secret
from vocoderlib.config.metrics import Metric
from vocoderlib.config.plugins import CALLBACKS, LOGGERS, Maker, Registry


def _chosen_from(registry: Registry[Maker]) -> BeforeValidator:
    """A mapping from registered names to their options. A bare name, or a list of names, takes no options."""

    def check(given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict):
            given = dict.fromkeys(map(str, listed(given)))
        for name in given:
            if is_users_own(info) and name not in registry.entries():
                raise ValueError(registry.complaint(name))
        without_secret(json.dumps(given, default=str))
        return {name: {} if options is None else options for name, options in given.items()}

    return BeforeValidator(check)


class TrainingSettings(Settings):
    steps_per_epoch: PositiveInt | Literal["dataset"] = 1000
    """Generator updates per epoch, or `dataset`: training clips divided by the total batch."""
    max_epochs: PositiveInt | None = None
    """Default: 1000, or no limit with `max_minutes`."""
    max_minutes: PositiveFloat | None = None
    """A budget of training time, summed over attempts. With `max_epochs` too, the first to end counts."""
    sampling: Literal["weighted", "shuffle"] = "weighted"
    """`shuffle` takes no weights, and sees every clip once per pass."""
    temperature: PositiveFloat = 1.0
    """With no weights, shares follow hours to the power 1 / temperature."""
    batch_size: PositiveInt = 16
    """Examples on each device in one pass.
    The default is 4 for `bigvgan-v2` and `fast-v2`, and 24 for `fast-v2-large`."""
    accumulate: PositiveInt = 1
    """Passes whose gradients make one update."""
    devices: PositiveInt = 1
    """GPUs per node; with no GPU, CPU processes."""
    num_nodes: PositiveInt = 1
    """More than one needs torchrun or SLURM."""
    accelerator: Literal["auto", "cuda", "cpu"] = "auto"
    """`auto` takes a GPU if there is one; `cuda` refuses to run without."""
    precision: Literal["auto", "float32", "bf16", "fp16"] = "auto"
    """`auto`: bf16 on GPUs that have it, fp16 on older ones, float32 on a CPU."""
    compile: bool | None = None
    """Use torch.compile. Default: on a GPU, in a long run of HiFi-GAN, base BigVGAN or a codec."""
    cuda_graph: bool | None = None
    """On a GPU, record the step once and replay it. Default: on, except with a generator or a loss of your own."""
    checkpoint_minutes: PositiveFloat = 15.0
    """Save this often, and at the end of each epoch."""
    keep_checkpoints: Annotated[int, Field(ge=2)] = 3
    """The newest to keep, besides the best."""
    keep_every_steps: PositiveInt | None = None
    """Also save at each multiple of this many steps, and keep those checkpoints for good, as milestones."""
    validation_segments: PositiveInt = 128
    """The most fixed segments to validate on, per corpus."""
    early_stopping_epochs: PositiveInt | None = None
    """Stop after this many validations with no new best."""
    callbacks: Annotated[dict[str, dict[str, JsonValue]], _chosen_from(CALLBACKS)] = {}
    """Lightning callbacks from plug-ins, each name with its options."""


class GuardSettings(Settings):
    skip_nonfinite: bool = True
    """Skip an update whose gradient is not finite. If off, the first one stops the run."""
    skips_before_rollback: Annotated[int, Field(ge=1, le=100)] = 20
    """Roll back when this many of the last 100 steps were skipped."""
    max_rollbacks: NonNegativeInt = 5
    """The run fails when its work folder has had more rollbacks than this."""
    retries: NonNegativeInt = 5
    """Attempts after a crash or stall, counted since the last new checkpoint."""
    stall_seconds: PositiveFloat = 600.0
    """An attempt that makes no step for this long is ended and retried."""
    startup_seconds: PositiveFloat = 900.0
    """The same, until the first step."""


class WandbSettings(Settings):
    mode: Literal["online", "offline"] = "online"
    """`offline` writes to the work folder, for `wandb sync`."""
    project: Text = "vocoderlib"
    """The project to log to."""
    entity: Text | None = None
    """The team or user."""
    name: Text | None = stored_once_set(None)
    """The run's name. Default: the work folder's."""


class LoggingSettings(Settings):
    log_epochs: list[PositiveInt] = [1, 2, 5]
    """Epochs after which to write audio and spectrograms. The last always is."""
    epoch_frequency: PositiveInt = 10
    """And after every epoch that this divides."""
    every_steps: PositiveInt = 50
    """W&B and TensorBoard get means over this many steps."""
    tensorboard: bool = False
    """Write TensorBoard events to logs/."""
    wandb: WandbSettings | None = None
    """Log to Weights & Biases; `{}` takes the defaults."""
    loggers: Annotated[dict[str, dict[str, JsonValue]], _chosen_from(LOGGERS)] = {}
    """Lightning loggers from plug-ins, each name with its options."""


class RefreshSettings(Settings):
    steps: PositiveInt | None = None
    """Further steps when the training audio changes. Default: a tenth of the first budget, at least an epoch."""
    lr_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    """Past the first budget, the rate warms up to this share of `optimizer.lr`, then falls as a cosine."""
    promote_on: Metric | None = None
    """One score on which a model from new data must match model/. Default: `stft` and `mos`, within the noise."""


class EvaluationSettings(Settings):
    metrics: list[Metric] | None = None
    """Default: all that the installed extras allow. An empty list skips the stage."""
    max_clips: PositiveInt = 50
    """Held-out clips to score, per corpus."""


class CronSchedule(Settings):
    cron: str
    """When `vocoder serve` starts the pipeline."""
    timezone: str = "UTC"
    """An IANA name, such as Europe/Berlin."""

    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        try:
            CronSim(self.cron, datetime.now(ZoneInfo(self.timezone)))
        except CronSimError as error:
            raise ValueError(f"'{self.cron}' is no cron line ({error}): write one such as '0 2 * * *'") from None
        except (ZoneInfoNotFoundError, ValueError):
            raise ValueError(f"'{self.timezone}' is no time zone: write one such as Europe/Berlin") from None
        return self
