"""Finding a model: in a work folder, an export, a checkpoint, another project's files, or on Hugging Face."""

import json
import os
import re
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from vocoderlib.config.loading import validated
from vocoderlib.config.presets import Tree, expand
from vocoderlib.config.recipe import Recipe
from vocoderlib.errors import ConfigError, DataError, missing_extra
from vocoderlib.model_io.decisions import KeptModel, read_releases
from vocoderlib.model_io.foreign import CONFIG_FILES, read_foreign
from vocoderlib.model_io.lineage import lineage_beside, lineage_of
from vocoderlib.model_io.torch_file import DamagedCheckpointError, read_tensors
from vocoderlib.model_io.weights import Weights, under
from vocoderlib.records.train_state import TrainState
from vocoderlib.utils.files import check_format_version
from vocoderlib.utils.locations import is_audio, is_url
from vocoderlib.utils.telemetry import turn_telemetry_off
from vocoderlib.workdir import WEIGHTS, Workdir

METADATA_KEY = "vocoderlib"
_FILES = [
    "model.safetensors", "bigvgan_generator.pt", "pytorch_model.bin", "*.nemo", "g_[0-9]*", "generator*",
    "last.ckpt", "checkpoints/last.ckpt", "checkpoint-*steps.pkl", "model_file.pth*", "model.pth", "best_model.pth",
    "checkpoint_*.pth", "weights.pth",
]  # fmt: skip
_HUB_FILES = [*CONFIG_FILES, "stats.h5", "stats.npy", "scale_stats.npy", *_FILES]


def read_source(
    location: str | os.PathLike[str], checkpoint: str | None = None, with_discriminators: bool = False
) -> Weights:
    """`checkpoint` picks `best`, `last` or a step from a work folder, as `location@step` does.

    The recipe comes back complete.
    """
    path = _locate(str(location), checkpoint, with_discriminators)
    try:
        weights = _read_own(path) or read_foreign(path, with_discriminators)
    except SafetensorError as error:
        raise DataError(f"{path} is damaged ({error}). Copy it again.") from None
    try:
        tree = expand(weights.recipe, None)
    except (ValueError, TypeError) as error:
        raise DataError(f"{path}: {error}") from None
    return weights._replace(recipe=validated(Recipe, tree, str(path), stored=True).model_dump(mode="json"))


def _read_own(path: Path) -> Weights | None:
    if path.suffix == ".safetensors":
        with safe_open(path, "pt") as file:
            description: Tree = json.loads((file.metadata() or {}).get(METADATA_KEY, "{}"))
        if description:
            check_format_version(description["format_version"], path)
            return Weights(
                description["model"], load_file(path), {}, description.get("lineage") or lineage_beside(path)
            )
    elif path.suffix == ".ckpt" and "recipe" in (content := read_tensors(path, path)):
        families = {name: family for name, family in content["recipe"]["discriminators"].items() if family}
        states = {family["kind"]: under(f"{name}.", content["discriminators"]) for name, family in families.items()}
        generator = content["average"] or content["generator"]
        return Weights(content["recipe"], generator, states, lineage_of(TrainState.from_json(content["progress"])))
    return None


def fetched(location: str, with_discriminators: bool) -> Path:
    """The file or folder on this machine. A Hugging Face model is downloaded to that library's cache."""
    if is_url(location):
        raise DataError(f"{location}: a model is loaded from this machine. Copy its folder here first.")
    path = Path(location).expanduser()
    if not path.exists():
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", location) or Path(path.parts[0]).exists():
            raise DataError(f"{location}: there is no such model. Give a work folder, a file or a Hugging Face name.")
        return _download(location, with_discriminators)
    return path


def split_checkpoint(location: str) -> tuple[str, str | None]:
    """`run@500` is checkpoint 500 of the work folder `run`, unless something has that very name."""
    folder, _, checkpoint = location.rpartition("@")
    is_split = "/" not in checkpoint and os.path.isdir(os.path.expanduser(folder))
    return (folder, checkpoint) if is_split and not os.path.exists(os.path.expanduser(location)) else (location, None)


def holds_model(folder: str) -> bool:
    """Or is a work folder, which has audio of its own."""
    workdir = Workdir(folder)
    return workdir.is_ours() or workdir.has_local_weights() or bool(_model_files(Path(folder)))


def _model_files(folder: Path) -> list[Path]:
    """Those of the first kind that it has."""
    for pattern in _FILES:
        if found := [path for path in folder.glob(pattern) if not is_audio(path.name)]:
            return found
    return []


def _locate(location: str, checkpoint: str | None, with_discriminators: bool) -> Path:
    location, own_checkpoint = split_checkpoint(location)
    checkpoint = own_checkpoint or checkpoint
    path = fetched(location, with_discriminators)
    if path.is_dir() and ((workdir := Workdir(path)).is_ours() or workdir.has_local_weights()):
        return _checkpoint(workdir, checkpoint) if checkpoint else _shipped(workdir, with_discriminators)
    if checkpoint:
        raise ConfigError(f"A checkpoint can be picked only from a work folder, and {location} is none.")
    if path.is_file():
        return path
    if not (found := _model_files(path)):
        raise DataError(f"{path} holds no model: looked for {', '.join(_FILES)}. Give the file itself.")
    return max(found, key=lambda file: ([int(number) for number in re.findall(r"\d+", file.name)], file.name))


def _shipped(workdir: Workdir, with_discriminators: bool) -> Path:
    """The kept model, even where model/ is gone: the last checkpoint may be of one that was held back."""
    releases = read_releases(workdir)
    kept = releases.kept
    if not kept and (decision := releases.decision_on(workdir.latest_state().identity)) and not decision.promoted:
        raise DataError(
            f"{workdir.root} has no promoted model. {decision.name} was held back: {decision.reason}. "
            "`--checkpoint last` takes it anyway."
        )
    copies = [workdir.model / WEIGHTS, *([workdir.models / kept.name / WEIGHTS] if kept else [])]
    exported = next((path for path in copies if path.exists()), None)
    if not kept:
        return exported or _checkpoint(workdir, "last")
    # Its checkpoint holds the same generator, and discriminators too.
    behind = workdir.checkpoint(kept.step)
    if (with_discriminators or not exported) and is_checkpoint_of(kept, behind):
        return behind
    if not exported:
        raise DataError(f"{workdir.model} is gone. `vocoder run` restores it; `--checkpoint last` takes other weights.")
    return exported


def is_checkpoint_of(kept: KeptModel, path: Path) -> bool:
    """Its step may have been trained again since."""
    try:
        return TrainState.from_json(read_tensors(path, path)["progress"]).identity == kept.identity
    except (FileNotFoundError, DamagedCheckpointError):
        return False


def _checkpoint(workdir: Workdir, name: str) -> Path:
    if not (steps := workdir.checkpoint_steps()):
        raise DataError(f"{workdir.root} holds no trained model yet. Train one with `vocoder run`.")
    best = workdir.latest_state().best_step
    step = {"last": steps[-1], "best": best}.get(name, int(name) if name.isdecimal() else None)
    if step not in steps:
        raise ConfigError(f"{workdir.root} has no checkpoint '{name}'. Choose last, best, or a step of {steps}.")
    return workdir.checkpoint(step)


def _download(name: str, with_discriminators: bool) -> Path:
    turn_telemetry_off()
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise DataError(missing_extra(f"{name} is no file here, and fetching it from Hugging Face", "hub")) from None
    patterns = list(_HUB_FILES)
    if with_discriminators:
        patterns += ["do_[0-9]*", "bigvgan_discriminator_optimizer.pt"]
    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # the client's errors share no base class
        raise DataError(
            f"{name} is no file here, and Hugging Face did not give it ({type(error).__name__}). Check the name."
        ) from None
