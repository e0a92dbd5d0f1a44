"""The one typed config."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from vocoderlib.config.base import LocalPath, Location, Settings, Text
from vocoderlib.config.data import AudioSettings, Checks, Corpus, PreparationSettings, SplitSettings, as_corpus_name
from vocoderlib.config.filters import Filters
from vocoderlib.config.plugins import CALLBACKS, LOGGERS, LOSSES, Registry
from vocoderlib.config.presets import PRESETS, expand
from vocoderlib.config.recipe import Recipe
from vocoderlib.config.training import (
    CronSchedule,
    EvaluationSettings,
    GuardSettings,
    LoggingSettings,
    RefreshSettings,
    TrainingSettings,
)
from vocoderlib.utils.files import fingerprint

_LONGEST_NAME = 64


class Config(Settings):
    workdir: LocalPath
    """Where everything is written."""
    corpora: Annotated[dict[str, Corpus], Field(min_length=1, max_length=1000)]
    """Corpora by name."""
    model: Recipe
    """A preset's name, or a mapping that overrides one."""
    sample_rate: Annotated[int, Field(ge=8000, le=192000)]
    """The rate of the model's output. Default: the preset's usual one."""
    seed: NonNegativeInt = 0
    """Seeds the weights and the examples."""
    init_from: Text | None = None
    """Weights to start from: a file, a folder or a Hugging Face name."""
    adapt_mel: bool = False
    """Let `model.mel` and `sample_rate` differ from those of `init_from`, and fit its weights to them."""
    store: LocalPath | None = None
    """A store of decoded audio that several work folders share. Default: store/ in the work folder."""
    publish_to: Location | None = None
    """A folder or fsspec address that is kept as a copy of model/."""
    report_url: Text | None = None
    """The address at which a web server of yours shows the work folder's parent. Runs in Prefect link there."""
    audio: AudioSettings = AudioSettings()
    checks: Checks = Checks()
    split: SplitSettings = SplitSettings()
    preparation: PreparationSettings = PreparationSettings()
    training: TrainingSettings = TrainingSettings()
    guards: GuardSettings = GuardSettings()
    logging: LoggingSettings = LoggingSettings()
    refresh: RefreshSettings = RefreshSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    schedule: CronSchedule | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {key: value for key, value in given.items() if value is not None}  # an empty YAML section
        model, rate = given.get("model", {}), given.get("sample_rate")
        if isinstance(model, Recipe):
            model = model.model_dump()
        if not isinstance(model, str | dict):
            raise ValueError("`model` must be a preset's name or a mapping")
        if rate is not None and not re.fullmatch(r"[1-9]\d{3,5}(\.0)?", str(rate).strip()):
            raise ValueError(f"sample_rate must be in Hz, such as 22050, not {rate}")
        recipe = expand(model, None if rate is None else int(float(rate)))
        preset, training = PRESETS.entries().get(recipe["preset"]), given.get("training", {})
        if preset and preset.batch_size and isinstance(training, dict):
            given["training"] = {"batch_size": preset.batch_size} | training
        return given | {"model": recipe, "sample_rate": recipe["mel"]["sample_rate"]}

    @field_validator("corpora", mode="before")
    @classmethod
    def _names_suit_folders(cls, corpora: Any) -> Any:
        if not isinstance(corpora, dict):
            raise ValueError("give each corpus a name, as in `corpora: {ljspeech: {path: data/LJSpeech-1.1}}`")
        for name in corpora:
            stem = str(name).rstrip(".-")
            if not stem or stem != as_corpus_name(stem) or len(str(name)) > _LONGEST_NAME:
                raise ValueError(f"'{name}' cannot name a folder: use up to 64 letters, digits, '.', '-' and '_'")
        return {str(name): corpus for name, corpus in corpora.items()}

    @field_validator("report_url")
    @classmethod
    def _is_a_web_address(cls, address: str | None) -> str | None:
        if address and not re.fullmatch(r"https?://[^\s<>]+", address):
            raise ValueError("give an address such as https://files.example.org/runs")
        return address

    @model_validator(mode="after")
    def _weights_make_sense(self) -> Self:
        trained = [name for name, corpus in self.corpora.items() if corpus.path]
        unweighted = [name for name in trained if self.corpora[name].weight is None]
        if not trained:
            raise ValueError("no corpus has a `path` to train on")
        if unweighted and unweighted != trained:
            raise ValueError(f"some corpora have a `weight`, but not {', '.join(unweighted)}: give all one, or none")
        if not unweighted and self.training.sampling == "shuffle":
            raise ValueError("`sampling: shuffle` would ignore the weights: remove them, or use `weighted`")
        if self.training.temperature != 1 and (not unweighted or self.training.sampling == "shuffle"):
            raise ValueError("`training.temperature` applies only to weighted sampling with no weights: remove it")
        return self

    @model_validator(mode="after")
    def _has_weights_to_adapt(self) -> Self:
        if self.adapt_mel and not self.init_from:
            raise ValueError("`adapt_mel` fits the weights of `init_from` to another mel: set that too, or remove it")
        return self

    @model_validator(mode="after")
    def _can_stop_early(self) -> Self:
        generator = self.model.generator
        if self.training.early_stopping_epochs and not generator.validation_error_falls:
            raise ValueError(
                f"`training.early_stopping_epochs` goes by the mel error, which rises as {generator.kind} learns: "
                "remove it, and set `training.max_minutes`"
            )
        return self

    def registered_names(self) -> list[tuple[Registry[Any], str]]:
        """Everything that training looks up by name, built-in or not."""
        return [
            self.model.generator.registration(),
            *((LOSSES, name) for name in self.model.signal_losses),
            *((CALLBACKS, name) for name in self.training.callbacks),
            *((LOGGERS, name) for name in self.logging.loggers),
        ]

    @property
    def filters(self) -> dict[str, Filters]:
        """Those that apply to each corpus."""
        return {name: corpus.within(self.audio) for name, corpus in self.corpora.items()}

    @property
    def needs_quality(self) -> bool:
        return self.checks.quality or any(filters.min_quality for filters in self.filters.values())

    @property
    def store_folder(self) -> Path:
        return self.store or self.workdir / "store"

    @property
    def total_batch(self) -> int:
        training = self.training
        return training.batch_size * training.accumulate * training.devices * training.num_nodes


def data_settings(config: Config) -> str:
    """A digest of the settings that shape the dataset. Weights are not among them."""
    corpora = {
        name: corpus.model_dump(exclude={"weight", *_unused_additions(corpus)})
        for name, corpus in config.corpora.items()
    }
    recipe = config.model.model_dump(include={"normalize", "peak", "loudness", "segment_samples"})
    shaping = config.model_dump(include={"sample_rate", "split", "store"})
    shaping["audio"] = config.audio.model_dump(exclude=_unused_additions(config.audio))
    shaping["seed"] = shaping["split"].pop("seed") or 0  # where stored digests have it
    return fingerprint(corpora, recipe, config.model.hop, shaping)


def _unused_additions(settings: Filters) -> set[str]:
    """Digests that version 0.1.0 stored lack these settings, so they count only once they are set."""
    fields = type(settings).model_fields
    additions = {*Filters.model_fields, "split_long", "pause_share"} & fields.keys()
    return {name for name in additions if getattr(settings, name) == fields[name].default}
