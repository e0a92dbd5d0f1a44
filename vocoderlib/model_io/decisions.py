"""The record of which models were promoted and which held back. Each is decided once, and model/ follows the record."""

import hashlib
import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open

from vocoderlib.config.recipe import Recipe
from vocoderlib.errors import DamagedRecordError, VocoderError
from vocoderlib.records.train_state import Export, TrainState
from vocoderlib.utils.files import read_json
from vocoderlib.utils.redaction import redacted_tree
from vocoderlib.workdir import MODEL_FILES, WEIGHTS, Workdir

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Decision:
    name: str
    """Of its folder in models/."""
    identity: str
    promoted: bool
    reason: str


@dataclass(frozen=True)
class KeptModel:
    """The last to be promoted, with all that is needed to write it out again but its weights."""

    name: str
    identity: str
    sha256: str
    texts: dict[str, str]
    """Its card and its config, by file name."""
    structure: dict[str, Any]
    progress: TrainState

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        values: dict[str, Any] = stored | {"progress": TrainState.from_json(stored["progress"])}
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"progress": self.progress.to_json()}

    @property
    def step(self) -> int:
        return self.progress.step


@dataclass
class Releases:
    decisions: list[Decision] = field(default_factory=list)
    kept: KeptModel | None = None
    last_progress: TrainState | None = None
    """Where the run last ended. With this, it stays finished when its checkpoints are deleted."""
    published_to: str | None = None
    best_models: dict[str, list[str]] = field(default_factory=dict)
    """By metric, the promoted models that may be better than the kept one. Later ones are compared with them too."""

    def list_best_models(self, metric: str) -> list[str]:
        """Without a record for `metric`, as from an earlier release, any promoted model may be the best."""
        return self.best_models.get(metric, [decision.name for decision in self.decisions if decision.promoted])

    def list_reference_models(self) -> set[str]:
        """Return the names of the models that a later one may be compared with."""
        if not self.best_models:
            return {decision.name for decision in self.decisions if decision.promoted}
        return {name for names in self.best_models.values() for name in names} | (
            {self.kept.name} if self.kept else set()
        )

    def decision_on(self, identity: str) -> Decision | None:
        return next((decision for decision in reversed(self.decisions) if decision.identity == identity), None)

    def save(self, workdir: Workdir) -> None:
        stored = {
            "decisions": [asdict(decision) for decision in self.decisions],
            "kept": self.kept.to_json() if self.kept else None,
            "last_progress": self.last_progress.to_json() if self.last_progress else {},
            "published_to": self.published_to,
            "best_models": self.best_models,
        }
        workdir.write_record(workdir.releases_file, stored)


def folder_name(state: TrainState) -> str:
    return f"v{state.dataset_version:03d}-step{state.step:09d}"


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def kept_model(folder: Path, name: str, state: TrainState) -> KeptModel:
    description = read_json(folder / "config.json")
    texts = {file: (folder / file).read_text("utf-8") for file in MODEL_FILES[1:] if (folder / file).exists()}
    if "sha256" not in description:  # version 0.1.0, which let some secrets through
        texts = redacted_tree(texts)
    structure = Recipe.model_validate(description["model"]).structure()
    checksum = description.get("sha256") or (sha256_of(folder / WEIGHTS) if _has_whole_weights(folder) else "")
    return KeptModel(name, description["identity"], checksum, texts, structure, state)


def _has_whole_weights(folder: Path) -> bool:
    try:
        with safe_open(folder / WEIGHTS, "numpy"):
            return True
    except (FileNotFoundError, SafetensorError):
        return False


def sound_weights(workdir: Workdir, kept: KeptModel) -> Path | None:
    """A local copy of the kept weights that has their checksum."""
    copies = (workdir.model / WEIGHTS, workdir.models / kept.name / WEIGHTS)
    return next((path for path in copies if path.is_file() and sha256_of(path) == kept.sha256), None)


def read_releases(workdir: Workdir) -> Releases:
    if not (stored := workdir.read_record(workdir.releases_file)):
        return _from_model_folders(workdir)
    return Releases(
        decisions=[Decision(**decision) for decision in stored["decisions"]],
        kept=KeptModel.from_json(stored["kept"]) if stored["kept"] else None,
        last_progress=TrainState.from_json(stored["last_progress"]) if stored["last_progress"] else None,
        published_to=stored["published_to"],
        best_models=stored.get("best_models", {}),
    )


def upgrade_decisions(workdir: Workdir) -> None:
    """Write the record that version 0.1.0 lacked, or drop one whose weights are all gone."""
    if not workdir.releases_file.exists():
        if (releases := _from_model_folders(workdir)).kept:
            releases.save(workdir)
    elif not workdir.has_weights():
        log.warning("No weights of %s are left anywhere, so training starts from nothing.", workdir.root)
        for path in (workdir.releases_file, workdir.records / workdir.releases_file.name):
            path.unlink()


def _description(folder: Path) -> dict[str, Any]:
    """Empty unless a run exported a model there."""
    try:
        description = read_json(folder / "config.json")
    except DamagedRecordError:
        return {}
    return description if {"identity", "shares", "versions"} <= description.keys() else {}


def _assumed_state(description: dict[str, Any], latest: TrainState) -> TrainState:
    """For a model whose own state was not kept. It had spent its budget, and later checkpoints saw all its corpora."""
    step = description["step"]
    training = description["config"]["training"]
    seconds = latest.seconds * step / latest.step if latest.step else 0.0
    if training["max_minutes"] and not training["max_epochs"]:
        seconds = max(seconds, 60 * training["max_minutes"])
    return TrainState(
        step=step,
        validated_step=step,
        seconds=seconds,
        dataset_version=description["dataset_version"],
        examples=dict.fromkeys([*description["shares"], *latest.examples], 1),
        exported_as=Export(step, description["identity"]),
    )


def _from_model_folders(workdir: Workdir) -> Releases:
    """Version 0.1.0 kept only a decision.json beside each model."""
    decided = {path.parent: read_json(path) for path in sorted(workdir.models.glob("v*/decision.json"))}
    decisions = [Decision(folder.name, **decision) for folder, decision in decided.items()]
    promoted = [folder for folder, decision in decided.items() if decision["promoted"] and _description(folder)]
    copies = promoted[-1:]
    if in_use := _description(workdir.model):
        copies = [*(folder for folder in promoted if decided[folder]["identity"] == in_use["identity"]), workdir.model]
    if not copies or not workdir.has_local_weights():  # a model that was held back stays so
        return Releases([decision for decision in decisions if not decision.promoted])
    folder = next(filter(_has_whole_weights, copies), copies[0])
    description = _description(folder)
    latest = workdir.latest_state()
    state = latest if latest.identity == description["identity"] else _assumed_state(description, latest)
    name = copies[0].name if copies[0] != workdir.model else folder_name(state)
    releases = Releases(decisions, kept_model(folder, name, state))
    if not releases.decision_on(description["identity"]):
        releases.decisions.insert(0, Decision(name, description["identity"], True, "it was the model in model/"))
    releases.last_progress = latest if releases.decision_on(latest.identity) else state
    releases.published_to = read_published(workdir).get("to")
    return releases


def read_published(workdir: Workdir) -> dict[str, Any]:
    """What was last published, and where. Without it, the published files themselves are compared."""
    try:
        return read_json(workdir.published_file)
    except DamagedRecordError:
        return {}


def lost_model_error(workdir: Workdir, kept: KeptModel) -> VocoderError:
    return VocoderError(
        f"{kept.name}, the model that was shipped, is gone from {workdir.root} and from where it was published. "
        "No other takes its place unasked. Restore a copy, or set a new `workdir`, with `init_from` to go on from "
        "other weights."
    )
