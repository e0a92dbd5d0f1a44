"""How a run that did not fail has ended: the name of its state in Prefect, and one sentence."""

import logging
import math
from typing import Literal, NamedTuple

from vocoderlib.errors import ConfigError
from vocoderlib.model_io.decisions import Decision, read_releases
from vocoderlib.training.saved_run import is_finished
from vocoderlib.training.schedule import Schedule
from vocoderlib.utils.text import length_text
from vocoderlib.workdir import State, Workdir

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    name: Literal["Prepared", "Promoted", "HeldBack", "NothingNew"]
    sentence: str
    folder_state: State = "finished"


def prepared(workdir: Workdir) -> Outcome:
    dataset = workdir.prepared_dataset()
    extents = dataset.extents("train").values()
    clips, seconds = sum(extent.clips for extent in extents), sum(extent.seconds for extent in extents)
    sentence = f"Dataset version {dataset.version} is ready, with {clips:,} clips ({length_text(seconds)}) to train on."
    return Outcome("Prepared", sentence, "finished" if is_finished(workdir) else "prepared")


def decided(workdir: Workdir, decision: Decision) -> Outcome:
    state = workdir.train_state()
    early_end = Schedule(workdir.config(), workdir.prepared_dataset()).early_end(state)
    trained = f"Stopped early at step {state.step:,}, {early_end}," if early_end else f"Trained to step {state.step:,}"
    if decision.promoted:
        return Outcome("Promoted", f"{trained} and promoted {decision.name}: {decision.reason}.")
    return Outcome("HeldBack", f"{trained} and held {decision.name} back, so {_kept(workdir)}: {decision.reason}.")


def nothing_new(workdir: Workdir) -> Outcome:
    return _told(Outcome("NothingNew", f"There was nothing new to train on, and {_kept(workdir)}."))


def instead_of_training(workdir: Workdir) -> Outcome | None:
    """Weights that a longer run left half-way are never shipped, though they lie past this run's end.

    None if that is not the case. Where there is no model to keep either, the run is refused.
    """
    state, dataset = workdir.train_state(), workdir.prepared_dataset()
    schedule = Schedule(workdir.config(), dataset)
    releases = read_releases(workdir)
    if not schedule.is_done(state) or releases.decision_on(state.identity):
        return None
    if Schedule(workdir.recorded_config(), dataset).is_done(state):  # config.json has the last step's settings
        return None
    if state.step >= (schedule.max_steps or math.inf):
        budget = f"`training.max_epochs` to {state.step // schedule.epoch_steps + 1:,} or more"
    elif schedule.budget_is_spent(state):
        budget = f"`training.max_minutes` above {state.seconds / 60:,.1f}"
    else:
        budget = f"`training.early_stopping_epochs` above {state.validations_since_best:,}"
    cause = f"A longer run was stopped half-way at step {state.step:,}, past this run's end, so it is not shipped"
    if not releases.kept:
        raise ConfigError(f"{cause}. To finish it, raise {budget}.")
    return _told(Outcome("NothingNew", f"{cause} and {_kept(workdir)}; to finish it, raise {budget}.", "interrupted"))


def _kept(workdir: Workdir) -> str:
    kept = read_releases(workdir).kept
    return f"model/ still holds {kept.name}" if kept else "there is no model in model/"


def _told(outcome: Outcome) -> Outcome:
    log.info("%s", outcome.sentence)
    return outcome
