"""The inner loop: GAN steps are taken in bursts of about a second.

Reading a loss makes the host wait for the GPU. So a burst leaves its metrics on the device, and reads them all at its
end.
"""

import time
from contextlib import nullcontext
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vocoderlib.config.settings import Config
from vocoderlib.data.batch import Batch
from vocoderlib.records.train_state import TrainState
from vocoderlib.training.compiling import compile_networks, compiles, giving_up_on_failure
from vocoderlib.training.devices import replays_graphs, seed_step
from vocoderlib.training.gan import Gan, StepPlan, plan_step
from vocoderlib.training.graphs import GraphedStep
from vocoderlib.training.metrics_file import Row
from vocoderlib.training.prefetcher import Prefetcher
from vocoderlib.training.ranks import Ranks
from vocoderlib.training.schedule import Schedule
from vocoderlib.training.supervision import Supervision
from vocoderlib.utils.files import fingerprint

_BURST_SECONDS = 1.0
_COMPILING_PATIENCE = 4


@dataclass(frozen=True)
class Burst:
    """What came of a burst. The flags are the same on every rank."""

    rows: list[Row]
    """Each step's metrics, as means over the ranks."""
    interrupted: bool = False
    """A signal has asked some rank to stop."""
    save_due: bool = False
    """`training.checkpoint_minutes` have passed, or the step is a milestone."""


class Stepper:
    """Takes the steps of one Gan. A rollback makes a new one of each."""

    def __init__(
        self,
        gan: Gan,
        config: Config,
        schedule: Schedule,
        prefetcher: Prefetcher,
        ranks: Ranks,
        heartbeat: Supervision,
        seconds_trained: float,
    ) -> None:
        self._gan = gan
        self._config = config
        self._schedule = schedule
        self._prefetcher = prefetcher
        self._ranks = ranks
        self._heartbeat = heartbeat
        self._compiles = compiles(config, gan, schedule)
        if self._compiles:
            compile_networks(gan)
        self._gan_step = GraphedStep(gan) if replays_graphs(config, gan) else gan.step
        self._plans_seen: set[StepPlan] = set()
        self._clock_zero = time.monotonic() - seconds_trained

    def take_burst(self, state: TrainState, save_at: float) -> tuple[TrainState, Burst]:
        """Take steps for a second, or until a validation, a stop or the checkpoint of time `save_at` is due."""
        began = time.monotonic()
        rows: list[Row] = []
        on_device: list[tuple[list[str], Tensor]] = []
        while True:
            asked_at = time.monotonic()
            batch, examples_by_corpus = self._prefetcher.take(state.next_example, state.rollbacks)
            data_wait = time.monotonic() - asked_at
            learning_rate = self._schedule.learning_rate(state)
            metrics = self._prepare_and_step(state, batch, learning_rate)
            on_device.append((list(metrics), torch.stack([value.float() for value in metrics.values()])))

            # Clocks and signals differ between ranks, so they vote.
            now = time.monotonic()
            signalled = not self._heartbeat.beat(self._config.guards.stall_seconds)
            seconds, interrupted, save_due, time_is_up = self._ranks.all_reduce_max(
                now - self._clock_zero, signalled, now > save_at, now - began > _BURST_SECONDS
            )
            state = self._after_step(state, examples_by_corpus, seconds)
            epoch = self._schedule.epoch(state)
            rows.append({"step": state.step, "lr": learning_rate, "data_wait_seconds": data_wait, "epoch": epoch})
            save_due = save_due or self._schedule.is_milestone(state)
            if interrupted or save_due or time_is_up or self._schedule.validation_is_due(state):
                break
            if not self._config.guards.skip_nonfinite:  # a bad step must be seen before another is taken
                break

        means = self._read_means(on_device)
        speed = {"steps_per_second": len(rows) / (time.monotonic() - began)}
        rows = [row | step_means | speed for row, step_means in zip(rows, means, strict=True)]
        return state, Burst(rows, bool(interrupted), bool(save_due))

    def _prepare_and_step(self, state: TrainState, batch: Batch, learning_rate: float) -> dict[str, Tensor]:
        config = self._config
        seed = int(fingerprint(config.seed, state.step, state.rollbacks, self._ranks.rank), 16)
        seed_step(self._gan.device, seed)
        self._gan.set_learning_rate(learning_rate)
        plan = plan_step(config.model, state.step, state.catch_up_steps)
        is_new = plan not in self._plans_seen
        if is_new:  # a new kind of step is tuned, and perhaps compiled, which takes long
            self._plans_seen.add(plan)
            self._heartbeat.beat(config.guards.startup_seconds * (_COMPILING_PATIENCE if self._compiles else 1))
        with giving_up_on_failure(config) if is_new and self._compiles else nullcontext():
            metrics = self._gan_step(batch.to(self._gan.device), plan)
        self._gan.update_average(state.step)
        return metrics

    def _after_step(self, state: TrainState, examples_by_corpus: dict[str, int], seconds: float) -> TrainState:
        examples = dict(state.examples)
        for corpus, count in examples_by_corpus.items():
            examples[corpus] = examples.get(corpus, 0) + count
        step = state.step + 1
        return replace(
            state,
            step=step,
            seconds=seconds,
            next_example=state.next_example + self._config.total_batch,
            examples=examples,
            steps_in_budget=state.steps_in_budget if self._schedule.budget_is_spent(state) else step,
            stopped_under="",
        )

    def _read_means(self, on_device: list[tuple[list[str], Tensor]]) -> list[Row]:
        """Bring every step's named values to the host in one copy, and average them over the ranks."""
        totals = self._ranks.all_reduce_sum(torch.cat([values for _, values in on_device]))
        means = iter((totals / self._ranks.count).tolist())
        return [{name: next(means) for name in names} for names, _ in on_device]
