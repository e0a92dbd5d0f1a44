import os
import shutil
import tarfile

import numpy as np
import pytest
from support import RATE, STATE_FILES, corpus, jsonl, manifest, prepared, snapshot, sound, vocoder, write, write_config

from vocoderlib.errors import CorpusChangedError
from vocoderlib.workdir import Workdir

ACCEPT = "checks.max_lost_share=1"


def remove(folder, numbers):
    for number in numbers:
        (folder / f"{number:04d}.wav").unlink()


@pytest.mark.slow
def test_a_half_mounted_disk_stops_the_run_until_the_loss_is_accepted(tmp_path, flows, server):
    folder, workdir = corpus(tmp_path / "a", 28), Workdir(tmp_path / "run")
    flows.pipeline(config := write_config(tmp_path, corpora={"a": {"path": "a"}}, publish_to="site"))
    remove(folder, range(3, 28))
    before = snapshot(tmp_path, *STATE_FILES)
    said = vocoder("run", config, status=1, env=server.environment).stderr
    assert "lost 12.5 s of its 14.0 s (89%)" in said and f"25 in {folder}" in said and f"--set {ACCEPT}" in said
    assert snapshot(tmp_path, *STATE_FILES) == before and "0003.wav" in workdir.status()["message"]
    flows.pipeline(config, [ACCEPT])
    flows.pipeline(config)
    assert (workdir.status()["state"], workdir.status()["step"]) == ("finished", 15)


@pytest.mark.parametrize("harm", ["tar", "manifest", "link", "shortened", "silenced", "added path"])
def test_each_way_of_losing_audio_is_refused_and_changes_nothing(tmp_path, harm):
    folder = corpus(tmp_path / "disk", 8)
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(folder, "a")
    listing = jsonl(tmp_path / "m.json", [{"path": path} for path in folder.iterdir()])
    (corpus(tmp_path / "a", 4, first=10) / "far").symlink_to(folder)
    path = {"tar": "a.tar", "manifest": "m.json"}.get(harm, "a")
    before = snapshot(prepared(tmp_path, corpora={"a": {"path": path}}).root)
    for cut in (tmp_path / "a.tar", listing):
        os.truncate(cut, cut.stat().st_size // 2)
    if harm in ("shortened", "silenced"):
        for number in range(5):
            write(folder / f"{number:04d}.wav", sound(number)[:4500] if harm == "shortened" else np.zeros(RATE))
    if harm in ("link", "added path"):
        folder.rename(tmp_path / "unmounted")
    if harm == "added path":
        path = [path, corpus(tmp_path / "more", 9, first=30)]
    with pytest.raises(CorpusChangedError, match="'a' has lost"):
        prepared(tmp_path, corpora={"a": {"path": path}})
    assert snapshot(tmp_path / "run") == before


def test_moves_edits_filters_and_new_paths_are_no_loss(tmp_path):
    folder = corpus(corpus(tmp_path / "a", 4, seconds=0.3), 6, first=4)
    prepared(tmp_path, corpora={"a": {"path": "a"}, "b": {"path": corpus(tmp_path / "b", 3, first=20)}})
    for number in range(4):
        (folder / f"{number:04d}.wav").rename(folder / f"moved{number}.wav")
        write(folder / f"{number + 4:04d}.wav", sound(number + 4) / 2)
    prepared(tmp_path, corpora={"a": {"path": "a"}})
    prepared(tmp_path, corpora={"a": {"path": "a"}}, checks={"silent_peak": 0.3})
    prepared(tmp_path, corpora={"a": {"path": "a"}}, audio={"min_duration": 0.4})
    workdir = prepared(tmp_path, corpora={"a": {"path": "a/moved*.wav"}})
    assert workdir.status()["dataset_version"] == 5


def test_small_losses_add_up(tmp_path):
    folder = corpus(tmp_path / "a", 20)
    prepared(tmp_path, corpora={"a": {"path": "a"}})
    remove(folder, range(3))
    prepared(tmp_path, corpora={"a": {"path": "a"}})
    remove(folder, range(3, 6))
    with pytest.raises(CorpusChangedError, match=r"over several runs, from 10\.0 s to 7\.0 s"):
        prepared(tmp_path, corpora={"a": {"path": "a"}})


@pytest.mark.slow
def test_other_data_under_the_same_name_is_refused(tmp_path, server):
    corpus(tmp_path / "en/speech", 4)
    corpus(tmp_path / "de/speech", 4, first=10)
    settings = ["model=tiny", "training={max_epochs: 1, steps_per_epoch: 2, batch_size: 2}", "evaluation.metrics=[]"]
    arguments = [f"--set={setting}" for setting in settings]
    options = {"cwd": tmp_path, "env": server.environment}
    vocoder("run", "en/speech", *arguments, **options)
    before = snapshot(tmp_path, *STATE_FILES)
    said = vocoder("run", "de/speech", *arguments, f"--set={ACCEPT}", status=1, **options).stderr
    assert "other data" in said and "workdir=" in said and "init_from" in said
    assert snapshot(tmp_path, *STATE_FILES) == before


@pytest.mark.slow
def test_only_a_change_of_training_audio_owes_steps(tmp_path, flows, caplog):
    folder, workdir = corpus(tmp_path / "a", 20), Workdir(tmp_path / "run")
    flows.pipeline(config := write_config(tmp_path, corpora={"a": {"path": "a"}}))
    shipped, held_out = snapshot(workdir.model), manifest(workdir, "a", "val")
    for override in (f"corpora.unseen.val={corpus(tmp_path / 'u', 2, first=50)}", "seed=7", "split.seed=7"):
        flows.pipeline(config, [override])
        assert (workdir.status()["step"], snapshot(workdir.model)) == (10, shipped)
        assert manifest(workdir, "a", "val") == held_out
    assert "`split.seed` stays 0" in caplog.text
    os.unlink(held_out[0]["audio_filepath"])
    flows.pipeline(config, ["corpora={renamed: a}"])
    assert (workdir.status()["state"], workdir.status()["step"]) == ("finished", 10)
    corpus(folder, 4, first=20)
    flows.pipeline(config)
    assert workdir.status()["step"] == 15


def test_a_path_dropped_from_the_config_is_no_loss(tmp_path):
    kept = corpus(tmp_path / "a", 8)
    dropped = corpus(tmp_path / "b", 8, first=8)
    prepared(tmp_path, corpora={"a": {"path": [kept, dropped]}})
    shutil.rmtree(dropped)
    assert prepared(tmp_path, corpora={"a": {"path": kept}}).status()["dataset_version"] == 2


@pytest.mark.parametrize("drop_a_path", [False, True])
def test_files_that_a_shells_glob_leaves_out_are_lost(tmp_path, drop_a_path):
    globbed, other, dropped_earlier = (corpus(tmp_path / name, 8, first=ord(name) * 8) for name in "abc")
    prepared(tmp_path, corpora={"a": {"path": [*sorted(globbed.iterdir()), other, dropped_earlier]}})
    shutil.rmtree(dropped_earlier)
    prepared(tmp_path, corpora={"a": {"path": [*sorted(globbed.iterdir()), other]}})
    for path in sorted(globbed.iterdir())[2:]:
        path.unlink()
    paths = sorted(globbed.iterdir())
    if not drop_a_path:
        paths.append(other)
    with pytest.raises(CorpusChangedError, match=r"has lost 3\.0 s"):
        prepared(tmp_path, corpora={"a": {"path": paths}})


@pytest.mark.slow
def test_another_disk_with_the_same_names_is_refused(tmp_path, flows):
    flows.pipeline(config := write_config(tmp_path, corpora={"a": {"path": corpus(tmp_path / "a", 4)}}))
    for number in range(4):
        write(tmp_path / f"a/{number:04d}.wav", sound(50 + number))
    with pytest.raises(CorpusChangedError, match="now holds other audio"):
        flows.pipeline(config)
    assert Workdir(flows.pipeline(config, [ACCEPT])).status()["step"] == 15


@pytest.mark.slow
def test_the_split_outlives_the_loss_of_its_files(tmp_path, flows):
    folder, workdir = corpus(tmp_path / "a", 20), Workdir(tmp_path / "run")
    flows.pipeline(config := write_config(tmp_path, corpora={"a": {"path": "a"}}))
    corpus(folder, 40, first=20)
    flows.pipeline(config)
    splits = snapshot(workdir.manifests)
    shutil.rmtree(workdir.dataset)
    flows.pipeline(config)
    assert snapshot(workdir.manifests) == splits and workdir.status()["step"] == 15
    for name in ("splits.parquet", "inventory.parquet", "dataset.json", "settings.json"):
        os.truncate(workdir.dataset / name, 50)
    os.truncate(workdir.releases_file, 50)
    flows.pipeline(config, ["audio.min_duration=0.1"])
    assert snapshot(workdir.manifests) == splits and workdir.status()["step"] == 15


def test_a_trained_work_folder_with_no_record_of_its_split_is_refused(tmp_path, flows, clips):
    config = write_config(tmp_path, corpora={"a": {"path": clips}})
    workdir = Workdir(flows.pipeline(config))
    shutil.rmtree(workdir.dataset)
    shutil.rmtree(workdir.records)
    with pytest.raises(CorpusChangedError, match=r"splits\.parquet is gone"):
        flows.pipeline(config)
