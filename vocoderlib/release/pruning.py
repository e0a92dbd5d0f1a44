"""What a work folder holds that it can do without."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vocoderlib.errors import VocoderError
from vocoderlib.model_io.decisions import read_releases
from vocoderlib.utils.files import PARTIAL_FILES, remove_partial_files
from vocoderlib.workdir import WEIGHTS, Workdir


class Spare(NamedTuple):
    """Files of one kind."""

    what: str
    paths: list[Path]
    option: str | None = None
    """For files that may still be wanted: the option that frees them too."""

    @property
    def size(self) -> int:
        size = 0
        for path in self.paths:
            with suppress(FileNotFoundError):  # a run may be going on
                size += path.stat().st_size
        return size


def spare_files(workdir: Workdir) -> list[Spare]:
    """Never the kept model, its checkpoint, or one that training may resume from or roll back to."""
    state, releases = workdir.train_state(), read_releases(workdir)
    steps = workdir.checkpoint_steps()
    if steps and state.step < steps[-1]:
        raise VocoderError(
            f"{workdir.latest_file} is missing or behind, so milestones cannot be told from other checkpoints. "
            "Resume the run, which writes it again. Nothing was deleted."
        )
    needed = {state.step, *steps[-1:]}
    if releases.kept:
        needed.add(releases.kept.step)
    if not releases.decision_on(state.identity):  # after one, no rollback goes behind the kept model
        needed.update(state.recent_checkpoints)
    chosen = {*state.milestones, state.best_step}

    unneeded = [step for step in steps if step not in needed]
    older = [workdir.checkpoint(step) for step in unneeded if step not in chosen]
    milestones = [workdir.checkpoint(step) for step in unneeded if step in chosen]
    recorded = workdir.create_writer(workdir.checkpoints).list_files()
    broken = [workdir.checkpoints / name for name in recorded if name.endswith(".damaged")]
    broken += workdir.checkpoints.glob(PARTIAL_FILES)
    weights: list[Path] = []
    held_back: list[Path] = []
    for name in {decision.name for decision in releases.decisions} - releases.list_reference_models():
        paths = sorted(
            workdir.models / name / file for file in workdir.create_writer(workdir.models / name).list_files()
        )
        weights += [path for path in paths if path.name == WEIGHTS]
        for path in (path for path in paths if path.suffix == ".ckpt"):
            (held_back if int(path.stem[5:]) == _parse_step(name) else milestones).append(path)
    spares = [
        Spare("older checkpoints", older),
        Spare("last checkpoints of held-back models", sorted(held_back)),
        Spare("damaged or half-written checkpoints", broken),
        Spare("milestones and the best checkpoint", sorted(set(milestones)), "--milestones"),
        Spare("weights of earlier and held-back models", sorted(set(weights)), "--models"),
    ]
    return [spare for spare in spares if spare.paths]


def _parse_step(model_name: str) -> int:
    return int(model_name.split("-")[1].removeprefix("step"))


def delete_prunable_files(workdir: Workdir, spares: list[Spare]) -> None:
    """A file that has been changed since a run wrote it stays. The caller holds the work directory."""
    remove_partial_files(workdir.checkpoints)
    for path in (path for spare in spares for path in spare.paths):
        with workdir.create_writer(path.parent) as writer:
            writer.remove(path.name)
