"""What a work folder knows of its data, and whether today's corpora are still that data.

The inventory lists the clips of the last dataset. A run that has lost much of them, as when a disk is not mounted,
stops before it changes anything.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from glob import has_magic
from pathlib import Path
from posixpath import dirname

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from vocoderlib.config.data import Corpus
from vocoderlib.config.filters import Filters
from vocoderlib.config.settings import Config
from vocoderlib.corpora.manifest import clip_names
from vocoderlib.errors import CorpusChangedError
from vocoderlib.prepare.exclusions import is_excluded
from vocoderlib.prepare.findings import clips_having
from vocoderlib.prepare.splits.keys import Hashes, name_keys
from vocoderlib.prepare.splits.record import read_record
from vocoderlib.utils.columns import Mask, labelled, numbers, with_columns
from vocoderlib.utils.files import fingerprint
from vocoderlib.utils.locations import exists, folders_down_to, is_audio
from vocoderlib.utils.parquet import read_table, table_bytes
from vocoderlib.utils.shard_ranges import expand_ranges
from vocoderlib.utils.text import length_text
from vocoderlib.workdir import Workdir

_COLUMNS = ["corpus", "manifest", "name", "content", "seconds"]
_MOST_NAMED = 5  # files, and folders, in an error message
_ROUNDING_SECONDS = 1e-6
_ACCEPTING = "run once with `--set checks.max_lost_share=1`."
_ADVICE = (
    "Nothing was changed. If a disk is not mounted or a copy is unfinished, mend that and run again. "
    f"To go on with what is left, {_ACCEPTING}"
)


def save_inventory(workdir: Workdir, clips: pa.Table) -> None:
    """List each of a dataset's clips once, though it may stand in several splits."""
    labels = {name: clips[name].cast(pa.string()) for name in ("corpus", "manifest")}
    clips = with_columns(clips.select(["key", *_COLUMNS]), **labels)
    distinct = clips.group_by(["key", *_COLUMNS], use_threads=False).aggregate([])
    workdir.write_record(workdir.inventory, table_bytes(distinct.select(_COLUMNS)))


def training_digest(clips: pa.Table, config: Config, mel_file: Path | str | None) -> str:
    """A digest of the training clips' samples, levels and paired mels; not of their names, corpora or order."""
    columns = [_mel_hashes(clips, config, mel_file)]
    columns += [numbers(clips, name) for name in ("gain", "samples", "skip", "content")]
    order = np.lexsort(columns)
    return fingerprint([xxhash.xxh3_64_hexdigest(column[order].tobytes()) for column in columns])


def _mel_hashes(clips: pa.Table, config: Config, mel_file: Path | str | None) -> Hashes:
    """A hash of each clip's paired mel, or 0 if it has none."""
    hashes = np.zeros(len(clips), np.uint64)
    starts = numbers(clips, "mel_start")
    paired = np.flatnonzero(starts >= 0)
    if mel_file and len(paired):
        spec = config.model.mel
        mels = np.memmap(mel_file, np.float32, "r").reshape(-1, spec.bands)
        ends = starts + (numbers(clips, "skip") + numbers(clips, "samples")) // spec.hop
        for row in paired:
            hashes[row] = xxhash.xxh3_64_intdigest(mels[starts[row] : ends[row]].tobytes())
    return hashes


def compare_with_inventory(
    workdir: Workdir, config: Config, clips: pa.Table, findings: pa.Table, by_upgrade: bool
) -> dict[str, float]:
    """Refuse other data, and a loss that the config does not explain. Gives the most audio that each corpus has had."""
    accepted = ~clips_having(findings, "severity", "error", len(clips))
    is_filtered = clips_having(findings, "severity", "filtered", len(clips))
    clips = with_columns(clips, name=clip_names(clips), filtered=is_filtered)
    if workdir.has_weights():
        _refuse_other_data(workdir, config, clips.filter(accepted & labelled(clips, "role", "train")))

    clips = clips.select([*_COLUMNS, "filtered"])
    used = clips.filter(accepted & ~is_filtered)
    seconds = {name: _distinct_seconds(used.filter(labelled(used, "corpus", name))) for name in config.corpora}
    if config.checks.max_lost_share >= 1 or not workdir.inventory.exists() or by_upgrade:
        return seconds
    return _refuse_losses(workdir, config, clips, accepted, seconds)


def _refuse_losses(
    workdir: Workdir, config: Config, clips: pa.Table, accepted: Mask, seconds: dict[str, float]
) -> dict[str, float]:
    """Compare each corpus, which has `seconds` of audio, with its inventory. Gives the most that each has had."""
    old_config = workdir.config()
    inventory = read_table(workdir.inventory)
    dataset = workdir.dataset_record()
    recorded_most = dataset.most_seconds if dataset else {}
    allowed_share = config.checks.max_lost_share
    same_checks = old_config.checks.rejecting() == config.checks.rejecting()
    # New thresholds may reject more clips. Those are not lost, so long as they can be decoded.
    present = accepted if same_checks else np.asarray(clips["content"].is_valid())

    most_seconds = dict(seconds)
    losses = []
    for name, corpus in config.corpora.items():
        old_corpus = old_config.corpora.get(name)
        if old_corpus is None or _reading_options_differ(old_corpus, corpus):
            continue
        all_it_had = inventory.filter(labelled(inventory, "corpus", name))
        had = _still_asked_for(all_it_had, old_corpus, corpus)
        has = clips.filter(present & labelled(clips, "corpus", name))
        # Once the user changes the checks or drops a path, the corpus's size is counted afresh.
        is_comparable = same_checks and len(had) == len(all_it_had)
        most = recorded_most.get(name, 0) if is_comparable else 0
        unwanted = _is_now_left_out(had, has, name, config)
        most -= _distinct_seconds(had.filter(unwanted))
        loss = _describe_loss(had.filter(~unwanted), has, most, seconds[name], allowed_share)
        if loss:
            losses.append(f"Corpus '{name}' {loss}")
        most_seconds[name] = max(most, seconds[name])
    if losses:
        raise CorpusChangedError("\n".join([*losses, _ADVICE]))
    return most_seconds


def _is_now_left_out(had: pa.Table, has: pa.Table, corpus: str, config: Config) -> Mask:
    """The clips that the filters now take. One that `exclude` names may have been deleted as well."""
    is_filtered = numbers(has, "filtered")
    is_used = _has_content_of(had, has.filter(~is_filtered))
    is_left_out = ~is_used & _has_content_of(had, has.filter(is_filtered))
    gone = np.flatnonzero(~is_used & ~is_left_out)
    is_left_out[gone] = is_excluded(had["name"].take(gone), config.filters[corpus])
    return is_left_out


def _describe_loss(had: pa.Table, has: pa.Table, most: float, left: float, allowed_share: float) -> str | None:
    """What a corpus has lost since the last run, or since it had its `most` seconds. None if the loss is allowed."""
    lost_by_file = _lost_seconds(had, has)
    lost = sum(lost_by_file.values())
    total = numbers(had, "seconds").sum()
    if lost > allowed_share * total + _ROUNDING_SECONDS:
        amount = f"{length_text(lost)} of its {length_text(total)} ({lost / total:.0%})"
        return f"has lost {amount}.{_missing_files(lost_by_file)}"
    if most - left > allowed_share * most + _ROUNDING_SECONDS:
        amount = f"from {length_text(most)} to {length_text(left)}"
        return f"has shrunk over several runs, {amount}.{_missing_files(lost_by_file)}"
    return None


def _refuse_other_data(workdir: Workdir, config: Config, listed: pa.Table) -> None:
    """Stop a trained work folder from going on with training clips of which it knows none."""
    afresh = (
        "To train a model from nothing, set another `workdir` (--set workdir=...). "
        f"To fine-tune this one, also set `init_from: {workdir.root}`."
    )
    if not workdir.split_record.exists():
        raise CorpusChangedError(
            f"{workdir.split_record} is gone, and so is its copy in {workdir.records}: what the weights were "
            f"trained on can no longer be told from what was held out. Restore one from a backup. {afresh}"
        )
    record = read_record(workdir)
    known_by_samples = np.isin(numbers(listed, "content"), record.content)
    known_by_samples |= np.isin(numbers(listed, "recording_content"), record.recording)
    if known_by_samples.any() or not len(listed):
        return
    known_names = listed["name"].filter(np.isin(name_keys(listed), record.name))
    if not len(known_names):
        raise CorpusChangedError(
            f"{workdir.root} holds a model of other data: none of these clips, such as {listed['name'][0]}, is one "
            f"that it knows. Nothing was changed. {afresh} To train it on both, list the old corpora too."
        )
    # One file with other audio has been edited. Several are more likely another disk.
    if len(pc.unique(known_names)) > 1 and config.checks.max_lost_share < 1:
        raise CorpusChangedError(
            f"Every file that {workdir.root} knows by name, such as {known_names[0]}, now holds "
            f"other audio. Nothing was changed. If another disk is mounted there, mend that. {afresh} "
            f"If you edited them all, {_ACCEPTING}"
        )


def _distinct_seconds(clips: pa.Table) -> float:
    """The clips' length in all, counting copies once."""
    _, first_copies = np.unique(numbers(clips, "content"), return_index=True)
    return float(numbers(clips, "seconds")[first_copies].sum())


def _reading_options_differ(old: Corpus, new: Corpus) -> bool:
    """Whether a reading option has changed, such as `audio_dir` or `trim_to_supervisions`."""
    not_options = {"path", "weight", "val", "log", *Filters.model_fields}
    new_sources = new.sources()
    return any(
        source.model_dump(exclude=not_options) != new_sources[role].model_dump(exclude=not_options)
        for role, source in old.sources().items()
        if role in new_sources
    )


def _paths(corpus: Corpus) -> set[str]:
    paths = [path for source in corpus.sources().values() for path in source.path]
    return {shard for path in paths for shard in expand_ranges(path)}


def _still_asked_for(had: pa.Table, old: Corpus, new: Corpus) -> pa.Table:
    """The clips that a corpus had, without those of the paths that the config has dropped."""
    old_paths = _paths(old)
    new_paths = _paths(new)
    # A missing audio file counts as asked for: a shell's glob drops it from the command without the user's knowing.
    kept = {path for path in old_paths if path in new_paths or (is_audio(path) and not exists(path))}
    if kept == old_paths:
        return had
    patterns = [path for path in kept if has_magic(path)]

    def is_asked_for(place: str | None) -> bool:
        if place is None:
            return False
        is_in_kept_path = not kept.isdisjoint(folders_down_to(place))
        return is_in_kept_path or any(fnmatchcase(place, pattern) for pattern in patterns)

    places = zip(had["manifest"].to_pylist(), had["name"].to_pylist(), strict=True)
    return had.filter(np.array([is_asked_for(manifest) or is_asked_for(name) for manifest, name in places], bool))


def _lost_seconds(had: pa.Table, has: pa.Table) -> dict[str, float]:
    """The seconds lost by each file. A moved clip is not lost, and an edited one loses only what it is shorter by."""
    gone = had.filter(~_has_content_of(had, has))
    new = has.filter(~_has_content_of(has, had))
    edited = new.filter(pc.is_in(new["name"], gone["name"].combine_chunks()))
    lost = defaultdict[str, float](float)
    for name, seconds in _names_and_seconds(gone):
        lost[name] += seconds
    for name, seconds in _names_and_seconds(edited):
        lost[name] -= seconds
    return {name: seconds for name, seconds in lost.items() if seconds > _ROUNDING_SECONDS}


def _names_and_seconds(clips: pa.Table) -> Iterator[tuple[str, float]]:
    return zip(clips["name"].to_pylist(), numbers(clips, "seconds").tolist(), strict=True)


def _has_content_of(clips: pa.Table, others: pa.Table) -> Mask:
    return np.isin(numbers(clips, "content"), numbers(others, "content"))


def _missing_files(lost: dict[str, float]) -> str:
    """A sentence that counts the lost files by folder, and names the first few."""
    if not lost:
        return ""
    folders = Counter(map(dirname, lost))
    places = [f"{count:,} in {folder}" for folder, count in folders.most_common(_MOST_NAMED)]
    if len(folders) > _MOST_NAMED:
        places.append(f"and more in {len(folders) - _MOST_NAMED:,} other folders")
    named = "".join(f"\n  {name}" for name in sorted(lost)[:_MOST_NAMED])
    more = f"\n  and {len(lost) - _MOST_NAMED:,} more" if len(lost) > _MOST_NAMED else ""
    return f" Files that are gone, unlisted, unusable or shorter: {', '.join(places)}.{named}{more}"
