"""NeMo's tarred sets, laid out as its convert_to_tarred_audio_dataset.py writes them."""

import io
import json
import shutil
import tarfile

import numpy as np
import pytest
import soundfile as sf
from support import RATE, jsonl, sound

from vocoderlib.audio.decode import read_audio
from vocoderlib.config.data import Source
from vocoderlib.corpora import read_corpus

TALK = sound(0, 1)


def pack(path, *names, sidecar=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name in names:
            content = io.BytesIO()
            if name.endswith(".json"):
                content.write(json.dumps(sidecar).encode())
            else:
                sf.write(content, TALK, RATE, format=name.rpartition(".")[2])
            (info := tarfile.TarInfo(name)).size = len(content.getvalue())
            tar.addfile(info, io.BytesIO(content.getvalue()))


def tarred_set(folder, shards, first=0, manifest="tarred_audio_manifest.json", earlier=()):
    """Each shard has one recording, with two segments. Gives the rows of its manifest."""
    listed = list(earlier)
    (folder / "sharded_manifests").mkdir(parents=True, exist_ok=True)
    for shard in range(first, first + shards):
        pack(folder / f"audio_{shard}.tar", f"talk{shard}.wav")
        own = [
            {"audio_filepath": f"talk{shard}{sub}.wav", "offset": offset, "duration": 0.2, "shard_id": shard}
            for sub, offset in (("", 0.1), ("-sub1", 0.5))
        ]
        jsonl(folder / f"sharded_manifests/manifest_{shard}.json", own)
        listed += own
    jsonl(folder / manifest, listed)
    return listed


def rows(path, **options):
    return read_corpus(Source(path=path, **options)).to_pylist()


def segments(path, **options):
    return [(row["member"], row["offset"]) for row in rows(path, **options)]


def expected(*shards):
    return [(f"talk{shard}.wav", offset) for shard in shards for offset in (0.1, 0.5)]


def one_shard(folder, members, listed):
    pack(folder / "audio_0.tar", *members)
    jsonl(folder / "tarred_audio_manifest.json", listed)
    return rows(folder)


@pytest.mark.parametrize("shard", [{"shard_id": 0}, {}])
def test_a_member_is_found_in_the_codec_that_it_was_forced_to(tmp_path, shard):
    listed = [{"audio_filepath": "x.wav"}, {"audio_filepath": "x-sub1.wav", "offset": 0.4, "duration": 0.2}]
    whole, part = one_shard(tmp_path, ["x.flac", "x.json"], [row | shard for row in listed])
    np.testing.assert_array_equal(read_audio(whole, RATE), TALK)
    np.testing.assert_array_equal(read_audio(part, RATE), TALK[round(0.4 * RATE) : round(0.6 * RATE)])


def test_a_member_whose_own_name_has_sub_is_no_segment_of_another(tmp_path):
    (row,) = one_shard(tmp_path, ["x.wav", "x-sub1.flac"], [{"audio_filepath": "x-sub1.wav"}])
    assert row["member"] == "x-sub1.flac"


def test_a_name_that_fits_two_members_is_rejected(tmp_path):
    (row,) = one_shard(tmp_path, ["x.flac", "x.aiff"], [{"audio_filepath": "x.wav"}])
    assert row["code"] == "bad_row" and "x.flac or x.aiff" in row["message"]


def test_a_member_that_was_cut_when_it_was_packed_is_read_whole(tmp_path):
    listed = [{"audio_filepath": "x_12_5_1_0.wav", "duration": 1.0, "source_audio_offset": 12.5, "shard_id": 0}]
    np.testing.assert_array_equal(read_audio(one_shard(tmp_path, ["x_12_5_1_0.wav"], listed)[0], RATE), TALK)


def test_a_first_segment_with_no_offset_starts_at_zero_in_any_bucket(tmp_path):
    one_shard(tmp_path / "bucket1", ["x.wav"], [{"audio_filepath": "x.wav", "duration": 0.2}])
    one_shard(tmp_path / "bucket2", ["x.wav"], [{"audio_filepath": "x.wav", "offset": 0.2, "duration": 0.8}])
    assert segments(tmp_path) == [("x.wav", 0.0), ("x.wav", 0.2)]


@pytest.mark.parametrize("path", ["", "bucket*", "bucket{1..2}/sharded_manifests/manifest__OP_0..1_CL_.json"])
def test_buckets_keep_their_offsets(tmp_path, path):
    for bucket in ("bucket1", "bucket2"):
        tarred_set(tmp_path / bucket, 2)
    assert segments(tmp_path / path) == expected(0, 1, 0, 1)
    assert len({row["path"] for row in rows(tmp_path / path)}) == 4


@pytest.mark.parametrize("options", [{"format": "folder"}, {"format": "jsonl"}, {"audio_dir": "/elsewhere"}])
def test_reading_options_do_not_hide_a_buckets_tars(tmp_path, options):
    tarred_set(tmp_path / "bucket1", 1)
    assert segments(tmp_path, **options) == expected(0)


def test_tars_beside_buckets_are_read_too(tmp_path):
    tarred_set(tmp_path / "bucket1", 1)
    pack(tmp_path / "extra/more.tar", "more.wav")
    assert segments(tmp_path) == [*expected(0), ("more.wav", None)]


def test_the_newest_version_of_the_manifest_is_read(tmp_path):
    listed = tarred_set(tmp_path, 1)
    for shard, version in ((1, 9), (2, 10)):
        listed = tarred_set(tmp_path, 1, shard, f"tarred_audio_manifest_version_{version}.json", listed)
    assert segments(tmp_path) == expected(0, 1, 2)


@pytest.mark.parametrize("path", ["", "sharded_manifests", "sharded_manifests/manifest_[0..1].json"])
def test_sharded_manifests_alone_are_enough(tmp_path, path):
    tarred_set(tmp_path, 2)
    (tmp_path / "tarred_audio_manifest.json").unlink()
    assert segments(tmp_path / path) == expected(0, 1)


@pytest.mark.parametrize("shard", [{"shard_id": 0}, {}])
def test_a_sharded_manifests_name_tells_its_tar(tmp_path, shard):
    tarred_set(tmp_path, 2)
    path = jsonl(tmp_path / "sharded_manifests/manifest_1.json", [{"audio_filepath": "talk1.wav"} | shard])
    assert rows(path)[0]["path"] == str(tmp_path / "audio_1.tar")


@pytest.mark.parametrize("path", ["", "sharded_manifests"])
def test_a_tar_that_no_manifest_lists_is_named(tmp_path, path, caplog):
    tarred_set(tmp_path, 2)
    (tmp_path / "tarred_audio_manifest.json").unlink()
    (tmp_path / "sharded_manifests/manifest_1.json").unlink()
    assert segments(tmp_path / path) == expected(0)
    assert "audio_1.tar" in caplog.text


def test_an_absent_tar_is_named(tmp_path):
    tarred_set(tmp_path, 2)
    (tmp_path / "audio_1.tar").unlink()
    assert [row["code"] for row in rows(tmp_path)] == [None, None, "missing", "missing"]
    assert "audio_1.tar" in rows(tmp_path)[-1]["message"]


def test_another_tar_with_a_shards_number_does_not_hide_it(tmp_path):
    tarred_set(tmp_path, 1)
    shutil.move(tmp_path / "audio_0.tar", tmp_path / "audio-000-of-001.tar")
    pack(tmp_path / "noise_0.tar", "hum.wav")
    assert segments(tmp_path) == expected(0)


def test_a_sets_tars_given_alone_point_to_its_manifest(tmp_path, caplog):
    tarred_set(tmp_path, 2)
    assert segments(tmp_path / "audio__OP_0..1_CL_.tar") == [("talk0.wav", None), ("talk1.wav", None)]
    assert caplog.text.count("give the folder") == 1


def test_a_webdataset_members_own_fields_are_its_json(tmp_path):
    pack(tmp_path / "x.tar", "a.wav", "a.json", "b.wav", sidecar={"text": "Hello", "duration": 1})
    assert read_corpus(Source(path=tmp_path), with_fields=True)["fields"].to_pylist() == ['{"text": "Hello"}', None]
