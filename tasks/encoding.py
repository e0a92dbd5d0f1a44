"""Encoding a corpus's shards, here or on Dask."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
from prefect import unmapped

from vocoderlib.errors import DataError
from vocoderlib.inference import token_shards
from vocoderlib.inference.model import Model, load
from vocoderlib.inference.precision import Precision
from vocoderlib.inference.tokens import codec_identity
from vocoderlib.tasks.cluster import map_on_dask
from vocoderlib.tasks.stage import retried_task, stage
from vocoderlib.utils.progress import Progress


@dataclass(frozen=True)
class Codec:
    """What a worker needs to load it."""

    location: str
    checkpoint: str | None
    device: str
    precision: Precision
    batch_frames: int | None
    identity: str = ""

    def load(self) -> Model:
        return load(
            self.location,
            checkpoint=self.checkpoint,
            device=self.device,
            precision=self.precision,
            batch_frames=self.batch_frames,
        )


@lru_cache(1)
def _workers_model(codec: Codec) -> Model:
    model = codec.load()
    if codec_identity(model) != codec.identity:
        raise DataError(f"{codec.location} changed while it was in use. Export the codec, and encode with the export.")
    return model


def encode_shard(codec: Codec, plan: Path) -> pa.Table:
    return _on_worker(codec, plan)  # Dask pickles a task's function with its globals


def _on_worker(codec: Codec, plan: Path) -> pa.Table:
    return token_shards.encode_shard(_workers_model(codec), plan, lambda clips: None)


def on_dask(address: str, codec: Codec, model: Model, plans: list[Path], progress: Progress) -> Iterator[pa.Table]:
    task = retried_task(encode_shard, task_run_name="encode-{plan.stem}")
    parameters = {"codec": unmapped(replace(codec, identity=codec_identity(model))), "plan": plans}
    for result in map_on_dask(address, task, parameters):
        progress.advance(len(result))
        yield result


def on_this_machine(model: Model, plans: list[Path], progress: Progress) -> Iterator[pa.Table]:
    @stage(task_run_name="encode-{plan.stem}")
    def encode_shard(plan: Path) -> pa.Table:
        return token_shards.encode_shard(model, plan, progress.advance)

    return map(encode_shard, plans)
