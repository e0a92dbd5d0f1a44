"""The stages from manifests to a weighted dataset."""

from contextvars import ContextVar
from pathlib import Path
from typing import Any

from prefect import unmapped
from prefect.task_runners import ThreadPoolTaskRunner

from vocoderlib.config.settings import Config
from vocoderlib.data import weigh_stage
from vocoderlib.prepare import decode_stage, ingest_stage, split_stage, validate_stage
from vocoderlib.reports.live import draw_report
from vocoderlib.store.decoder_pool import DecoderPool
from vocoderlib.tasks.cluster import map_on_dask
from vocoderlib.tasks.opening import settle_settings
from vocoderlib.tasks.stage import retried_task, stage
from vocoderlib.utils.progress import Progress
from vocoderlib.workdir import Workdir

_decoders: ContextVar[DecoderPool] = ContextVar("decoders")


@stage()
def ingest(workdir: Path) -> int:
    return ingest_stage.ingest(Workdir(workdir))


@stage()
def plan_shards(workdir: Path) -> dict[Path, int]:
    return decode_stage.plan(Workdir(workdir))


def decode(workdir: Path, shard: Path) -> None:
    _decode(workdir, shard)  # Dask pickles a task's function with its globals, and a ContextVar cannot be


_decode_task = retried_task(decode, task_run_name="decode-{shard.stem}")


def _decode(workdir: Path, shard: Path) -> None:
    folder = Workdir(workdir)
    if shared := _decoders.get(None):
        decode_stage.decode_shard(folder, shard, shared)
    else:  # on a Dask worker
        with DecoderPool(folder.requested_config().checks.decoder_timeout_seconds) as own:
            decode_stage.decode_shard(folder, shard, own)


def decode_all(workdir: Path, shards: dict[Path, int]) -> None:
    """Map `decode` over the shards, on this machine's cores or on Dask."""
    if not shards:
        return
    config = Workdir(workdir).requested_config()
    parameters = {"workdir": unmapped(workdir), "shard": list(shards)}
    with Progress("Decoding", "clips", sum(shards.values())) as progress:
        if config.preparation.dask_scheduler:
            done = map_on_dask(config.preparation.dask_scheduler, _decode_task, parameters)
            for _, clips in zip(done, shards.values(), strict=True):
                progress.advance(clips)
        else:
            _on_this_machine(config, parameters, progress)


def _on_this_machine(config: Config, parameters: dict[str, Any], progress: Progress) -> None:
    """The tasks run in threads, and share one pool of decoding processes."""
    with (
        ThreadPoolTaskRunner[None](max_workers=decode_stage.worker_count(config)) as runner,
        DecoderPool(config.checks.decoder_timeout_seconds, progress.advance) as decoders,
    ):
        token = _decoders.set(decoders)
        try:
            for future in runner.map(_decode_task, parameters):
                future.result()
        finally:
            _decoders.reset(token)


@stage()
def validate(workdir: Path) -> None:
    validate_stage.validate(Workdir(workdir))


@stage()
def split(workdir: Path) -> int:
    return split_stage.split(Workdir(workdir))


@stage()
def weigh(workdir: Path, trains: bool) -> dict[str, float]:
    settle_settings(Workdir(workdir), trains)
    return weigh_stage.weigh(Workdir(workdir))


@stage()
def report(workdir: Path) -> None:
    """Put the corpora in the report, to be looked at while training goes on."""
    draw_report(Workdir(workdir))
