"""The allow-list of the settings that a model's files may state.

It has those that describe how the weights were trained. Paths, addresses, account names and the options of loggers
and callbacks are not on it, and neither is a setting that is added to the config later, until it is listed here.
"""

from typing import Any

from vocoderlib.records.train_state import TrainState
from vocoderlib.training.history import dotted, is_plugin_option

_FILTERS = ("drop", "min_bandwidth", "min_snr", "min_quality")
_ALLOWED_BY_SECTION = {
    "audio": (
        *_FILTERS, "min_duration", "max_duration", "pad_short_clips", "trim_silence", "split_long", "pause_share",
    ),
    "corpora": (*_FILTERS, "weight", "channel"),  # of each corpus
    "split": ("seed", "val_share", "max_val_clips", "log_clips", "by_speaker"),
    "refresh": ("steps", "lr_share", "promote_on"),
    "training": (
        "steps_per_epoch", "max_epochs", "max_minutes", "sampling", "temperature", "batch_size", "accumulate",
        "devices", "num_nodes", "accelerator", "precision", "early_stopping_epochs",
    ),
}  # fmt: skip
_ALLOWED_WHOLE = ("model", "sample_rate", "seed", "adapt_mel")  # `model` is what loading the weights needs


def is_publishable(dotted_name: str) -> bool:
    section, _, name = dotted_name.partition(".")
    if section == "corpora":
        name = name.rpartition(".")[2] if ".remap." not in name else ""
    return section in _ALLOWED_WHOLE or name in _ALLOWED_BY_SECTION.get(section, ())


def select_publishable(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """`settings` may be nested, or have dotted names."""
    selected = {}
    for name, value in settings.items():
        if is_publishable(prefix + name):
            selected[name] = value if not isinstance(value, dict) else select_publishable(value, f"{prefix}{name}.")
        elif isinstance(value, dict) and (children := select_publishable(value, f"{prefix}{name}.")):
            selected[name] = children
    return selected


def describe_training(state: TrainState) -> dict[str, Any]:
    """Return what a run adds to the config.json of its model."""
    phases = [phase.to_json() for phase in state.phases]
    return {
        "identity": state.identity,
        "shares": state.phases[-1].shares,
        "config": select_publishable({name: value for name, value in state.config.items() if name != "model"}),
        "history": [phase | {"settings": select_publishable(phase["settings"])} for phase in phases],
    }


def remove_plugin_options(description: dict[str, Any]) -> dict[str, Any]:
    """Migrate the config.json of an earlier release if it has options of loggers or callbacks, which may be secrets."""
    history = description.get("history", [])
    names = [*dotted(description.get("config", {})), *(name for phase in history for name in phase["settings"])]
    if not any(map(is_plugin_option, names)):
        return description
    history = [phase | {"settings": select_publishable(phase["settings"])} for phase in history]
    return description | {"config": select_publishable(description["config"]), "history": history}
