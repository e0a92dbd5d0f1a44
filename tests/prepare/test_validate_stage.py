import pytest
from support import clip_names_in, corpus, finding_counts, jsonl, prepared, sound, write

import vocoderlib
from vocoderlib.errors import DataError


def listing(folder, count):
    """A manifest of this many rows, of which only the first ten have files."""
    corpus(folder / "a", 10)
    return {"mine": {"path": jsonl(folder / "m.json", [{"path": f"a/{n:04d}.wav"} for n in range(count)])}}


def test_five_rejections_never_fail_a_corpus(tmp_path):
    assert finding_counts(prepared(tmp_path, corpora=listing(tmp_path, 15))) == {"missing": 5}


def test_a_corpus_that_loses_more_fails_by_name(tmp_path):
    with pytest.raises(DataError, match="'mine' lost 6 of its 16"):
        prepared(tmp_path, corpora=listing(tmp_path, 16))


def test_a_corpus_that_a_filter_empties_is_told_the_setting(tmp_path):
    with pytest.raises(DataError, match=r"lower `audio\.min_duration`"):
        prepared(tmp_path, corpora=listing(tmp_path, 10), audio={"min_duration": 1})


def test_an_empty_corpus_fails_by_name(tmp_path):
    with pytest.raises(DataError, match="'mine' is empty"):
        prepared(tmp_path, corpora=listing(tmp_path, 0))


def test_nothing_is_judged_again_while_nothing_changes(tmp_path, clips):
    workdir = prepared(tmp_path, corpora={"a": {"path": clips}})
    written = workdir.validated.stat().st_mtime_ns
    prepared(tmp_path, corpora={"a": {"path": clips}})
    assert workdir.validated.stat().st_mtime_ns == written


@pytest.fixture
def with_short_clips(tmp_path):
    for count in (220, 4095):
        write(corpus(tmp_path / "a", 4) / f"{count}.wav", sound(count)[:count])
    return {"a": {"path": "a"}}


def test_clips_shorter_than_a_segment_are_filtered(tmp_path, with_short_clips):
    assert finding_counts(prepared(tmp_path, corpora=with_short_clips)) == {"shorter_than_segment": 2}


def test_clips_shorter_than_a_segment_can_be_padded(tmp_path, with_short_clips):
    settings = {"audio": {"pad_short_clips": True}, "training": {"sampling": "shuffle"}}
    workdir = prepared(tmp_path, corpora=with_short_clips, **settings)
    assert len(clip_names_in(workdir, "a", "train", "val")) == 6
    assert (next(vocoderlib.training_batches(workdir.root, 5)).audio[:, -1] == 0).any()


def test_a_deleted_list_of_findings_comes_back_with_those_of_the_split(tmp_path):
    corpora = {"a": {"path": corpus(tmp_path / "a", 4), "val": corpus(tmp_path / "val", 1)}}
    workdir = prepared(tmp_path, corpora=corpora)
    before = workdir.findings.read_text()
    assert "train_val_overlap" in before
    workdir.findings.unlink()
    assert prepared(tmp_path, corpora=corpora).findings.read_text() == before
