"""The one gate that every model passes before it is shipped."""

import logging
from itertools import compress
from typing import NamedTuple

import numpy as np

from vocoderlib.audio.frame_hashes import hash_query_samples
from vocoderlib.config.metrics import Metric, promotion_metrics
from vocoderlib.data.dataset import Dataset
from vocoderlib.inference.model import Model, load
from vocoderlib.model_io.decisions import KeptModel, Releases
from vocoderlib.prepare.splits.intervals import Intervals
from vocoderlib.prepare.splits.overlaps import find_contaminated
from vocoderlib.prepare.splits.record import read_trained_intervals
from vocoderlib.prepare.splits.split import Split
from vocoderlib.records.train_state import TrainState
from vocoderlib.release.health import describe_collapsed_codebooks, find_defect, find_regression, read_probe_clips
from vocoderlib.release.held_out_copy import HeldOutSet, get_copy_path, read_copy, read_current_set
from vocoderlib.release.regression import compare_models
from vocoderlib.workdir import WEIGHTS, Workdir

log = logging.getLogger(__name__)


class Verdict(NamedTuple):
    is_promoted: bool
    reason: str
    best_models: dict[str, list[str]] = {}
    """If it is promoted, by metric, the earlier models that may still be the best."""


def judge_model(workdir: Workdir, name: str, state: TrainState, releases: Releases) -> Verdict:
    """`name` is the model's directory in models/."""
    dataset = Dataset(workdir, workdir.config())
    model, clips = load(workdir.models / name), read_probe_clips(dataset)
    if defect := find_defect(model, clips):
        verdict = Verdict(False, defect)
    elif releases.kept:
        verdict = _compare_with_promoted(workdir, load(workdir.models / name, device="auto"), state, releases, dataset)
    elif regression := find_regression(model, state, dataset, clips):
        verdict = Verdict(False, regression)
    else:
        verdict = Verdict(True, "it has the last weights")
    if collapse := describe_collapsed_codebooks(model, clips):
        log.warning("%s: %s. Train it for longer, or lower `model.optimizer.lr`.", name, collapse)
        verdict = verdict._replace(reason=f"{verdict.reason}; {collapse}")
    return verdict


def _compare_with_promoted(
    workdir: Workdir, model: Model, state: TrainState, releases: Releases, dataset: Dataset
) -> Verdict:
    """Compare with the kept model on every metric, and with the best one so far on each, so losses cannot add up."""
    kept, promote_on = releases.kept, dataset.config.refresh.promote_on
    assert kept
    is_successor = _is_trained_longer(state, kept, dataset)
    if is_successor and promote_on:  # then only a model from new data has to prove itself
        return Verdict(True, "it has the last weights", {promote_on: releases.best_models.get(promote_on, [])})
    metrics = promotion_metrics(promote_on)
    metrics_by_reference: dict[str, list[Metric]] = {kept.name: metrics}
    for metric in metrics:
        for name in releases.list_best_models(metric):
            if name != kept.name and (workdir.models / name / WEIGHTS).exists():
                metrics_by_reference.setdefault(name, []).append(metric)

    current = read_current_set(dataset)
    reasons = []
    deficits: dict[str, dict[str, dict[str, float]]] = {metric: {} for metric in metrics}  # then by set and model
    for name, reference_metrics in metrics_by_reference.items():
        reference = load(workdir.models / name, device="auto")
        held_out_sets = {"": current}
        if (copy := read_copy(get_copy_path(workdir, name))) and not _contains(current, copy):
            held_out_sets[f"on the held-out clips of {name}, "] = _remove_trained_clips(
                workdir, copy, model.sample_rate
            )
        for scope, held_out in held_out_sets.items():
            if comparison := compare_models(model, reference, held_out, reference_metrics, by_mean=bool(promote_on)):
                prefix = scope if name == kept.name else f"{scope}against {name}, the best so far, "
                if not comparison.is_acceptable:
                    return Verdict(False, prefix + comparison.reason)
                reasons.append(prefix + comparison.reason)
                for metric, deficit in comparison.deficits.items():
                    deficits[metric].setdefault(scope, {})[name] = deficit
    if reasons:
        best_models = {
            metric: sorted({max(by_name, key=by_name.__getitem__) for by_name in by_set.values()})
            for metric, by_set in deficits.items()
        }
        return Verdict(True, reasons[0], best_models)
    if is_successor:
        return Verdict(True, "it has the last weights")
    return Verdict(False, "there is no held-out audio to compare them on")


def _remove_trained_clips(workdir: Workdir, held_out: HeldOutSet, sample_rate: int) -> HeldOutSet:
    """A copy of an earlier release's held-out clips may hold audio that it also trained on."""
    durations = [len(audio) / sample_rate for audio, _ in held_out.clips]
    queries = Intervals.create(len(durations), end=durations, split=Split.VAL)
    for index, (audio, _) in enumerate(held_out.clips):
        queries.hashes[index], queries.weak_bits[index] = hash_query_samples(audio, sample_rate)
    is_kept = ~find_contaminated(queries, read_trained_intervals([workdir]))
    return held_out._replace(
        corpora=list(compress(held_out.corpora, is_kept)), clips=list(compress(held_out.clips, is_kept))
    )


def _is_trained_longer(state: TrainState, kept: KeptModel, dataset: Dataset) -> bool:
    """Whether these are the kept weights after further steps on the same audio, and on no other in between."""
    versions = [phase.dataset_version for phase in state.phases if phase.last_step > kept.step]
    versions.append(kept.progress.dataset_version)
    return state.step > kept.step and all(dataset.record.has_same_training_audio(version) for version in versions)


def _contains(held_out: HeldOutSet, subset: HeldOutSet) -> bool:
    """Whether `held_out` has every clip of `subset`, in a corpus that still counts towards the scores."""
    pairs = list(zip(held_out.corpora, held_out.clips, strict=True))
    return subset.shares.keys() <= held_out.shares.keys() and all(
        any(corpus == other_corpus and np.array_equal(audio, other[0]) for other_corpus, other in pairs)
        for corpus, (audio, _) in zip(subset.corpora, subset.clips, strict=True)
    )
