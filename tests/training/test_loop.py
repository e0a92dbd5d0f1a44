import logging
import os
import shutil
import subprocess
import sys

import pytest
from support import (
    assert_same_weights,
    free_port,
    last_checkpoint,
    metrics,
    narrow,
    once,
    prepared,
    saved,
    train,
    trainers,
)

import vocoderlib
from vocoderlib.errors import ConfigError
from vocoderlib.training.saved_run import check_resumable

MODEL = {"preset": "tiny", "adversarial": {"warmup_steps": 3}, "ema_decay": 0.9}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, clips):
    """Two epochs of five steps. No test changes it."""
    workdir = prepared(
        tmp_path_factory.mktemp("trained"), corpora={"a": {"path": clips}}, model=MODEL, logging={"log_epochs": []}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        assert train(workdir) == 10
    return workdir


def test_each_step_has_one_row_of_metrics(trained):
    assert [int(row["step"]) for row in metrics(trained)] == list(range(11))


def test_validation_comes_first_and_after_each_epoch(trained):
    assert [row["step"] for row in metrics(trained) if row["val_loss/a"]] == ["0", "5", "10"]


def test_the_discriminators_learn_only_after_the_warm_up(trained):
    optimizers = last_checkpoint(trained)["optimizers"]
    assert optimizers["generator"]["adam"][0]["step"] == 10
    assert optimizers["discriminator"]["adam"][0]["step"] == 7
    assert float(metrics(trained)[10]["grad_norm_discriminator_pre_clip"]) > 0


def test_the_last_epoch_always_has_samples(trained):
    assert [path.name for path in sorted(trained.samples.glob("[!.]*"))] == ["epoch_0002", "reference"]


def test_the_validation_loss_falls(trained):
    rows = metrics(trained)
    assert float(rows[10]["val_loss"]) < float(rows[0]["val_loss"])


def test_a_finished_run_starts_no_trainer(trained, caplog):
    caplog.set_level(logging.INFO, "vocoderlib")
    assert train(trained) == 10
    assert "Training is finished" in caplog.text
    assert ": tiny on" not in caplog.text


def test_another_model_cannot_resume_the_run(trained):
    changed = vocoderlib.load_config(trained.root.parent / "config.yaml", ["model.mel.fmax=7000"])
    with pytest.raises(ConfigError, match=r"model\.mel\.fmax was 8000\.0, and is now 7000"):
        check_resumable(trained, changed)


@pytest.fixture(scope="module")
def resumed(trained, tmp_path_factory, clips):
    """That run with its last checkpoint damaged, and taken on to step 30 with a larger batch."""
    folder = tmp_path_factory.mktemp("resumed")
    shutil.copytree(trained.root, folder / "run")
    training = {"max_epochs": 6, "batch_size": 3, "keep_checkpoints": 2}
    workdir = prepared(folder, corpora={"a": {"path": clips}}, model=MODEL, training=training)
    os.truncate(workdir.checkpoint(10), 5000)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        assert train(workdir) == 30
    return workdir


def test_a_damaged_checkpoint_gives_way_to_the_one_before(resumed):
    assert "Falling back to step 5" in (resumed.logs / "rank0.log").read_text()
    assert [int(row["step"]) for row in metrics(resumed)] == list(range(31))


def test_examples_are_counted_across_a_change_of_batch_size(resumed):
    assert resumed.status()["examples"] == {"a": 5 * 2 + 25 * 3}


def test_the_best_step_has_the_lowest_validation_loss(resumed):
    best = min(metrics(resumed)[5::5], key=lambda row: float(row["val_loss"]))
    assert resumed.status()["best_step"] == int(best["step"])


def test_the_newest_checkpoints_and_the_best_are_kept(resumed):
    assert set(resumed.checkpoint_steps()) == {25, 30, resumed.status()["best_step"]}


@pytest.mark.parametrize(
    ("model", "devices"),
    [
        ("tiny", 1),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in (("tiny", 2), ("univnet", 1), ("univnet", 2), ("codec-rvq", 2))
        ),
    ],
)
def test_a_killed_run_ends_bit_identical(run, model, devices, caplog):
    settings = {
        "model": narrow(model, segment_samples=2560),
        "training": {"devices": devices, "max_epochs": 3, "steps_per_epoch": 7, "checkpoint_minutes": 1e-3},
    }
    train(clean := run("clean", **settings))
    train(killed := run("killed", **settings), once(saved, lambda: trainers()[-1].kill()))
    assert "Resuming from step" in caplog.text
    assert_same_weights(clean, killed)
    assert [(row["step"], row["g_loss"], row["val_loss"]) for row in metrics(killed)] == [
        (row["step"], row["g_loss"], row["val_loss"]) for row in metrics(clean)
    ]


def test_two_ranks_make_the_update_of_one_with_twice_the_batch(run):
    """So ranks draw different examples and share their gradients; and one validation segment is counted once."""
    training = {"max_epochs": 1, "steps_per_epoch": 3, "validation_segments": 1}
    train(one := run("one", training=training | {"batch_size": 4}))
    train(two := run("two", training=training | {"devices": 2}))
    for column in ("g_loss", "d_loss", "grad_norm_generator_pre_clip", "val_loss"):
        assert float(metrics(two)[3][column]) == pytest.approx(float(metrics(one)[3][column]), rel=5e-3)
    assert two.status()["examples"] == {"a": 12}


@pytest.mark.slow
def test_two_launchers_as_two_nodes_and_then_one_device(run):
    train(local := run("local", training={"devices": 2}))
    nodes = run("nodes", training={"num_nodes": 2})
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    launchers = [
        subprocess.Popen(
            [*launch, f"--node-rank={node}", "-m", "vocoderlib.training", nodes.root], env=environment, cwd=nodes.root
        )
        for node in range(2)
    ]
    assert [launcher.wait(300) for launcher in launchers] == [0, 0] and nodes.status()["state"] == "finished"
    assert_same_weights(local, nodes)
    assert train(run("nodes", training={"max_epochs": 3})) == 15


@pytest.mark.slow
def test_a_cosine_schedule_follows_a_budget_of_time(run):
    workdir = run(
        model={"preset": "tiny", "schedule": {"kind": "cosine"}},
        training={"max_minutes": 0.05, "max_epochs": None, "steps_per_epoch": 10**6},
    )
    train(workdir)
    rows = metrics(workdir)
    assert last_checkpoint(workdir)["progress"]["seconds"] >= 3
    assert float(rows[-1]["lr"]) < 0.3 * float(rows[1]["lr"])


@pytest.mark.slow
def test_a_run_whose_rate_is_spent_says_so_and_stops_early(run, caplog):
    workdir = run(
        model={"preset": "tiny", "schedule": {"decay_per_step": 1e-9}},
        training={"max_epochs": 100, "early_stopping_epochs": 2},
    )
    assert train(workdir) == 15
    assert "teaches nothing" in caplog.text
