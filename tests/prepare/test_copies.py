"""Copies at another gain or rate, or in a lossy codec: they are found, and stay on one side of the split."""

import shutil

import damage
import numpy as np
import pytest
import soxr
from support import RATE, clip_names_in, codes, manifest, prepared, write

import vocoderlib
from vocoderlib.audio.fingerprint import WORDS
from vocoderlib.prepare.copies import Fingerprints, first_copies
from vocoderlib.workdir import Workdir

WAYS = [damage.at_another_gain, damage.at_another_rate, damage.lossy, damage.padded]


def write_originals(folder, sentences):
    for number, audio in enumerate(sentences):
        write(folder / f"{number:02d}.wav", audio)


def write_copies(folder, sentences):
    folder.mkdir()
    chance = np.random.default_rng(0)
    for number, audio in enumerate(sentences):
        file = WAYS[number % len(WAYS)](audio, RATE, chance)
        (folder / f"{number:02d}.{file.suffix}").write_bytes(file.content)


def sides(workdir):
    """The numbers of the sentences that are trained on, and of those held out."""
    clips = vocoderlib.clips(workdir.root)
    numbers = clips.path.str.extract(r"(\d+)\.\w+$")[0]
    return set(numbers[clips.split == "train"]), set(numbers[clips.split.isin(["val", "log"])])


def test_copies_stay_on_one_side_across_corpora(tmp_path, sentences):
    write_originals(tmp_path / "a", sentences)
    write_copies(tmp_path / "b", sentences)
    workdir = prepared(tmp_path, corpora={"a": {"path": "a"}, "b": {"path": "b"}}, split={"val_share": 0.2})
    trained, held_out = sides(workdir)
    assert len(held_out) >= 5 and len(trained) >= 15 and not trained & held_out
    summary = workdir.validation_record().summary
    assert summary["b"].codes["duplicate"].clips == len(sentences) and "duplicate" not in summary["a"].codes


def test_a_corpus_that_is_encoded_anew_under_other_names_keeps_its_split(tmp_path, sentences):
    write_originals(tmp_path / "a/wav", sentences)
    settings = {"corpora": {"a": {"path": "a"}}, "split": {"val_share": 0.2}, "checks": {"max_lost_share": 1}}
    before = sides(prepared(tmp_path, **settings))
    shutil.rmtree(tmp_path / "a/wav")
    (tmp_path / "run/dataset/fingerprints.parquet").write_text("damaged")
    Workdir(tmp_path / "run").restore_records()
    write_copies(tmp_path / "a/new", sentences)
    assert sides(prepared(tmp_path, **settings)) == before


def test_a_copy_of_the_users_val_is_not_trained_on(tmp_path, sentences):
    write_originals(tmp_path / "a", sentences[:10])
    write_copies(tmp_path / "val", sentences[:4])
    trained, held_out = sides(prepared(tmp_path, corpora={"a": {"path": "a", "val": "val"}}))
    assert {"00", "01", "02", "03"} <= held_out and not trained & held_out


@pytest.mark.parametrize("way", WAYS)
def test_a_copy_of_a_recording_that_is_split_by_time_gets_its_held_out_end(tmp_path, sentences, way):
    original = write(tmp_path / "a/original.wav", audio := np.concatenate(sentences[:6]))
    (held_out,) = manifest(prepared(tmp_path, corpora={"a": {"path": "a"}}), "a", "val")
    file = way(audio, RATE, np.random.default_rng(0))
    (tmp_path / f"a/copy.{file.suffix}").write_bytes(file.content)
    original.unlink()
    workdir = prepared(tmp_path, corpora={"a": {"path": "a"}}, checks={"max_lost_share": 1})
    assert manifest(workdir, "a", "val")[0]["offset"] == pytest.approx(held_out["offset"], abs=0.5)
    assert manifest(workdir, "a", "train")[0]["duration"] == pytest.approx(held_out["offset"], abs=0.5)


def test_dropping_duplicates_keeps_the_copy_with_the_widest_band(tmp_path, sentences):
    write_originals(tmp_path / "a/studio", sentences[:5])
    write(tmp_path / "a/phone.wav", soxr.resample(sentences[0], RATE, 8000), 8000)
    workdir = prepared(tmp_path, corpora={"a": {"path": "a", "drop": "duplicate"}})
    assert clip_names_in(workdir, "a", "train", "val") == {f"0{number}.wav" for number in range(5)}


def test_dropping_duplicates_keeps_the_lossless_copy(tmp_path, sentences):
    write_originals(tmp_path / "a/wav", sentences[:5])
    write(tmp_path / "a/opus/00.opus", soxr.resample(sentences[0], RATE, 24000), 24000, format="OGG", subtype="OPUS")
    workdir = prepared(tmp_path, corpora={"a": {"path": "a", "drop": "duplicate"}})
    assert clip_names_in(workdir, "a", "train", "val") == {f"0{number}.wav" for number in range(5)}
    assert "a clip that is lossless" in workdir.findings.read_text()


@pytest.mark.parametrize("folder", ["fsdd", "voices/kathleen"])
def test_takes_of_the_same_words_are_not_copies(real_data, folder):
    assert not [name for name, found in codes(real_data / folder).items() if "duplicate" in found]


def random_clips(count, copied, flipped_share):
    """The last `copied` are copies of the first."""
    chance = np.random.default_rng(0)
    words = chance.integers(2**64, size=(count, WORDS), dtype=np.uint64)
    words[-copied:] = words[:copied] ^ np.packbits(chance.random((copied, 64 * WORDS)) < flipped_share, 1).view("u8")
    return Fingerprints(chance.permutation(count).astype(np.uint64), words, np.full(count, 3, np.float32))


@pytest.mark.parametrize(("flipped_share", "recall"), [(0.05, 1), (0.12, 0.99)])
def test_the_index_finds_copies_among_many_clips_and_nothing_else(flipped_share, recall):
    originals = first_copies(random_clips(50_000, 1000, flipped_share))
    assert np.array_equal(originals[:-1000], np.arange(49_000))
    assert np.mean(originals[-1000:] == np.arange(1000)) >= recall


def test_a_chain_of_overlapping_cuts_is_not_one_set_of_copies():
    bits = np.arange(64 * WORDS) < np.arange(0, 500, 50)[:, None]
    originals = first_copies(Fingerprints(np.arange(10, dtype="u8"), np.packbits(bits, 1).view("u8"), np.full(10, 3.0)))
    assert originals[1] == 0 and (np.arange(10) - originals).max() <= 3
