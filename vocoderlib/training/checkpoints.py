"""Saving, pruning and finding checkpoints. Only the first rank writes."""

import io
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from vocoderlib.config.settings import Config
from vocoderlib.errors import DataError
from vocoderlib.model_io.decisions import KeptModel, read_releases
from vocoderlib.model_io.torch_file import DamagedCheckpointError, read_tensors
from vocoderlib.outputs.writer import OutputWriter
from vocoderlib.records.train_state import Export, TrainState
from vocoderlib.training.gan import Gan
from vocoderlib.training.ranks import Ranks
from vocoderlib.training.saved_run import archive_checkpoints
from vocoderlib.training.schedule import Schedule
from vocoderlib.utils.files import FORMAT_VERSION, remove_partial_files, write_json
from vocoderlib.utils.locations import signature
from vocoderlib.workdir import CHECKPOINT_STEMS, Workdir

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    state: TrainState
    content: dict[str, Any]
    """The rest of the file: the `recipe`, its `structure`, and the tensors of the networks and optimisers."""


class Checkpoints:
    def __init__(self, workdir: Workdir, config: Config, ranks: Ranks, when_saved: Callable[[], None]) -> None:
        self._workdir = workdir
        self._config = config
        self._ranks = ranks
        self._when_saved = when_saved
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        releases = read_releases(workdir)
        self.decisions = releases.decisions
        self._kept = releases.kept
        if ranks.is_first:
            remove_partial_files(workdir.checkpoints)
            paths = set(workdir.checkpoints.glob(f"{CHECKPOINT_STEMS}.ckpt"))
            for path in sorted(paths - set(map(workdir.checkpoint, workdir.checkpoint_steps()))):
                log.warning("%s is not a checkpoint that this run saved, so it is neither used nor deleted.", path)

    def save(self, gan: Gan, state: TrainState) -> None:
        """Take a copy now, and write it while training goes on."""
        if not self._ranks.is_first:
            return
        self.wait()
        tensors = _copied_to_cpu(gan.saved())
        torch.get_device_module(gan.device).synchronize()
        self._writing = self._writer.submit(self._write, state, tensors)

    def _write(self, state: TrainState, tensors: dict[str, Any]) -> None:
        recipe = self._config.model
        content = {
            "format_version": FORMAT_VERSION,
            "progress": state.to_json(),
            "recipe": recipe.model_dump(mode="json"),
            "structure": recipe.structure(),
            **tensors,
        }
        buffer = io.BytesIO()
        torch.save(content, buffer)  # straight to a file, it would hide a full disk behind an error of its own
        with self._create_writer() as writer, writer.open(self._workdir.checkpoint(state.step).name) as file:
            file.write(buffer.getbuffer())
        self._mark_as_latest(state)
        if state.config:
            self._workdir.write_json(self._workdir.config_file, state.config)
        self._prune(state)
        self._when_saved()

    def _mark_as_latest(self, state: TrainState) -> None:
        """Copy what is needed of a checkpoint to JSON, which can be read without torch."""
        _, mark = signature(str(self._workdir.checkpoint(state.step)))
        progress = state.to_json()
        latest = {"signature": mark, "structure": self._config.model.structure(), "progress": progress}
        write_json(self._workdir.latest_file, latest)
        if state.phases:
            self._workdir.write_json(self._workdir.history_file, {"phases": progress["phases"]})

    def _prune(self, state: TrainState) -> None:
        """Leave the newest few, the best, the milestones, and that of the kept model."""
        spared = {state.best_step, self._kept.step if self._kept else None, *state.milestones}
        with self._create_writer() as writer:
            for step in self._workdir.checkpoint_steps()[: -self._config.training.keep_checkpoints]:
                if step not in spared:
                    writer.remove(self._workdir.checkpoint(step).name)

    def _create_writer(self) -> OutputWriter:
        return self._workdir.create_writer(self._workdir.checkpoints)

    def wait(self) -> None:
        """Wait for the last write, and raise whatever it met."""
        if self._writing:
            self._writing.result()

    def raise_if_failed(self) -> None:
        if self._writing and self._writing.done():
            self._writing.result()

    def go_back_to(self, step: int | None) -> Checkpoint | None:
        """The newest sound checkpoint up to `step` (None for no limit), on every rank. Later ones are deleted."""
        self.wait()
        return self._on_every_rank(self._newest_sound(step) if self._ranks.is_first else None)

    def starting_point(self, schedule: Schedule) -> Checkpoint | KeptModel | None:
        """A checkpoint; or the kept model, where none leads to it. Training never goes on from rejected weights."""
        found = self._checkpoint_to_resume(schedule) if self._ranks.is_first else None
        return self._on_every_rank(found) or self._kept

    def _on_every_rank(self, found: Checkpoint | None) -> Checkpoint | None:
        """The other ranks read the checkpoint that the first has found and verified."""
        step = self._ranks.broadcast(found.state.step if found else -1)
        if step < 0:
            return None
        found = found or self._read(step, verify=False)
        if self._kept and found.state.identity == self._kept.identity:
            # Make it the earliest target of a rollback. Pin its identity, which rests on `seconds`: a rollback saves it
            # again with more of them.
            state = replace(found.state, recent_checkpoints=[step], exported_as=Export(step, self._kept.identity))
            return replace(found, state=state)
        return found

    def _checkpoint_to_resume(self, schedule: Schedule) -> Checkpoint | None:
        newest = self._newest_sound()
        kept = self._kept
        if not (newest and kept):
            return newest
        state = newest.state
        if state.decisions_known >= len(self.decisions):  # it was trained since the last decision
            return newest
        if self.decisions[-1].promoted:
            leads_to_kept = state.step >= kept.step or state.step in kept.progress.recent_checkpoints
            return newest if leads_to_kept else None
        if schedule.is_done(state):
            return newest
        log.info("%s was held back, so training goes on from %s.", self.decisions[-1].name, kept.name)
        archive_checkpoints(self._workdir, state, kept.step, self.decisions[-1].name)
        if kept.progress.config:
            self._workdir.write_json(self._workdir.config_file, kept.progress.config)
        found = self._newest_sound(up_to=kept.step)
        return found if found and found.state.identity == kept.identity else None

    def _read(self, step: int, verify: bool = True) -> Checkpoint:
        path = self._workdir.checkpoint(step)
        content = read_tensors(path, path, verify)
        return Checkpoint(TrainState.from_json(content.pop("progress")), content)

    def _newest_sound(self, up_to: int | None = None) -> Checkpoint | None:
        """Later checkpoints are deleted, or set aside if they are damaged."""
        steps = [step for step in self._workdir.checkpoint_steps() if up_to is None or step <= up_to]
        found = None
        damage: dict[int, DamagedCheckpointError] = {}
        for step in reversed(steps):
            try:
                found = self._read(step)
                break
            except DamagedCheckpointError as error:
                damage[step] = error
        kept_step = self._kept.step if self._kept else 0  # up to there, nothing is lost
        if not found and max(damage, default=0) > kept_step:
            raise DataError(
                f"No checkpoint can be read: {' '.join(map(str, damage.values()))} "
                f"Restore one from a backup, or delete {self._workdir.checkpoints} to go on without them."
            )
        self._discard_after(found.state.step if found else -1, damage)
        if found and found.content["structure"] == self._config.model.structure():
            self._mark_as_latest(found.state)
        return found

    def _discard_after(self, last_step: int, damage: dict[int, DamagedCheckpointError]) -> None:
        with self._create_writer() as writer:
            for step in self._workdir.checkpoint_steps():
                path = self._workdir.checkpoint(step)
                if step in damage:
                    log.warning("%s Falling back to step %d.", damage[step], max(last_step, 0))
                    writer.move(path.name, writer, path.with_suffix(".damaged").name)
                elif step > last_step:
                    writer.remove(path.name)


def _copied_to_cpu(saved: Any) -> Any:
    """Copy each tensor in nested dicts and lists. The copies are whole once the device has been synchronised."""
    if isinstance(saved, Tensor):
        return saved.to("cpu", non_blocking=True, copy=True)
    if isinstance(saved, dict):
        return type(saved)((key, _copied_to_cpu(value)) for key, value in saved.items())
    if isinstance(saved, list):
        return [_copied_to_cpu(value) for value in saved]
    return saved
