import re

import psutil
import pytest
from support import (
    last_checkpoint,
    metrics,
    once,
    saved,
    train,
    trainers,
)

from vocoderlib.errors import StoppedError, VocoderError


def test_sigterm_saves_and_is_not_retried(run):
    workdir = run(training={"steps_per_epoch": 10**6})
    with pytest.raises(StoppedError):
        train(workdir, once(lambda message: message.get("step", 0) > 1, lambda: trainers()[0].terminate()))
    assert workdir.checkpoint_steps() == [int(metrics(workdir)[-1]["step"])]


@pytest.mark.slow
def test_a_frozen_rank_is_noticed_and_every_stack_dumped(run):
    workdir = run(training={"devices": 2, "max_epochs": 8}, guards={"stall_seconds": 4})
    assert train(workdir, once(saved, lambda: trainers()[1].suspend())) == 40
    for rank in range(2):
        logs = "".join(path.read_text() for path in workdir.logs.glob(f"rank{rank}*.log"))
        assert re.search(r'fit\.py", line \d+ in fit', logs)


def test_a_stall_at_start_up_uses_up_the_retries(run):
    with pytest.raises(VocoderError, match=r"stalled.*2 attempts in a row"):
        train(workdir := run(guards={"startup_seconds": 0.05, "retries": 1}))
    assert "Timeout" in (workdir.logs / "rank0.log").read_text()


@pytest.mark.slow
def test_retries_are_counted_since_the_last_progress(run):
    kills = []

    def kill_after_each_save(message):
        if saved(message) and len(kills) < 3 and (found := trainers()) and found[0] not in kills:
            kills.append(found[0])
            found[0].kill()

    workdir = run(training={"max_epochs": 12}, guards={"retries": 1})
    assert train(workdir, kill_after_each_save) == 60
    assert len(kills) == 3


@pytest.mark.slow
def test_a_full_disk_is_told_and_not_retried(run, caplog):
    workdir = run(training={"max_epochs": 40})
    with pytest.raises(VocoderError, match="Nothing saved before is harmed"):
        train(workdir, once(saved, lambda: trainers()[0].rlimit(psutil.RLIMIT_FSIZE, (2**17, 2**17))))
    assert "Resuming" not in caplog.text and last_checkpoint(workdir)["progress"]["step"] >= 5


@pytest.mark.slow
def test_running_out_of_memory_says_what_to_lower(run):
    with pytest.raises(VocoderError, match=r"^Training ran out of memory.*accumulate"):
        train(run(model={"preset": "tiny", "generator": {"channels": 2**40}}))


def test_a_storage_error_uses_up_the_retries_too(run):
    (workdir := run(guards={"retries": 1})).logs.mkdir()
    (workdir.logs / "rank0.log").symlink_to("rank0.log")
    with pytest.raises(VocoderError, match="2 attempts in a row"):
        train(workdir)


@pytest.mark.slow
def test_a_damaged_store_is_rebuilt_in_the_middle_of_a_run(run):
    pack = next((workdir := run()).root.glob("store/*/*.pcm"))
    pack.write_bytes(bytes(30_000) + pack.read_bytes()[30_000:])
    assert train(workdir) == 10 and not pack.with_suffix(".parquet").exists()
