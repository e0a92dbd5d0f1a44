"""The training loop, as one Lightning module for every model.

`setup` starts or resumes a run, and Lightning then calls `training_step` until it is over. There are three levels:

    GanLoop.training_step   one burst of steps; then guards, validation, logging and checkpoints
    Stepper.take_burst      the `for batch in loader` of a plain trainer, for about a second (burst.py)
    Gan.step                one update of the discriminators and one of the generator (gan.py)
"""

import itertools
import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pytorch_lightning as pl
import torch

from vocoderlib.config.settings import Config
from vocoderlib.data.dataset import Dataset
from vocoderlib.errors import StoppedError
from vocoderlib.model_io.decisions import KeptModel
from vocoderlib.records.train_state import TrainState
from vocoderlib.training.burst import Burst, Stepper
from vocoderlib.training.callbacks import Callbacks
from vocoderlib.training.checkpoints import Checkpoints
from vocoderlib.training.devices import describe_device, untuned_convolutions
from vocoderlib.training.guards import Fault, Guards, track_best
from vocoderlib.training.history import tell_changes, with_plan_taken, with_steps_recorded
from vocoderlib.training.journal import Journal
from vocoderlib.training.loggers import Loggers, configured_trackers
from vocoderlib.training.metrics_file import Row
from vocoderlib.training.prefetcher import Prefetcher
from vocoderlib.training.ranks import Ranks
from vocoderlib.training.resuming import Start, restore
from vocoderlib.training.schedule import Schedule
from vocoderlib.training.supervision import Supervision
from vocoderlib.training.validation import Validator, codebook_use
from vocoderlib.workdir import Workdir, stored_settings

log = logging.getLogger(__name__)


class GanLoop(pl.LightningModule):
    """Owns the networks, `gan`, and where the run stands, `state`. Its parts are handed the state, and keep none.

    Every choice here rests on values that all ranks share, so they all make the same collective calls.
    """

    def __init__(self, workdir: Workdir, config: Config, heartbeat: Supervision) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.workdir = workdir
        self.config = config
        self.state = TrainState()
        self._heartbeat = heartbeat
        self._dataset = Dataset(workdir, config)
        self._schedule = Schedule(config, self._dataset.record)
        self._loggers = Loggers([])
        self._finished = False
        self.callbacks = Callbacks(config, self._schedule.epoch_steps)

    def setup(self, stage: str) -> None:
        """Make the parts, now that the ranks and the device are known, and start or resume."""
        workdir, config = self.workdir, self.config
        device = self.trainer.strategy.root_device
        self._ranks = ranks = Ranks()
        self._checkpoints = Checkpoints(workdir, config, ranks, lambda: self._heartbeat.send(saved=True))
        self._guards = Guards(workdir, config, ranks.is_first)
        self._validator = Validator(self._dataset, device, ranks)
        self._prefetcher = Prefetcher(self._dataset, ranks.rank, device)
        if ranks.is_first:
            self._loggers = Loggers(configured_trackers(workdir, config))
        self._journal = Journal(workdir, config, self._schedule, self._loggers, self._heartbeat, ranks.is_first)

        start = self._checkpoints.starting_point(self._schedule)
        self._restore(start)
        self._stepper = self._new_stepper()
        if isinstance(start, KeptModel):  # a rollback needs a checkpoint to go back to
            self._save()
        self._announce_start(describe_device(config, device))

    def training_step(self, batch: object, batch_idx: int) -> None:
        """One turn of the loop: take steps, check the guards, validate, log, save, and perhaps stop."""
        burst = self._next_burst(batch_idx)
        validation_due = self._schedule.validation_is_due(self.state)

        may_save = validation_due or burst.save_due or burst.interrupted
        if fault := self._find_fault(check_weights=may_save):
            self._roll_back(fault)
            return

        interrupted = burst.interrupted
        validation = None
        if validation_due and not interrupted:
            validation = self._validate()
            interrupted = validation is None

        self.state = self._journal.write(self.state, burst.rows, validation)
        validated = validation is not None
        if validated and self._schedule.samples_are_due(self.state):
            self._write_samples()

        has_unsaved_steps = self.state.step != self._saved_step
        # Step 0 needs no checkpoint: the seed gives the same weights again.
        if may_save and (validated or has_unsaved_steps) and self.state.step > 0:
            self._save()
        self._checkpoints.raise_if_failed()

        finished = self._schedule.is_done(self.state) and not self._schedule.validation_is_due(self.state)
        if finished or interrupted:
            self._stop(finished)

    def _next_burst(self, burst_index: int) -> Burst:
        """One burst of GAN steps. It has none if a validation must come first, or if the run is over."""
        if self._schedule.validation_is_due(self.state):
            # This is step 0, or a signal cut the last validation short. The step's row is written again, with it.
            return Burst([self._journal.pop_row(self.state.step)])
        if self._schedule.is_done(self.state):
            return Burst([])
        self.callbacks.before_burst(burst_index)
        save_at = self._saved_at + 60 * self.config.training.checkpoint_minutes
        state, burst = self._stepper.take_burst(self.state, save_at)
        self.state = self._guards.count_skips(state, burst.rows, self._prefetcher.examples)
        self.callbacks.after_burst(burst_index, burst.rows[-1])
        self._heed_should_stop()
        return burst

    def _find_fault(self, check_weights: bool) -> Fault | None:
        if fault := self._guards.persistent_skips(self.state):
            return fault
        if check_weights and self._ranks.any(not self.gan.weights_are_finite()):
            return Fault("the weights are no longer finite", self.state.step)
        return None

    @untuned_convolutions()
    def _validate(self) -> Row | None:
        """Gives the results, or None if a signal cut it short."""
        self.callbacks.before_validation()
        network = self.gan.evaluated.eval()
        losses = self._validator.losses(network, self._heartbeat.beat)
        network.train()
        if losses is None:
            return None
        self.state = replace(self.state, validated_step=self.state.step)
        if "val_loss" in losses:
            self.state = track_best(self.state, losses["val_loss"])
        if "val_loss" in losses and self.state.step > 0:
            self._schedule.warn_of_decayed_rate(self.state)
        code_counts = self._ranks.all_reduce_sum(self.gan.code_counts)
        self.gan.code_counts.zero_()
        results = losses | codebook_use(code_counts, self.config.sample_rate / self.config.model.hop)
        self.callbacks.after_validation(results)
        self._heed_should_stop()
        return results

    def _heed_should_stop(self) -> None:
        """If a callback on any rank has set `trainer.should_stop`, this step is the run's last."""
        if not self.config.training.callbacks or self.state.step == 0 or self._schedule.is_done(self.state):
            return
        if self._ranks.any(self.trainer.should_stop):
            log.info("A callback has ended training at step %s.", f"{self.state.step:,}")
            self.state = self._schedule.end_here(self.state)

    @untuned_convolutions()
    def _write_samples(self) -> None:
        if not self._ranks.is_first:
            return
        network = self.gan.evaluated.eval()
        epoch = self._schedule.epoch(self.state)
        for name, path in self._validator.write_samples(network, self.workdir, epoch, self.state.step):
            self._loggers.sample(self.state.step, name, path)
            self._heartbeat.beat()
        network.train()

    def _save(self) -> None:
        self._journal.sync()  # so that metrics.csv is never behind a checkpoint
        state = with_steps_recorded(self.state, self.config, self._dataset.record)
        if self._schedule.is_milestone(state):
            state = replace(state, milestones=sorted({*state.milestones, state.step}))
        steps = sorted({*state.recent_checkpoints, state.step})
        self.state = replace(state, recent_checkpoints=steps[-self.config.training.keep_checkpoints :])
        self._checkpoints.save(self.gan, self.state)
        self._heartbeat.beat()
        self._note_saved()

    def _note_saved(self) -> None:
        self._saved_step = self.state.step
        self._saved_at = time.monotonic()

    def _stop(self, finished: bool) -> None:
        self._checkpoints.wait()
        self._ranks.barrier()  # no rank leaves before the checkpoint is on disk
        if not finished:
            raise StoppedError(
                f"Training was interrupted and saved at step {self.state.step:,}. Run it again to resume."
            )
        self._finished = True

    def _roll_back(self, fault: Fault) -> None:
        """Go on from the last checkpoint before the fault, with other examples."""
        failed = self.state
        staying = self._guards.plan_rollback(failed, fault)
        checkpoint = self._checkpoints.go_back_to(staying[-1] if staying else None)
        del self.gan, self._stepper  # a GPU may not hold two
        self.trainer.optimizers = []
        self._restore(checkpoint)
        self.trainer.optimizers = self.configure_optimizers()
        self.state = self._guards.count_rollback(failed, self.state, staying)
        self._stepper = self._new_stepper()
        log.warning("Rolled back from step %d to step %d, because %s.", failed.step, self.state.step, fault.reason)
        self._heartbeat.send(rollback={"from_step": failed.step, "to_step": self.state.step, "reason": fault.reason})
        self._save()

    def _restore(self, start: Start) -> None:
        """Take the networks and the state from `start`, and forget the metrics of any later steps."""
        device = self.trainer.strategy.root_device
        self.gan, state = restore(start, self.workdir, self.config, self._schedule, device, self._ranks.is_first)
        best_is_gone = state.best_step is None or not self.workdir.checkpoint(state.best_step).exists()
        if state.validation_set != self._validator.identity:
            state = replace(state, initial_loss=None)
        if self._ranks.broadcast(best_is_gone or state.validation_set != self._validator.identity):
            state = replace(state, validation_set=self._validator.identity, best_step=None, best_loss=None)
        state = with_plan_taken(state, self._schedule.shares)
        self.state = replace(state, decisions_known=len(self._checkpoints.decisions))
        self._journal.rewind(state.step if start else -1)
        self._note_saved()

    def _new_stepper(self) -> Stepper:
        return Stepper(
            self.gan, self.config, self._schedule, self._prefetcher, self._ranks, self._heartbeat, self.state.seconds
        )

    def _announce_start(self, device: str) -> None:
        state = self.state
        self._heartbeat.send(resumed_at=state.step)
        verb = f"Resuming from step {state.step:,}" if state.step else "Training"
        log.info("%s: %s on %d x %s.", verb, self.config.model.preset, self._ranks.count, device)
        if state.config:
            tell_changes(f"Changed since step {state.step:,}:", state.config, stored_settings(self.config))
        self._schedule.tell_learning_rate(state)

    def close_loggers(self, failed: bool) -> None:
        self._heartbeat.beat(self.config.guards.startup_seconds)
        self._loggers.close(failed)

    def log(self, name: str, value: Any, *args: Any, **kwargs: Any) -> None:
        """For callbacks: send a value to the loggers, at this step. Lightning's options for it have no effect."""
        number = float(value)
        self.trainer.callback_metrics[name] = torch.tensor(number)
        self._loggers.metrics(self.state.step, {name: number})

    # What Lightning needs besides.

    def train_dataloader(self) -> Iterator[int]:
        """Lightning only counts the turns of the loop. The batches come from the prefetcher."""
        return itertools.count()

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [optimizer.adam for optimizer in self.gan.optimizers.values()]

    def on_train_start(self) -> None:
        self._heartbeat.catch_stop_signals()  # in place of Lightning's handler, which saves nothing and exits with 0

    def on_train_batch_start(self, batch: object, batch_idx: int) -> int | None:
        return -1 if self._finished else None  # -1 ends Lightning's one epoch
