import json

import pytest
import soundfile as sf
from support import (
    last_checkpoint,
    metrics,
    once,
    saved,
    train,
    vocoder,
)

from vocoderlib.errors import DivergedError


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_nan_on_one_rank_is_skipped_by_all_and_can_be_heard(run, poison, devices, tmp_path):
    poison(devices - 1, 1)
    workdir = run(training={"devices": devices})
    train(workdir)
    assert [(row["step"], row["skipped_generator"]) for row in metrics(workdir)[1:3]] == [("1", "1"), ("2", "0")]
    assert workdir.status()["skipped_updates"] == 2
    assert last_checkpoint(workdir)["optimizers"]["generator"]["adam"][0]["step"] == 9
    vocoder("bad-batch", workdir.root, "--output", tmp_path / "bad")
    clips, files = json.loads(workdir.bad_steps.read_text())["clips"], sorted((tmp_path / "bad").glob("[!.]*"))
    assert len(files) == len(clips) == 2 * devices
    source = sf.read(clips[-1]["clip"])[0]
    heard = sf.read(files[-1])[0] * abs(source).max() / 0.95
    start = round(clips[-1]["offset"] * 22050)
    assert min(abs(source[at : at + 4000] - heard[:4000]).max() for at in range(max(start - 2, 0), start + 3)) < 1e-4


def test_lasting_nans_roll_back_and_then_fail_with_a_diagnosis(run, poison, caplog):
    workdir = run(training={"max_epochs": 1000}, guards={"skips_before_rollback": 3, "max_rollbacks": 2})
    with pytest.raises(DivergedError, match=r"2 rollbacks.*not finite at step.*model\.optimizer\.lr"):
        train(workdir, once(saved, lambda: poison(0, 10**6)))
    assert caplog.text.count("Rolled back") == 2 == workdir.status()["rollbacks"]
    assert all(tensor.isfinite().all() for tensor in last_checkpoint(workdir)["generator"].values())
    records = {
        (record["rollbacks"], record["step"]): record["clips"]
        for record in map(json.loads, workdir.bad_steps.read_text().splitlines())
    }
    step = next(step for rollbacks, step in records if rollbacks == 1 and (0, step) in records)
    assert records[0, step] != records[1, step]


@pytest.mark.slow
def test_with_skipping_off_the_first_nan_stops_the_run(run, poison):
    poison(0, 1)
    with pytest.raises(DivergedError, match="at step 1"):
        train(workdir := run(guards={"skip_nonfinite": False}))
    assert not workdir.checkpoint_steps()


@pytest.mark.slow
def test_weights_that_go_bad_are_never_saved(run, caplog):
    model = {"preset": "tiny", "optimizer": {"lr": 1e30, "weight_decay": 1e30}}
    with pytest.raises(DivergedError, match="weights are no longer finite"):
        train(workdir := run(model=model, guards={"max_rollbacks": 1}))
    assert workdir.checkpoint_steps() == [0]
    assert all(tensor.isfinite().all() for tensor in last_checkpoint(workdir)["generator"].values())


@pytest.mark.slow
def test_rollbacks_never_reach_back_to_an_old_best(run, poison):
    stuck = {"preset": "tiny", "schedule": {"decay_per_step": 1e-9}}
    train(workdir := run(model=stuck, training={"max_epochs": 8}))
    assert workdir.checkpoint_steps() == [5, 30, 35, 40]
    poison(0, 10**6)
    with pytest.raises(DivergedError):
        train(run(model=stuck, training={"max_epochs": 20}, guards={"skips_before_rollback": 3}))
    assert workdir.checkpoint_steps() == [5, 30]
