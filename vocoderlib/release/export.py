"""Exports. Each is written aside, loaded again and compared with the original before it takes its place."""

import hashlib
import json
import os
import platform
import tempfile
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors.torch import save

from vocoderlib.errors import ConfigError, VocoderError
from vocoderlib.inference.model import Model, load
from vocoderlib.model_io.formats.hifigan import GENERATOR_FILE, official_shape, write_official
from vocoderlib.model_io.lineage import remove_local_paths
from vocoderlib.model_io.sources import METADATA_KEY
from vocoderlib.outputs.legacy import Inputs, adopt_export
from vocoderlib.outputs.single_file import compute_input_digest
from vocoderlib.outputs.writer import OutputWriter
from vocoderlib.prepare.splits.record import find_source_workdirs, is_legacy_record, list_held_out_content
from vocoderlib.release.card import model_card
from vocoderlib.release.onnx_graphs import check_exportable, part_names, write_graphs
from vocoderlib.release.probes import compare, probe
from vocoderlib.utils.files import FORMAT_VERSION, fingerprint, write_json
from vocoderlib.workdir import MODEL_FILES, WEIGHTS

Format = Literal["safetensors", "onnx", "onnx-stream", "hifigan"]
_FILES = {"safetensors": MODEL_FILES, "hifigan": (GENERATOR_FILE, "config.json")}
_ONNX_NAMES = ("model.onnx", "encoder.onnx", "decoder.onnx")


def export(model: Model, format: Format, target: Path, force: bool = False) -> list[Path]:
    """`target` is a folder, or for ONNX also a file's name. Gives the files written."""
    if format == "hifigan":  # no other folder would help, so this refusal comes first
        official_shape(model.recipe)
    if format in _FILES and target.suffix == ".onnx" and not target.is_dir():
        raise ConfigError(f"The format {format} writes a folder. For {target}, give --format onnx.")
    if format in _FILES:
        names = list(_FILES[format])
    else:
        check_exportable(model, as_stream=format == "onnx-stream")
        names = [f"{part}.onnx" for part in part_names(model)]
    if is_directory := format in _FILES or target.suffix != ".onnx":
        targets = [target / name for name in names]
    else:
        targets = [target] if len(names) == 1 else [target.with_name(f"{target.stem}-{name}") for name in names]

    source = _identify_source(model)
    inputs = [source, fingerprint(source, format)]
    adopt = partial(_adopt_legacy_file, model, cache(partial(_holds_same_model, targets[0].parent, model)))
    writer = OutputWriter(targets[0].parent, "model", inputs, "replace" if force else "refuse", adopt)
    target_names = [path.name for path in targets]
    obsolete = _list_obsolete(writer, target_names, source) if is_directory else []
    writer.validate(target_names, [model.origin], obsolete=obsolete)
    with tempfile.TemporaryDirectory() as scratch, writer:
        write_export(model, format, Path(scratch))
        sources = {new_name: Path(scratch, name) for new_name, name in zip(target_names, names, strict=True)}
        writer.copy_files(sources, dict.fromkeys(sources, inputs))
        for name in obsolete:
            writer.remove(name)
    return targets


def _identify_source(model: Model) -> str:
    """Every model of one work directory counts as one input, so that it can be exported again after more training."""
    workdirs = find_source_workdirs(model.origin)
    return compute_input_digest(str(workdirs[0].root) if workdirs else os.path.realpath(model.origin))


def _adopt_legacy_file(model: Model, holds_same_model: Callable[[], bool], location: str) -> Inputs:
    if (inputs := adopt_export(location)) is None:
        return None
    is_same_model = _contains_biases(Path(location), model) if location.endswith(".onnx") else holds_same_model()
    return inputs if is_same_model else ["another model"]


def _contains_biases(path: Path, model: Model) -> bool:
    """An ONNX file has no lineage, but it holds the bytes of its model's biases as they are."""
    content, tensors = path.read_bytes(), model.network.generator.state_dict()
    biases = (tensor.cpu() for name, tensor in tensors.items() if name.endswith("bias"))
    return any(len(bias.unique()) > 1 and bias.numpy().tobytes() in content for bias in biases)


def _holds_same_model(directory: Path, model: Model) -> bool:
    """Whether an export without a sidecar has these weights, or is of the same network trained on the same corpora."""
    try:
        exported = load(directory)
        lineage = remove_local_paths(exported.lineage)
        if lineage.get("corpora") and lineage["corpora"] == remove_local_paths(model.lineage).get("corpora"):
            return exported.recipe.structure() == model.recipe.structure()
        _compare_loaded(model, directory)
    except VocoderError:
        return False
    return True


def _list_obsolete(writer: OutputWriter, names: list[str], source: str) -> list[str]:
    """Return the files that must not stay beside `names`: another model's, and those of the other config.json."""
    configured_names = {name for files in _FILES.values() for name in files}
    writer.adopt(configured_names)
    return [
        name
        for name, entry in writer.list_files().items()
        if name not in names
        and name in (*configured_names, *_ONNX_NAMES)
        and ((entry.inputs and source not in entry.inputs) or ("config.json" in names and name in configured_names))
    ]


def write_export(model: Model, format: Format, scratch: Path, training: dict[str, Any] | None = None) -> None:
    """Write and verify the files in the empty directory `scratch`. `training` is added to config.json."""
    if format == "hifigan":
        _hifigan(model, scratch)
    elif format == "safetensors":
        versions = {name: version(name) for name in ("vocoderlib", "torch", "numpy")}
        versions["python"] = platform.python_version()
        description: dict[str, Any] = {
            "model": model.recipe.model_dump(mode="json"),
            "sample_rate": model.sample_rate,
            "versions": versions,
        }
        description |= training or {}
        workdirs = find_source_workdirs(model.origin)
        if workdirs and not is_legacy_record(workdirs[0]):
            description["held_out"] = list_held_out_content(workdirs[0])
        _safetensors(model, scratch, description)
    else:
        write_graphs(model, scratch, as_stream=format == "onnx-stream")


def _compare_loaded(model: Model, folder: Path) -> None:
    copy = load(folder, device=str(model.device))
    frames = 16
    audio = probe(model, frames)
    if model.recipe.takes_mel:
        mel, signals = model.mel(audio), model.signals(audio)
        compare(model(mel, **signals), copy(mel, **signals), frames)
    else:  # from the same tokens: the least rounding can change one
        codes = model.encode(audio)
        compare(model.decode(codes), copy.decode(codes), frames)


def _safetensors(model: Model, folder: Path, description: dict[str, Any]) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.network.generator.state_dict().items()}
    lineage = remove_local_paths(model.lineage)
    # The weights carry their own description, so the two can never be of different models.
    own_description = {"format_version": FORMAT_VERSION, "model": description["model"], "lineage": lineage}
    weights = save(tensors, {METADATA_KEY: json.dumps(own_description)})
    (folder / WEIGHTS).write_bytes(weights)
    _compare_loaded(model, folder)
    write_json(folder / "config.json", description | lineage | {"sha256": hashlib.sha256(weights).hexdigest()})
    parameters = sum(map(torch.numel, tensors.values()))
    card = model_card(model.recipe, lineage, parameters, list(model.network.generator.signals))
    (folder / "README.md").write_text(card, "utf-8")


def _hifigan(model: Model, folder: Path) -> None:
    write_official(model.recipe, model.network.generator.state_dict(), folder)
    _compare_loaded(model, folder)
