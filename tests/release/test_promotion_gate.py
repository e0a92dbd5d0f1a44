"""No broken or worse model is shipped, and what is shipped reveals nothing local."""

import json
import os
import shutil
from dataclasses import replace

import pytest
import torch
from support import corpus, narrow, opened, snapshot, sound, untrained, vocoder, write, write_config

import vocoderlib
from vocoderlib.errors import ConfigError, DataError, HeldBackError
from vocoderlib.model_io.decisions import read_releases
from vocoderlib.records.train_state import TrainState
from vocoderlib.release import regression
from vocoderlib.release.export import export
from vocoderlib.release.health import describe_collapsed_codebooks, find_defect
from vocoderlib.release.held_out_copy import HeldOutSet, add_absent_corpora
from vocoderlib.release.published_settings import remove_plugin_options, select_publishable
from vocoderlib.training.guards import track_best
from vocoderlib.training.history import tell_changes
from vocoderlib.workdir import Workdir

CLIPS = [(sound(seed, 2), None) for seed in range(2)]


@pytest.fixture
def config(tmp_path):
    corpora = {"a": {"path": corpus(tmp_path / "a", 8)}}
    return write_config(tmp_path, corpora=corpora, publish_to="site", training={"keep_checkpoints": 2})


def test_a_ruined_first_model_is_held_back_and_new_settings_start_again(tmp_path, config, flows):
    workdir = Workdir(tmp_path / "run")
    for _ in range(2):
        with pytest.raises(HeldBackError, match=r"output is constant|weights that it started from"):
            flows.pipeline(config, ["model.optimizer.lr=1.0"])
    assert not workdir.model.exists() and not (tmp_path / "site").exists() and workdir.status()["state"] == "failed"
    with pytest.raises(DataError, match="no promoted model"):
        vocoderlib.load(workdir.root)
    flows.pipeline(config)
    assert [decision.promoted for decision in read_releases(workdir).decisions] == [False, True]
    assert (workdir.models / "v001-step000000010/step-000000010.ckpt").exists()


@pytest.mark.slow
def test_a_first_model_whose_updates_were_all_skipped_fails_the_command(tmp_path, config, server, poison):
    poison(0, 10**6)
    environment = server.environment | {name: os.environ[name] for name in ("PYTHONPATH", "NAN_ORDER")}
    assert "every update of its generator was skipped" in vocoder("run", config, status=1, env=environment).stderr
    assert not (tmp_path / "site").exists()


def test_a_fine_tuned_model_that_is_clearly_worse_than_its_source_is_held_back(tmp_path, flows, sentences):
    for index, audio in enumerate(sentences[:6]):
        write(tmp_path / f"a/{index}.wav", audio)
    settings = {"corpora": {"a": {"path": tmp_path / "a"}}, "model": narrow("vocos")}
    source = flows.pipeline(write_config(tmp_path, **settings))
    with pytest.raises(HeldBackError, match="weights that it started from"):
        flows.pipeline(write_config(tmp_path / "tuned", init_from=source, **settings), ["model.optimizer.lr=1"])


@pytest.mark.parametrize(("value", "defect"), [(100.0, "constant"), (float("nan"), "not finite")])
def test_constant_and_non_finite_output_are_defects(value, defect):
    model = untrained("tiny")
    assert find_defect(model, CLIPS) is None
    model.network.generator.conv_post.bias.fill_(value)
    assert defect in find_defect(model, CLIPS)


def test_a_collapsed_codebook_is_reported(monkeypatch):
    model = untrained("codec-fsq")
    assert describe_collapsed_codebooks(model, CLIPS) is None
    encode = model.network.generator.encode
    monkeypatch.setattr(model.network.generator, "encode", lambda audio: encode(audio) * torch.tensor([[1], [0]]))
    assert describe_collapsed_codebooks(model, CLIPS).startswith("1 of its 2 codebooks have collapsed")


def test_the_collapse_warning_counts_step_zero(caplog):
    state = track_best(replace(track_best(TrainState(), 0.2), step=5), 0.9)
    assert "0.900, against 0.200 at step 0" in caplog.text and state.best_step == 5


def scale_errors(monkeypatch, compute_factor):
    """Replace each model's `stft` on each clip by `compute_factor(step, corpus)`, with the real clips and gate."""

    def evaluate(models, selection, metrics, floor):
        rows = [
            (name, clip.corpus, {"stft": compute_factor(model.lineage["step"], clip.corpus), "mos": 3.0})
            for name, model in models.items()
            for clip in selection.clips
        ]
        clips = [{"model": name, "corpus": corpus, "metrics": values} for name, corpus, values in rows]
        summarize = lambda values: {metric: {"mean": value, "unscored": 0} for metric, value in values.items()}
        return {"clips": clips, "scores": [clip | {"metrics": summarize(clip["metrics"])} for clip in clips]}

    monkeypatch.setattr(regression, "evaluate", evaluate)


def test_small_losses_do_not_accumulate(tmp_path, config, flows, monkeypatch):
    scale_errors(monkeypatch, lambda step, corpus: 1.015 ** (step / 5))
    for epochs in (1, 2, 3):
        flows.pipeline(config, ["refresh.promote_on=null", f"training.max_epochs={epochs}"])
        if epochs == 2:
            vocoder("prune", tmp_path / "run", "--yes", "--models")
    _, second, third = read_releases(Workdir(tmp_path / "run")).decisions
    assert second.promoted and not third.promoted and "v001-step000000005, the best so far" in third.reason


@pytest.mark.parametrize("change", ["left out", "redirected"])
def test_a_run_without_a_corpus_is_scored_on_the_promoted_models_clips_too(tmp_path, flows, monkeypatch, change):
    corpora = {name: {"path": corpus(tmp_path / name, 6, first=ord(name) * 10)} for name in "ab"}
    flows.pipeline(write_config(tmp_path, corpora=corpora))
    (held_out,) = (tmp_path / "run/records").glob("held-out-*")
    held_out.unlink()  # as after an upgrade
    shipped, real_evaluate = snapshot(tmp_path / "run/model"), regression.evaluate
    clips_of_b = [
        opened(Workdir(tmp_path / "run")).read_clip(row, 10)[0]
        for row in opened(Workdir(tmp_path / "run")).rows("val")["b"]
    ]

    def evaluate(models, selection, metrics, floor):
        """The new model has forgotten the audio of corpus b."""
        result = real_evaluate(models, selection, metrics, floor)
        has_b = any(clip.audio.tobytes() == clips_of_b[0].tobytes() for clip in selection.clips)
        for entry in result["scores"]:
            entry["metrics"]["mel"]["mean"] = 1.0 if entry["model"] == "old" else 2.0 if has_b else 0.5
        return result

    monkeypatch.setattr(regression, "evaluate", evaluate)
    corpora = {"a": corpora["a"]} | ({} if change == "left out" else {"b": corpora["a"]})
    flows.pipeline(write_config(tmp_path, corpora=corpora))
    decision = read_releases(Workdir(tmp_path / "run")).decisions[-1]
    assert not decision.promoted and decision.reason.startswith("on the held-out clips of v001")
    assert snapshot(tmp_path / "run/model") == shipped


def test_a_corpus_that_was_left_out_stays_in_the_copy_of_the_next_promoted_model():
    first, second = ((sound(seed), None) for seed in range(2))
    previous = HeldOutSet(["a", "b"], [first, second], {"a": 0.7, "b": 0.3})
    merged = add_absent_corpora(HeldOutSet(["a"], [first], {"a": 1.0}), previous)
    assert merged.corpora == ["a", "b (earlier)"] and merged.shares == {"a": 1.0, "b (earlier)": 0.3}


def test_a_second_work_directory_does_not_replace_a_published_model(tmp_path, config, flows):
    flows.pipeline(config)
    published = snapshot(tmp_path / "site")
    with pytest.raises(ConfigError, match=r"another input.*publish_to"):
        flows.pipeline(config, ["workdir=second"])
    assert snapshot(tmp_path / "site") == published and not (tmp_path / "second").exists()
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    with pytest.raises(ConfigError, match="another input"):
        flows.pipeline(config, ["workdir=copy", "training.max_epochs=3"])
    shutil.move(tmp_path / "run", tmp_path / "moved")
    flows.pipeline(config, ["workdir=moved", "training.max_epochs=3"])
    assert snapshot(tmp_path / "site") == snapshot(tmp_path / "moved/model") != published


@pytest.mark.parametrize("has_sidecar", [True, False])
def test_a_copy_of_a_checkpoint_under_a_later_step_is_left_alone(tmp_path, config, flows, has_sidecar):
    workdir = Workdir(flows.pipeline(config))
    shutil.copy(workdir.checkpoint(5), workdir.checkpoint(999_999))
    shutil.copy(workdir.checkpoint(5), workdir.checkpoint(15))
    copied = workdir.checkpoint(5).read_bytes()
    if not has_sidecar:
        (workdir.checkpoints / ".vocoderlib-outputs.jsonl").write_text("")  # as a kill during the migration leaves it
    flows.pipeline(config, ["training.max_epochs=3"])
    assert workdir.checkpoint_steps()[-2:] == [10, 15]
    assert (
        workdir.checkpoint(999_999).read_bytes()
        == (workdir.checkpoints / "step-000000015.ckpt.backup-1").read_bytes()
        == copied
    )


def test_the_last_checkpoint_of_a_held_back_model_stays_until_prune(tmp_path, config, flows):
    workdir = Workdir(flows.pipeline(config))
    for index, overrides in enumerate([["model.optimizer.lr=3"], []]):
        corpus(tmp_path / "a", 1, first=8 + index)
        flows.pipeline(config, overrides)
    checkpoint = workdir.models / "v002-step000000015/step-000000015.ckpt"
    assert vocoderlib.load(checkpoint).lineage["dataset_version"] == 2
    vocoder("prune", workdir.root, "--yes")
    assert not checkpoint.exists()


def test_published_files_hold_no_local_path(tmp_path, config, flows):
    export(untrained("tiny"), "safetensors", tmp_path / "source")
    overrides = [f"init_from={tmp_path}/source", f"store={tmp_path}/store", f"corpora.a.audio_dir={tmp_path}"]
    workdir = Workdir(flows.pipeline(config, [*overrides, f"corpora.a.remap={{/old: {tmp_path}}}"]))
    export(vocoderlib.load(workdir.checkpoint(10)), "safetensors", tmp_path / "exported")
    for path in (*(tmp_path / "site").iterdir(), *(tmp_path / "exported").iterdir()):
        assert tmp_path.name.encode() not in path.read_bytes(), path
    assert json.loads((tmp_path / "site/config.json").read_text())["config"]["training"]["batch_size"] == 2


def test_options_of_loggers_and_callbacks_are_not_published():
    training = {"batch_size": 2, "callbacks": {"alert": {"token": "secret"}}}
    settings = {"training": training, "logging": {"loggers": {"comet": {"api_key": "secret"}}}, "added_later": "secret"}
    assert select_publishable(settings) == {"training": {"batch_size": 2}}
    history = [{"settings": {"logging.loggers.comet.api_key": "secret", "seed": 1}}]
    migrated = remove_plugin_options({"config": settings, "history": history})
    assert migrated == {"config": {"training": {"batch_size": 2}}, "history": [{"settings": {"seed": 1}}]}


def test_changed_options_of_loggers_are_named_without_their_values(caplog):
    caplog.set_level("INFO", "vocoderlib")
    tell_changes("Changed:", {}, {"logging": {"loggers": {"comet": {"api_key": "secret"}}}})
    assert "api_key has changed" in caplog.text and "secret" not in caplog.text
