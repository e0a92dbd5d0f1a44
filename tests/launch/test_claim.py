"""Taking a folder as a work folder replaces and deletes nothing of the user's."""

import tarfile

import pytest
from support import corpus, jsonl, manifest, snapshot, vocoder, write_config

from vocoderlib.errors import ConfigError
from vocoderlib.workdir import Workdir


def users_file(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def config_beside_tars(tmp_path, clips):
    """Its corpus lies in dataset/, a name that a work folder uses too."""
    users_file(tmp_path / "dataset/clips-of-mine.txt")
    (tmp_path / "dataset/shards").mkdir()
    with tarfile.open(tmp_path / "dataset/shards/000000.tar", "w") as tar:
        tar.add(clips, "a")
    return write_config(tmp_path, workdir=".", corpora={"a": {"path": "dataset/shards"}})


def test_a_folder_with_a_dataset_of_the_users_is_refused(tmp_path, config_beside_tars):
    before = snapshot(tmp_path)
    assert "--force" in vocoder("prepare", config_beside_tars, status=2).stderr
    assert snapshot(tmp_path) == before


def test_a_dataset_of_the_users_outlives_a_forced_run_and_the_next(tmp_path, config_beside_tars, flows):
    before = snapshot(tmp_path)
    flows.prepare(config_beside_tars, force=True)
    flows.prepare(config_beside_tars)
    assert before.items() <= snapshot(tmp_path).items()
    assert manifest(Workdir(tmp_path), "a", "train")


@pytest.fixture
def config_in_nemo_layout(tmp_path, clips):
    """Its work folder holds the user's own manifests/ and config.json."""
    rows = [{"audio_filepath": path} for path in clips.iterdir()]
    for name in ("a", "vctk"):
        jsonl(users_file(tmp_path / f"manifests/{name}/train_manifest.json"), rows)
    users_file(tmp_path / "config.json", "{}")
    return write_config(tmp_path, workdir=".", corpora={"b": {"path": clips}})


def test_a_nemo_layout_is_refused(tmp_path, config_in_nemo_layout, flows):
    before = snapshot(tmp_path)
    with pytest.raises(ConfigError, match=r"config\.json would be overwritten"):
        flows.prepare(config_in_nemo_layout)
    assert snapshot(tmp_path) == before


def test_a_corpus_where_a_run_writes_is_refused_even_with_force(tmp_path, config_in_nemo_layout, flows):
    before = snapshot(tmp_path)
    with pytest.raises(ConfigError, match="writes its own files"):
        flows.prepare(config_in_nemo_layout, ["corpora.b.path=manifests/a/train_manifest.json"], force=True)
    assert snapshot(tmp_path) == before


def test_force_replaces_only_what_is_in_the_way(tmp_path, config_in_nemo_layout, flows):
    before = snapshot(tmp_path)
    flows.prepare(config_in_nemo_layout, force=True)
    changed = {name for name, _ in before.items() - snapshot(tmp_path).items()}
    assert changed == {"config.json"}


def test_force_never_replaces_the_config_itself(tmp_path, clips):
    config = write_config(tmp_path, workdir=".", corpora={"a": {"path": clips}}).rename(tmp_path / "config.json")
    before = snapshot(tmp_path)
    assert "Rename it" in vocoder("prepare", config, "--force", status=2).stderr
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["manifests/b/val_manifest.json", "model/README.md", "metrics.csv", "report.html"])
def test_a_file_put_in_a_work_folder_later_is_safe_too(tmp_path, clips, flows, name):
    config = write_config(tmp_path, corpora={"a": {"path": clips}})
    flows.prepare(config)
    mine = users_file(tmp_path / "run" / name)
    with pytest.raises(ConfigError, match=name):
        flows.pipeline(config, [f"corpora.b.path={clips}"])
    assert mine.read_text() == "mine"


def test_a_removed_corpus_takes_only_our_manifests_with_it(tmp_path, clips, flows):
    config = write_config(tmp_path, corpora={"a": {"path": clips}})
    users_file(tmp_path / "run/logs/slurm-1.out")
    flows.prepare(config, [f"corpora.b.path={corpus(tmp_path / 'b', 3, first=20)}"])
    users_file(tmp_path / "run/manifests/b/notes.txt")
    users_file(tmp_path / "run/manifests/c/train_manifest.json")
    flows.prepare(config)
    left = {name for name in snapshot(tmp_path / "run/manifests") if name.startswith(("b", "c"))}
    assert left == {"b/notes.txt", "c/train_manifest.json"}
