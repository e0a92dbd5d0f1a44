"""A store gains new measurements, and new versions of old ones."""

import importlib
import logging
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import RATE, checked, codes, corpus, finding_counts, jsonl, prepared, snapshot, sound, write

from vocoderlib.errors import StoreDamagedError
from vocoderlib.prepare.decode_stage import decode_shard, plan
from vocoderlib.prepare.ingest_stage import ingest
from vocoderlib.prepare.rule import Rule
from vocoderlib.prepare.rules import RULES
from vocoderlib.prepare.validate_stage import validate
from vocoderlib.store.compaction import compact
from vocoderlib.store.decoder_pool import DecoderPool
from vocoderlib.store.measurements import MEASUREMENT_TABLE, Measurement, index_schema
from vocoderlib.store.store import open_store
from vocoderlib.utils.columns import with_columns
from vocoderlib.utils.parquet import read_table

CORPORA = {"a": {"path": "a"}}
RMS = [np.sqrt(np.mean(sound(number) ** 2)) for number in range(4)]


@pytest.fixture(autouse=True)
def restored_tables():
    before = list(MEASUREMENT_TABLE), list(RULES)
    yield
    MEASUREMENT_TABLE[:], RULES[:] = before


@pytest.fixture
def add(monkeypatch):
    """Puts a function of added_measurements.py in the table, in place of any row of the same name."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    functions = importlib.import_module("added_measurements")

    def add_row(name, function=None, type="float32", version=1):
        MEASUREMENT_TABLE[:] = [row for row in MEASUREMENT_TABLE if row.name != name]
        type = pa.type_for_alias(type) if isinstance(type, str) else type
        MEASUREMENT_TABLE.append(Measurement(name, type, version, getattr(functions, function or name)))

    return add_row


@pytest.fixture
def workdir(tmp_path, caplog):
    """Four clips, prepared before the table changes."""
    corpus(tmp_path / "a", 4)
    made = prepared(tmp_path, corpora=CORPORA)
    caplog.set_level(logging.INFO, "vocoderlib")
    caplog.clear()
    return made


def prepare_again(workdir):
    prepared(workdir.root.parent, corpora=CORPORA)


def raise_version(name):
    for place, row in enumerate(MEASUREMENT_TABLE):
        if row.name == name:
            MEASUREMENT_TABLE[place] = replace(row, version=row.version + 1)


def column(workdir, name):
    return read_table(workdir.validated)[name].to_pylist()


def packs(workdir):
    return {path: path.read_bytes() for path in open_store(workdir.config()).folder.glob("*.pcm")}


def indexes(workdir):
    store = open_store(workdir.config())
    return [store.index(pack) for pack in store.packs()]


def fill_indexes(workdir, **values):
    """As another release would have left them."""
    store = open_store(workdir.config())
    for pack in store.packs():
        index = store.index(pack)
        store.commit(pack, with_columns(index, **{name: np.full(len(index), value) for name, value in values.items()}))


def planned(workdir):
    ingest(workdir)
    return plan(workdir)


def run_shards(workdir, shards):
    with DecoderPool(60) as decoders:
        for shard in shards:
            decode_shard(workdir, shard, decoders)


def listing(folder, name, numbers):
    return {"a": {"path": jsonl(folder / name, [{"path": f"a/{number:04d}.wav"} for number in numbers])}}


def test_the_validated_table_has_every_measurement(workdir):
    assert set(index_schema().names) - {"message"} <= set(read_table(workdir.validated).column_names)


def test_new_clips_are_measured_as_they_are_decoded(tmp_path, add, caplog):
    caplog.set_level(logging.INFO, "vocoderlib")
    add("rms", version=3)
    corpus(tmp_path / "a", 4)
    workdir = prepared(tmp_path, corpora=CORPORA)
    assert column(workdir, "rms") == pytest.approx(RMS)
    assert "to measure" not in caplog.text and not planned(workdir)


def test_a_store_gains_a_measurement_with_no_decoding(workdir, add, caplog):
    before = packs(workdir)
    add("rms")
    prepare_again(workdir)
    assert column(workdir, "rms") == pytest.approx(RMS)
    assert "0 clips to decode" in caplog.text and "4 stored clips to measure from the store, for rms" in caplog.text
    assert packs(workdir) == before and not planned(workdir)


def test_measuring_stored_samples_reads_no_source(tmp_path, workdir, add):
    add("rms")
    shards = planned(workdir)
    shutil.rmtree(tmp_path / "a")
    run_shards(workdir, shards)
    validate(workdir)
    assert column(workdir, "rms") == pytest.approx(RMS)


def test_old_and_new_packs_serve_one_dataset(tmp_path, workdir, add):
    add("first_samples", type=pa.list_(pa.int32()))
    corpus(tmp_path / "a", 2, first=4)
    (tmp_path / "a/text.wav").write_text("not audio")
    prepare_again(workdir)
    assert column(workdir, "first_samples") == [*(list(sound(number)[:4] * 32768) for number in range(6)), None]
    assert not planned(workdir)


def test_a_raised_version_is_measured_again(workdir, add):
    add("rms")
    prepare_again(workdir)
    add("rms", "rms_in_decibels", version=2)
    prepare_again(workdir)
    assert column(workdir, "rms") == pytest.approx(20 * np.log10(RMS))


def test_a_raised_version_that_needs_the_source_is_decoded_again(workdir, caplog):
    right = column(workdir, "bandwidth")
    fill_indexes(workdir, bandwidth=np.float32(1))
    raise_version("bandwidth")
    prepare_again(workdir)
    assert "4 stored clips to measure from their sources, for bandwidth" in caplog.text
    assert column(workdir, "bandwidth") == right and not planned(workdir)


def test_measuring_again_keeps_the_packs_the_splits_and_the_dataset_version(workdir, add):
    def state():
        dataset = workdir.dataset_record()
        return packs(workdir), snapshot(workdir.manifests), workdir.split_record.read_bytes(), dataset.history

    before = state()
    add("rms")
    raise_version("clipped_run")
    prepare_again(workdir)
    assert state() == before and column(workdir, "rms") == pytest.approx(RMS)


def test_a_source_that_fails_when_measured_again_costs_no_clip(tmp_path, workdir, caplog):
    raise_version("bandwidth")
    shards = planned(workdir)
    (tmp_path / "a/0001.wav").unlink()
    run_shards(workdir, shards)
    assert validate(workdir)["a"].accepted == 4
    assert "1 clips keep their earlier measurements" in caplog.text


def test_an_index_with_no_versions_is_at_version_1(workdir):
    first_release = [
        "key", "code", "message", "content", "recording_content", "source_rate", "seconds", "peak", "swing", "level",
        "mean", "clipped_run", "silent_share", "leading_silence", "trailing_silence", "bandwidth", "cancelled", "pack",
        "first_block", "samples", "stored_peak",
    ]  # fmt: skip
    store = open_store(workdir.config())
    for pack in store.packs():
        store.commit(pack, store.index(pack).select(first_release))
    shard = next(iter(planned(workdir)))
    outdated = {name.removesuffix("_outdated") for name in read_table(shard).column_names if "_outdated" in name}
    assert outdated & set(first_release) == {"bandwidth"} and "snr" in outdated
    prepare_again(workdir)
    assert not planned(workdir) and None not in column(workdir, "snr")


def test_a_later_releases_version_is_not_measured_again(workdir):
    fill_indexes(workdir, bandwidth_version=np.int32(1000))
    assert not planned(workdir)


def test_unknown_columns_outlast_measuring_and_compaction(tmp_path, add):
    corpus(tmp_path / "a", 10)
    workdir = prepared(tmp_path, corpora=listing(tmp_path, "m.json", range(9)))
    fill_indexes(workdir, later=7, later_version=3)
    add("rms")
    prepared(tmp_path, corpora=listing(tmp_path, "m.json", range(1, 10)))
    assert compact(workdir) > 0
    (old,) = [index for index in indexes(workdir) if "later" in index.column_names]
    assert old.select(["later", "later_version"]).to_pylist() == [{"later": 7, "later_version": 3}] * 8
    assert not old["rms"].null_count


@pytest.fixture
def sharers(tmp_path):
    """Two work folders, each with two of the five clips in one pack of a shared store."""
    shared = {"store": tmp_path / "store"}
    prepared(tmp_path / "gone", corpora={"a": {"path": corpus(tmp_path / "a", 5)}}, **shared)
    shutil.rmtree(tmp_path / "gone")
    return [
        prepared(tmp_path / name, corpora=listing(tmp_path, f"{name}.json", numbers), **shared)
        for name, numbers in (("one", [0, 1]), ("two", [2, 3]))
    ]


def test_work_folders_that_share_a_pack_keep_each_others_measurements(sharers, add):
    add("rms")
    plans = [planned(workdir) for workdir in sharers]
    for workdir, shards in zip(sharers, plans, strict=True):
        run_shards(workdir, shards)
    for workdir in sharers:
        validate(workdir)
    assert column(sharers[0], "rms") + column(sharers[1], "rms") == pytest.approx(RMS)


def test_a_compaction_between_planning_and_measuring_loses_nothing(sharers, add):
    add("rms")
    raise_version("bandwidth")
    shards = planned(sharers[0])
    assert compact(sharers[1]) > 0
    run_shards(sharers[0], shards)
    validate(sharers[0])
    assert column(sharers[0], "rms") == pytest.approx(RMS[:2]) and not planned(sharers[0])


def test_damage_that_measuring_meets_is_told_and_rebuilt(workdir, add):
    ((path, content),) = packs(workdir).items()
    path.write_bytes(bytes(100) + content[100:])
    add("rms")
    with pytest.raises(StoreDamagedError):
        prepare_again(workdir)
    prepare_again(workdir)
    assert column(workdir, "rms") == pytest.approx(RMS)


def test_check_makes_the_measurements_of_stored_samples(tmp_path, add):
    add("rms")
    write(tmp_path / "long.wav", np.concatenate([sound(number) for number in range(4)]))
    segments = [{"path": "long.wav", "offset": number / 2, "duration": 0.5} for number in range(4)]
    assert [clip["rms"] for clip in checked(jsonl(tmp_path / "m.json", segments))[0]] == pytest.approx(RMS)


@pytest.mark.parametrize(("asked", "seen"), [(None, RATE), (16000, 16000)])
def test_check_measures_at_the_rate_that_it_is_given(clips, add, asked, seen):
    add("sample_rate", type="int32")
    assert checked(clips / "0000.wav", sample_rate=asked)[0][0]["sample_rate"] == seen


def test_a_rule_can_use_a_new_measurement(tmp_path, workdir, add):
    add("rms")
    RULES.append(Rule("loud", "warning", lambda clips: clips["rms"] > 0.1, "it is loud", "Turn it down"))
    prepare_again(workdir)
    assert finding_counts(workdir) == {"loud": 4}
    assert codes(tmp_path / "a/0000.wav") == {"0000.wav": {"loud"}}


def test_a_measurement_with_no_value_passes_no_threshold(clips, add):
    add("score", "nothing")
    RULES.append(Rule("poor", "warning", lambda clips: clips["score"] < 2, "it is poor", "Remove it"))
    assert codes(clips) == {}


def test_a_long_clip_is_measured_in_bounded_memory(tmp_path, add):
    add("bytes_to_measure", type="int64")
    ten_minutes = np.tile(sound(0, 1), 600)
    (clip,), _ = checked(write(tmp_path / "long.wav", ten_minutes))
    assert 0 < clip["bytes_to_measure"] < ten_minutes.nbytes / 2


def test_a_fault_in_a_measurement_is_not_blamed_on_the_file(clips, add):
    add("faulty")
    with pytest.raises(RuntimeError, match="no_such_attribute"):
        checked(clips)
