"""`status` and `prune`."""

import json
import shutil

import pytest
from support import prepared, snapshot, vocoder, write_config

from vocoderlib.cli.folders import prune
from vocoderlib.errors import BusyError, VocoderError
from vocoderlib.workdir import Workdir

pytestmark = pytest.mark.slow


@pytest.fixture
def config(tmp_path, clips):
    settings = {"training": {"keep_every_steps": 4, "keep_checkpoints": 4}, "evaluation": {"metrics": ["mel"]}}
    return write_config(tmp_path, workdir="runs/one", corpora={"a": {"path": clips}}, **settings)


def test_milestones_outlast_their_setting_and_prune_frees_only_what_it_is_told_to(config, flows, capsys):
    workdir = Workdir(flows.pipeline(config))
    flows.pipeline(config, ["training.keep_every_steps=null"], max_epochs=6)
    best = workdir.status()["best_step"]
    assert workdir.checkpoint_steps() == [4, 8, 10, 15, 20, 25, 30]
    (workdir.checkpoints / "mine.ckpt").write_text("mine")
    before = snapshot(workdir.root)

    prune(workdir.root)
    assert snapshot(workdir.root) == before and "Nothing was deleted" in capsys.readouterr().out
    with workdir.locked(), pytest.raises(BusyError):
        prune(workdir.root, yes=True)
    assert "Freed" in vocoder("prune", workdir.root, "--yes").stdout
    assert set(workdir.checkpoint_steps()) == {4, 8, best, 30}

    prune(workdir.root, yes=True, milestones=True, models=True)
    gone = {name for name in before.keys() - snapshot(workdir.root).keys() if "/step-" not in name}
    assert workdir.checkpoint_steps() == [30] and gone == {"models/v001-step000000010/model.safetensors"}
    assert Workdir(flows.pipeline(config, max_epochs=7)).status()["step"] == 35

    shutil.rmtree(workdir.models), shutil.rmtree(workdir.model), (workdir.records / "releases.json").unlink()
    prune(workdir.root, yes=True)  # with nothing shipped, training may yet roll back
    assert workdir.checkpoint_steps() == [30, 32, 35]
    workdir.latest_file.unlink()
    with pytest.raises(VocoderError, match="milestones cannot be told"):
        prune(workdir.root, yes=True)


def test_status_lists_a_folder_of_runs_with_their_scores_and_the_settings_that_differ(config, flows, clips, tmp_path):
    workdir = Workdir(flows.pipeline(config))
    training = {"keep_every_steps": 4, "keep_checkpoints": 4, "batch_size": 3}
    settings = {
        "corpora": {"a": {"path": clips}},
        "evaluation": {"metrics": ["mel"]},
        "checks": {"speech_share": 0.15, "noisy_snr": 14},
    }
    prepared(tmp_path / "runs/two", model="fast", training=training, **settings)
    shutil.copytree(workdir.root, tmp_path / "runs/torn").joinpath("checkpoints/latest.json").write_text("{")

    one, torn, two = json.loads(vocoder("status", tmp_path / "runs", "--json").stdout)["runs"]
    assert (one["last_step"], one["seconds_left"], torn["state"]) == (10, 0, "unreadable")
    assert one["val_loss"] == workdir.train_state().history[-1]["val_loss"] and one["steps_per_second"] > 0
    assert two["settings"] == {"model.preset": "fast", "training.batch_size": 3}
    line = vocoder("status", tmp_path / "runs").stdout.splitlines()[1]
    assert f"{one['scores']['mel']:.3f}" in line and line.endswith("model.preset=tiny training.batch_size=2")


def test_status_needs_none_of_the_users_own_code(run):
    workdir = run()
    workdir.settings_file.write_text(workdir.settings_file.read_text().replace('"kind": "hifigan"', '"kind": "mine"'))
    assert json.loads(vocoder("status", workdir.root, "--json").stdout)["last_step"] is None
