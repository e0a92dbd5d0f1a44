"""A config of ours from one of NeMo's."""

import io
import json
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow.compute as pc
from ruamel.yaml import YAML

from vocoderlib.cli.init_corpora import location_in_config
from vocoderlib.cli.nemo_config import NemoConfig
from vocoderlib.cli.nemo_settings import convert_settings, validate_overrides
from vocoderlib.config.loading import apply_overrides, source_at, validated
from vocoderlib.config.presets import Tree
from vocoderlib.config.settings import Config
from vocoderlib.corpora import read_corpus
from vocoderlib.errors import ConfigError, DataError
from vocoderlib.utils.redaction import printable
from vocoderlib.utils.text import show_table, table_text

log = logging.getLogger(__name__)
_STEPS_PER_EPOCH = [
    "model.train_ds.dataset.weighted_sampling_steps_per_epoch",
    "weighted_sampling_steps_per_epoch",
    "model.train_ds.dataset.weighted_sample_steps",
    "weighted_sample_steps",
]
# The places that may list the corpora, by role.
_DATASETS = {
    "train": ["train_ds_meta", "model.train_ds.dataset.dataset_meta"],
    "val": ["val_ds_meta", "model.validation_ds.dataset.dataset_meta"],
    "log": ["log_ds_meta", "model.log_config.dataset.dataset_meta"],
}
_DATASET_KEYS = ("manifest_path", "audio_dir")
Shares = dict[str, float]


def config_from_nemo(arguments: Sequence[str], config: Path, keep_mix: bool) -> str:
    """The text of a config that is to be saved at `config`.

    NeMo weighs each clip, so the mix that it draws is not the one that its weights suggest. Both are shown, and
    `keep_mix` writes the first.
    """
    nemo = NemoConfig.from_arguments(arguments)
    corpora, weights = _corpora_and_weights(nemo)
    preset = _preset(replace(nemo, read_keys=set()))  # a key that only hints at the preset is not carried over
    if preset == "codec-low-rate":
        nemo.read_keys.add("model.samples_per_frame")
    settings = convert_settings(nemo, takes_mel=not preset.startswith("codec"))
    name = nemo.get("exp_manager.name", "name") or config.stem
    if exp_dir := nemo.get("exp_manager.exp_dir"):
        settings["workdir"] = location_in_config(f"{exp_dir}/{name}", config)
    elif {"name", "exp_manager.name"} & set(nemo.override_keys):
        settings["workdir"] = f"runs/{name}"
    if "init_from" in settings:
        settings["init_from"] = location_in_config(str(settings["init_from"]), config)
    steps_per_epoch = nemo.get(*_STEPS_PER_EPOCH)
    ignored_overrides = validate_overrides(nemo)

    suggested = _normalised(weights)
    try:
        clip_weights = weights if steps_per_epoch else dict.fromkeys(weights, 1.0)
        drawn = _drawn_shares(corpora, clip_weights, settings)
    except DataError as error:
        if keep_mix:
            raise
        log.warning("The mix that NeMo drew is unknown. %s", error)
        drawn = {}

    if not steps_per_epoch:
        settings |= {"training.sampling": "shuffle", "training.steps_per_epoch": "dataset"}
        choice = "With no weighted_sampling_steps_per_epoch NeMo ignored the weights. This config does as it did."
    elif keep_mix:
        settings["training.steps_per_epoch"] = steps_per_epoch
        _set_weights(corpora, drawn)
        choice = "This config has the mix that NeMo drew."
    else:
        settings["training.steps_per_epoch"] = steps_per_epoch
        _set_weights(corpora, suggested)
        choice = "This config has the mix that the weights suggest; --keep-nemo-mix writes NeMo's."

    mix = _mix_rows(suggested, drawn)
    show_table("Shares of the examples", mix)
    log.info("%s", choice)
    comments = [
        "Converted from NeMo.",
        *table_text(mix).splitlines(),
        choice,
        f"The networks and losses are the {preset} preset's. Changes to NeMo's are not carried over.",
    ]
    if ignored_overrides:
        comments.append(f"Not needed here: {', '.join(map(printable, ignored_overrides))}.".replace("\n", " "))
    return "".join(f"# {line}\n" for line in comments) + _yaml_text(preset, corpora, settings, config)


def _corpora_and_weights(nemo: NemoConfig) -> tuple[Tree, dict[str, float]]:
    """Our `corpora` section, and NeMo's weight for the clips of each corpus that is trained on."""
    corpora: Tree = {}
    weights = {}
    for role, places in _DATASETS.items():
        for name, entry in (nemo.get(*places) or {}).items():
            meta = {key: nemo.resolve(value) for key, value in entry.items()} if isinstance(entry, dict) else {}
            keys = (*_DATASET_KEYS, "sample_weight") if role == "train" else _DATASET_KEYS
            nemo.read_keys.update(f"{place}.{name}.{key}" for place in places for key in keys)
            if not meta.get("manifest_path"):
                raise ConfigError(f"{role}_ds_meta.{name} has no manifest_path. Give it one.")
            source = {"path": str(meta["manifest_path"])}
            if meta.get("audio_dir"):
                source["audio_dir"] = str(meta["audio_dir"])
            if role == "train":
                corpora[name] = source
                weights[name] = float(meta.get("sample_weight", 1.0))
            elif name in corpora:
                corpora[name][role] = source
            else:  # a corpus of ours needs `path` or `val`, so one that NeMo only logs is validated on
                corpora[name] = {"val": source}
    if not weights:
        raise ConfigError(
            "No train_ds_meta was found. Give it as NeMo takes it: +train_ds_meta.NAME.manifest_path=FILE."
        )
    return corpora, weights


def _preset(nemo: NemoConfig) -> str:
    description = f"{nemo.get('name')} {nemo.get('model.generator._target_')}".lower()
    if nemo.get("model.audio_encoder") or "codec" in description:
        return "codec-low-rate" if nemo.get("model.samples_per_frame") == 1024 else "codec-fsq"
    if "univnet" in description:
        return "univnet"
    return "hifigan-nemo"


def _normalised(weights: dict[str, float]) -> Shares:
    total = sum(weights.values()) or 1
    return {name: weight / total for name, weight in weights.items()}


def _drawn_shares(corpora: Tree, clip_weights: dict[str, float], settings: Tree) -> Shares:
    """Each corpus's weight times the number of its clips that NeMo keeps, going by the manifest's durations."""
    shortest = settings.get("audio.min_duration", 0)
    longest = settings.get("audio.max_duration", math.inf)
    weights = {}
    for name, clip_weight in clip_weights.items():
        durations = read_corpus(source_at(corpora[name]["path"]))["duration"]
        is_kept = pc.and_(pc.greater_equal(durations, shortest), pc.less_equal(durations, longest))
        weights[name] = len(durations.filter(is_kept)) * clip_weight
    return _normalised(weights)


def _set_weights(corpora: Tree, shares: Shares) -> None:
    for name, share in shares.items():
        corpora[name]["weight"] = float(f"{share:.4g}")


def _mix_rows(suggested: Shares, drawn: Shares) -> list[dict[str, str]]:
    rows = []
    for name, share in suggested.items():
        drawn_share = f"{drawn[name]:.1%}" if drawn else "unknown"
        rows.append({"corpus": name, "its weights suggest": f"{share:.1%}", "NeMo drew": drawn_share})
    return rows


def _yaml_text(preset: str, corpora: Tree, settings: Tree, config: Path) -> str:
    """The config, once it is known to load."""
    for corpus in corpora.values():
        for source in (corpus, corpus.get("val", {}), corpus.get("log", {})):
            for key in source.keys() & {"path", "audio_dir"}:
                source[key] = location_in_config(source[key], config)
    tree = {"workdir": f"runs/{config.stem}", "model": preset, "corpora": corpora}
    tree = apply_overrides(tree, [f"{name}={json.dumps(value)}" for name, value in settings.items()])
    validated(Config, tree, "The converted config", config.parent)
    text = io.StringIO()
    YAML().dump(tree, text)
    return text.getvalue()
