"""What a work folder says of its run. Nothing here imports torch, so a finished run is told at once."""

import logging
from typing import Any

from vocoderlib.config.loading import differences
from vocoderlib.config.settings import Config
from vocoderlib.errors import ConfigError
from vocoderlib.model_io.decisions import read_releases
from vocoderlib.records.train_state import TrainState
from vocoderlib.training.schedule import Schedule
from vocoderlib.utils.files import read_json
from vocoderlib.utils.locations import signature
from vocoderlib.workdir import Workdir, stored_settings

log = logging.getLogger(__name__)


def is_finished(workdir: Workdir) -> bool:
    """Whether the last step is validated, and exported or on disk.

    A checkpoint that has been touched is for the trainer to judge.
    """
    state = workdir.train_state()
    if state.validated_step != state.step:
        return False
    if not Schedule(workdir.config(), workdir.prepared_dataset()).is_done(state):
        return False
    if read_releases(workdir).decision_on(state.identity):
        return True
    checkpoint = workdir.checkpoint(state.step)
    return checkpoint.exists() and signature(str(checkpoint))[1] == read_json(workdir.latest_file).get("signature")


def refuse_changed_model(saved: dict[str, Any], config: Config) -> None:
    if changes := differences(saved, config.model.structure(), "model"):
        raise ConfigError(
            f"The weights in {config.workdir} are of another model:\n  " + "\n  ".join(changes) + "\n"
            "Undo the change to resume, or set a new `workdir` to start afresh."
        )


def check_resumable(workdir: Workdir, config: Config) -> None:
    if workdir.checkpoint_steps() and (saved := read_json(workdir.latest_file).get("structure")):
        refuse_changed_model(saved, config)
    elif workdir.has_weights() and (kept := read_releases(workdir).kept):
        refuse_changed_model(kept.structure, config)


def archive_checkpoints(workdir: Workdir, state: TrainState, after_step: int, model_name: str) -> None:
    """Move the last checkpoint and the milestones of a held-back model beside it. Its steps will be taken again."""
    steps = {state.step, *state.milestones}.intersection(workdir.checkpoint_steps())
    with (
        workdir.create_writer(workdir.checkpoints) as source,
        workdir.create_writer(workdir.models / model_name) as target,
    ):
        for step in sorted(step for step in steps if step > after_step):
            source.move(name := workdir.checkpoint(step).name, target, name)


def restart_after_rejection(workdir: Workdir, config: Config) -> None:
    """If the first model was held back, and the settings or the data have changed since, discard its training state.

    Training never goes on from rejected weights. With nothing changed it would only end in the same way.
    """
    releases, state = read_releases(workdir), workdir.train_state()
    if releases.kept or not (decision := releases.decision_on(state.identity)):
        return
    if stored_settings(config) == state.config and workdir.prepared_dataset().version == state.dataset_version:
        return
    log.info("%s was held back, so training starts again from step 0.", decision.name)
    archive_checkpoints(workdir, state, 0, decision.name)
    with workdir.create_writer(workdir.checkpoints) as writer:
        for step in workdir.checkpoint_steps():
            writer.remove(workdir.checkpoint(step).name)
    workdir.latest_file.unlink(missing_ok=True)
    releases.last_progress = None
    releases.save(workdir)
