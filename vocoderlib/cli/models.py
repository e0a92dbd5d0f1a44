"""Commands about trained models."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from vocoderlib.cli.console import say
from vocoderlib.cli.evaluate import evaluate
from vocoderlib.cli.options import (
    AsJson,
    AudioDir,
    BatchFrames,
    Checkpoint,
    Device,
    Force,
    InputOverrides,
    Output,
    Precision,
)
from vocoderlib.cli.runs import serving_a_flow

if TYPE_CHECKING:
    from vocoderlib.inference.model import Model


def _load(
    location: str,
    checkpoint: str | None,
    device: str,
    precision: Precision = "float32",
    batch_frames: int | None = None,
) -> "Model":
    from vocoderlib.inference.model import load
    from vocoderlib.utils.processes import keep_freed_memory

    keep_freed_memory()
    return load(location, checkpoint=checkpoint, device=device, precision=precision, batch_frames=batch_frames)


def _tell(paths: list[Path], folder: Path) -> None:
    if len(paths) == 1 or not folder.is_dir():
        say(f"Wrote {' and '.join(map(str, paths))}.")
    else:
        say(f"Wrote {len(paths):,} files to {folder}.")


def synth(
    model: str,
    /,
    *inputs: str,
    output: Output,
    checkpoint: Checkpoint = None,
    audio_dir: AudioDir = None,
    overrides: InputOverrides = (),
    device: Device = "auto",
    precision: Precision = "float32",
    batch_frames: BatchFrames = None,
    no_check: bool = False,
    force: Force = False,
) -> None:
    """Turn audio or .npy mels into OUTPUT/<stem>.wav.

    Parameters
    ----------
    model
        A work folder, an export, a checkpoint or a Hugging Face name.
    inputs
        Files, folders or manifests.
    no_check
        Take a mel even if it plainly is not the model's kind.
    """
    from vocoderlib.config.input_options import parse_input_options
    from vocoderlib.inference.files import synthesize_files

    options = parse_input_options(audio_dir, overrides)
    loaded = _load(model, checkpoint, device, precision, batch_frames)
    _tell(synthesize_files(loaded, list(inputs), output, options, not no_check, force), output)


def encode(
    model: str,
    /,
    *inputs: str,
    output: Output,
    format: Literal["npz", "parquet"] = "npz",
    shard_clips: int | None = None,
    dask_scheduler: str | None = None,
    checkpoint: Checkpoint = None,
    audio_dir: AudioDir = None,
    overrides: InputOverrides = (),
    device: Device = "auto",
    precision: Literal["float32", "bf16"] = "float32",
    batch_frames: BatchFrames = None,
    force: Force = False,
) -> None:
    """Turn audio files, folders or manifests into a codec's tokens, listed in OUTPUT/manifest.json. A rerun resumes.

    Parameters
    ----------
    format
        npz writes OUTPUT/<stem>.npz for each clip, and parquet a file for each shard.
    shard_clips
        The clips in a shard. Default: 2,000.
    dask_scheduler
        Run as a Prefect flow, with the shards on the workers of the Dask scheduler at this address.
    precision
        bf16 is quicker where it can run, and changes some tokens.
    """
    if dask_scheduler:
        options = {
            "shard_clips": shard_clips,
            "checkpoint": checkpoint,
            "audio_dir": audio_dir,
            "batch_frames": batch_frames,
        }
        given = {name: value for name, value in options.items() if value is not None}
        with serving_a_flow() as flows:
            manifest = flows.encode(
                model,
                list(inputs),
                output,
                format,
                dask_scheduler,
                device=device,
                precision=precision,
                force=force,
                overrides=list(overrides),
                **given,
            )
        say(f"Wrote the tokens, listed in {manifest}.")
        return

    from vocoderlib.config.input_options import parse_input_options
    from vocoderlib.inference.tokenizing import SHARD_CLIPS, encode_files

    input_options = parse_input_options(audio_dir, overrides)
    loaded = _load(model, checkpoint, device, precision, batch_frames)
    clips = SHARD_CLIPS if shard_clips is None else shard_clips
    say(str(encode_files(loaded, list(inputs), output, input_options, force, format, clips)))


def decode(
    model: str,
    /,
    *inputs: str,
    output: Output,
    checkpoint: Checkpoint = None,
    device: Device = "auto",
    precision: Precision = "float32",
    batch_frames: BatchFrames = None,
    force: Force = False,
) -> None:
    """Turn what `encode` wrote back into audio: its .npz or .parquet files, their folder or their manifest."""
    from vocoderlib.inference.files import decode_files

    _tell(decode_files(_load(model, checkpoint, device, precision, batch_frames), list(inputs), output, force), output)


def export(
    model: str,
    /,
    *,
    output: Output,
    format: Literal["safetensors", "onnx", "onnx-stream", "hifigan"] = "safetensors",
    checkpoint: Checkpoint = None,
    force: Force = False,
) -> None:
    """Write a model for use elsewhere, once it has been checked against the original.

    Parameters
    ----------
    format
        safetensors comes with a model card; onnx-stream has its state as an input and an output;
        hifigan is the official g_* file with its config.json.
    """
    from vocoderlib.release.export import export as write

    _tell(write(_load(model, checkpoint, "cpu"), format, output, force=force), output)


def mel_check(*audio_then_mel: str, as_json: AsJson = False) -> int:
    """Find the settings that made a .npy mel from an audio file, and print them as config lines.

    Parameters
    ----------
    audio_then_mel
        An audio file and its mel. More such pairs give a surer fit.
    """
    from vocoderlib.mels.solver.pairs import read_pairs
    from vocoderlib.mels.solver.solve import solve
    from vocoderlib.utils.processes import keep_freed_memory

    keep_freed_memory()
    diagnosis = solve(read_pairs(audio_then_mel))
    if as_json:
        print(json.dumps(diagnosis.to_json()))
    else:
        say(str(diagnosis))
    return 0 if diagnosis.matches else 1


def presets() -> None:
    """List the presets, with the generator's size, the usual rate, and what each is for."""
    from vocoderlib.config.presets import all_presets, expand
    from vocoderlib.config.recipe import Recipe
    from vocoderlib.models.network import count_parameters
    from vocoderlib.utils.text import table_text

    rows = []
    for name, preset in all_presets().items():
        recipe = Recipe.model_validate(expand(name, None))
        weights = f"{count_parameters(recipe) / 1e6:.2f}M"
        rows.append({"preset": name, "weights": weights, "rate": str(recipe.sample_rate), "use": preset.use})
    say(table_text(rows))


COMMANDS: list[Callable[..., int | None]] = [synth, evaluate, export, encode, decode, mel_check, presets]
