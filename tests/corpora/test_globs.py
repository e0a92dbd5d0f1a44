"""Which files a glob or a folder stands for. Nothing of the user's is skipped in silence."""

import logging
from pathlib import Path

import pytest
from support import corpus, sound, write, write_config

from vocoderlib.config.data import Source
from vocoderlib.corpora import read_corpus
from vocoderlib.errors import DataError
from vocoderlib.launch.configure import load_config
from vocoderlib.workdir import Workdir

over_links = pytest.mark.parametrize("pattern", ["data/*/*.wav", "data/**/*.wav", "data"])
from_a_config = pytest.mark.parametrize("path", ["data", "data/*.wav", "**/*.wav"])


def paths(pattern):
    return read_corpus(Source(path=[pattern]))["path"].to_pylist()


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    """data/ has two clips, a hidden file, and links: to three more clips, to nothing, and to itself."""
    folder = tmp_path_factory.mktemp("linked")
    corpus(folder / "data/near", 2)
    corpus(folder / "disk/far", 3, first=2)
    write(folder / "data/near/._0000.wav", sound(0))
    for name, target in (("far", "disk/far"), ("unmounted", "nowhere"), ("near/loop", "data")):
        (folder / "data" / name).symlink_to(folder / target)
    return folder


@over_links
def test_links_are_followed_and_a_loop_gives_no_clip_twice(linked, pattern):
    assert sorted(Path(path).stem for path in paths(linked / pattern)) == [f"000{n}" for n in range(5)]


@over_links
def test_a_dangling_link_is_named(linked, pattern, caplog):
    paths(linked / pattern)
    assert "unmounted is a link to" in caplog.text


@over_links
def test_skipped_hidden_files_are_counted(linked, pattern, caplog):
    caplog.set_level(logging.INFO, "vocoderlib")
    paths(linked / pattern)
    assert "skipped 1 hidden" in caplog.text


def test_tars_beside_loose_audio_are_named(tmp_path, caplog):
    corpus(tmp_path, 1)
    (tmp_path / "shard-0.tar").write_text("mine")
    assert len(paths(tmp_path)) == 1
    assert "shard-0.tar" in caplog.text


@pytest.mark.parametrize(("workdir", "path"), [("run", "**/*.wav"), (".", ".")])
def test_a_runs_own_files_are_read_only_when_asked_for(tmp_path, flows, workdir, path):
    corpus(tmp_path / "wavs", 6)
    config = write_config(tmp_path, workdir=workdir, corpora={"a": {"path": path}})
    for _ in range(2):
        folder = Workdir(flows.pipeline(config))
    assert list(folder.samples.rglob("*.wav"))
    assert len(paths(tmp_path / path)) == 6
    # The second run found no new audio to train on.
    assert folder.status()["dataset_version"] == 1
    assert folder.status()["step"] == 10

    assert len(paths(folder.samples / "reference")) == 1
    assert len(paths(folder.manifests / "*/val_manifest.json")) == 1


def test_a_folder_that_only_looks_like_a_work_folder_is_read(tmp_path):
    corpus(tmp_path / "job/dataset", 2)
    corpus(tmp_path / "job/samples/reference", 1, first=2)
    (tmp_path / "job/status.json").write_text('{"state": "done"}')
    assert len(paths(tmp_path)) == 3


@from_a_config
def test_brackets_in_a_configs_folder_match_no_other_folder(tmp_path, path):
    corpus(tmp_path / "exp1/data", 3)
    config = load_config(write_config(tmp_path / "exp[1]", corpora={"a": {"path": path}}))
    with pytest.raises(DataError, match="no such file"):
        read_corpus(config.corpora["a"])


@from_a_config
def test_a_corpus_is_found_in_a_configs_folder_with_brackets(tmp_path, path):
    corpus(tmp_path / "exp1/data", 3)
    config = load_config(write_config(tmp_path / "exp[1]", corpora={"a": {"path": path}}))
    corpus(tmp_path / "exp[1]/data", 1)
    assert read_corpus(config.corpora["a"])["path"].to_pylist() == [str(tmp_path / "exp[1]/data/0000.wav")]


def test_brackets_are_a_pattern_where_no_such_folder_exists(tmp_path):
    corpus(tmp_path / "exp1/data", 3)
    assert len(paths(tmp_path / "exp[1]/data")) == 3
