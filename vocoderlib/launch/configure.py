"""From a config file to a Config. This is not in config/ because `init_from` fits the model to weights on disk."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from vocoderlib.config.base import Settings, as_text
from vocoderlib.config.conventions import usual_rate
from vocoderlib.config.data import corpus_names
from vocoderlib.config.loading import apply_overrides, differences, read_yaml, validated
from vocoderlib.config.mel import ALWAYS_STORED, MelSpec
from vocoderlib.config.presets import Tree, expand, merge, whole_frames, with_convention
from vocoderlib.config.recipe import Recipe
from vocoderlib.config.settings import Config
from vocoderlib.errors import ConfigError
from vocoderlib.utils.redaction import holds_secret
from vocoderlib.workdir import Workdir


class _Adaptation(Settings):
    """Read before the rest of the config, which depends on it."""

    adapt_mel: bool


def load_config(path: str | Path, overrides: Sequence[str] = (), edit: Callable[[Tree], None] | None = None) -> Config:
    """Relative paths, in overrides too, start at the file's folder."""
    path = Path(path).absolute()
    document = read_yaml(path)
    tree = apply_overrides(document, overrides)
    tree.pop("format_version", None)
    is_a_work_folders = "format_version" in document  # its config.json is a config too
    tree.setdefault("workdir", "." if is_a_work_folders else f"runs/{path.stem}")
    if edit:
        edit(tree)
    return config_from_tree(tree, str(path), path.parent, document)


def config_from_tree(tree: Tree, origin: str, folder: Path, document: Any = None) -> Config:
    tree = dict(tree)
    for key in ("init_from", "workdir"):  # YAML reads a name such as 007 as a number
        if key in tree and not isinstance(tree[key], bool):
            tree[key] = as_text(tree[key])
    # Anything else is left for validation to refuse.
    if isinstance(tree.get("init_from"), str) and not holds_secret(tree["init_from"]):
        tree = _fitted_to_source(tree, folder)
    return validated(Config, tree, origin, folder, document)


def _fitted_to_source(tree: Tree, folder: Path) -> Tree:
    """The generator, the mel and the rate come from the source. So does the rest of the recipe, unless one is named."""
    workdir = Workdir(folder / Path(str(tree["workdir"])).expanduser())
    source, recipe = _source_and_recipe(tree["init_from"], folder, workdir)
    model = tree.get("model") or {}
    if not isinstance(model, dict):
        model = {"preset": model}

    old = validated(Recipe, recipe, source, stored=True)
    mel = _mel_asked_for(model, tree.get("sample_rate"), old.mel)
    if not (mel_changes := differences(old.mel.resolved(), mel.resolved(), "model.mel")):
        mel = old.mel
    elif not old.takes_mel:
        raise ConfigError(f"{source} is a codec, whose mel and rate are fixed. Remove: {'; '.join(mel_changes)}.")
    elif not validated(_Adaptation, {"adapt_mel": tree.get("adapt_mel") or False}, "the config").adapt_mel:
        raise ConfigError(
            f"{source} was trained on another mel: {'; '.join(mel_changes)}. "
            "Set `adapt_mel: true` to fit its weights to the new one, or remove what changes it."
        )

    generator = recipe["generator"]
    asked = _generator_asked_for(model, recipe)
    if mel.hop != old.mel.hop and (strides := old.generator.fitted_to(mel.hop)):
        own_strides = {key: asked[key] for key in strides if key in asked}
        generator = generator | (dict.fromkeys(strides) | own_strides if own_strides else strides)
    if conflicts := differences(generator, merge(generator, asked), "model.generator"):
        raise ConfigError(f"The generator comes from {source}. Remove what changes it: {'; '.join(conflicts)}.")

    keeps_preset = model.get("preset", recipe["preset"]) == recipe["preset"]
    base = recipe if keeps_preset else {}
    if base and mel_changes:
        base = base | {"segment_samples": whole_frames(old.segment_samples, mel.hop, mel.n_fft)}
    fixed = {"generator": generator, "mel": mel.model_dump(mode="json")}
    return tree | {"init_from": source, "model": merge(base, model) | fixed}


def _source_and_recipe(init_from: str, folder: Path, workdir: Workdir) -> tuple[str, Tree]:
    """The source is an absolute path, or a Hugging Face name."""
    given = Path(init_from).expanduser()
    as_local = str((folder / given).resolve())
    if workdir.is_ours() and workdir.has_weights():  # a resumed run has the recipe, and the source may be gone
        origin = workdir.read_record(workdir.origin_file)
        if origin.get("source") not in (init_from, as_local):
            raise ConfigError(f"{workdir.root} holds a run that did not start from {init_from}. Set a new `workdir`.")
        return origin["source"], origin["recipe"]

    from vocoderlib.model_io.sources import fetched, read_source, split_checkpoint  # it imports torch

    location, checkpoint = split_checkpoint(as_local)
    is_local = bool(checkpoint) or (folder / given.parts[0]).exists()
    # With its discriminators, since the machine that trains may be offline.
    path = fetched(location if is_local else init_from, with_discriminators=True)
    return as_local if is_local else init_from, read_source(path, checkpoint).recipe


def _mel_asked_for(model: Tree, sample_rate: Any, old: MelSpec) -> MelSpec:
    """A convention or a stored mel replaces the source's. Single settings override it."""
    given = model.get("mel") or {}
    mel = given if isinstance(given, dict) else {"convention": given}
    rate = sample_rate or mel.get("sample_rate") or usual_rate(mel.get("convention")) or old.sample_rate
    try:
        if "convention" in mel:
            mel = with_convention(mel, int(float(rate)))
        elif not ALWAYS_STORED.issubset(mel):
            fits_the_rate = old.filter_rate or old.top_frequency <= float(rate) / 2
            mel = old.model_dump() | ({} if fits_the_rate else {"fmax": None}) | mel
    except (ValueError, TypeError) as error:
        raise ConfigError(f"model: {error}") from None
    return validated(MelSpec, mel | {"sample_rate": rate}, "model.mel")


def _generator_asked_for(model: Tree, recipe: Tree) -> Tree:
    """What the config says of the generator, to be compared with the source's."""
    generator: Tree = model.get("generator") or {}
    if not isinstance(generator, dict):
        raise ConfigError("model.generator: give a mapping, or remove it, since the generator comes from `init_from`.")
    if recipe["generator"]["kind"] == "custom":  # it stands in for any preset's
        return generator
    try:
        preset = expand(model["preset"], recipe["mel"]["sample_rate"]) if "preset" in model else recipe
    except ValueError as error:
        raise ConfigError(f"model: {error}") from None
    return {"kind": preset["generator"]["kind"]} | generator


def config_for_corpora(paths: Sequence[str], overrides: Sequence[str]) -> Config:
    """The default config for these corpora, with paths that start at the current folder."""
    corpora = corpus_names(paths)
    tree = {
        "workdir": f"runs/{'-'.join(corpora)[:100]}",
        "corpora": {name: {"path": path} for name, path in corpora.items()},
    }
    return config_from_tree(apply_overrides(tree, overrides), "--set", Path.cwd())
