"""What the host makes of each step's metrics: counting skips, recording bad batches, and calling for a rollback."""

import json
import logging
import math
from dataclasses import dataclass, replace

from vocoderlib.config.settings import Config
from vocoderlib.data.examples import Examples
from vocoderlib.errors import DivergedError
from vocoderlib.records.train_state import TrainState
from vocoderlib.training.metrics_file import Row
from vocoderlib.workdir import Workdir

log = logging.getLogger(__name__)
_RECENT_STEPS = 100
_COLLAPSE_FACTOR = 3.0
_LOSSES = {"generator": "g_loss", "discriminator": "d_loss"}


@dataclass(frozen=True)
class Fault:
    """A reason to roll back."""

    reason: str
    first_bad_step: int


class Guards:
    def __init__(self, workdir: Workdir, config: Config, is_first_rank: bool) -> None:
        self._workdir = workdir
        self._config = config
        self._is_first_rank = is_first_rank
        self._last_cause = ""
        self._last_rollback_target: int | None = None

    def count_skips(self, state: TrainState, rows: list[Row], examples: Examples) -> TrainState:
        """Add to `state` the updates that were skipped in its last steps, whose metrics are `rows`."""
        bad_steps = list(state.recent_bad_steps)
        skipped_updates = state.skipped_updates
        for row in rows:
            if networks := _skipped_networks(row):
                self._report_skip(state, row, networks, examples)
                bad_steps.append(int(row["step"]))
                skipped_updates += len(networks)
        recent_bad_steps = [step for step in bad_steps if step > state.step - _RECENT_STEPS]
        return replace(state, recent_bad_steps=recent_bad_steps, skipped_updates=skipped_updates)

    def _report_skip(self, state: TrainState, row: Row, networks: list[str], examples: Examples) -> None:
        step = int(row["step"])
        broken = [name for name, value in row.items() if "_loss" in name and not math.isfinite(value)]
        losses = f"nor were {', '.join(broken)}" if broken else "though the losses were"
        self._last_cause = f"the gradient of the {' and the '.join(networks)} was not finite at step {step}, {losses}"
        if self._is_first_rank:
            self._record_bad_batch(state, step, networks, examples)
        if not self._config.guards.skip_nonfinite:
            raise DivergedError(
                f"Training stopped because {self._last_cause}, and `guards.skip_nonfinite` is off. {self._advice()}"
            )
        log.warning("Skipped an update: %s.", self._last_cause)

    def _record_bad_batch(self, state: TrainState, step: int, networks: list[str], examples: Examples) -> None:
        """Enough for `vocoder bad-batch` to draw the batch again."""
        batch_size = self._config.total_batch
        steps_back = state.step - step + 1
        first_example = state.next_example - steps_back * batch_size
        record = {
            "step": step,
            "skipped": networks,
            "dataset_version": state.dataset_version,
            "rollbacks": state.rollbacks,
            "first_example": first_example,
            "clips": examples.describe(first_example, batch_size),
        }
        with self._workdir.bad_steps.open("a") as file:
            print(json.dumps(record), file=file)

    def persistent_skips(self, state: TrainState) -> Fault | None:
        bad_steps = state.recent_bad_steps
        if len(bad_steps) < self._config.guards.skips_before_rollback:
            return None
        return Fault(f"{len(bad_steps)} of the last {_RECENT_STEPS} steps were skipped", bad_steps[0])

    def plan_rollback(self, state: TrainState, fault: Fault) -> list[int]:
        """The recent checkpoints that stay. Training goes back to the last of them, or to its start if there are none.

        Raises DivergedError once `guards.max_rollbacks` is used up.
        """
        if state.rollbacks >= self._config.guards.max_rollbacks:
            cause = f" Last, {self._last_cause}." if self._last_cause else ""
            raise DivergedError(
                f"Training diverged at step {state.step}: {fault.reason}, and {state.rollbacks} rollbacks "
                f"(`guards.max_rollbacks`) did not help.{cause} {self._advice()}"
            )
        # Only recent checkpoints count: the best may be weeks old, and the fault need not lie in the weights.
        recent = [step for step in state.recent_checkpoints if self._workdir.checkpoint(step).exists()]
        staying = [step for step in recent if step < fault.first_bad_step] or recent[:1]
        if len(staying) > 1 and staying[-1] == self._last_rollback_target:  # it led straight to trouble again
            staying.pop()
        return staying

    def count_rollback(self, failed: TrainState, restored: TrainState, staying: list[int]) -> TrainState:
        """The state to go on with: the checkpoint's, but for the counts and the time, which a rollback never undoes."""
        self._last_rollback_target = restored.step
        return replace(
            restored,
            rollbacks=failed.rollbacks + 1,  # this also changes the examples and the noise of the steps to come
            skipped_updates=failed.skipped_updates,
            seconds=failed.seconds,
            recent_bad_steps=[],
            recent_checkpoints=staying,
        )

    def _advice(self) -> str:
        return (
            "Lower `model.optimizer.lr`, set `model.optimizer.clip_generator`, or use `training.precision: float32`, "
            f"and run again to resume. `vocoder bad-batch {self._workdir.root}` writes a skipped batch as audio."
        )


def _skipped_networks(row: Row) -> list[str]:
    networks = []
    for network, loss in _LOSSES.items():
        if not row.get(f"skipped_{network}"):
            continue
        # In fp16, an overflow under a finite loss is only the scaler finding its level.
        is_scaler_overflow = row.get(f"loss_scale_{network}", 1) > 1 and math.isfinite(row[loss])
        if not is_scaler_overflow:
            networks.append(network)
    return networks


def track_best(state: TrainState, loss: float) -> TrainState:
    """Compare the validation loss of `state`'s step with the best so far, and warn if it is far worse.

    Step 0 has no checkpoint, so it is never the best step. Its loss still counts for the warning.
    """
    if state.step == 0:
        return replace(state, initial_loss=loss)
    candidates = ((state.best_loss, state.best_step), (state.initial_loss, 0))
    lowest = min(((value, step) for value, step in candidates if value is not None), default=None)
    if lowest and (math.isnan(loss) or loss > _COLLAPSE_FACTOR * lowest[0]):
        checkpoint = ", whose checkpoint is kept" if lowest[1] else ""
        log.warning("Validation has collapsed: %.3f, against %.3f at step %s%s.", loss, *lowest, checkpoint)
    if loss < (math.inf if state.best_loss is None else state.best_loss):
        return replace(state, best_step=state.step, best_loss=loss, validations_since_best=0)
    return replace(state, validations_since_best=state.validations_since_best + 1)
