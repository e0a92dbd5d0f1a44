"""Which settings and corpora the weights were trained with, and over which steps."""

import logging
from dataclasses import replace
from typing import Any

from vocoderlib.config.settings import Config
from vocoderlib.data.shares import planned_shares
from vocoderlib.records.dataset import DatasetRecord
from vocoderlib.records.train_state import Phase, TrainState
from vocoderlib.utils.locations import collapse_audio_paths
from vocoderlib.workdir import Workdir, stored_settings

log = logging.getLogger(__name__)
_TRAINING_SECTIONS = ("model", "training", "seed", "guards", "logging")
_MOST_TOLD = 20


def dotted(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            settings |= dotted(value, f"{prefix}{key}.")
        elif value is not None:
            settings[prefix + key] = value
    return settings


def changed_settings(old: dict[str, Any], new: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each, by dotted name."""
    before, after = dotted(old), dotted(new)
    return {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}


def is_plugin_option(dotted_name: str) -> bool:
    """Whether the setting is an option of a logger or a callback, whose value may be a secret."""
    return dotted_name.startswith(("logging.loggers.", "training.callbacks."))


def tell_changes(title: str, old: dict[str, Any], new: dict[str, Any]) -> None:
    def shown(value: Any) -> str:
        return "unset" if value is None else str(value)[:200]

    changes = changed_settings(old, new)
    lines = [
        f"{key} has changed" if is_plugin_option(key) else f"{key} was {shown(before)}, and is now {shown(after)}"
        for key, (before, after) in changes.items()
    ]
    if len(lines) > _MOST_TOLD:
        lines[_MOST_TOLD:] = [f"and {len(lines) - _MOST_TOLD:,} more"]
    if lines:
        log.info("%s\n  %s", title, "\n  ".join(lines))


def with_plan_taken(state: TrainState, shares: dict[str, float]) -> TrainState:
    """Under new planned shares, the drawn ones are counted afresh."""
    if state.phases and state.phases[-1].shares != shares:
        return replace(state, examples_before=state.examples)
    return state


def with_steps_recorded(state: TrainState, config: Config, dataset: DatasetRecord) -> TrainState:
    """Put the steps taken since the last phase ended down to these settings and this dataset."""
    phases = list(state.phases)
    recorded_steps = phases[-1].last_step if phases else 0
    if state.step <= recorded_steps:
        return state
    settings = stored_settings(config)
    changes = {key: after for key, (_, after) in changed_settings(state.config, settings).items()}
    if phases and not changes and phases[-1].dataset_version == dataset.version:
        phases[-1] = replace(phases[-1], last_step=state.step)
    else:
        phase = Phase(
            first_step=recorded_steps + 1,
            last_step=state.step,
            dataset_version=dataset.version,
            shares=planned_shares(config, dataset),
            settings=changes,
        )
        phases.append(phase)
    return replace(state, phases=phases, config=settings, sources=_sources(state, config))


def _sources(state: TrainState, config: Config) -> dict[str, list[str]]:
    """Every path that each corpus has been drawn from, with those of `config` added."""
    sources = dict(state.sources)
    for name, corpus in config.corpora.items():
        if corpus.path and state.examples.get(name):
            sources[name] = sorted({*sources.get(name, ()), *collapse_audio_paths(corpus.path)})
    return sources


def with_assumed_history(state: TrainState, workdir: Workdir, recipe: dict[str, Any]) -> TrainState:
    """Version 0.1.0 kept no history. Its steps are put down to the last settings known, and marked as assumed."""
    if state.phases or not state.step:
        return state
    config = workdir.recorded_config()
    settings = stored_settings(config) | {"model": recipe}
    drawn = sum(state.examples.values())
    phase = Phase(
        first_step=1,
        last_step=state.step,
        dataset_version=state.dataset_version,
        shares={name: count / drawn for name, count in state.examples.items()},
        settings=dotted(settings),
        assumed=True,
    )
    source = workdir.read_record(workdir.origin_file).get("source")
    started_from = {"source": source} if source else state.started_from
    return replace(state, phases=[phase], config=settings, sources=_sources(state, config), started_from=started_from)


def with_training_settings(config: Config, used: Config) -> Config:
    """`config`, but with all that only training would use as `used` has it."""
    update: dict[str, Any] = {name: getattr(used, name) for name in _TRAINING_SECTIONS}
    update["logging"] = used.logging.model_copy(update={"wandb": config.logging.wandb})  # it gets the kept model too
    update["refresh"] = used.refresh.model_copy(update={"promote_on": config.refresh.promote_on})
    weights = {name: corpus.weight for name, corpus in used.corpora.items() if corpus.path}
    if weights.keys() == {name for name, corpus in config.corpora.items() if corpus.path}:
        update["corpora"] = {
            name: corpus.model_copy(update={"weight": weights.get(name)}) for name, corpus in config.corpora.items()
        }
    else:
        update["corpora"] = used.corpora
    return config.model_copy(update=update)
