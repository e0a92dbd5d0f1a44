"""Recipes by name, fitted to a sample rate, and the overriding of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vocoderlib.config.base import always_stored, suggestion
from vocoderlib.config.conventions import convention, usual_rate
from vocoderlib.config.mel import ALWAYS_STORED, MelSpec
from vocoderlib.config.plugins import GENERATOR_SETTINGS, Registry, import_generator_files, registering_module

Tree = dict[str, Any]

DEFAULT_PRESET = "hifigan-v1"
DEFAULT_RATE = 22050
DEFAULT_SEGMENT = 8192
RecipeMaker = Callable[[int], Tree]


@dataclass(frozen=True)
class Preset:
    recipe_at: RecipeMaker
    use: str
    sample_rate: int
    batch_size: int | None


PRESETS = Registry[Preset]("preset")


def register_preset(
    name: str, use: str, *, sample_rate: int = DEFAULT_RATE, batch_size: int | None = None
) -> Callable[[RecipeMaker], RecipeMaker]:
    """Decorate a function from a sample rate to the settings under `model`. The keywords are the config's defaults."""
    module = registering_module()

    def register(recipe_at: RecipeMaker) -> RecipeMaker:
        PRESETS.add(name.lower(), Preset(recipe_at, use, sample_rate, batch_size), module)
        return recipe_at

    return register


def frame_scale(rate: int) -> int:
    """High rates take frames and segments twice as long."""
    return 2 if rate > 32000 else 1


def gan_recipe(rate: int) -> Tree:
    """HiFi-GAN's losses, mel and segment, from which most presets start."""
    return {
        "losses": {"mel": 45, "adversarial": 1, "feature_matching": 2},
        "mel": {"convention": "hifigan"},
        "segment_samples": 8192 * frame_scale(rate),
    }


def merge(base: Tree, changes: Tree) -> Tree:
    """Mappings merge key by key, unless the change names another kind of network."""
    merged = dict(base)
    for key, value in changes.items():
        old = base.get(key)
        if isinstance(old, dict) and isinstance(value, dict) and not _is_another_network(key, old, value):
            merged[key] = merge(old, value)
        else:
            merged[key] = value
    return merged


def _is_another_network(key: str, old: Tree, new: Tree) -> bool:
    return key not in ("optimizer", "schedule") and "kind" in new and new["kind"] != old.get("kind")


def expand(model: str | Tree, sample_rate: int | None) -> Tree:
    """The whole recipe for a config's `model`: a preset's name, or a mapping that overrides one."""
    changes = {"preset": model} if isinstance(model, str) else dict(model)
    name = str(changes.setdefault("preset", DEFAULT_PRESET)).lower()
    mel = changes.get("mel") or {}
    mel = dict(mel) if isinstance(mel, dict) else {"convention": mel}
    if name not in PRESETS.entries() and _is_whole(changes, mel):
        return changes  # it was stored with a plug-in's preset, and no longer needs it

    preset = _preset_named(name)
    rate = sample_rate or mel.get("sample_rate") or usual_rate(mel.get("convention")) or preset.sample_rate
    if mel.get("sample_rate", rate) != rate:
        raise ValueError(f"model.mel.sample_rate is {mel['sample_rate']}, but sample_rate is {rate}: give only one")
    recipe = preset.recipe_at(rate)
    if "generator" in changes and ALWAYS_STORED.issubset(mel):
        recipe = _without_defaults_left_out(recipe, changes["generator"])
    own_mel = with_convention({"convention": "hifigan"} | recipe.get("mel", {}), rate)
    if "convention" in mel:  # naming one drops the preset's changes to its own
        mel = with_convention(mel, rate)
    elif not ALWAYS_STORED.issubset(mel):  # a stored mel is whole, though it leaves out what is at its default
        mel = own_mel | mel
    return _fitted_to_mel(merge(recipe, changes) | {"preset": name, "mel": mel}, changes)


def with_convention(mel: Tree, rate: int) -> Tree:
    """The convention that a mapping names, overridden by the rest of it."""
    return convention(mel["convention"], rate) | {key: value for key, value in mel.items() if key != "convention"}


def _fitted_to_mel(recipe: Tree, changes: Tree) -> Tree:
    """A vocoder's strides and segment follow the mel's hop, and a codec's segment its own, unless they are given."""
    try:
        mel = MelSpec(**recipe["mel"])
        generator = GENERATOR_SETTINGS.entries()[recipe["generator"]["kind"]](**recipe["generator"])
    except (ValueError, TypeError, KeyError):
        return recipe  # validation tells what is wrong with it
    fitted = dict(recipe)
    if generator.takes_mel and generator.hop not in (None, mel.hop):
        strides = generator.fitted_to(mel.hop)
        if not strides.keys() & changes.get("generator", {}).keys():
            fitted["generator"] = recipe["generator"] | strides
    if "segment_samples" not in changes:
        hop = mel.hop if generator.takes_mel else generator.hop or mel.hop
        fitted["segment_samples"] = whole_frames(recipe.get("segment_samples", DEFAULT_SEGMENT), hop, mel.n_fft)
    return fitted


def whole_frames(samples: int, hop: int, n_fft: int) -> int:
    """The shortest segment of at least this length that is a multiple of the hop, and holds a frame."""
    return math.ceil(max(samples, n_fft) / hop) * hop


def _without_defaults_left_out(recipe: Tree, generator: Any) -> Tree:
    """A stored generator leaves out some settings that are at their defaults. The preset must not fill those in."""
    settings = isinstance(generator, dict) and GENERATOR_SETTINGS.entries().get(str(generator.get("kind")))
    if not settings or not (stored := always_stored(settings)).issubset(generator):
        return recipe
    return recipe | {"generator": {key: value for key, value in recipe["generator"].items() if key in stored}}


def _is_whole(recipe: Tree, mel: Tree) -> bool:
    return {"generator", "losses"} <= recipe.keys() and ALWAYS_STORED.issubset(mel)


def _preset_named(name: str) -> Preset:
    if name not in PRESETS.entries():
        import_generator_files()
    if name not in PRESETS.entries():
        raise ValueError(f"unknown preset '{name}': {suggestion(name, list(PRESETS.entries()))}")
    return PRESETS.get(name)


def all_presets() -> dict[str, Preset]:
    """In alphabetical order. This imports torch."""
    import_generator_files()
    return dict(sorted(PRESETS.entries().items()))
