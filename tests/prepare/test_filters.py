"""`drop`, the `min_` settings and `exclude`."""

import csv
import logging
import shutil

import numpy as np
import pytest
import soxr
from support import RATE, clip_names_in, corpus, jsonl, prepared, sound, write, write_config

import vocoderlib
from vocoderlib.config.filters import DROPPABLE
from vocoderlib.errors import ConfigError, CorpusChangedError, DataError
from vocoderlib.prepare.rules import RULES

CORPORA = {"a": {"path": "a"}, "b": {"path": "b"}}


@pytest.fixture
def messy(tmp_path):
    """Two corpora of ten clips, of which one has an offset and one is narrow."""
    for first, name in ((0, "a"), (10, "b")):
        corpus(tmp_path / name, 8, first=first)
        write(tmp_path / name / "offset.wav", sound(first + 8) + 0.1)
        write(tmp_path / name / "phone.wav", soxr.resample(sound(first + 9, 0.5, 8000), 8000, RATE))
    return tmp_path


def left_out(workdir):
    """The filtered clips as corpus/file, each with its code. No split may hold one."""
    with workdir.findings.open() as file:
        rows = [row for row in csv.DictReader(file) if row["severity"] == "filtered"]
    for row in rows:
        assert row["path"].rpartition("/")[2] not in clip_names_in(workdir, row["corpus"], "train", "val", "log")
    assert sum(entry.filtered for entry in workdir.validation_record().summary.values()) == len(rows)
    return {"/".join(row["path"].split("/")[-2:]): row["code"] for row in rows}


def test_every_warning_about_a_clips_audio_can_be_dropped():
    assert sorted(rule.code for rule in RULES if (rule.severity, rule.needs) == ("warning", "audio")) == DROPPABLE


def test_changing_the_filters_decodes_nothing_and_moves_no_clip(messy, caplog):
    workdir = prepared(messy, corpora=CORPORA)
    before = vocoderlib.clips(workdir.root).split
    assert left_out(workdir) == {}
    caplog.set_level(logging.INFO, "vocoderlib")
    prepared(messy, corpora=CORPORA, audio={"drop": ["dc_offset"], "min_bandwidth": 5000})
    assert "0 clips to decode" in caplog.text and "to measure" not in caplog.text
    assert left_out(workdir) == {
        f"{name}/{file}.wav": code
        for name in "ab"
        for file, code in (("offset", "dc_offset"), ("phone", "low_bandwidth"))
    }
    prepared(messy, corpora=CORPORA)
    assert (vocoderlib.clips(workdir.root).split[before == "val"] == "val").all()


def test_a_corpus_replaces_the_general_filters_with_its_own(messy):
    corpora = {"a": {"path": "a", "drop": []}, "b": {"path": "b", "min_bandwidth": 0}}
    workdir = prepared(messy, corpora=corpora, audio={"drop": "dc_offset", "min_bandwidth": 5000})
    assert left_out(workdir) == {"a/phone.wav": "low_bandwidth", "b/offset.wav": "dc_offset"}


def test_of_a_set_of_copies_one_is_kept_though_the_first_is_filtered(messy):
    for name in ("b/copy1.wav", "b/copy2.wav"):
        shutil.copy(messy / "a/0000.wav", messy / name)
    workdir = prepared(messy, corpora=CORPORA, audio={"drop": ["duplicate"], "exclude": ["a/0000.wav"]})
    assert left_out(workdir) == {"a/0000.wav": "excluded", "b/copy2.wav": "duplicate"}


def test_dropping_duplicates_leaves_the_users_val_whole(messy):
    corpora = {"a": {"path": "a", "val": "a/0000.wav"}}
    workdir = prepared(messy, corpora=corpora, audio={"drop": ["duplicate"]})
    assert clip_names_in(workdir, "a", "val") == {"0000.wav"}
    assert "0000.wav" not in clip_names_in(workdir, "a", "train")


def test_filters_that_take_most_of_a_corpus_stop_the_run(messy):
    with pytest.raises(DataError, match=r"'a' would lose .* lower `min_bandwidth`"):
        prepared(messy, corpora=CORPORA, audio={"min_bandwidth": 20000})


@pytest.mark.parametrize("in_one_step", [True, False])
def test_excluded_clips_can_be_deleted_and_others_cannot(messy, in_one_step):
    settings = {"corpora": CORPORA, "audio": {"exclude": "bad.txt"}}
    (messy / "bad.txt").touch()
    prepared(messy, **settings)
    (messy / "bad.txt").write_text("0000\n0001\n0002\n0003")
    if not in_one_step:
        prepared(messy, **settings)
    for path in messy.glob("a/000[0-3].wav"):
        path.unlink()
    assert prepared(messy, **settings).validation_record().summary["a"].accepted == 6
    for path in messy.glob("a/000[4-5].wav"):
        path.unlink()
    with pytest.raises(CorpusChangedError, match="'a' has lost"):
        prepared(messy, **settings)


def test_a_tar_can_be_excluded_whole_or_by_member(messy):
    for name in "ab":
        shutil.make_archive(messy / name, "tar", messy, name)
    corpora = {"a": {"path": ["a.tar", "b.tar"], "exclude": ["b.tar", "a.tar/a/0001.wav"]}}
    workdir = prepared(messy, corpora=corpora, checks={"max_filtered_share": 1})
    assert workdir.validation_record().summary["a"].accepted == 9


def test_a_new_filter_is_not_taken_for_a_loss_of_audio(messy):
    prepared(messy, corpora=CORPORA)
    assert len(left_out(prepared(messy, corpora=CORPORA, audio={"exclude": ["a/000[0-3].wav"]}))) == 4


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("a/0001.wav", ["a/0001.wav"]),
        ("0011.wav", ["b/0011.wav"]),
        ("0011", ["b/0011.wav"]),
        ("a\\0001.wav", ["a/0001.wav"]),
        ("*/phone.wav", ["a/phone.wav", "b/phone.wav"]),
        ("./b/../a/ph*.wav", ["a/phone.wav"]),
        ("b/old", ["b/old/0030.wav"]),
    ],
)
def test_exclude_names_clips_as_people_do(messy, entry, expected):
    corpus(messy / "b/old", 1, first=30)
    (messy / "bad.txt").write_text(f"# heard on Monday\r\n\r\n{entry}\r\n", encoding="utf-8-sig")
    for exclude in ([entry], "bad.txt"):
        clips = vocoderlib.clips(prepared(messy, corpora=CORPORA, audio={"exclude": exclude}).root)
        excluded = clips.path[clips.findings.map(lambda codes: list(codes) == ["excluded"])]
        assert list(excluded) == [str(messy / name) for name in expected]


def test_an_edited_list_takes_effect(messy):
    for name in ("a/0001.wav", "a/0002.wav"):
        (messy / "bad.txt").write_text(name)
        assert left_out(prepared(messy, corpora=CORPORA, audio={"exclude": "bad.txt"})) == {name: "excluded"}


def test_what_a_corpus_excludes_adds_to_the_general_list(messy):
    corpora = {"a": {"path": "a", "exclude": ["phone.wav"]}, "b": {"path": "b"}}
    assert set(left_out(prepared(messy, corpora=corpora, audio={"exclude": "0001"}))) == {"a/phone.wav", "a/0001.wav"}


def test_an_excluded_file_need_not_exist(messy):
    rows = [{"path": f"a/{number:04d}.wav"} for number in (0, 1, 2, 99)]
    workdir = prepared(messy, corpora={"a": {"path": jsonl(messy / "m.json", rows)}}, audio={"exclude": "0099"})
    assert left_out(workdir) == {"a/0099.wav": "excluded"} and not workdir.validation_record().summary["a"].rejected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0001\nphone.wav", r"bad.txt:2: 'phone.wav' could be .*a/phone.wav or .*b/phone.wav"),
        ("a/0001.wav|Some text", "bad.txt:1: this is a row of a table"),
        ("\1\2\3\4\5\0\6", "neither audio nor a list"),
        (None, "bad.txt: there is no such file"),
    ],
)
def test_a_list_that_is_unclear_is_refused(messy, content, message):
    if content:
        (messy / "bad.txt").write_text(content)
    with pytest.raises(ConfigError, match=message):
        prepared(messy, corpora=CORPORA, audio={"exclude": "bad.txt"})


def test_an_entry_that_names_no_clip_is_told(messy, caplog):
    prepared(messy, corpora=CORPORA, audio={"exclude": ["gone.wav"]})
    assert "'gone.wav' names no clip" in caplog.text


@pytest.mark.parametrize(
    ("audio", "message"),
    [({"drop": ["noise"]}, "noisy"), ({"min_bandwidth": 8}, "such as 8000"), ({"split_long": True}, "max_duration")],
)
def test_a_mistaken_filter_is_told_what_was_meant(tmp_path, audio, message):
    with pytest.raises(ConfigError, match=message):
        vocoderlib.load_config(write_config(tmp_path, corpora=CORPORA, audio=audio))


def test_min_snr_and_min_quality_leave_out_the_noisy_sentence(tmp_path, sentences, caplog):
    for number, audio in enumerate(sentences[:4]):
        write(tmp_path / f"a/{number}.wav", audio)
    noise = np.random.default_rng(0).standard_normal(len(sentences[4]))
    write(tmp_path / "a/noisy.wav", sentences[4] + noise * sentences[4].std() / 3)
    corpora = {"a": {"path": "a"}}
    assert left_out(prepared(tmp_path, corpora=corpora, audio={"min_snr": 20})) == {"a/noisy.wav": "low_snr"}
    caplog.set_level(logging.INFO, "vocoderlib")
    assert left_out(prepared(tmp_path, corpora=corpora, audio={"min_quality": 3.2})) == {"a/noisy.wav": "low_quality"}
    assert "0 clips to decode" in caplog.text and "5 stored clips to measure from the store, for quality" in caplog.text
