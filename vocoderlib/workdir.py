"""The work folder: where each thing lies, who holds it, and how its run stands."""

import io
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from filelock import FileLock, Timeout

from vocoderlib.errors import (
    BusyError,
    ConfigError,
    DamagedRecordError,
    DataError,
    StoppedError,
    VocoderError,
    explained,
)
from vocoderlib.outputs import legacy
from vocoderlib.outputs.legacy_workdir import select_adoption
from vocoderlib.outputs.reserved import is_workdir
from vocoderlib.outputs.sidecar import Kind, Sidecar
from vocoderlib.outputs.writer import OutputWriter
from vocoderlib.records.dataset import DatasetRecord
from vocoderlib.records.train_state import TrainState
from vocoderlib.records.validation import ValidationRecord
from vocoderlib.utils.files import json_bytes, read_json, write_bytes, write_json
from vocoderlib.utils.redaction import redacted, redacted_tree

if TYPE_CHECKING:
    from vocoderlib.config.settings import Config

log = logging.getLogger(__name__)
State = Literal["prepared", "running", "interrupted", "failed", "finished"]
SPLITS = ("train", "val", "log")
WEIGHTS = "model.safetensors"
CHECKPOINT_STEMS = "step-" + "[0-9]" * 9
SAMPLES_STEP = ".step.json"  # in each epoch's folder of samples
MODEL_FILES = (WEIGHTS, "README.md", "config.json")  # in the order of writing


class Workdir:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = root = Path(root).absolute()
        self.config_file = root / "config.json"
        self.history_file = root / "history.json"
        self.status_file = root / "status.json"
        self.run_lock = root / ".run.lock"
        self.trainer_lock = root / ".trainer.lock"
        self.dataset = root / "dataset"
        self.dataset_file = self.dataset / "dataset.json"
        self.settings_file = self.dataset / "settings.json"
        self.keys = self.dataset / "keys.npy"
        self.validated = self.dataset / "validated.parquet"
        self.validation_file = self.dataset / "validation.json"
        self.findings_table = self.dataset / "findings.parquet"
        self.split_record = self.dataset / "splits.parquet"
        self.fingerprints = self.dataset / "fingerprints.parquet"
        self.pretrained_record = self.dataset / "pretrained.parquet"
        self.inventory = self.dataset / "inventory.parquet"
        self.report_cache = self.dataset / "report.json"
        # What the run in hand has read. Nothing outside this changes until its data has been accepted.
        self.pending = self.dataset / ".pending"
        self.request_file = self.pending / "config.json"
        self.ingested = self.pending / "ingested.parquet"
        self.pending_keys = self.pending / "keys.npy"
        self.shards = self.pending / "shards"
        self.findings = root / "findings.csv"
        self.manifests = root / "manifests"
        self.nemo_meta_file = self.manifests / "nemo_ds_meta.yaml"
        self.checkpoints = root / "checkpoints"
        self.latest_file = self.checkpoints / "latest.json"
        self.origin_file = self.checkpoints / "origin.json"
        self.metrics = root / "metrics.csv"
        self.bad_steps = root / "bad_steps.jsonl"
        self.samples = root / "samples"
        self.logs = root / "logs"
        self.wandb_file = self.logs / "wandb.json"
        self.model = root / "model"
        self.models = root / "models"
        self.releases_file = self.models / "releases.json"
        self.published_file = self.models / "published.json"
        self.records = root / "records"
        self.evaluation_file = root / "evaluation.json"
        self.report = root / "report.html"
        self.root_outputs = (self.config_file, self.history_file, self.evaluation_file, self.findings)
        self.folders = (
            self.dataset, self.manifests, self.checkpoints, self.samples, self.model, self.models, self.records
        )  # fmt: skip

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:09d}.ckpt"

    def checkpoint_steps(self) -> list[int]:
        """Of the checkpoints that the trainer wrote. A user's file with such a name is not among them."""
        paths = list(self.checkpoints.glob(f"{CHECKPOINT_STEMS}.ckpt"))
        if (sidecar := Sidecar(self.checkpoints)).exists():
            recorded = sidecar.read()
            paths = [path for path in paths if path.name in recorded]
        else:
            paths = [path for path in paths if legacy.adopt_checkpoint(str(path)) is not None]
        return sorted(int(path.stem[5:]) for path in paths)

    def create_writer(self, directory: Path) -> OutputWriter:
        """Return the writer of the root, of checkpoints/, manifests/ or samples/, or of a directory in models/.

        A run refuses conflicts before it starts. One that arises later is set aside, so that training goes on.
        """
        kind: Kind = "model" if directory.parent == self.models else "run"
        if Sidecar(directory).exists() or not self.is_ours():
            return OutputWriter(directory, kind, on_conflict="set_aside")
        adopt, pattern = select_adoption(self, directory)
        writer = OutputWriter(directory, kind, on_conflict="set_aside", adopt=adopt)
        writer.adopt(str(path.relative_to(directory)) for path in directory.glob(pattern))
        return writer

    def write_json(self, path: Path, content: dict[str, Any]) -> None:
        """Write one of `root_outputs`."""
        with self.create_writer(self.root) as writer:
            writer.write_bytes(path.name, json_bytes(content))

    def manifests_of(self, corpus: str) -> list[Path]:
        kinds = ("manifest.json", "cuts.jsonl.gz")
        return [self.manifests / corpus / f"{split}_{kind}" for kind in kinds for split in SPLITS]

    def dataset_record(self) -> DatasetRecord | None:
        stored = read_json(self.dataset_file)
        return DatasetRecord.from_json(stored) if stored else None

    def prepared_dataset(self) -> DatasetRecord:
        """For the stages that follow the split."""
        if not (record := self.dataset_record()):
            raise DataError(f"{self.root} holds no prepared dataset. Run `vocoder prepare CONFIG`.")
        return record

    def save_dataset_record(self, record: DatasetRecord) -> None:
        self.write_record(self.dataset_file, asdict(record))

    def validation_record(self) -> ValidationRecord | None:
        stored = read_json(self.validation_file)
        return ValidationRecord.from_json(stored) if stored else None

    def is_ours(self) -> bool:
        """Whether a run has worked here."""
        return is_workdir(self.root)

    def has_local_weights(self) -> bool:
        return (
            bool(self.checkpoint_steps())
            or (self.model / WEIGHTS).exists()
            or any(self.models.glob(f"v[0-9]*-step[0-9]*/{WEIGHTS}"))
        )

    def has_weights(self) -> bool:
        """Whether anything that was trained here may be left, if only as the published copy."""
        return self.has_local_weights() or bool(self.read_record(self.releases_file).get("published_to"))

    def write_record(self, path: Path, content: dict[str, Any] | bytes) -> None:
        """For what cannot be made again: a second copy in records/ outlives the deletion of its folder."""
        for place in (self.records / path.name, path):
            write_bytes(place, content if isinstance(content, bytes) else json_bytes(content))

    def read_record(self, path: Path) -> dict[str, Any]:
        if (copy := self.records / path.name).exists() and not _is_readable(path):
            return read_json(copy)
        return read_json(path)

    def restore_records(self) -> None:
        """Where one of a record's two copies is gone or damaged, write it again."""
        of_data = (self.settings_file, self.split_record, self.inventory, self.dataset_file)
        for path in (*of_data, self.fingerprints, self.pretrained_record, self.origin_file, self.releases_file):
            copies = [place for place in (path, self.records / path.name) if place.exists()]
            if len(copies) == 2 and copies[0].read_bytes() == copies[1].read_bytes():
                continue
            if sound := next(filter(_is_readable, copies), None):
                self.write_record(path, sound.read_bytes())
            elif copies:
                raise DamagedRecordError(f"{copies[0]} is damaged, and has no sound copy. Restore it from a backup.")

    def _config_from(self, stored: dict[str, Any]) -> "Config":
        from pydantic import ValidationError

        from vocoderlib.config.settings import Config

        if not stored:
            raise ConfigError(f"{self.root} is not a work folder. Make one with `vocoder prepare CONFIG`.")
        # Version 0.1.0 split by `seed`, and let some secrets through.
        split = {"seed": stored.get("seed", 0)} | stored.get("split", {})
        tree = redacted_tree(stored) | {"split": split, "workdir": self.root}
        try:
            return Config.model_validate(tree)
        except ValidationError as error:  # such as a generator that only the user's own program registers
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise ConfigError(f"The settings stored in {self.root} cannot be used here: {cause}") from None

    def has_config(self) -> bool:
        return (
            self.settings_file.exists() or self.config_file.exists() or self.records.joinpath("settings.json").exists()
        )

    def config(self) -> "Config":
        """The settings with which the dataset was last prepared, and so those that the trainer takes."""
        return self._config_from(self.read_record(self.settings_file) or read_json(self.config_file))

    def requested_config(self) -> "Config":
        """The settings that the run in hand asks for."""
        return self._config_from(stored) if (stored := read_json(self.request_file)) else self.config()

    def recorded_config(self) -> "Config":
        """config.json: the settings that were last used."""
        return self._config_from(stored) if (stored := read_json(self.config_file)) else self.config()

    def with_split_seed(self, config: "Config") -> "Config":
        """A folder keeps its split's seed, unless the config gives another before anything has been trained."""
        own_seed = self.config().split.seed if self.has_config() else None
        seed = config.split.seed
        if seed is None or (own_seed is not None and self.has_weights()):
            seed = own_seed or 0
        return config.model_copy(update={"split": config.split.model_copy(update={"seed": seed})})

    def save_config(self, config: "Config") -> None:
        """Hand the stages of preparation their settings. They come into force only if it succeeds."""
        requested = self.with_split_seed(config)
        if config.split.seed not in (None, requested.split.seed):
            log.warning("`split.seed` stays %d, as the split has been trained on.", requested.split.seed)
        write_json(self.request_file, stored_settings(requested))

    def adopt_config(self, config: "Config") -> None:
        """Put settings in force. Once there are weights, config.json waits for a step to be trained with them."""
        self.write_record(self.settings_file, stored_settings(config))
        if not self.has_weights():
            self.write_json(self.config_file, stored_settings(config))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. The operating system lets go if the holder dies."""
        self.root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.run_lock, thread_local=False)
        try:
            lock.acquire(timeout=1)  # `status` may hold it for an instant
        except Timeout:
            raise BusyError(f"Another run is using {self.root}. Wait for it, stop it, or change `workdir`.") from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Record how the run ends if it ends badly. The caller holds the folder."""
        self.set_state("running")
        try:
            yield
        except BaseException as error:
            failed = isinstance(error, Exception) and not isinstance(error, StoppedError)
            with suppress(OSError):  # on a full disk the first error is the one to tell
                if failed:
                    self.set_state("failed", message=redacted(str(explained(error) or error)))
                else:
                    self.set_state("interrupted", message=self.stop_message())
            raise

    def stop_message(self, how: str = "stopped") -> str:
        if not (step := self.train_state().step):
            return f"The run was {how} before any step was saved."
        return f"The run was {how}, and step {step:,} is saved."

    def live_figures(self) -> dict[str, Any]:
        """What the trainer last told of itself, since the run began."""
        figures: dict[str, Any] = read_json(self.status_file).get("live", {})
        return figures

    def set_state(self, state: State, durable: bool = True, **details: object) -> None:
        write_json(self.status_file, {"state": state, **details}, durable)

    def latest_state(self) -> TrainState:
        """As of the checkpoint that was last written, which may have been deleted since."""
        return TrainState.from_json(read_json(self.latest_file).get("progress", {}))

    def train_state(self) -> TrainState:
        """Where training stands: by the newest checkpoint or, if that is gone, by the model last exported."""
        latest = self.latest_state()
        steps = self.checkpoint_steps()
        if latest.step in steps:
            return latest
        exported = TrainState.from_json(self.read_record(self.releases_file).get("last_progress", {}))
        return exported if exported.step >= max(steps, default=0) else latest

    def status(self) -> dict[str, Any]:
        """`step` and `examples` are live while a run goes on; otherwise they are the last checkpoint's."""
        held = any(_is_held(lock) for lock in (self.run_lock, self.trainer_lock))
        if not (self.is_ours() and (recorded := read_json(self.status_file))):
            raise VocoderError(f"Nothing has run in {self.root}. Give the `workdir` of a config that has.")
        saved = self.train_state()
        step, examples = saved.step, saved.examples
        if held and (live := recorded.get("live")):
            step, examples = live["step"], live["examples"]
        if recorded["state"] == "running" and not held:
            recorded = {"state": "interrupted", "message": self.stop_message("killed or lost its machine")}
        dataset = self.dataset_record()
        trained_corpora = dataset.extents("train") if dataset else {}
        return {
            "state": recorded["state"],
            "step": step,
            "examples": dict.fromkeys(trained_corpora, 0) | examples,
            "dataset_version": dataset.version if dataset else None,
            "best_step": saved.best_step,
            "skipped_updates": saved.skipped_updates,
            "rollbacks": saved.rollbacks,
            "message": recorded.get("message", ""),
        }


def stored_settings(config: "Config") -> dict[str, Any]:
    return config.model_dump(mode="json", exclude={"workdir"})


def _is_readable(record: Path) -> bool:
    if not record.exists():
        return False
    content = record.read_bytes()
    try:
        if record.suffix == ".json":
            json.loads(content)
        else:
            import pyarrow.parquet as pq

            pq.read_table(io.BytesIO(content), page_checksum_verification=True)
    except (ValueError, OSError):  # both are how pyarrow tells of damage
        return False
    return True


def _is_held(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0.1):
            return False
    except Timeout:
        return True
