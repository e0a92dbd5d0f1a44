"""The stage that exports the last checkpoint, and decides whether it is promoted or held back."""

import logging
import tempfile
from itertools import chain, count
from pathlib import Path

from vocoderlib.data.dataset import Dataset
from vocoderlib.model_io.decisions import (
    Decision,
    Releases,
    folder_name,
    kept_model,
    read_releases,
)
from vocoderlib.model_io.lineage import lineage_of
from vocoderlib.records.train_state import TrainState
from vocoderlib.release.held_out_copy import (
    add_absent_corpora,
    get_copy_path,
    read_copy,
    read_current_set,
    remove_unused_copies,
    save_copy,
)
from vocoderlib.release.published_settings import describe_training
from vocoderlib.release.publishing import restore_kept_model
from vocoderlib.training.history import with_assumed_history
from vocoderlib.training.metrics_file import copy_rows_after
from vocoderlib.utils.files import write_json
from vocoderlib.workdir import MODEL_FILES, Workdir

log = logging.getLogger(__name__)


def release(workdir: Workdir) -> tuple[Decision, bool]:
    """Gives the decision on the last weights, and whether it was taken just now. `publish` then carries it out."""
    restore_kept_model(workdir)
    releases = read_releases(workdir)
    state = workdir.train_state()
    earlier = releases.decision_on(state.identity)
    decision = earlier or _decide(workdir, releases, state)
    releases.last_progress = state
    releases.save(workdir)  # with this, it is decided
    remove_unused_copies(workdir, releases.list_reference_models())
    folder = workdir.models / decision.name
    if folder.is_dir():
        stored = {"identity": decision.identity, "promoted": decision.promoted, "reason": decision.reason}
        write_json(folder / "decision.json", stored)
    if earlier:
        return decision, False
    if decision.promoted:
        log.info("%s is the model in %s: %s.", decision.name, workdir.model, decision.reason)
    elif releases.kept:
        log.info("%s is held back in %s, and model/ is as it was: %s.", decision.name, workdir.models, decision.reason)
    return decision, True


def _decide(workdir: Workdir, releases: Releases, state: TrainState) -> Decision:
    """Export the weights of `state` to models/, and add the decision on them to `releases`."""
    # These import torch, which a finished run does without.
    from vocoderlib.inference.model import load
    from vocoderlib.release.export import write_export
    from vocoderlib.release.promotion_gate import judge_model

    # On the CPU: a GPU's TF32 is too coarse for the export's comparison.
    candidate = load(workdir.checkpoint(state.step))
    state = with_assumed_history(state, workdir, candidate.recipe.model_dump(mode="json"))
    folder = _free_folder(workdir, releases, folder_name(state))
    candidate.lineage = lineage_of(state)
    with tempfile.TemporaryDirectory() as scratch, workdir.create_writer(folder) as writer:
        write_export(candidate, "safetensors", Path(scratch), describe_training(state))
        writer.copy_files(
            {name: Path(scratch, name) for name in MODEL_FILES}, dict.fromkeys(MODEL_FILES, (state.identity,))
        )
    verdict = judge_model(workdir, folder.name, state, releases)
    if verdict.is_promoted:
        previous = read_copy(get_copy_path(workdir, releases.kept.name)) if releases.kept else None
        held_out = add_absent_corpora(read_current_set(Dataset(workdir, workdir.config())), previous)
        save_copy(get_copy_path(workdir, folder.name), held_out)
        releases.kept = kept_model(folder, folder.name, state)
        releases.best_models |= verdict.best_models
    elif workdir.metrics.exists():  # training will go back, and write those steps anew
        with workdir.create_writer(folder) as writer, writer.open(workdir.metrics.name) as file:
            copy_rows_after(releases.kept.step if releases.kept else 0, workdir.metrics, file)
    decision = Decision(folder.name, state.identity, verdict.is_promoted, verdict.reason)
    releases.decisions.append(decision)
    return decision


def _free_folder(workdir: Workdir, releases: Releases, stem: str) -> Path:
    """A step can be reached twice, and the first model keeps its folder."""
    taken = {decision.name for decision in releases.decisions}
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return workdir.models / next(name for name in names if name not in taken)
