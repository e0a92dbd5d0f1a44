"""Which of our settings each NeMo setting becomes. An override that none of them takes is refused by name."""

import logging
import re
from difflib import get_close_matches
from fnmatch import fnmatchcase

from vocoderlib.cli.nemo_config import NemoConfig
from vocoderlib.config.presets import Tree
from vocoderlib.errors import ConfigError

log = logging.getLogger(__name__)
# Ours, and the keys of a NeMo config that may hold it. The key that NeMo's model reads comes before its variables.
_SETTINGS = {
    "sample_rate": ["model.output_sample_rate", "sample_rate", "sample.sample_rate", "model.sample_rate"],
    "seed": ["seed"],
    "init_from": ["init_from_nemo_model"],
    "model.segment_samples": [
        "model.train_ds.dataset.n_samples", "model.train_ds.dataset.n_segments", "train_n_samples", "train_n_segments",
    ],
    "model.optimizer.lr": ["model.optim.lr"],
    "model.optimizer.betas": ["model.optim.betas"],
    "model.optimizer.weight_decay": ["model.optim.weight_decay"],
    "audio.min_duration": ["model.train_ds.dataset.min_duration"],
    "audio.max_duration": ["model.train_ds.dataset.max_duration"],
    "training.max_epochs": ["trainer.max_epochs", "max_epochs"],
    "training.batch_size": ["model.train_ds.dataloader_params.batch_size", "batch_size"],
    "training.accumulate": ["trainer.accumulate_grad_batches"],
    "training.devices": ["trainer.devices"],
    "training.num_nodes": ["trainer.num_nodes"],
    "training.precision": ["trainer.precision"],
    "logging.log_epochs": ["model.log_config.log_epochs"],
    "logging.epoch_frequency": ["model.log_config.epoch_frequency"],
}  # fmt: skip
_MEL_SETTINGS = {
    "model.mel.bands": ["model.preprocessor.nfilt", "mel_dim", "n_mel_channels"],
    "model.mel.fmin": ["model.preprocessor.lowfreq", "lowfreq"],
    "model.mel.fmax": ["model.preprocessor.highfreq", "highfreq"],
    "model.mel.n_fft": ["model.preprocessor.n_fft", "n_fft", "win_length"],
    "model.mel.window_length": ["model.preprocessor.n_window_size", "n_window_size"],
    "model.mel.hop": ["model.preprocessor.n_window_stride", "hop_length", "n_window_stride"],
}
# NeMo's files turn these on by default, and here each would make the config need a GPU or an extra.
_OVERRIDE_ONLY_SETTINGS = {
    "training.accelerator": "trainer.accelerator",
    "logging.tensorboard": "exp_manager.create_tensorboard_logger",
}
_VALUES = {
    "training.precision": {
        "16": "fp16", "16-mixed": "fp16", "bf16": "bf16", "bf16-mixed": "bf16", "32": "float32", "32-true": "float32",
    },
    "training.accelerator": {"gpu": "cuda"},
}  # fmt: skip
_AUTOMATIC_VALUES = (None, -1, "auto")
_WITHOUT_EFFECT = (
    "log_dir", "*.num_workers", "*.pin_memory", "trainer.strategy", "trainer.benchmark", "model.log_config.log_dir",
    "model.log_config.log_wandb", "model.log_config.log_tensorboard", "exp_manager.resume_*",
    "val_ds_meta.*.sample_weight", "log_ds_meta.*.sample_weight",
)  # fmt: skip


def convert_settings(nemo: NemoConfig, takes_mel: bool) -> Tree:
    """Return those of our settings that the NeMo config has a value for, by dotted name."""
    keys = _SETTINGS | (_MEL_SETTINGS if takes_mel else {})
    keys |= {name: [key] for name, key in _OVERRIDE_ONLY_SETTINGS.items() if key in nemo.override_keys}
    settings = {}
    for name, candidates in keys.items():
        if (value := nemo.get(*candidates)) not in _AUTOMATIC_VALUES:
            settings[name] = _VALUES.get(name, {}).get(str(value), value)
    if isinstance(devices := settings.get("training.devices"), list):
        settings["training.devices"] = len(devices)
    if "sample_rate" not in settings and (rate := _parse_sample_group(nemo)):
        settings["sample_rate"] = rate
    return settings | _convert_wandb(nemo)


def _parse_sample_group(nemo: NemoConfig) -> int | None:
    """`sample=44100` picks Hydra's file of settings for that rate."""
    if (group := nemo.get("sample")) is None:
        return None
    if not (match := re.fullmatch(r"(?:sample_)?(\d+)", str(group))):
        raise ConfigError(f"sample={group} names no sample rate. Give one in Hz, such as sample=44100.")
    return int(match[1])


def _convert_wandb(nemo: NemoConfig) -> Tree:
    if not nemo.get("exp_manager.create_wandb_logger"):
        return {}
    options = {
        name: nemo.get(f"exp_manager.wandb_logger_kwargs.{name}") for name in ("project", "name", "entity", "mode")
    }
    if nemo.get("exp_manager.wandb_logger_kwargs.offline"):
        options["mode"] = "offline"
    return {"logging.wandb": {name: value for name, value in options.items() if value is not None}}


def validate_overrides(nemo: NemoConfig) -> list[str]:
    """After the conversion, refuse the overrides that it did not read. Return those that need no setting."""
    unread = [key for key in nemo.override_keys if key not in nemo.read_keys]
    harmless = [key for key in unread if any(fnmatchcase(key, pattern) for pattern in _WITHOUT_EFFECT)]
    if refused := [key for key in unread if key not in harmless]:
        hint = "".join(f" Did you mean {key}?" for key in get_close_matches(refused[0], nemo.read_keys, 1, 0.8))
        raise ConfigError(
            f"These overrides cannot be carried over: {', '.join(refused)}. Each is misspelt, is overruled by another "
            f"key, or has no equivalent. Remove them, and edit the written config instead.{hint}"
        )
    if harmless:
        log.info("These overrides do not change the model, and are not carried over: %s.", ", ".join(harmless))
    return harmless
