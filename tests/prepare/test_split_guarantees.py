"""Held-out audio is never trained on. Each file is built from numbered samples, so every overlap can be counted."""

import random
import shutil
from itertools import count
from pathlib import Path

import damage
import numpy as np
import pytest
import soundfile as sf
import soxr
from support import RATE, clip_names_in, finding_counts, jsonl, manifest, prepared, sound, write, write_config

import vocoderlib
from vocoderlib.audio.decode import read_audio
from vocoderlib.audio.frame_hashes import hash_frames, hash_query
from vocoderlib.audio.hash_search import find_matches
from vocoderlib.prepare.splits.record import read_trained_intervals
from vocoderlib.release.export import export
from vocoderlib.workdir import WEIGHTS


class Project:
    """`origins` gives, for each file, the index of each of its samples in one long signal."""

    def __init__(self, directory, signal):
        self.directory, self.signal, self.origins = directory, signal, {}
        self.trained, self.held_out = np.zeros((2, len(signal)), bool)

    def save(self, name, *spans):
        """Write the concatenation of these spans of the signal, given in seconds."""
        indices = np.concatenate([np.arange(round(start * RATE), round(end * RATE)) for start, end in spans])
        return self.save_indices(name, indices)

    def save_indices(self, name, indices):
        self.origins[path := self.directory / name] = indices
        return write(path, self.signal[indices])

    def list_segments(self, name, *spans, manifest_name="m.json"):
        rows = [{"path": name, "offset": start, "duration": end - start} for start, end in spans]
        return jsonl(self.directory / manifest_name, rows)

    def get_mask(self, workdir, *splits):
        mask = np.zeros(len(self.signal), bool)
        for row in (
            row for name in workdir.config().corpora for split in splits for row in manifest(workdir, name, split)
        ):
            first = round(row.get("offset", 0) * RATE)
            mask[self.origins[Path(row["audio_filepath"])][first : first + round(row["duration"] * RATE)]] = True
        return mask

    def prepare(self, corpora, **settings):
        """Prepare as a trained work directory, and assert that no sample has ever been on both sides."""
        self.workdir = workdir = prepared(self.directory, corpora=corpora, checks={"max_lost_share": 1}, **settings)
        workdir.model.mkdir(exist_ok=True)
        (workdir.model / WEIGHTS).touch()
        trained, held_out = self.get_mask(workdir, "train"), self.get_mask(workdir, "val", "log")
        self.trained |= trained
        self.held_out |= held_out
        assert not (self.trained & self.held_out).any()
        return trained.sum() / RATE, held_out.sum() / RATE


@pytest.fixture(scope="module")
def noise():
    return sound(0, 200)


@pytest.fixture(params=["noise", "speech"])
def project(tmp_path, request, noise):
    return Project(
        tmp_path, noise if request.param == "noise" else np.concatenate(request.getfixturevalue("sentences"))
    )


@pytest.fixture
def noise_project(tmp_path, noise):
    return Project(tmp_path, noise)


@pytest.mark.parametrize("chapter_corpus", ["a", "b"])
def test_held_out_utterances_are_cut_out_of_their_chapter(project, chapter_corpus):
    for index in range(20):
        project.save(f"a/{index}.wav", (4 * index + 0.013, 4 * index + 3.7))
    project.save(f"{chapter_corpus}/chapter.wav", (0, 80))
    trained, held_out = project.prepare({name: {"path": name} for name in {"a", chapter_corpus}})
    assert held_out > 7 and trained + held_out > 78
    assert "chapter.wav" in clip_names_in(project.workdir, chapter_corpus, "train")


def test_utterances_of_a_trained_chapter_are_not_scored(project):
    project.save("a/chapter.wav", (0, 80))
    project.prepare({"a": {"path": "a"}})
    for index in range(17):
        project.save(f"b/{index}.wav", (4 * index + 0.013, 4 * index + 3.7))
    project.prepare({"a": {"path": "a"}, "b": {"path": "b"}})
    assert not manifest(project.workdir, "b", "val") and len(manifest(project.workdir, "b", "train")) == 17


def test_audio_inserted_before_a_segmented_recording_moves_no_trained_audio_into_validation(project):
    corpora = {"a": {"path": project.list_segments("talk.wav", *((start, start + 2) for start in range(0, 60, 2)))}}
    project.save("talk.wav", (0, 60))
    assert project.prepare(corpora)[1] == pytest.approx(6)
    project.save("talk.wav", (100, 105), (0, 60))
    assert project.prepare(corpora)[0] > 55
    project.list_segments("talk.wav", *((start, start + 2) for start in range(0, 64, 2)))
    assert project.prepare(corpora)[1] > 4


def test_a_trimmed_and_renamed_validation_clip_stays_in_validation(project):
    for index in range(10):
        project.save(f"a/{index}.wav", (5 * index, 5 * index + 5))
    project.prepare({"a": {"path": "a"}})
    (path,) = (Path(row["audio_filepath"]) for row in manifest(project.workdir, "a", "val"))
    project.save_indices("a/renamed.wav", project.origins[path][7001:-9000])
    path.unlink()
    shutil.rmtree(project.workdir.root / "store")
    assert project.prepare({"a": {"path": "a"}})[1] > 3.5
    assert clip_names_in(project.workdir, "a", "val") == {"renamed.wav"}


@pytest.mark.parametrize("role", ["val", "log"])
def test_a_listed_excerpt_of_audio_that_was_trained_on_and_deleted_is_not_scored(noise_project, role):
    project = noise_project
    for index in range(3):
        project.save(f"a/{index}.wav", (10 * index, 10 * index + 10))
    project.prepare({"a": {"path": "a"}})
    path = Path(manifest(project.workdir, "a", "train")[0]["audio_filepath"])
    project.save_indices("listed/excerpt.wav", project.origins[path][5003 : 5003 + RATE])
    project.save("listed/new.wav", (50, 51))
    path.unlink()
    shutil.rmtree(project.workdir.root / "store")
    project.prepare({"a": {"path": "a", role: "listed"}})
    assert clip_names_in(project.workdir, "a", role) == {"new.wav"}
    assert finding_counts(project.workdir)["already_trained"] == 1


def test_recut_segments_follow_the_held_out_times_exactly(noise_project):
    project = noise_project
    project.save("talk.wav", (0, 20))
    project.list_segments("talk.wav", (0, 2), (10, 13), manifest_name="val.json")
    project.prepare({"a": {"path": project.list_segments("talk.wav", (2, 10), (13, 20)), "val": "val.json"}})
    trained, held_out = project.prepare({"a": {"path": project.list_segments("talk.wav", (1.99, 11), (11, 20))}})
    assert (trained, held_out) == (pytest.approx(15, abs=0.05), pytest.approx(3, abs=0.05))


def test_a_validation_file_that_is_edited_and_moved_to_path_is_not_trained_on(noise_project):
    project = noise_project
    project.save("a/0.wav", (0, 5))
    project.prepare({"a": {"path": "a", "val": project.save("v/1.wav", (5, 10))}})
    project.save("a/1.wav", (5.5, 10))
    assert project.prepare({"a": {"path": "a", "val": project.save("v/2.wav", (10, 12))}}) == (5, 2)
    assert finding_counts(project.workdir)["train_val_overlap"] == 1


def test_a_clip_that_is_processed_beyond_recognition_keeps_its_split_by_its_path(noise_project):
    project = noise_project
    for index in range(5):
        project.save(f"a/{index}.wav", (index, index + 1))
    project.prepare({"a": {"path": "a"}})
    (name,) = clip_names_in(project.workdir, "a", "val")
    project.save(f"a/{name}", (50, 51))
    project.prepare({"a": {"path": "a"}})
    assert clip_names_in(project.workdir, "a", "val") == {name}


def test_audio_that_the_model_in_init_from_was_trained_on_is_not_scored(tmp_path, clips, flows):
    parent = flows.pipeline(write_config(tmp_path, corpora={"a": {"path": clips}}))
    first = prepared(tmp_path / "same", corpora={"a": {"path": clips}})
    tuned = prepared(tmp_path / "tuned", corpora={"a": {"path": clips}}, split={"seed": 1}, init_from=parent)
    assert read_trained_intervals([tuned]).is_trained.sum() == 14  # its own seven clips, and the copy of its source's
    export(vocoderlib.load(parent), "safetensors", exported := tmp_path / "exported")
    from_export = prepared(tmp_path / "export", corpora={"a": {"path": clips}}, split={"seed": 1}, init_from=exported)
    assert clip_names_in(from_export, "a", "val") == clip_names_in(first, "a", "val")
    scratch = prepared(tmp_path / "scratch", corpora={"a": {"path": clips}}, split={"seed": 1})
    assert clip_names_in(tuned, "a", "val") == clip_names_in(first, "a", "val") != clip_names_in(scratch, "a", "val")


@pytest.mark.parametrize("seed", range(6))
def test_no_history_of_edits_puts_a_sample_on_both_sides(noise_project, seed):
    project, rng, names, starts = noise_project, random.Random(seed), count(), count(0, 4)

    def create_audio():
        start = next(starts) * RATE
        return np.arange(start, start + rng.randrange(2 * RATE, 4 * RATE))

    for corpus in "ab":
        for _ in range(rng.choice([1, 3, 8])):
            project.save_indices(f"{corpus}/{next(names)}.wav", create_audio())
    for _ in range(5):
        assert project.prepare({"a": {"path": "a"}, "b": {"path": "b"}}, split={"val_share": 0.3})[0] > 0
        for _ in range(3):
            path, other = (rng.choice([path for path in project.origins if path.exists()]) for _ in range(2))
            indices = project.origins[path]
            edited = rng.choice([
                indices[rng.randrange(len(indices) // 4) :],
                indices[: -1 - rng.randrange(len(indices) // 4)],
                np.r_[create_audio(), indices],
                np.r_[indices, project.origins[other]],
            ])  # fmt: skip
            project.save_indices(rng.choice([path, f"{rng.choice('ab')}/{next(names)}.wav"]), edited)


def hash_audio(function, audio, rate=RATE):
    return function(lambda start, count: audio[start : start + count], len(audio), rate)


def test_search_finds_each_lossy_excerpt_in_its_own_sentence_only(sentences, tmp_path):
    rng, queries = np.random.default_rng(0), []
    for audio in sentences:
        file = damage.lossy(audio[3001 : 3001 + 2 * RATE] / 2, RATE, rng)
        (path := tmp_path / f"excerpt.{file.suffix}").write_bytes(file.content)
        queries.append(hash_audio(hash_query, read_audio({"path": str(path)}, 16000), 16000))
    matches = find_matches(queries, [hash_audio(hash_frames, audio) for audio in sentences])
    assert {match[:2] for match in matches} == {(index, index) for index in range(len(sentences))}


@pytest.mark.parametrize("pattern", ["fsdd/*/*.wav", "singing/train/*0.flac"])
def test_search_does_not_match_other_takes(real_data, pattern):
    clips = [soxr.resample(*sf.read(path, dtype="float32"), RATE) for path in real_data.glob(pattern)]
    queries, targets = ([hash_audio(function, audio) for audio in clips] for function in (hash_query, hash_frames))
    assert {match.query_index == match.target_index for match in find_matches(queries, targets)} == {True}
