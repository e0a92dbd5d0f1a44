"""A corpus to tokens and a manifest."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile as sf
from filelock import FileLock
from support import RATE, corpus, jsonl, snapshot, sound, untrained, write

from vocoderlib.audio import spool
from vocoderlib.errors import BusyError, ConfigError, DataError
from vocoderlib.inference import overlap
from vocoderlib.inference.files import decode_files
from vocoderlib.inference.inputs import output_stems
from vocoderlib.inference.tokenizing import encode_files

each_format = pytest.mark.parametrize("format", ["npz", "parquet"])
TALK = sound(7, 3)


@pytest.fixture(scope="module")
def codec():
    return untrained("codec-rvq")


@pytest.fixture
def episodes(tmp_path):
    """A manifest of three segments of one recording, out of order and overlapping, and a whole file among them."""
    write(tmp_path / "ep1.wav", TALK)
    write(tmp_path / "ep2.wav", sound(8))
    rows = [
        {"audio_filepath": "ep1.wav", "offset": 2.0, "duration": 1.0, "id": 7, "text": "naïve", "speaker": "a"},
        {"audio_filepath": "ep2.wav", "duration": 0.5, "id": 8, "text": "=1+1", "speaker": "b"},
        {"audio_filepath": "ep1.wav", "offset": 0.0, "duration": 1.0, "id": 9, "text": "", "tags": ["x"]},
        {"audio_filepath": "ep1.wav", "offset": 0.4, "duration": 0.8, "id": 10, "text": "last", "speaker": "a"},
    ]
    return jsonl(tmp_path / "episodes.json", rows)


def rows_of(manifest):
    return [json.loads(line) for line in manifest.read_text().splitlines()]


def codes_of(row):
    if "tokens_row" in row:
        return np.array(pq.read_table(row["tokens_filepath"])["codes"][row["tokens_row"]].as_py())
    return np.load(row["tokens_filepath"])["codes"]


def encode(codec, source, folder, format="npz", **options):
    return encode_files(codec, [str(source)], folder, format=format, shard_clips=3, **options)


@each_format
def test_the_manifest_has_each_row_in_order_with_its_fields_and_its_tokens(codec, episodes, tmp_path, format):
    rows = rows_of(encode(codec, episodes, tmp_path / "out", format).manifest)
    for row, given in zip(rows, rows_of(episodes), strict=True):
        audio, _ = sf.read(tmp_path / given["audio_filepath"], dtype="float32")
        clip = audio[round(given.get("offset", 0) * RATE) :][: round(given["duration"] * RATE)]
        assert (codes_of(row) == codec.encode(clip)).mean() > 0.99
        own = {name: value for name, value in row.items() if not name.startswith("tokens_")}
        assert own == given | {"audio_filepath": str(tmp_path / given["audio_filepath"])}


def test_shards_decode_to_what_single_files_do(codec, episodes, tmp_path):
    for format in ("npz", "parquet"):
        encode(codec, episodes, tmp_path / format, format)
        decode_files(codec, [str(tmp_path / format)], tmp_path / f"from-{format}")
    assert snapshot(tmp_path / "parquet").keys() == {"manifest.json", "tokens-00000.parquet", "tokens-00001.parquet"}
    assert snapshot(tmp_path / "from-npz").keys() == {"ep1~1.wav", "ep2.wav", "ep1~2.wav", "ep1~3.wav"}
    for path in (tmp_path / "from-npz").glob("[!.]*"):
        np.testing.assert_allclose(sf.read(tmp_path / "from-parquet" / path.name)[0], sf.read(path)[0], atol=1e-3)


def test_a_recording_is_decoded_once_for_all_its_segments(codec, episodes, tmp_path, monkeypatch):
    decoded, cut_clips = [], spool.cut_clips
    monkeypatch.setattr(spool, "cut_clips", lambda rows, *rest: decoded.append(len(rows)) or cut_clips(rows, *rest))
    encode_files(codec, [str(episodes)], tmp_path / "out")
    assert sorted(decoded) == [1, 3]


def test_a_long_recording_goes_by_way_of_the_disk_to_the_same_tokens(codec, tmp_path, monkeypatch):
    monkeypatch.setattr(overlap, "_LONG_SAMPLES", 1000)
    monkeypatch.setattr(spool, "_MOST_BYTES_IN_MEMORY", 1000)
    (row,) = rows_of(encode(codec, write(tmp_path / "talk.wav", TALK), tmp_path / "out").manifest)
    assert (codes_of(row) == codec.encode(TALK)).mean() > 0.99


@each_format
def test_a_rerun_encodes_only_what_is_new_or_changed(codec, tmp_path, format):
    folder = corpus(tmp_path / "in", 4)
    assert encode(codec, folder, tmp_path / "out", format).up_to_date == 0
    assert encode(codec, folder, tmp_path / "out", format).up_to_date == 4
    write(folder / "0001.wav", sound(99))
    encoded = encode(codec, corpus(folder, 1, first=4), tmp_path / "out", format)
    assert (encoded.clips, encoded.up_to_date) == (5, 3)
    assert (codes_of(rows_of(encoded.manifest)[1]) == codec.encode(sound(99))).mean() > 0.99
    assert encode(untrained("codec-rvq", seed=1), folder, tmp_path / "out", format).up_to_date == 0


@each_format
def test_an_interrupted_run_has_no_manifest_and_keeps_its_work(codec, tmp_path, format, monkeypatch):
    folder, encode_clips, done = corpus(tmp_path / "in", 6), codec.encode, []

    def interrupted(clips, gains):
        if len(done) >= 4:
            raise KeyboardInterrupt
        done.extend(clips)
        return encode_clips(clips, gains)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(codec, "encode", interrupted)
        encode(codec, folder, tmp_path / "out", format)
    assert not (tmp_path / "out/manifest.json").exists()
    assert encode(codec, folder, tmp_path / "out", format).up_to_date == len(done) == 4


@each_format
def test_a_bad_row_keeps_its_place_and_is_tried_again(codec, episodes, tmp_path, format, caplog):
    (tmp_path / "ep2.wav").write_text("no audio")
    with pytest.raises(DataError, match="1 of 4 inputs failed"):
        encode(codec, episodes, tmp_path / "out", format)
    rows = rows_of(tmp_path / "out/manifest.json")
    assert [row["tokens_filepath"] is None for row in rows] == [False, True, False, False]
    assert "ep2.wav" in rows[1]["tokens_error"]
    assert rows[1]["tokens_error"] in caplog.text
    assert len(decode_files(codec, [str(tmp_path / "out")], tmp_path / "audio")) == 3
    write(tmp_path / "ep2.wav", sound(8))
    assert encode(codec, episodes, tmp_path / "out", format).up_to_date == 3


@pytest.mark.parametrize("name", ["manifest.json", "tokens-00000.parquet"])
def test_a_file_of_the_users_is_spared(codec, episodes, tmp_path, name):
    (tmp_path / name).write_text("mine")
    before = snapshot(tmp_path)
    with pytest.raises(ConfigError, match=name):
        encode(codec, episodes, tmp_path, "parquet")
    assert snapshot(tmp_path) == before


def test_the_manifest_that_is_read_is_spared_even_by_force(codec, episodes, tmp_path):
    with pytest.raises(ConfigError, match="is an input"):
        encode(codec, episodes.rename(tmp_path / "manifest.json"), tmp_path, force=True)


def test_only_our_own_shards_of_a_longer_corpus_are_removed(codec, episodes, tmp_path):
    encode(codec, episodes, tmp_path / "out", "parquet")
    (tmp_path / "out/tokens-00002.parquet").write_text("mine")
    with pytest.raises(ConfigError, match="another input"):
        encode(codec, tmp_path / "ep2.wav", tmp_path / "out", "parquet")
    encode(codec, tmp_path / "ep2.wav", tmp_path / "out", "parquet", force=True)
    assert snapshot(tmp_path / "out").keys() == {"manifest.json", "tokens-00000.parquet", "tokens-00002.parquet"}


@each_format
def test_tokens_outlast_a_run_that_could_not_reach_the_audio(codec, tmp_path, format):
    rows = [{"audio_filepath": str(path)} for path in sorted(corpus(tmp_path / "disk", 2).iterdir())]
    encode(codec, manifest := jsonl(tmp_path / "in.json", rows), tmp_path / "out", format)
    (tmp_path / "disk").rename(tmp_path / "away")
    with pytest.raises(DataError, match="2 of 2"):
        encode(codec, manifest, tmp_path / "out", format)
    (tmp_path / "away").rename(tmp_path / "disk")
    assert encode(codec, manifest, tmp_path / "out", format).up_to_date == 2


def test_decode_passes_over_other_tables_and_names_a_damaged_shard(codec, episodes, tmp_path, caplog):
    encode(codec, episodes, tmp_path / "out", "parquet")
    pq.write_table(pa.table({"text": ["a"]}), tmp_path / "out/texts.parquet")
    (tmp_path / "out/tokens-00001.parquet").write_bytes(b"PAR1")
    with pytest.raises(DataError, match="1 of 4"):
        decode_files(codec, [str(tmp_path / "out")], tmp_path / "audio")
    assert "tokens-00001.parquet: it is no token file" in caplog.text


def test_a_clip_that_resampling_leaves_empty_fails_alone(codec, tmp_path):
    write(corpus(tmp_path / "in", 1) / "blip.wav", np.array([0.5]), 96_000)
    with pytest.raises(DataError, match="1 of 2"):
        encode(codec, tmp_path / "in", tmp_path / "out")


def test_corpora_share_a_directory_only_if_they_are_encoded_together(codec, tmp_path):
    encode(codec, train := corpus(tmp_path / "train", 2), tmp_path / "out")
    before = snapshot(tmp_path / "out")
    with pytest.raises(ConfigError, match="another input"):
        encode(codec, more := corpus(tmp_path / "more", 1, first=5), tmp_path / "out")
    assert snapshot(tmp_path / "out") == before
    assert encode_files(codec, [str(train), str(more)], tmp_path / "out").up_to_date == 2
    assert len(decode_files(codec, [str(tmp_path / "out")], tmp_path / "all")) == 3


def test_decode_names_a_manifest_that_lists_no_tokens(codec, episodes, tmp_path):
    with pytest.raises(DataError, match=r"episodes\.json:1: the row has no `tokens_filepath`"):
        decode_files(codec, [str(episodes)], tmp_path / "audio")


def test_two_runs_do_not_share_an_output(codec, episodes, tmp_path):
    with FileLock(tmp_path / "out/.vocoderlib-encoding/lock"), pytest.raises(BusyError):
        encode(codec, episodes, tmp_path / "out")


def test_a_segment_never_takes_the_name_of_another_file():
    assert output_stems([("/a.wav", None), ("/a.wav", None), ("/a~1.wav", None)]) == ["a~2", "a~3", "a~1"]
