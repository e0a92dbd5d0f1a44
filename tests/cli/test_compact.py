import numpy as np
from support import corpus, prepared, stored_audio, vocoder


def store_bytes(workdir):
    return sum(path.stat().st_size for path in (workdir.root / "store").glob("[0-9]*/*"))


def test_compact_frees_what_no_corpus_names_and_keeps_the_rest(tmp_path, clips):
    corpus(tmp_path / "b", 4, seconds=3, first=10)
    prepared(tmp_path, corpora={"a": {"path": clips}, "b": {"path": "b"}})
    workdir = prepared(tmp_path, corpora={"a": {"path": clips}})
    audio, before = stored_audio(workdir), store_bytes(workdir)
    printed = vocoder("compact", workdir.root).stdout
    freed = before - store_bytes(workdir)
    assert freed > 400_000 and printed == f"Freed {freed / 1e6:.1f} MB.\n"
    np.testing.assert_equal(stored_audio(workdir), audio)


def test_compact_refuses_a_folder_that_is_no_work_folder(tmp_path):
    assert "is not a work folder" in vocoder("compact", tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())
