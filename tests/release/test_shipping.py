"""What is shipped is decided once, and the record of how it was made is true."""

import os
import shutil

import numpy as np
import pytest
from support import STATE_FILES, corpus, metrics, snapshot, vocoder, write_config

import vocoderlib
from vocoderlib.errors import ConfigError, DataError, DivergedError, VocoderError
from vocoderlib.model_io.decisions import read_releases
from vocoderlib.model_io.sources import is_checkpoint_of
from vocoderlib.release.export import export
from vocoderlib.utils.files import read_json
from vocoderlib.workdir import Workdir

RUINOUS = ["model.optimizer.lr=3"]


class Project:
    def __init__(self, folder, flows):
        self.folder, self.flows, self.workdir, self.site = folder, flows, Workdir(folder / "run"), folder / "site"
        self.clips = 8
        corpus(folder / "a", self.clips)
        training = {"keep_checkpoints": 2}
        settings = {"corpora": {"a": {"path": "a"}}, "publish_to": "site", "refresh": {"steps": 20}}
        self.config = write_config(folder, training=training, **settings)

    def run(self, *overrides):
        self.flows.pipeline(self.config, list(overrides))
        return self.workdir.status()["step"]

    def grow(self):
        corpus(self.folder / "a", 1, first=self.clips)
        self.clips += 1


@pytest.fixture
def finished(tmp_path, flows):
    (project := Project(tmp_path, flows)).run()
    return project


@pytest.fixture
def held_back(finished):
    """Step 10 is shipped, and step 30 was held back."""
    shipped = snapshot(finished.site)
    finished.grow()
    assert finished.run(*RUINOUS) == 30 and snapshot(finished.site) == shipped
    return finished


@pytest.mark.parametrize(
    "lost",
    ["run/model", "run/model run/models", "site", "run/model run/models site", "run/model run/models run/checkpoints"],
)
@pytest.mark.slow
def test_a_lost_copy_is_restored_and_the_held_back_model_stays_back(held_back, lost):
    shipped = snapshot(held_back.site)
    for name in lost.split():
        shutil.rmtree(held_back.folder / name)
    mel = np.zeros((80, 9), np.float32)
    if lost == "run/model":
        assert np.array_equal(vocoderlib.load(held_back.workdir.root)(mel), vocoderlib.load(held_back.site)(mel))
    assert held_back.run() == 30
    assert snapshot(held_back.site) == snapshot(held_back.workdir.model) == shipped


def test_a_damaged_copy_is_restored(finished):
    shipped = snapshot(finished.site)
    os.truncate(finished.site / "model.safetensors", 9000)
    os.truncate(finished.site / "config.json", 10)
    os.truncate(finished.workdir.published_file, 10)
    (finished.workdir.model / "model.safetensors").write_bytes(bytes(100))
    finished.run()
    assert snapshot(finished.site) == snapshot(finished.workdir.model) == shipped


@pytest.mark.slow
def test_with_every_copy_gone_no_other_model_takes_its_place(held_back):
    for folder in (held_back.site, held_back.workdir.model, held_back.workdir.models / "v001-step000000010"):
        shutil.rmtree(folder)
    held_back.workdir.checkpoint(10).unlink()
    with pytest.raises(VocoderError, match="v001-step000000010, the model that was shipped, is gone"):
        held_back.run()
    with pytest.raises(DataError, match="is gone"):
        vocoderlib.load(held_back.workdir.root)
    assert not held_back.site.exists()


def val_loss(project, step):
    return float(metrics(project.workdir)[step]["val_loss"])


@pytest.fixture
def without_checkpoints(finished):
    for path in finished.workdir.checkpoints.glob("*.ckpt"):
        path.unlink()
    return finished


def test_without_checkpoints_a_run_stays_finished(without_checkpoints):
    project = without_checkpoints
    shipped = snapshot(project.site)
    assert project.run() == 10
    assert snapshot(project.site) == shipped
    assert not project.workdir.checkpoint_steps()


def test_without_checkpoints_another_model_is_still_refused(without_checkpoints):
    with pytest.raises(ConfigError, match="of another model"):
        without_checkpoints.run("model.generator.channels=32")


def test_without_checkpoints_training_goes_on_from_the_kept_model(without_checkpoints, caplog):
    project = without_checkpoints
    assert project.run("training.max_epochs=3", "model.optimizer.lr=1e-9") == 15
    assert val_loss(project, 15) == pytest.approx(val_loss(project, 10), rel=1e-3) != val_loss(project, 0)
    assert "Starting from the weights of v001-step000000010" in caplog.text


def test_a_refresh_goes_on_from_the_kept_model_whose_checkpoint_is_kept(held_back):
    workdir = held_back.workdir
    assert 10 in workdir.checkpoint_steps() and val_loss(held_back, 15) > 1.5 * val_loss(held_back, 10)
    held_back.grow()
    assert held_back.run() == 30 and val_loss(held_back, 30) < val_loss(held_back, 10)
    verdicts = {path.parent.name: read_json(path)["promoted"] for path in workdir.models.glob("*/decision.json")}
    assert verdicts == {"v001-step000000010": True, "v002-step000000030": False, "v003-step000000030": True}
    assert "optimizer.lr" not in str(read_json(held_back.site / "config.json")["history"][1:])
    assert len((workdir.models / "v002-step000000030/metrics.csv").read_text().splitlines()) == 21


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.slow
def test_rejected_weights_never_pass_for_a_damaged_kept_checkpoint(finished, when):
    for turn, overrides in (("before", RUINOUS), ("after", [])):
        if turn == when:
            os.truncate(finished.workdir.checkpoint(10), 5000)
        finished.grow()
        finished.run(*overrides)
    assert "optimizer.lr" not in str(read_json(finished.workdir.history_file)["phases"][1:])
    assert val_loss(finished, 30) < 1.5 * val_loss(finished, 10)


@pytest.mark.slow
def test_a_published_model_out_of_reach_is_not_replaced_by_one_from_nothing(finished):
    for folder in (finished.site, finished.workdir.model, finished.workdir.models, finished.workdir.checkpoints):
        shutil.rmtree(folder)
    with pytest.raises(VocoderError, match="the model that was shipped, is gone"):
        finished.run()


@pytest.mark.slow
def test_two_ranks_go_back_to_the_kept_model_with_its_checkpoint_or_without(held_back, server):
    for step, started in ((10, "Resuming from step 10"), (30, "Starting from the weights of v003")):
        held_back.grow()
        said = vocoder("run", held_back.config, "--set=training.devices=2", env=server.environment).stderr
        assert started in said and "Trying again" not in said and held_back.workdir.status()["step"] == step + 20
        shutil.rmtree(held_back.workdir.checkpoints)


@pytest.mark.slow
def test_a_rollback_in_a_refresh_keeps_the_kept_checkpoint(finished):
    finished.grow()
    with pytest.raises(DivergedError):
        finished.run("model.optimizer.lr=1e30", "model.optimizer.weight_decay=1e30", "guards.max_rollbacks=2")
    assert is_checkpoint_of(read_releases(finished.workdir).kept, finished.workdir.checkpoint(10))
    assert finished.run() == 30


@pytest.mark.slow
def test_taking_the_new_audio_out_again_leaves_the_kept_model(held_back):
    shipped = snapshot(held_back.site)
    (held_back.folder / "a/0008.wav").unlink()
    assert held_back.run() == held_back.run() == 10 and snapshot(held_back.site) == shipped
    assert held_back.workdir.recorded_config().model.optimizer.lr == 0.002


def test_settings_that_trained_nothing_are_not_recorded(tmp_path, flows, caplog):
    corpora = {name: {"path": corpus(tmp_path / name, 3, first=ord(name)), "weight": 1} for name in "ab"}
    flows.pipeline(config := write_config(tmp_path, corpora=corpora))
    before = snapshot(tmp_path, *STATE_FILES)
    flows.pipeline(config, ["model.optimizer.lr=0.01", "corpora.a.weight=9"])
    assert snapshot(tmp_path, *STATE_FILES) == before and "model.optimizer.lr was 0.002, and is now 0.01" in caplog.text
    with pytest.raises(DataError, match="no such file"):
        flows.pipeline(config, ["corpora.a.path=wrong", "corpora.a.weight=9", "training.max_epochs=3"])
    with pytest.raises(ConfigError, match="GPUs"):
        flows.pipeline(config, ["training.accelerator=cuda", "training.devices=99", "training.max_epochs=3"])
    flows.pipeline(config)
    assert snapshot(tmp_path, *STATE_FILES) == before


def test_a_resume_tells_what_changed_and_each_setting_has_its_steps(finished, caplog):
    finished.run("training.max_epochs=3", "model.optimizer.lr=0.001")
    assert "Changed since step 10:\n  model.optimizer.lr was 0.002, and is now 0.001" in caplog.text
    first, second = phases = read_json(finished.workdir.history_file)["phases"]
    assert [(phase["first_step"], phase["last_step"]) for phase in phases] == [(1, 10), (11, 15)]
    assert first["settings"]["model.optimizer.lr"] == 0.002
    assert second["settings"] == {"model.optimizer.lr": 0.001, "training.max_epochs": 3}
    assert read_json(finished.site / "config.json")["history"][1] == second
    assert finished.workdir.recorded_config().model.optimizer.lr == 0.001
    assert "11 to 15" in finished.workdir.report.read_text()


@pytest.mark.slow
def test_the_card_lists_every_corpus_ever_seen_and_the_model_started_from(finished):
    folder = finished.folder
    finished.run(f"corpora.licensed.path={corpus(folder / 'licensed', 4, first=30)}")
    finished.run()
    card = (finished.site / "README.md").read_text()
    assert "- Corpora: a, licensed" in card and "- Steps: 50" in card
    export(vocoderlib.load(finished.site), "safetensors", folder / "copy")
    assert (folder / "copy/README.md").read_text() == card
    corpora = {"mine": {"path": corpus(folder / "mine", 3, first=40)}}
    tuned = finished.flows.pipeline(write_config(folder / "tuned", corpora=corpora, init_from=folder / "copy"))
    own, _, inherited = (tuned / "model/README.md").read_text().partition("Training started from `copy`")
    assert "- Corpora: mine" in own and "- `licensed`" in inherited


@pytest.mark.slow
def test_a_refresh_warns_of_no_spent_rate(finished, caplog):
    for _ in range(2):
        finished.grow()
        finished.run("refresh.steps=51")
    assert "teaches nothing" not in caplog.text and "at a rate of up to 0.001" in caplog.text
    assert min(float(row["lr"]) for row in metrics(finished.workdir)[1:]) > 0


@pytest.mark.slow
def test_by_default_longer_training_is_promoted_unless_it_is_worse(finished):
    finished.run("refresh.promote_on=null", "training.max_epochs=3", "model.optimizer.lr=1e-9")
    finished.run("refresh.promote_on=null", "training.max_epochs=5", *RUINOUS)
    _, same, ruined = read_releases(finished.workdir).decisions
    assert same.promoted and "its stft is" in same.reason and "its mos is" in same.reason
    assert not ruined.promoted and read_json(finished.site / "config.json")["step"] == 15


@pytest.mark.slow
def test_a_work_folders_checkpoint_is_named_after_an_at_sign(finished):
    root = finished.workdir.root
    assert [vocoderlib.load(f"{root}@{name}").lineage["step"] for name in (5, "last")] == [5, 10]
    assert vocoderlib.load(f"{root}@5", checkpoint="last").lineage["step"] == 5
    with pytest.raises(ConfigError, match=r"a step of \[5, 10\]"):
        vocoderlib.load(f"{root}@7")
    shutil.copytree(finished.site, f"{root}@5")
    assert vocoderlib.load(f"{root}@5").lineage["step"] == 10
