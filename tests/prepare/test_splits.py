import random
import shutil
from collections import Counter
from functools import cache

import numpy as np
import pytest
from support import RATE, RAW, clip_names_in, corpus, finding_counts, jsonl, manifest, opened, prepared, sound, write

import vocoderlib
from vocoderlib.errors import DataError


@pytest.fixture(scope="module")
def corpus_of_size(tmp_path_factory):
    """Prepares a corpus of so many clips, once for each size."""

    @cache
    def prepare(count):
        folder = tmp_path_factory.mktemp("sized")
        return prepared(folder, corpora={"a": {"path": corpus(folder / "a", count)}})

    return prepare


@pytest.mark.parametrize(("count", "sizes"), [(1, (1, 1, 1)), (2, (1, 1, 1)), (3, (2, 1, 1)), (250, (235, 12, 3))])
def test_splits_suit_the_size(corpus_of_size, count, sizes):
    workdir = corpus_of_size(count)
    assert tuple(len(manifest(workdir, "a", split)) for split in ("train", "val", "log")) == sizes


@pytest.mark.parametrize("count", [1, 2, 3, 250])
def test_a_corpus_of_any_size_fills_a_batch(corpus_of_size, count):
    assert next(vocoderlib.training_batches(corpus_of_size(count).root, 16)).audio.shape == (16, 4096)


@pytest.mark.parametrize("count", [2, 3, 250])
def test_no_file_is_both_trained_on_and_held_out(corpus_of_size, count):
    workdir = corpus_of_size(count)
    assert not clip_names_in(workdir, "a", "train") & clip_names_in(workdir, "a", "val", "log")


def test_a_single_clip_is_cut_in_two(corpus_of_size):
    (head,) = manifest(corpus_of_size(1), "a", "train")
    (tail,) = manifest(corpus_of_size(1), "a", "val")
    assert head["offset"] + head["duration"] == pytest.approx(tail["offset"])


def held_out_names(folder, path, **settings):
    return clip_names_in(prepared(folder, corpora={"a": {"path": path}}, **settings), "a", "val", "log")


@pytest.fixture(scope="module")
def sixty_clips(tmp_path_factory):
    return corpus(tmp_path_factory.mktemp("sixty"), 60)


@pytest.fixture(scope="module")
def held_out_by_default(tmp_path_factory, sixty_clips):
    return held_out_names(tmp_path_factory.mktemp("default"), sixty_clips)


def test_a_shuffled_manifest_is_split_like_its_folder(tmp_path, sixty_clips, held_out_by_default):
    paths = list(sixty_clips.iterdir())
    random.Random(0).shuffle(paths)
    shuffled = jsonl(tmp_path / "m.json", [{"path": path} for path in paths])
    assert held_out_names(tmp_path, shuffled) == held_out_by_default


def test_the_splits_own_seed_changes_it(tmp_path, sixty_clips, held_out_by_default):
    assert held_out_names(tmp_path, sixty_clips, split={"seed": 1}) != held_out_by_default


def test_the_training_seed_does_not_change_the_split(tmp_path, sixty_clips, held_out_by_default):
    assert held_out_names(tmp_path, sixty_clips, seed=1) == held_out_by_default


@pytest.mark.parametrize("seed", range(3))
def test_clips_keep_their_splits_as_the_corpus_changes(tmp_path, seed):
    chance = random.Random(seed)
    folder = corpus(tmp_path / "a", 25)
    was_trained = {}
    for turn in range(1, 5):
        dataset = opened(prepared(tmp_path, corpora={"a": {"path": "a"}}))
        for split in ("train", "val", "log"):
            is_trained = split == "train"
            for row in dataset.rows(split).get("a", ()):
                samples = dataset.read_clip(row, 1)[0].tobytes()
                assert was_trained.setdefault(samples, is_trained) == is_trained
        for path in chance.sample(sorted(folder.iterdir()), 8):
            change = chance.choice(["remove", "move", "copy"])
            if change == "remove":
                path.unlink()
            elif change == "move":
                path.rename(folder / f"moved{turn}{path.name}")
            else:
                shutil.copy(path, folder / f"copy{turn}{path.name}")
        corpus(folder, 20, first=100 * turn)
    assert dataset.version == 4
    assert 5 <= Counter(was_trained.values())[False] <= 15


def test_recordings_and_copies_stay_in_one_split_across_corpora(tmp_path):
    folder = corpus(tmp_path / "long", 20, seconds=1.5)
    segments = [
        {"audio_filepath": path, "offset": 0.5 * n, "duration": 0.5} for path in folder.iterdir() for n in range(3)
    ]
    for number in range(20):
        write(tmp_path / f"copies/{number:04d}.wav", sound(number, 1.5), format="FLAC")
    workdir = prepared(tmp_path, corpora={"a": {"path": jsonl(tmp_path / "m.json", segments)}, "b": {"path": "copies"}})
    held = clip_names_in(workdir, "a", "val", "log")
    assert held
    assert held == clip_names_in(workdir, "b", "val", "log")
    assert not held & (clip_names_in(workdir, "a", "train") | clip_names_in(workdir, "b", "train"))


def test_crops_of_one_long_recording_end_where_its_held_out_segments_begin(tmp_path):
    write(tmp_path / "a.wav", np.arange(30 * RATE) / (30 * RATE), subtype="FLOAT")  # each sample tells its time
    segments = [{"audio_filepath": "a.wav", "offset": n * 0.5, "duration": 1} for n in range(10, 59)]
    workdir = prepared(tmp_path, corpora={"a": {"path": jsonl(tmp_path / "m.json", segments)}}, model=RAW)
    first_held = min(row["offset"] for split in ("val", "log") for row in manifest(workdir, "a", split))
    times = next(vocoderlib.training_batches(workdir.root, 2000)).audio * 30
    assert first_held > 26
    assert 5 - 1e-3 < times.min() < 5.5
    assert first_held - 0.5 < times.max() < first_held + 1e-3


def test_speakers_can_be_kept_apart(tmp_path):
    for speaker in range(5):
        corpus(tmp_path / f"a/s{speaker}", 6, first=10 * speaker)
    workdir = prepared(tmp_path, corpora={"a": {"path": "a"}}, split={"by_speaker": True})
    train, val = ({row["speaker"] for row in manifest(workdir, "a", split)} for split in ("train", "val"))
    assert (len(train), len(val), train & val) == (4, 1, set())


@pytest.fixture(scope="module")
def with_own_val(tmp_path_factory, clips):
    """Corpus "a" has one of its eight clips in its own `val` too. Corpus "unseen" has only a `val`."""
    folder = tmp_path_factory.mktemp("own_val")
    own = jsonl(folder / "val.json", [{"audio_filepath": "0001.wav"}])
    corpora = {
        "a": {"path": clips, "audio_dir": clips, "val": own},
        "unseen": {"val": {"path": corpus(folder / "u", 2, first=50)}},
    }
    return prepared(folder, corpora=corpora)


def test_the_users_own_val_is_taken_as_it_is(with_own_val):
    assert clip_names_in(with_own_val, "a", "val") == {"0001.wav"}


def test_a_clip_in_both_path_and_val_is_dropped_from_training_with_a_finding(with_own_val):
    trained = clip_names_in(with_own_val, "a", "train")
    assert len(trained) == 7
    assert "0001.wav" not in trained
    assert finding_counts(with_own_val)["train_val_overlap"] == 1


def test_a_corpus_with_only_a_val_is_not_trained_on(with_own_val):
    assert len(clip_names_in(with_own_val, "unseen", "val")) == 2
    assert clip_names_in(with_own_val, "unseen", "train") == set()


def test_a_val_that_holds_the_whole_corpus_is_refused(tmp_path, clips):
    with pytest.raises(DataError, match="nothing left to train on"):
        prepared(tmp_path, corpora={"a": {"path": clips, "val": clips}})


def test_a_recording_keeps_its_held_out_end_when_cut_anew(tmp_path):
    write(tmp_path / "a.wav", sound(0, 20))
    for length in (0.5, 0.45):
        rows = [{"audio_filepath": "a.wav", "offset": n / 2, "duration": length} for n in range(40)]
        workdir = prepared(tmp_path, corpora={"a": {"path": jsonl(tmp_path / "m.json", rows)}})
        starts = {row["offset"] for split in ("val", "log") for row in manifest(workdir, "a", split)}
        assert starts == {18, 18.5, 19, 19.5}


def test_a_recording_keeps_its_held_out_end_when_its_audio_is_replaced(tmp_path):
    for seed in (1, 2):
        workdir = prepared(tmp_path, corpora={"a": {"path": write(tmp_path / "a.wav", sound(seed, 20))}})
        assert manifest(workdir, "a", "val")[0]["offset"] == pytest.approx(18, abs=0.02)
