"""Mapping a task over a Dask cluster."""

from collections.abc import Iterator
from typing import Any

from prefect import Task

from vocoderlib.errors import ConfigError, TransientError, missing_extra

_CONNECT_SECONDS = 30
_WORKERLESS_SECONDS = 600


def map_on_dask[Result](address: str, task: Task[..., Result], parameters: dict[str, Any]) -> Iterator[Result]:
    """The results, in order."""
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError:
        raise ConfigError(missing_extra("`dask_scheduler`", "dask")) from None
    with DaskTaskRunner(
        address=address, client_kwargs={"timeout": _CONNECT_SECONDS, "set_as_default": False}
    ) as runner:
        futures = runner.map(task, parameters)
        workerless_seconds = 0
        try:
            for future in futures:
                while not future.wrapped_future.done():
                    future.wait(timeout=1)
                    has_workers = future.wrapped_future.done() or runner.client.nthreads()
                    workerless_seconds = 0 if has_workers else workerless_seconds + 1
                    if workerless_seconds > _WORKERLESS_SECONDS:
                        raise TransientError(
                            f"The Dask scheduler at {address} has no workers. Start some, and run again."
                        )
                yield future.result()
        finally:
            runner.client.cancel([future.wrapped_future for future in futures])
