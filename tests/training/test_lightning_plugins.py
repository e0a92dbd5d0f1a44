"""Lightning callbacks and loggers, registered in a user's module and used in real training."""

import csv
import importlib
import json
import shutil
import sys

import pytest
from support import corpus, last_checkpoint, metrics, once, prepared, saved, train, write_config

import vocoderlib
from vocoderlib.errors import ConfigError, VocoderError
from vocoderlib.launch.supervisor import check_launchable
from vocoderlib.training.saved_run import is_finished
from vocoderlib.utils.files import read_json

PLUGINS = '''
import json
import time
from pathlib import Path

import pytorch_lightning as pl
from pytorch_lightning.loggers import CSVLogger, Logger

import vocoderlib

vocoderlib.register_callback("early-stopping")(pl.callbacks.EarlyStopping)
vocoderlib.register_callback("timer")(pl.callbacks.Timer)
vocoderlib.register_callback("model-checkpoint")(pl.callbacks.ModelCheckpoint)
vocoderlib.register_callback("made-checkpoint")(lambda: pl.callbacks.ModelCheckpoint())
vocoderlib.register_callback("no-callback")(dict)
vocoderlib.register_logger("csv")(CSVLogger)


def append(path, **record):
    with open(path, "a") as file:
        print(json.dumps(record), file=file)


@vocoderlib.register_callback("recorder")
def recorder(path):
    def record(hook):
        def call(trainer, module, *arguments):
            seen = {name: value.item() for name, value in trainer.callback_metrics.items()}
            outputs = arguments[0] if hook == "on_train_batch_end" else None
            append(path, hook=hook, step=trainer.global_step, epoch=trainer.current_epoch, seen=seen, outputs=outputs)

        return call

    hooks = [name for name in vars(pl.Callback) if name.startswith("on_")] + ["setup", "teardown"]
    callback = pl.Callback()
    for hook in hooks:
        setattr(callback, hook, record(hook))
    return callback


@vocoderlib.register_callback("weight-norm")
class WeightNorm(pl.Callback):
    def on_train_epoch_end(self, trainer, module):
        self.log("weight_norm", next(module.gan.network.parameters()).norm())


@vocoderlib.register_callback("stopper")
class Stopper(pl.Callback):
    def __init__(self, hook, rank=0):
        def stop(trainer, *arguments):
            if trainer.global_rank == rank:
                trainer.should_stop = True

        setattr(self, hook, stop)


@vocoderlib.register_callback("faulty")
class Faulty(pl.Callback):
    def on_train_epoch_end(self, trainer, module):
        raise KeyError("no such thing")

    def on_exception(self, trainer, module, exception):
        raise ValueError("a second fault")


@vocoderlib.register_logger("notes")
class Notes(Logger):
    name = version = "notes"

    def __init__(self, path):
        self.path = path

    def log_hyperparams(self, params):
        append(self.path, hyperparameters=params)

    def log_metrics(self, metrics, step):
        append(self.path, step=step, metrics=metrics)

    def finalize(self, status):
        append(self.path, status=status)


@vocoderlib.register_logger("broken")
class Broken(Notes):
    def log_metrics(self, metrics, step):
        metrics.clear()
        raise ConnectionError("the key hunter2 was refused")


@vocoderlib.register_logger("stuck")
class Stuck(Notes):
    """Hangs until the logger that writes to `other` has been finalised."""

    def __init__(self, path, other):
        super().__init__(path)
        while not (Path(other).exists() and '"status"' in Path(other).read_text()):
            time.sleep(0.02)
'''


@pytest.fixture(scope="module", autouse=True)
def plugins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    (folder / "lightning_plugins.py").write_text(PLUGINS)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("OMP_NUM_THREADS", "1")
        importlib.import_module("lightning_plugins")
        yield
    del sys.modules["lightning_plugins"]


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def watched_run(folder, clips, max_epochs):
    """Lightning's EarlyStopping, which no loss satisfies, ends it after the second epoch that it sees."""
    callbacks = {
        "recorder": {"path": folder / "hooks"},
        "weight-norm": {},
        "early-stopping": {"monitor": "val_loss", "min_delta": 1e6, "patience": 1},
    }
    loggers = {
        "stuck": {"path": folder / "stuck", "other": folder / "notes"},
        "broken": {"path": folder / "broken"},
        "notes": {"path": folder / "notes"},
        "csv": {"save_dir": folder / "csv", "version": 0},
    }
    return prepared(
        folder,
        corpora={"a": {"path": clips}},
        training={"max_epochs": max_epochs, "callbacks": callbacks},
        logging={"loggers": loggers, "every_steps": 3, "log_epochs": []},
    )


@pytest.fixture(scope="module")
def watched(tmp_path_factory, clips):
    workdir = watched_run(tmp_path_factory.mktemp("watched"), clips, max_epochs=100)
    train(workdir)
    return workdir


@pytest.fixture
def hooks(watched):
    return records(watched.root.parent / "hooks")


@pytest.fixture
def notes(watched):
    return records(watched.root.parent / "notes")


def test_hooks_fire_in_lightnings_order_with_the_true_step_and_epoch(hooks):
    def validation(step, epoch):
        names = ("start", "epoch_start", "epoch_end", "end")
        return [(f"on_validation_{name}", step, epoch) for name in names]

    expected = [("setup", 0, 0), ("on_fit_start", 0, 0), ("on_train_start", 0, 0), *validation(0, 0)]
    for epoch, (first, last) in enumerate([(0, 5), (5, 10)]):
        expected += [("on_train_epoch_start", first, epoch), *validation(last, epoch)]
        expected += [("on_train_epoch_end", last, epoch)]
    expected += [("on_train_end", 10, 2), ("on_fit_end", 10, 2), ("teardown", 10, 2)]
    calls = [(call["hook"], call["step"], call["epoch"]) for call in hooks]
    assert [call for call in calls if not call[0].startswith("on_train_batch")] == expected


def test_the_batches_are_bursts_that_cover_every_step(hooks):
    starts = [call["step"] for call in hooks if call["hook"] == "on_train_batch_start"]
    ends = [call["step"] for call in hooks if call["hook"] == "on_train_batch_end"]
    assert [*starts, 10] == [0, *ends]


def test_a_batch_ends_with_the_metrics_of_its_last_step(watched, hooks):
    call = [call for call in hooks if call["hook"] == "on_train_batch_end"][-1]
    logged = pytest.approx(float(metrics(watched)[10]["g_loss"]), rel=1e-5)
    assert call["outputs"]["g_loss"] == logged
    assert call["seen"]["g_loss"] == logged


def test_a_validation_ends_with_its_results(watched, hooks):
    seen = [call["seen"]["val_loss"] for call in hooks if call["hook"] == "on_validation_end"]
    assert seen == pytest.approx([float(row["val_loss"]) for row in metrics(watched)[::5]], rel=1e-5)


def test_hooks_that_never_fire_are_warned_of(watched):
    warnings = [line for line in (watched.logs / "rank0.log").read_text().splitlines() if "never called" in line]
    assert len(warnings) == 1
    assert "'recorder'" in warnings[0] and "on_after_backward" in warnings[0]


def test_lightnings_early_stopping_finishes_the_run(watched):
    assert is_finished(watched)
    assert last_checkpoint(watched)["progress"]["step"] == 10
    assert (watched.samples / "epoch_0002").is_dir()


@pytest.mark.slow
def test_a_run_that_a_callback_ended_goes_on_under_a_new_budget(watched, clips, tmp_path):
    shutil.copytree(watched.root, tmp_path / "run")
    assert train(watched_run(tmp_path, clips, max_epochs=3)) == 15
    start = next(call for call in records(tmp_path / "hooks") if call["hook"] == "on_train_start")
    assert (start["step"], start["epoch"]) == (10, 2)


def test_a_logger_gets_the_config_first_and_the_status_last(notes):
    assert notes[0]["hyperparameters"]["training"]["max_epochs"] == 100
    assert notes[-1] == {"status": "success"}


def steps_of(notes, metric):
    return [note["step"] for note in notes if metric in note.get("metrics", {})]


def test_a_logger_gets_the_metrics_at_their_true_steps(notes):
    assert steps_of(notes, "g_loss") == [3, 5, 6, 9, 10]
    assert steps_of(notes, "val_loss") == [0, 5, 10]


def test_what_a_callback_logs_reaches_the_loggers(notes):
    assert steps_of(notes, "weight_norm") == [5, 10]


def test_lightnings_csv_logger_writes_its_files(watched):
    folder = watched.root.parent / "csv/lightning_logs/version_0"
    with (folder / "metrics.csv").open() as file:
        assert [row["step"] for row in csv.DictReader(file) if row["val_loss"]] == ["0", "5", "10"]
    assert "corpora" in (folder / "hparams.yaml").read_text()


def test_a_logger_that_fails_is_named_once_without_its_words(watched):
    said = (watched.logs / "rank0.log").read_text()
    assert said.count("The logger 'broken' failed (ConnectionError") == 1
    assert "hunter2" not in said


def test_a_logger_that_hangs_holds_up_no_other_and_loses_nothing(watched, notes):
    assert records(watched.root.parent / "stuck") == notes


def test_an_error_in_a_callback_names_it_and_is_not_retried(run, tmp_path):
    workdir = run(training={"callbacks": ["faulty"]}, logging={"loggers": {"notes": {"path": tmp_path / "notes"}}})
    with pytest.raises(VocoderError, match=r"^The callback 'faulty' failed in on_train_epoch_end, at step 5: KeyError"):
        train(workdir)
    said = (workdir.logs / "rank0.log").read_text()
    assert said.count("Training: tiny") == 1
    assert 'raise KeyError("no such thing")' in said
    assert records(tmp_path / "notes")[-1] == {"status": "failed"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("callbacks", "devices"),
    [
        ({"stopper": {"hook": "on_train_batch_end", "rank": 1}}, 2),
        ({"stopper": {"hook": "setup"}}, 1),
        ({"timer": {"duration": {"seconds": 2}}}, 2),
    ],
)
def test_a_stop_within_an_epoch_is_validated_and_saved_by_every_rank(run, callbacks, devices, caplog, tmp_path):
    workdir = run(
        training={"steps_per_epoch": 10**6, "devices": devices, "callbacks": callbacks},
        logging={"loggers": {"notes": {"path": tmp_path / "notes"}}},
    )
    step = train(workdir)
    assert caplog.text.count(": tiny on") == 1
    assert workdir.checkpoint_steps() == [step]
    assert steps_of(records(tmp_path / "notes"), "val_loss") == [0, step]


@pytest.mark.slow
def test_a_run_that_a_callback_ended_ships_and_trains_again_only_on_new_audio(flows, tmp_path):
    training = {"max_epochs": 100, "callbacks": {"stopper": {"hook": "on_train_epoch_end"}}}
    config = write_config(tmp_path, corpora={"a": {"path": corpus(tmp_path / "a", 8)}}, training=training)
    for _ in range(2):
        flows.pipeline(config)
        assert read_json(tmp_path / "run/model/config.json")["step"] == 5
        assert read_json(tmp_path / "run/status.json")["state"] == "finished"
    corpus(tmp_path / "a", 1, first=8)
    flows.pipeline(config)
    assert (tmp_path / "run/models/v002-step000000010").is_dir()


@pytest.mark.slow
def test_callbacks_follow_a_rollback(run, poison, tmp_path):
    training = {"max_epochs": 4, "callbacks": {"recorder": {"path": tmp_path / "hooks"}}}
    workdir = run(training=training, guards={"skips_before_rollback": 1})
    assert train(workdir, once(saved, lambda: poison(0, 1))) == 20
    assert workdir.status()["rollbacks"] == 1
    ends = [call for call in records(tmp_path / "hooks") if call["hook"] == "on_train_epoch_end"]
    assert {(call["step"], call["epoch"]) for call in ends} == {(5, 0), (10, 1), (15, 2), (20, 3)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"training": {"callbacks": "model-checkpoint"}}, r"'model-checkpoint' \(ModelCheckpoint\) cannot work here"),
        ({"training": {"callbacks": "no-callback"}}, r"is no `pytorch_lightning\.Callback`"),
        ({"training": {"callbacks": "early-stopping"}}, r"`training\.callbacks\.early-stopping`.*'monitor'"),
        ({"logging": {"loggers": {"notes": {"path": "a", "pth": "b"}}}}, r"`logging\.loggers\.notes`.*'pth'"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(tmp_path, settings, message):
    config = vocoderlib.load_config(write_config(tmp_path, corpora={"a": {"path": "a"}}, **settings))
    with pytest.raises(ConfigError, match=message):
        check_launchable(config)


@pytest.mark.slow
def test_an_unusable_callback_that_a_function_makes_is_refused_by_the_trainer(run):
    with pytest.raises(ConfigError, match=r"'made-checkpoint' \(ModelCheckpoint\) cannot work here"):
        train(run(training={"callbacks": "made-checkpoint"}))
