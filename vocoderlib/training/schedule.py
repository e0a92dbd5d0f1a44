"""How long a run trains, when it validates, and at what learning rate. Nothing here imports torch.

The budget is what `training.max_epochs` and `training.max_minutes` allow. A refresh is the further steps that a run
takes when its training audio has changed.
"""

import logging
import math
from dataclasses import replace
from functools import cached_property

from vocoderlib.config.settings import Config
from vocoderlib.data.shares import planned_shares, planned_steps, steps_per_epoch
from vocoderlib.records.dataset import DatasetRecord
from vocoderlib.records.train_state import TrainState
from vocoderlib.utils.files import fingerprint

log = logging.getLogger(__name__)
_REFRESH_WARMUP_SHARE = 0.05
_USELESS_RATE_SHARE = 1e-3


class Schedule:
    def __init__(self, config: Config, dataset: DatasetRecord) -> None:
        self._config = config
        self._dataset = dataset
        self.epoch_steps = steps_per_epoch(config, dataset)
        self.max_steps = planned_steps(config, dataset)
        self.max_seconds = 60 * config.training.max_minutes if config.training.max_minutes else None
        training = config.training
        # A callback's stop is recorded with this digest, so that it lapses when one of these settings changes.
        self._stop_settings = fingerprint(training.callbacks, training.max_epochs, training.max_minutes)

    @cached_property
    def shares(self) -> dict[str, float]:
        return planned_shares(self._config, self._dataset)

    def take_dataset(self, state: TrainState) -> TrainState:
        """Move a run on to this dataset. New training audio starts a refresh, whatever is left of the budget."""
        if not self._dataset.has_same_training_audio(state.dataset_version):
            state = replace(state, validations_since_best=0, stopped_under="")
            if state.step:
                further = self._config.refresh.steps or max(self.epoch_steps, self._budget_steps(state) // 10)
                state = replace(state, refresh_start=state.step, refresh_end=state.step + further)
        if state.dataset_version != self._dataset.version:
            state = replace(state, dataset_version=self._dataset.version, next_example=0)
        return state

    def _budget_steps(self, state: TrainState) -> int:
        """The budget in steps. It leaves out earlier refreshes, or each refresh would be longer than the last."""
        if not self.max_seconds or state.seconds < self.max_seconds:
            return self.max_steps or state.step
        return state.steps_in_budget or round(state.step * self.max_seconds / state.seconds)

    def _share_of_time(self, state: TrainState) -> float:
        return state.seconds / self.max_seconds if self.max_seconds else 0

    def budget_is_spent(self, state: TrainState) -> bool:
        return state.step >= (self.max_steps or math.inf) or self._share_of_time(state) >= 1

    def is_done(self, state: TrainState) -> bool:
        """Whether no step is left to take."""
        if not state.step or not self._dataset.has_same_training_audio(state.dataset_version):
            return False
        if state.stopped_under == self._stop_settings:
            return True
        if state.step < state.refresh_end:
            return False
        patience = self._config.training.early_stopping_epochs or math.inf
        return self.budget_is_spent(state) or state.validations_since_best >= patience

    def early_end(self, state: TrainState) -> str | None:
        """For a run that is done: why it ended before its budget did, if it did."""
        if state.stopped_under:
            return "as a callback asked"
        if self.budget_is_spent(state):
            return None
        return f"as the mel error was lowest at step {state.best_step or 0:,}"

    def end_here(self, state: TrainState) -> TrainState:
        """Make this step the last, as a callback has asked. New audio, callbacks or budget take the run further."""
        return replace(state, stopped_under=self._stop_settings)

    def validation_is_due(self, state: TrainState) -> bool:
        """Once before the first step, after each epoch, and after the last step."""
        at_an_end = state.step % self.epoch_steps == 0 or self.is_done(state)
        return at_an_end and state.validated_step != state.step

    def is_milestone(self, state: TrainState) -> bool:
        interval = self._config.training.keep_every_steps
        return bool(interval and state.step and state.step % interval == 0)

    def samples_are_due(self, state: TrainState) -> bool:
        """Whether audio is written after this validation."""
        if not state.step:
            return False
        epoch = self.epoch(state)
        settings = self._config.logging
        return epoch in settings.log_epochs or epoch % settings.epoch_frequency == 0 or self.is_done(state)

    def last_step(self, state: TrainState) -> int | None:
        """The step that the run will end at. Under a budget of time, an estimate."""
        by_time = round(state.step * self.max_seconds / state.seconds) if self.max_seconds and state.step else None
        limits = [limit for limit in (self.max_steps, by_time) if limit]
        return max(min(limits), state.refresh_end, state.step) if limits else None

    def epoch(self, state: TrainState) -> int:
        """The epoch of the last step taken, counted from 1."""
        return math.ceil(state.step / self.epoch_steps)

    def _uses_refresh_rate(self, state: TrainState) -> bool:
        """Whether the steps since the last new data take their rate from `refresh`, and not from the schedule."""
        in_a_refresh = state.refresh_end > 0 and state.refresh_start <= state.step <= state.refresh_end
        ends_past_the_budget = self.budget_is_spent(state) or state.refresh_end > (self.max_steps or math.inf)
        return in_a_refresh and ends_past_the_budget

    def learning_rate(self, state: TrainState) -> float:
        """For the next step. Exponential decay is per step; the cosine and a refresh stretch with their lengths."""
        if state.step < state.refresh_end and self._uses_refresh_rate(state):
            return self._refresh_rate(state)
        peak = self._config.model.optimizer.lr
        schedule = self._config.model.schedule
        if state.step < schedule.warmup_steps:
            return peak * (state.step + 1) / schedule.warmup_steps
        since_warmup = state.step - schedule.warmup_steps
        if schedule.kind == "cosine":
            share_of_steps = since_warmup / max((self.max_steps or math.inf) - schedule.warmup_steps, 1)
            share = max(share_of_steps, self._share_of_time(state))
            return schedule.final_lr + (peak - schedule.final_lr) * _cosine(share)
        if schedule.kind == "exponential":
            return peak * schedule.decay_per_step**since_warmup
        return peak

    @property
    def _refresh_peak(self) -> float:
        return self._config.refresh.lr_share * self._config.model.optimizer.lr

    def _refresh_rate(self, state: TrainState) -> float:
        length = state.refresh_end - state.refresh_start
        taken = state.step - state.refresh_start
        warmup = min(1, (taken + 1) / (_REFRESH_WARMUP_SHARE * length))
        return self._refresh_peak * warmup * _cosine(taken / length)

    def tell_learning_rate(self, state: TrainState) -> None:
        """Say, as training starts, how the rate will go."""
        if self.is_done(state):
            return
        if state.step < state.refresh_end and self._uses_refresh_rate(state):
            last_step = f"{state.refresh_end:,}"
            log.info("New audio: training on to step %s, at a rate of up to %.2g.", last_step, self._refresh_peak)
        elif self.max_steps:
            last_rate = self.learning_rate(replace(state, step=self.max_steps - 1))
            log.info("The learning rate goes from %.2g to %.2g.", self.learning_rate(state), last_rate)
            self._warn_if_useless(last_rate, "will decay")

    def warn_of_decayed_rate(self, state: TrainState) -> None:
        if not self._uses_refresh_rate(state):
            self._warn_if_useless(self.learning_rate(state), "has decayed")

    def _warn_if_useless(self, rate: float, verb: str) -> None:
        recipe = self._config.model
        if recipe.schedule.kind == "exponential" and rate < _USELESS_RATE_SHARE * recipe.optimizer.lr:
            log.warning(
                "The learning rate %s to %.2g, which teaches nothing. `decay_per_step` is per step, not per epoch.",
                verb,
                rate,
            )


def _cosine(share: float) -> float:
    return (1 + math.cos(math.pi * min(share, 1))) / 2
