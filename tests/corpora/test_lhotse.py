"""We store the samples that Lhotse's own `load_audio` gives."""

import json

import lhotse
import numpy as np
import pytest
from support import checked, manifest, prepared, sound, write

from vocoderlib.audio.decode import read_audio
from vocoderlib.config.data import Source
from vocoderlib.corpora import read_corpus
from vocoderlib.errors import DataError


def assert_same_audio(path, expected, rate=None, **options):
    clips, _ = checked(path, **options)
    assert len(clips) == len(expected)
    for clip, cut in zip(clips, expected, strict=True):
        assert clip["code"] is None, clip["message"]
        theirs = cut if isinstance(cut, np.ndarray) else cut.load_audio()
        np.testing.assert_allclose(read_audio(clip, rate or cut.sampling_rate), theirs.mean(0), atol=1e-6)


@pytest.fixture
def cuts(tmp_path):
    def recording(name, audio, rate=16000):
        return lhotse.Recording.from_file(write(tmp_path / f"{name}.wav", audio, rate))

    mono, other = recording("mono", sound(0, 2, 16000)).to_cut(), recording("other", sound(1, 2, 16000))
    stereo = recording("stereo", np.stack([sound(2, 2, 16000), sound(3, 2, 16000)], 1)).to_cut()
    sources = [mono.recording.sources[0], lhotse.AudioSource("file", [1], other.sources[0].source)]
    two_files = lhotse.Recording("two", sources, 16000, 32000, 2.0).to_cut()
    mono.supervisions = [lhotse.SupervisionSegment(f"s{n}", "mono", 0.2 + n, 0.5, speaker=f"p{n}") for n in range(2)]
    mono.target_audio = recording("target", sound(4, 2, 24000), 24000)
    return [
        mono,
        mono.truncate(offset=0.33333, duration=0.77777),
        stereo,
        stereo.with_channels(1),
        two_files,
        two_files.with_channels(1),
        mono.resample(8000),
        other.to_cut().perturb_speed(1.1),
        other.to_cut().perturb_volume(0.5),
        mono.mix(other.to_cut(), offset_other_by=0.5, snr=10),
        other.to_cut().pad(3),
    ]


def saved(path, cuts):
    lhotse.CutSet.from_cuts(cut.with_id(f"cut{n}") for n, cut in enumerate(cuts)).to_file(path)
    return path


@pytest.mark.parametrize("name", ["cuts.json", "cuts.jsonl.gz"])
def test_cuts_of_every_kind(tmp_path, cuts, name):
    assert_same_audio(saved(tmp_path / name, cuts), cuts)


def test_each_supervision_can_be_a_clip(tmp_path, cuts):
    path = saved(tmp_path / "cuts.jsonl", cuts[:1])
    assert_same_audio(path, list(cuts[0].trim_to_supervisions()), trim_to_supervisions=True)
    assert [clip["speaker"] for clip in checked(path, trim_to_supervisions=True)[0]] == ["p0", "p1"]


def test_audio_can_come_from_a_custom_field(tmp_path, cuts):
    path = saved(tmp_path / "cuts.jsonl", cuts[:2])
    assert_same_audio(path, [cut.load_target_audio() for cut in cuts[:2]], 24000, audio_field="target_audio")


@pytest.mark.parametrize("kind", ["command", "url"])
def test_commands_are_refused_wherever_they_hide(tmp_path, cuts, kind):
    source = {"type": kind, "channels": [0], "source": f"{'pipe:' * (kind == 'url')}touch {tmp_path}/ran"}
    plain, mixed, reverberant = (cut.to_dict() for cut in (cuts[0], cuts[9], cuts[0].reverb_rir(cuts[0].recording)))
    reverberant["recording"]["transforms"][0]["kwargs"]["rir"]["sources"] = [source]
    plain["recording"]["sources"] = mixed["tracks"][1]["cut"]["recording"]["sources"] = [source]
    (path := tmp_path / "cuts.json").write_text(json.dumps([plain, mixed, reverberant]))
    assert [found["code"] for found in checked(path)[1]] == ["command_source"] * 3
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", ["sph", "opus"])
def test_a_files_name_never_reaches_a_shell(tmp_path, cuts, suffix, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cut = cuts[6].to_dict()
    cut["recording"]["sources"][0]["source"] = str(
        write(tmp_path / f"$(touch ran)'$(touch ran)'.{suffix}", sound(0, 2, 16000), 16000, format="NIST")
    )
    (tmp_path / "cuts.json").write_text(json.dumps([cut]))
    assert checked(tmp_path / "cuts.json")[0][0]["seconds"] == 2 and not (tmp_path / "ran").exists()


@pytest.fixture
def shar(tmp_path, cuts):
    chosen = lhotse.CutSet.from_cuts(cuts[n].with_id(f"c.{n}") for n in (0, 1, 2, 3))
    (folder := tmp_path / "shar").mkdir()
    chosen.to_shar(folder, {"recording": "flac"}, shard_size=2)
    return folder


def test_shar_is_read_whole_or_a_tar_at_a_time(shar):
    assert_same_audio(shar, list(lhotse.CutSet.from_shar(in_dir=shar)))
    assert_same_audio(shar / "recording.000001.tar", list(lhotse.CutSet.from_shar(in_dir=shar))[2:])


def test_shar_shards_must_pair_up(shar):
    (shar / "recording.000001.tar").replace(shar / "recording.000000.tar")
    with pytest.raises(DataError, match=r"recording\.000001\.tar is missing"):
        read_corpus(Source(path=shar))
    with pytest.raises(DataError, match="not one shard's files"):
        read_corpus(Source(path=shar / "cuts.000000.jsonl.gz"))


def test_the_fixtures_that_lhotse_wrote(real_data, monkeypatch):
    monkeypatch.chdir(root := real_data / "lhotse")
    lhotse.set_current_audio_backend("LibsndfileBackend")  # its default needs sph2pipe
    for name in ("ami", "ljspeech"):
        path = root / f"test/fixtures/{name}/cuts.json"
        assert_same_audio(path, list(lhotse.load_manifest(path)), audio_dir=root)
    clips, _ = checked(path := root / "test/fixtures/audio.json", audio_dir=root)
    assert [clip["code"] for clip in clips] == ["command_source", None, None, "command_source"]
    for clip, recording in list(zip(clips, lhotse.load_manifest(path), strict=True))[1:3]:
        np.testing.assert_allclose(read_audio(clip, 8000), recording.load_audio().mean(0), atol=1e-6)


def test_splits_can_be_written_as_cuts(tmp_path, clips):
    workdir = prepared(tmp_path, corpora={"a": {"path": clips}}, preparation={"lhotse_cuts": True})
    written = lhotse.load_manifest(workdir.manifests / "a/train_cuts.jsonl.gz")
    lhotse.validate(written, read_data=True)
    assert [cut.recording.sources[0].source for cut in written] == [
        row["audio_filepath"] for row in manifest(workdir, "a", "train")
    ]
