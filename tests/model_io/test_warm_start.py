"""Starting a run from a generator alone, with no discriminators and no optimiser state."""

import io
import logging
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from support import metrics, once, prepared, saved, train, trainers

import vocoderlib
from vocoderlib.errors import ConfigError
from vocoderlib.release.export import export

pytestmark = pytest.mark.slow


@contextmanager
def captured_log():
    """Stands in for `caplog`, which a module's fixture cannot use."""
    logger = logging.getLogger("vocoderlib")
    level = logger.level
    handler = logging.StreamHandler(io.StringIO())
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield handler.stream
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@pytest.fixture(scope="module")
def warm_start(tmp_path_factory, clips):
    """A run, its generator in the official format, and a run from that whose trainer is killed once."""
    folder = tmp_path_factory.mktemp("warm-start")
    corpora = {"a": {"path": clips}}
    official = folder / "official"
    with pytest.MonkeyPatch.context() as patch, captured_log() as log:
        patch.setenv("OMP_NUM_THREADS", "1")
        source = prepared(folder / "source", corpora=corpora, training={"max_epochs": 8})
        train(source)
        export(vocoderlib.load(source.root), "hifigan", official)
        model = {"preset": "tiny", "adversarial": {"catch_up_steps": 4}}
        tuned = prepared(folder / "tuned", corpora=corpora, init_from=official, model=model, training={"max_epochs": 4})
        train(tuned, once(saved, lambda: trainers()[0].kill()))
    assert not trainers()
    return SimpleNamespace(
        official=official, source=source, source_rows=metrics(source), rows=metrics(tuned), log=log.getvalue()
    )


def test_the_run_starts_at_the_validation_loss_of_its_source(warm_start):
    source_loss = float(warm_start.source_rows[-1]["val_loss"])
    assert float(warm_start.rows[0]["val_loss"]) == pytest.approx(source_loss, rel=1e-3)


def test_the_discriminators_catch_up_before_the_generator_follows_them(warm_start):
    last_of_catch_up, first_after = warm_start.rows[4:6]
    assert last_of_catch_up["d_loss"]
    assert not last_of_catch_up["g_loss_adversarial"]
    assert first_after["d_loss"]
    assert first_after["g_loss_adversarial"]


def test_the_learning_rate_starts_afresh(warm_start):
    assert float(warm_start.rows[1]["lr"]) == 2e-3


def test_a_restart_does_not_go_back_to_the_source(warm_start):
    assert warm_start.log.count("Starting from the weights") == 1


def test_another_sample_rate_than_the_sources_is_refused(warm_start, run):
    with pytest.raises(ConfigError, match="sample_rate was 22050"):
        run(init_from=warm_start.official, sample_rate=16000)


def test_a_run_starts_from_one_checkpoint_of_a_work_folder(warm_start, tmp_path, clips):
    step = warm_start.source.checkpoint_steps()[-2]
    (tmp_path / "old").symlink_to(warm_start.source.root)
    tuned = prepared(tmp_path, corpora={"a": {"path": clips}}, init_from=f"old@{step}", training={"max_epochs": 1})
    train(tuned)
    (source_loss,) = (row["val_loss"] for row in warm_start.source_rows if row["val_loss"] and row["step"] == str(step))
    assert float(metrics(tuned)[0]["val_loss"]) == pytest.approx(float(source_loss), rel=1e-3)
