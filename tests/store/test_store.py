import logging
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from support import RAW, clip_names_in, corpus, jsonl, opened, prepared, sound, stored_audio, write

from vocoderlib.errors import StoreDamagedError, VocoderError
from vocoderlib.store.compaction import compact


@pytest.fixture
def run(tmp_path, caplog):
    """Prepares again a folder that has been prepared once. Gives it, the clips decoded, and the dataset's version."""
    caplog.set_level(logging.INFO, "vocoderlib")
    (corpus(tmp_path / "a", 6) / "bad.wav").write_text("no")

    def prepare(**changes):
        caplog.clear()
        workdir = prepared(tmp_path, corpora={"a": {"path": "a"}}, model=RAW, **changes)
        return workdir, int(caplog.text.split(" clips to decode")[0].split()[-1]), opened(workdir).version

    assert prepare()[1:] == (7, 1)
    return prepare


def test_a_second_run_decodes_nothing(run):
    assert run()[1:] == (0, 1)


def test_a_new_threshold_decodes_nothing(run):
    assert run(checks={"dc_offset": 0.5})[1:] == (0, 1)


def test_only_a_changed_file_is_decoded_again(tmp_path, run):
    write(tmp_path / "a/0002.wav", sound(99))
    workdir, *counts = run()
    assert counts == [1, 2] and np.array_equal(stored_audio(workdir)["0002.wav"], sound(99))


def test_deleted_manifests_are_written_again_with_no_decoding(tmp_path, run):
    shutil.rmtree(tmp_path / "run/manifests")
    workdir, *counts = run()
    assert counts == [0, 1] and len(clip_names_in(workdir, "a", "train", "val")) == 6


@pytest.mark.parametrize("harm", ["flip", "cut", "delete", "index"])
def test_a_damaged_store_is_noticed_and_rebuilt(tmp_path, clips, harm):
    workdir = prepared(tmp_path, corpora={"a": {"path": clips}})
    before, path = (
        stored_audio(workdir),
        next(workdir.root.glob("dataset/clips-*" if harm == "index" else "store/*/*.pcm")),
    )
    content = bytearray(path.read_bytes())
    content[700] ^= 1
    path.unlink() if harm == "delete" else path.write_bytes(content[:5000] if harm == "cut" else content)
    with pytest.raises(StoreDamagedError):
        stored_audio(workdir)
    np.testing.assert_equal(stored_audio(prepared(tmp_path, corpora={"a": {"path": clips}})), before)
    assert opened(workdir).version == 1


def test_a_shared_store_is_compacted_to_what_anyone_names(tmp_path):
    folder, store = corpus(tmp_path / "a", 12), tmp_path / "store"
    listing = lambda name, numbers: {
        "a": {"path": jsonl(tmp_path / name, [{"path": f"a/{n:04d}.wav"} for n in numbers])}
    }
    prepared(tmp_path / "one", corpora={"a": {"path": folder}}, store=store)
    size = sum(path.stat().st_size for path in store.glob("*/*.pcm"))
    users = [
        prepared(tmp_path / name, corpora=listing(f"{name}.json", numbers), store=store)
        for name, numbers in (("one", range(4)), ("two", range(2, 6)))
    ]
    write(store / "2024/0001.parquet", sound(0), format="WAV")
    before = [stored_audio(user) for user in users]
    assert sum(path.stat().st_size for path in store.glob("*/*.pcm")) == size
    assert compact(users[0]) == pytest.approx(size / 2, rel=0.02)
    np.testing.assert_equal([stored_audio(user) for user in users], before)
    assert (store / "2024/0001.parquet").exists()


def test_too_little_disk_is_told_first(tmp_path, clips, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(VocoderError, match="GB free"):
        prepared(tmp_path, corpora={"a": {"path": clips}})
