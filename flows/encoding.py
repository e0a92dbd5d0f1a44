"""The flow that turns a corpus into a codec's tokens."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from prefect.exceptions import Pause
from prefect.states import Cancelled, Completed, Failed

from vocoderlib.config.input_options import parse_input_options
from vocoderlib.errors import StoppedError, explained
from vocoderlib.flows.running import InterruptibleFlow
from vocoderlib.tasks.board import showing
from vocoderlib.tasks.stage import STOPS
from vocoderlib.workdir import Workdir


def _encode(
    model: str,
    inputs: list[str],
    output: Path,
    format: Literal["npz", "parquet"] = "npz",
    dask_scheduler: str = "",
    shard_clips: int = 0,
    checkpoint: str = "",
    audio_dir: str = "",
    device: str = "auto",
    precision: Literal["float32", "bf16"] = "float32",
    batch_frames: int = 0,
    force: bool = False,
    overrides: Sequence[str] = (),
) -> Any:
    """Turn audio files, folders or manifests into a codec's tokens. Gives the path of the manifest."""
    # These import torch, which the other flows leave to the trainer's process.
    from vocoderlib.inference.tokenizing import SHARD_CLIPS, encode_files
    from vocoderlib.model_io.sources import split_checkpoint
    from vocoderlib.tasks.encoding import Codec, on_dask, on_this_machine

    is_local = os.path.exists(split_checkpoint(model)[0])  # a worker starts in a folder of its own
    codec = Codec(
        os.path.abspath(model) if is_local else model, checkpoint or None, device, precision, batch_frames or None
    )
    with showing(Workdir(output)):
        try:
            options = parse_input_options(audio_dir or None, overrides)
            if dask_scheduler:
                loaded = replace(codec, device="cpu", precision="float32").load()
                loaded.precision = precision  # the workers', which the plan records. This machine may not have it
                shards = partial(on_dask, dask_scheduler, codec, loaded)
            else:
                loaded = codec.load()
                shards = partial(on_this_machine, loaded)
            folder = output.absolute()
            encoded = encode_files(loaded, inputs, folder, options, force, format, shard_clips or SHARD_CLIPS, shards)
        except Pause:
            raise
        except STOPS as stop:
            stopped = StoppedError("The run was stopped. Run it again to resume.")
            stopped.__cause__ = stop
            return Cancelled(message=str(stopped), data=stopped)
        except Exception as raw:
            if not (error := explained(raw)):
                raise
            return Failed(message=str(error), data=error)
    return Completed(name="Encoded", message=str(encoded), data=encoded.manifest)


_encode.__name__ = _encode.__qualname__ = "encode"  # a deployment finds its flow by module and name
encode = InterruptibleFlow(_encode, name="encode", persist_result=False)
