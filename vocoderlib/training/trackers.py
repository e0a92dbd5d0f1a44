"""The places that metrics are sent to. Each imports its client only when it is opened."""

import logging
import netrc
import os
import secrets
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from vocoderlib.config.plugins import LOGGERS
from vocoderlib.config.settings import Config
from vocoderlib.config.training import WandbSettings
from vocoderlib.training.metrics_file import Row
from vocoderlib.utils.files import read_json, write_json
from vocoderlib.utils.telemetry import turn_telemetry_off
from vocoderlib.workdir import Workdir

log = logging.getLogger(__name__)
_CONNECT_SECONDS = 20
_STEP_METRIC = "trainer/global_step"  # as Lightning's own logger names it


class Tracker:
    """By default it wraps a Lightning logger. `open` is called first and `close` last, all on one thread."""

    name: str
    _logger: Any

    @abstractmethod
    def open(self) -> None:
        """Make the logger."""

    def log_metrics(self, step: int, row: Row) -> None:
        self._logger.log_metrics(row, step)

    def log_sample(self, step: int, name: str, path: Path) -> None:
        """`path` is a WAV file, with its spectrogram beside it as a PNG."""

    def log_artifact(self, kind: str, paths: list[Path]) -> None:
        """Files that record the dataset or the model."""

    def close(self, failed: bool) -> None:
        self._logger.finalize("failed" if failed else "success")


def _dump_hyperparameters(config: Config) -> dict[str, Any]:
    """Without the options of loggers and callbacks, which may hold another service's API key."""
    return config.model_dump(mode="json", exclude={"logging": {"loggers"}, "training": {"callbacks"}})


class PluginLogger(Tracker):
    """A Lightning logger of `logging.loggers`."""

    def __init__(self, name: str, config: Config) -> None:
        self.name = f"The logger '{name}'"
        self._maker = LOGGERS.get(name)
        self._options = config.logging.loggers[name]
        self._config = config

    def open(self) -> None:
        self._logger = self._maker(**self._options)
        self._logger.log_hyperparams(_dump_hyperparameters(self._config))

    def log_metrics(self, step: int, row: Row) -> None:
        super().log_metrics(step, row)
        self._logger.save()  # as Lightning's Trainer does: some loggers write nothing until then


class TensorBoard(Tracker):
    name = "TensorBoard"

    def __init__(self, workdir: Workdir) -> None:
        self._workdir = workdir

    def open(self) -> None:
        from pytorch_lightning.loggers import TensorBoardLogger

        self._logger = TensorBoardLogger(self._workdir.logs, "tensorboard", version="", default_hp_metric=False)

    def log_sample(self, step: int, name: str, path: Path) -> None:
        import soundfile as sf
        from matplotlib.image import imread

        writer = self._logger.experiment
        audio, rate = sf.read(path, dtype="float32")
        writer.add_audio(f"audio/{name}", audio, step, rate)
        writer.add_image(f"spectrogram/{name}", imread(path.with_suffix(".png")), step, dataformats="HWC")

    def close(self, failed: bool) -> None:
        self._logger.finalize("success")  # TensorBoard has no status to show


class Wandb(Tracker):
    """A work folder is one W&B run, however often it is resumed."""

    name = "W&B"

    def __init__(self, workdir: Workdir, config: Config, settings: WandbSettings) -> None:
        self._workdir = workdir
        self._config = config
        self._settings = settings

    def open(self) -> None:
        turn_telemetry_off()
        import wandb

        try:
            self._run = self._start_run(wandb_mode(self._settings))
        except Exception:
            log.warning(
                "W&B cannot be reached, so this attempt logs offline. Later, run `wandb sync %s`.",
                self._workdir.logs / "wandb",
            )
            wandb.teardown()  # or the run that never started keeps its id in use
            self._run = self._start_run("offline")
        self._run.define_metric("*", step_metric=_STEP_METRIC)
        self._rows: int = max(read_json(self._workdir.wandb_file).get("rows", 0), self._run.step)

    def upload_model(self, paths: list[Path]) -> None:
        """In place of `open` and `close`. It returns once the server has the files or, offline, the log has them."""
        turn_telemetry_off()
        mode = wandb_mode(self._settings)
        with self._start_run(mode) as run:
            artifact = run.log_artifact(_artifact(run.id, "model", paths))
            if mode == "online":
                artifact.wait()

    def _start_run(self, mode: Any) -> Any:
        import wandb

        run_id = read_json(self._workdir.wandb_file).get("id") or secrets.token_hex(6)
        remember_of_wandb(self._workdir, id=run_id)
        return wandb.init(
            project=self._settings.project,
            entity=self._settings.entity,
            dir=self._workdir.logs,
            name=self._settings.name or self._workdir.root.name,
            id=run_id,
            resume="allow" if mode == "online" else None,
            mode=mode,
            reinit="create_new",
            config=_dump_hyperparameters(self._config),
            settings=wandb.Settings(
                console="off", silent=True, disable_git=True, save_code=False, init_timeout=_CONNECT_SECONDS
            ),
        )

    def _log(self, step: int, values: Mapping[str, object]) -> None:
        """W&B numbers the rows itself, but offline it starts at 0 in each attempt, and `wandb sync` mixes them up."""
        row = self._rows
        self._rows += 1
        remember_of_wandb(self._workdir, rows=self._rows)
        self._run.log({**values, _STEP_METRIC: step}, step=row, commit=True)

    def log_metrics(self, step: int, row: Row) -> None:
        self._log(step, row)

    def log_sample(self, step: int, name: str, path: Path) -> None:
        import wandb

        picture = wandb.Image(str(path.with_suffix(".png")))
        self._log(step, {f"audio/{name}": [wandb.Audio(str(path))], f"spectrogram/{name}": [picture]})

    def log_artifact(self, kind: str, paths: list[Path]) -> None:
        self._run.log_artifact(_artifact(self._run.id, kind, paths))

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


def _artifact(run_id: str, kind: str, paths: list[Path]) -> Any:
    import wandb

    artifact = wandb.Artifact(f"{kind}-{run_id}", kind)
    for path in paths:
        artifact.add_file(str(path))
    return artifact


def remember_of_wandb(workdir: Workdir, **facts: object) -> None:
    write_json(workdir.wandb_file, read_json(workdir.wandb_file) | facts)


def wandb_mode(settings: WandbSettings) -> str:
    return os.environ.get("WANDB_MODE") or settings.mode


def has_wandb_key() -> bool:
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    # Named, as W&B names it: Python refuses the default file if others may read it.
    path = os.path.expanduser(os.environ.get("NETRC") or "~/.netrc")
    with suppress(OSError, netrc.NetrcParseError):
        if any("wandb" in name or name == host for name in netrc.netrc(path).hosts):
            return True
    return bool(os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"))
