"""The stage that decides which clips are used, and whether enough of each corpus is left."""

import logging
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from vocoderlib.config.settings import Config
from vocoderlib.errors import CorpusChangedError, CorpusFailedError
from vocoderlib.prepare.decode_stage import transient_failures, undo_decoding
from vocoderlib.prepare.exclusions import excluded_clips
from vocoderlib.prepare.findings import (
    apply_rules,
    as_filter,
    as_line,
    attach,
    described,
    log_downmixed_corpora,
    write_findings_csv,
)
from vocoderlib.prepare.inventory import compare_with_inventory
from vocoderlib.prepare.missing_files import missing_files_hint
from vocoderlib.prepare.paired_mels import pair_mels
from vocoderlib.prepare.rule import Clips
from vocoderlib.prepare.rules import RULES, rule_for
from vocoderlib.prepare.summary import code_rows, summarise, summary_rows
from vocoderlib.prepare.unchanged import has_same_files, is_only_upgraded, release_digest
from vocoderlib.records.validation import CorpusSummary, Summary, ValidationRecord
from vocoderlib.store.measurements import measurements_digest
from vocoderlib.store.store import open_store
from vocoderlib.utils.columns import labelled, numbers, with_columns
from vocoderlib.utils.files import fingerprint, write_bytes, write_json
from vocoderlib.utils.parquet import read_table, write_table
from vocoderlib.utils.text import length_text, show_table
from vocoderlib.workdir import Workdir

log = logging.getLogger(__name__)
_KEPT_SILENCE_SECONDS = 0.05
_LOGGED_ERRORS = 10


def validate(workdir: Workdir) -> Summary:
    """Apply the rules, unless they and the clips are as they were last time. Raises if a corpus has lost too much."""
    config = workdir.requested_config()
    clips, measurements = _measured_clips(workdir, config)
    clips = with_columns(clips, excluded=excluded_clips(clips, config.filters))
    clips, mel_file = pair_mels(clips, config, workdir)
    inputs = fingerprint(_clips_digest(workdir, clips), measurements, mel_file, _settings(config), release_digest())

    record = workdir.validation_record()
    if record is None or not _still_holds(workdir, record, inputs):
        same_files = has_same_files(workdir, config, clips, mel_file)
        record = _apply_rules_and_write(workdir, config, _trimmed(clips, config), inputs, mel_file, same_files)
        write_json(workdir.validation_file, asdict(record))
    elif not workdir.findings.exists():  # from the table, which holds the split stage's findings too
        write_findings_csv(workdir, read_table(workdir.findings_table), clips)

    log_downmixed_corpora(clips)
    for line in record.first_errors:
        log.warning("%s", line)
    for line in record.examples:
        log.info("%s", line)
    show_table("Findings", code_rows(record.summary))
    show_table("Corpora", summary_rows(record.summary))
    if record.failures:
        raise CorpusFailedError("\n".join([*record.failures, f"Every finding is listed in {workdir.findings}."]))
    return record.summary


def _measured_clips(workdir: Workdir, config: Config) -> tuple[pa.Table, str]:
    """Every ingested row with its measurements, and a digest of their versions."""
    keys = np.load(workdir.pending_keys)
    stored = open_store(config).lookup(keys)
    measured = pa.concat_tables([stored, *transient_failures(workdir)], promote_options="default")
    return attach(read_table(workdir.ingested), keys, measured), measurements_digest(stored)


def _clips_digest(workdir: Workdir, clips: pa.Table) -> str:
    return fingerprint(
        xxhash.xxh3_64_hexdigest(workdir.ingested.read_bytes()),
        xxhash.xxh3_64_hexdigest(numbers(clips, "key").tobytes()),
        xxhash.xxh3_64_hexdigest(numbers(clips, "pack").tobytes()),
        xxhash.xxh3_64_hexdigest(numbers(clips, "excluded").tobytes()),
        pc.value_counts(clips["code"]).to_pylist(),
    )


def _settings(config: Config) -> list[object]:
    """Those that the rules read."""
    thresholds = config.model_dump(include={"audio", "checks", "sample_rate"}, exclude={"checks": {"max_lost_share"}})
    filters = {name: own.model_dump() for name, own in config.filters.items()}
    return [thresholds, filters, config.model.segment_samples]


def _still_holds(workdir: Workdir, record: ValidationRecord, inputs: str) -> bool:
    if record.failures:  # the corpora were not accepted, whatever loss was allowed then
        return False
    outputs = (workdir.validated, workdir.findings_table, workdir.keys)
    return record.inputs == inputs and all(path.exists() for path in outputs)


def _trimmed(clips: pa.Table, config: Config) -> pa.Table:
    """`skip` and `samples` give the part of each stored clip that is used."""
    if not config.audio.trim_silence:
        return with_columns(clips, skip=np.zeros(len(clips), np.int64), samples=numbers(clips, "samples"))

    def samples_to_trim(silence: str) -> NDArray[np.int64]:
        seconds = (numbers(clips, silence) - _KEPT_SILENCE_SECONDS).clip(0)
        return np.asarray(seconds * config.sample_rate).astype(np.int64)

    hop = config.model.hop
    skip = samples_to_trim("leading_silence") // hop * hop  # a paired mel is cut at whole frames
    samples = numbers(clips, "samples") - skip - samples_to_trim("trailing_silence")
    return with_columns(clips, skip=skip, samples=samples.clip(0))


def _apply_rules_and_write(
    workdir: Workdir, config: Config, table: pa.Table, inputs: str, mel_file: str | None, same_files: bool
) -> ValidationRecord:
    clips = Clips(table, config.checks, config.filters, config.sample_rate, config)
    findings = apply_rules(clips)
    summary = summarise(table, findings, list(config.corpora))
    failures = []
    for name, entry in summary.items():
        if failure := _lost_to_filters(entry, config) or _lost_to_errors(name, entry, clips):
            failures.append(f"Corpus '{name}' {failure}")
    by_upgrade = is_only_upgraded(workdir, config, same_files)
    try:
        most_seconds = compare_with_inventory(workdir, config, table, findings, by_upgrade)
    except CorpusChangedError as error:
        undo_decoding(workdir)
        raise CorpusChangedError("\n".join([str(error), *failures])) from None

    workdir.validation_file.unlink(missing_ok=True)  # so that a kill among these writes makes the stage run again
    write_bytes(workdir.keys, workdir.pending_keys.read_bytes())
    validated = with_columns(table, accepted=clips.accepted)
    write_table(workdir.validated, validated.drop_columns(["message", "mel", "mel_fault", "excluded"]))
    write_table(workdir.findings_table, findings)
    write_findings_csv(workdir, findings, table)
    return ValidationRecord(
        inputs=inputs,
        mel_file=mel_file,
        summary=summary,
        failures=failures,
        first_errors=_lines(findings, table, "severity", "error", _LOGGED_ERRORS),
        most_seconds=most_seconds,
        examples=_examples(findings, table),
        release=release_digest(),
        same_files=same_files,
    )


def _lines(findings: pa.Table, clips: pa.Table, column: str, label: str, most: int) -> list[str]:
    """The first findings that have this severity or code, as text."""
    rows = np.flatnonzero(labelled(findings, column, label))[:most]
    return [as_line(finding) for finding in described(findings.take(rows), clips).to_pylist()] if len(rows) else []


def _examples(findings: pa.Table, clips: pa.Table) -> list[str]:
    codes = [rule.code for rule in RULES if rule.severity != "error"]
    return [line for code in codes for line in _lines(findings, clips, "code", code, 1)]


def _lost_to_filters(entry: CorpusSummary, config: Config) -> str:
    """How the corpus fails if the filters leave too little of it; else nothing."""
    seconds_by_code = {code: found.seconds for code, found in entry.codes.items() if found.severity == "filtered"}
    lost = sum(seconds_by_code.values())
    total = lost + entry.seconds
    if lost <= config.checks.max_filtered_share * total:
        return ""
    costliest = max(seconds_by_code, key=lambda code: seconds_by_code[code])
    remedy = as_filter(rule_for(costliest)).remedy
    return (
        f"would lose {length_text(lost)} of {length_text(total)} to filters: {remedy[0].lower()}{remedy[1:]}. "
        "If you mean to lose that much, raise `checks.max_filtered_share`."
    )


def _lost_to_errors(name: str, entry: CorpusSummary, clips: Clips) -> str:
    """How the corpus fails if too many clips are rejected, or if one of its lists ends up empty; else nothing."""
    checks = clips.checks
    causes = ", ".join(f"{found.clips:,} {code}" for code, found in entry.codes.items() if found.severity != "warning")
    failure = ""
    if entry.rejected > max(checks.tolerated_rejections, checks.max_rejected_share * entry.rows):
        failure = (
            f"lost {entry.rejected:,} of its {entry.rows:,} clips ({causes}), over the "
            f"{checks.max_rejected_share:.0%} allowed. Mend them, or raise `checks.max_rejected_share`."
        )
    hints = []
    in_corpus = labelled(clips.table, "corpus", name)
    for role, source in clips.config.corpora[name].sources().items():
        in_source = in_corpus & labelled(clips.table, "role", role)
        if not clips.accepted[in_source].any():
            failure = f"is empty: none of its {role} clips can be used ({causes})."
        if failure:
            hint = missing_files_hint(clips.table.filter(in_source), source)
            if hint and hint not in hints:
                hints.append(hint)
    return " ".join([failure, *hints])
