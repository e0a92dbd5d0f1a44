"""Lightning callbacks from plug-ins: which can work here, and when their hooks are called."""

import logging
import traceback
from contextlib import suppress
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning import callbacks as lightning

from vocoderlib.config.plugins import CALLBACKS, check_options
from vocoderlib.config.settings import Config
from vocoderlib.errors import ConfigError, VocoderError
from vocoderlib.training.metrics_file import Row

log = logging.getLogger(__name__)
_REFUSED: dict[type, str] = {
    lightning.Checkpoint: "the loop saves its own checkpoints (see `training.checkpoint_minutes`)",
    lightning.ProgressBar: "the trainer has no terminal, and `vocoder run` shows its progress",
    lightning.ModelSummary: "the trainer has no terminal",
    lightning.LearningRateMonitor: "every logger already gets the learning rate, as `lr`",
    lightning.ThroughputMonitor: "every logger already gets `steps_per_second`",
    lightning.DeviceStatsMonitor: "it needs `trainer.loggers`, which is empty",
    lightning.GradientAccumulationScheduler: "the step accumulates by itself (see `training.accumulate`)",
    lightning.StochasticWeightAveraging: "the step averages the weights by itself (see `model.ema_decay`)",
    lightning.WeightAveraging: "the step averages the weights by itself (see `model.ema_decay`)",
    lightning.BatchSizeFinder: "the batch size is `training.batch_size`",
    lightning.LearningRateFinder: "the learning rate follows `model.schedule`",
    lightning.SpikeDetection: "it needs a single loss, and the loop has its own `guards`",
    lightning.BaseFinetuning: "the optimisers' parameters are fixed when training starts",
    lightning.ModelPruning: "pruned weights would not fit the model's checkpoints",
    lightning.BasePredictionWriter: "there is no prediction loop",
}
# Those of testing and prediction never fire either, as in any `fit`.
_HOOKS_NEVER_CALLED = (
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_validation_batch_start",
    "on_validation_batch_end",
    "on_save_checkpoint",
    "on_load_checkpoint",
)


def check_callbacks(config: Config) -> None:
    """Refuse what can be told to be unusable without building it."""
    for name, options in config.training.callbacks.items():
        maker = CALLBACKS.get(name)
        if isinstance(maker, type):
            _check_class(name, maker)
        check_options(maker, options, f"training.callbacks.{name}")


def _check_class(name: str, kind: type) -> None:
    if not issubclass(kind, pl.Callback):
        raise ConfigError(f"The callback '{name}' is a {kind.__name__}, which is no `pytorch_lightning.Callback`.")
    for refused, reason in _REFUSED.items():
        if issubclass(kind, refused):
            raise ConfigError(
                f"The callback '{name}' ({kind.__name__}) cannot work here: {reason}. "
                "Take it out of `training.callbacks`."
            )


def _build(name: str, options: dict[str, Any]) -> pl.Callback:
    maker = CALLBACKS.get(name)
    try:
        callback: pl.Callback = maker(**options)
    except Exception as error:
        traceback.print_exc()
        raise ConfigError(f"The callback '{name}' could not be built: {type(error).__name__}: {error}") from error
    _check_class(name, type(callback))
    if unused := [hook for hook in _HOOKS_NEVER_CALLED if _defines(callback, hook)]:
        log.warning("The callback '%s' has hooks that are never called here: %s.", name, ", ".join(unused))
    return callback


def _defines(callback: pl.Callback, hook: str) -> bool:
    return hook in vars(callback) or getattr(type(callback), hook) is not getattr(pl.Callback, hook)


class Callbacks(pl.Callback):
    """The configured callbacks, as the one that Lightning's Trainer holds. Every rank has its own.

    To Lightning a run is one endless epoch with no validation. So only its calls at the start and the end are passed
    on. For the hooks of batches, validation and epochs, the loop calls the last four methods.
    """

    def __init__(self, config: Config, epoch_steps: int) -> None:
        self._callbacks = {name: _build(name, options) for name, options in config.training.callbacks.items()}
        self._epoch_steps = epoch_steps
        self._open_epoch: int | None = None

    def _call(self, hook: str, *arguments: object) -> None:
        for name in self._callbacks:
            self._call_one(name, hook, *arguments)

    def _call_one(self, name: str, hook: str, *arguments: object) -> None:
        trainer = self._trainer
        try:
            getattr(self._callbacks[name], hook)(trainer, trainer.lightning_module, *arguments)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            raise VocoderError(
                f"The callback '{name}' failed in {hook}, at step {trainer.global_step:,}: {type(error).__name__}: "
                f"{str(error)[:500]}\nIts traceback is in the output of rank {trainer.global_rank} "
                f"(under `vocoder run`, {trainer.default_root_dir}/rank{trainer.global_rank}.log)."
            ) from error

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        self._trainer = trainer
        for callback in self._callbacks.values():  # as Lightning does, so that a callback can call `self.log`
            callback.log = pl_module.log  # type: ignore[attr-defined]
            callback.log_dict = pl_module.log_dict  # type: ignore[attr-defined]
        self._call("setup", stage)

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._call("on_fit_start")

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._call("on_train_start")

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._call("on_train_end")

    def on_fit_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._call("on_fit_end")

    def teardown(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        self._call("teardown", stage)

    def on_exception(self, trainer: pl.Trainer, pl_module: pl.LightningModule, exception: BaseException) -> None:
        self._trainer = trainer  # it may come before `setup`
        for name in self._callbacks:
            with suppress(VocoderError):  # the first error is the one to tell
                self._call_one(name, "on_exception", exception)

    def epoch_at(self, step: int) -> int:
        """Counted from 0, as Lightning does. An epoch lasts until its `on_train_epoch_end` is over."""
        return step // self._epoch_steps if self._open_epoch is None else self._open_epoch

    def _enter_epoch_of(self, step: int) -> None:
        epoch = (step - 1) // self._epoch_steps
        if epoch != self._open_epoch:
            self._open_epoch = epoch
            self._call("on_train_epoch_start")

    def _share(self, metrics: Row) -> None:
        if self._callbacks:
            tensors = {name: torch.tensor(float(value)) for name, value in metrics.items()}
            self._trainer.callback_metrics.update(tensors)

    def before_burst(self, index: int) -> None:
        self._enter_epoch_of(self._trainer.global_step + 1)
        self._call("on_train_batch_start", None, index)

    def after_burst(self, index: int, last_row: Row) -> None:
        self._share(last_row)
        self._call("on_train_batch_end", dict(last_row), None, index)

    def before_validation(self) -> None:
        if step := self._trainer.global_step:  # a run can resume at an epoch's very end
            self._enter_epoch_of(step)
        self._call("on_validation_start")
        self._call("on_validation_epoch_start")

    def after_validation(self, results: Row) -> None:
        self._share(results)
        self._call("on_validation_epoch_end")
        self._call("on_validation_end")
        if self._trainer.global_step:  # the validation before the first step ends no epoch
            self._call("on_train_epoch_end")
        self._open_epoch = None
