"""Choosing the clips on which systems can be compared fairly, and naming those that are left out."""

from collections import Counter

import numpy as np
import pyarrow as pa

from vocoderlib.config.data import Checks, corpus_names
from vocoderlib.config.filters import Filters
from vocoderlib.config.input_options import DEFAULT_INPUT_OPTIONS, InputOptions
from vocoderlib.corpora import read_sources
from vocoderlib.data.dataset import Dataset
from vocoderlib.errors import DataError
from vocoderlib.evaluation.clips import Clip, Selection, corpus_clips, held_out_clips
from vocoderlib.evaluation.contenders import Contenders
from vocoderlib.evaluation.trained_on import MEASURED_COLUMNS
from vocoderlib.prepare.findings import apply_rules, log_downmixed_corpora
from vocoderlib.prepare.rule import Clips
from vocoderlib.prepare.standalone_check import measured_clips
from vocoderlib.store.decoder_pool import DecoderPool
from vocoderlib.store.measurements import measurements_to_make
from vocoderlib.utils.columns import labelled, lookup_rows, with_columns
from vocoderlib.utils.parquet import read_table
from vocoderlib.workdir import Workdir

_MOST_TRIED = 20  # times the number of clips that are wanted
_GROWTH = 4  # each further round tries so many times more clips for each that is lacking


def clips_at(
    location: str,
    options: InputOptions | None,
    most: int,
    contenders: Contenders | None = None,
    keep_trained: bool = False,
) -> Selection:
    """Up to `most` clips of a corpus, or of each corpus that a work folder holds out."""
    selector = _Selector(contenders or Contenders(), keep_trained)
    if (workdir := Workdir(location)).dataset_file.exists():
        selector.choose_held_out(workdir, most)
    else:
        selector.choose_from_corpus(location, options or DEFAULT_INPUT_OPTIONS, most)
    return selector.finished()


class _Selector:
    def __init__(self, contenders: Contenders, keep_trained: bool) -> None:
        self._contenders = contenders
        self._keep_trained = keep_trained
        self._selection = Selection()
        self._trained_on_whole_corpus: list[str] = []
        self._trainees: dict[Clip, list[str]] = {}

    def choose_held_out(self, workdir: Workdir, most: int) -> None:
        dataset = Dataset(workdir, workdir.config())
        if not (clips := held_out_clips(dataset)):
            raise DataError(f"{workdir.root} has no held-out clips. Give a corpus in its place.")
        clips = self._with_outputs(clips)
        if clips and any(data.workdirs for data in self._contenders.training_data.values()):
            keys = dataset.clips["key"].to_numpy()[[clip.row for clip in clips]]
            clips = self._untrained(clips, lookup_rows(keys, read_table(workdir.validated, MEASURED_COLUMNS)))
        taken = Counter[str]()
        for clip in clips:
            taken[clip.corpus] += 1
            if taken[clip.corpus] <= most:
                self._selection.clips.append(clip)

    def choose_from_corpus(self, location: str, options: InputOptions, most: int) -> None:
        """Evenly spaced. Only those are decoded, and then further ones in place of any that are left out."""
        (name,) = corpus_names([location])
        table = read_sources([(name, "train", options.create_source(location))])
        for model, data in self._contenders.training_data.items():
            if data.includes_corpus(location):
                self._trained_on_whole_corpus.append(model)
        untried = self._with_outputs(corpus_clips(name, table))
        chosen = self._selection.clips
        tries_left, tries_each = _MOST_TRIED * most, 1
        while untried and tries_left and len(chosen) < most:
            lacking = most - len(chosen)
            tried = _evenly_spaced(untried, min(lacking * tries_each, tries_left))
            chosen += _evenly_spaced(self._usable(tried, table, options.checks), lacking)
            done = set(tried)
            untried = [clip for clip in untried if clip not in done]
            tries_left -= len(tried)
            tries_each *= _GROWTH
        chosen.sort(key=lambda clip: clip.row)

    def finished(self) -> Selection:
        notes = self._selection.notes
        for model, data in self._contenders.training_data.items():
            kept = [clip.name for clip in self._selection.clips if model in self._trainees.get(clip, ())]
            if kept:
                notes.append(f"{model} was trained on {len(kept):,} of the scored clips, such as {kept[0]}.")
            elif not data.is_complete and model not in self._trained_on_whole_corpus:
                notes.append(f"Not all that {model} was trained on is recorded, so it may have heard these clips.")
        return self._selection

    def _with_outputs(self, clips: list[Clip]) -> list[Clip]:
        folders = self._contenders.folders
        for folder in folders.values():
            folder.pair_with(clips)
        kept = []
        for clip in clips:
            if lacking := [name for name, folder in folders.items() if not folder.has(clip)]:
                message = f"no file in {', '.join(lacking)} can be paired with it"
                self._selection.left_out.append(clip.left_out("no_output", message))
            else:
                kept.append(clip)
        return kept

    def _usable(self, clips: list[Clip], table: pa.Table, checks: Checks) -> list[Clip]:
        """Those that `check` accepts, and that no model was trained on."""
        rows = with_columns(table.take([clip.row for clip in clips]), excluded=np.zeros(len(clips), bool))
        measured = measured_clips(rows, measurements_to_make(False), None, DecoderPool(checks.decoder_timeout_seconds))
        log_downmixed_corpora(measured)
        judged = Clips(measured, checks, {clips[0].corpus: Filters()}, None)
        findings = apply_rules(judged)
        for finding in findings.filter(labelled(findings, "severity", "error")).to_pylist():
            clip, message = clips[finding["row"]], f"{finding['message']} [{finding['code']}]"
            was_decoded = not measured["code"][finding["row"]].is_valid
            self._selection.left_out.append(clip.left_out("rejected" if was_decoded else "unreadable", message))
        accepted = [clips[row] for row in np.flatnonzero(judged.accepted)]
        return self._untrained(accepted, measured.filter(judged.accepted)) if accepted else []

    def _untrained(self, clips: list[Clip], measured: pa.Table) -> list[Clip]:
        for model, data in self._contenders.training_data.items():
            trained = data.includes(clips, measured) | (model in self._trained_on_whole_corpus)
            for row in np.flatnonzero(trained):
                self._trainees.setdefault(clips[row], []).append(model)
        if self._keep_trained:
            return clips
        for clip in clips:
            if models := self._trainees.get(clip):
                heard = "its corpus" if set(models) <= set(self._trained_on_whole_corpus) else "it"
                message = f"{' and '.join(models)} {'was' if len(models) == 1 else 'were'} trained on {heard}"
                self._selection.left_out.append(clip.left_out("trained_on", message))
        return [clip for clip in clips if clip not in self._trainees]


def _evenly_spaced(clips: list[Clip], most: int) -> list[Clip]:
    count = min(most, len(clips))
    return [clips[index * len(clips) // count] for index in range(count)]
