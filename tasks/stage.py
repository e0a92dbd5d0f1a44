"""What every stage's task has in common."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.exceptions import Pause, TerminationSignal
from prefect.states import Cancelled

from vocoderlib.errors import StoppedError, TransientError, explained
from vocoderlib.utils.locations import forget_remote_state

log = logging.getLogger(__name__)
BACK_OFF_SECONDS = [2.0, 10.0, 60.0]
STOPS = (KeyboardInterrupt, TerminationSignal, StoppedError, Pause)
"""What Ctrl-C, Cancel or SIGTERM, a signal to the trainer, and Pause raise."""


def _should_retry(task: Any, run: Any, state: State[Any]) -> bool:
    error = explained(state.data) if isinstance(state.data, BaseException) else None
    if isinstance(error, TransientError):
        log.warning("%s", error)
        forget_remote_state()
    return isinstance(error, TransientError)


def retried_task[**Parameters, Result](
    function: Callable[Parameters, Result],
    retries: int = len(BACK_OFF_SECONDS),
    delays: list[float] = BACK_OFF_SECONDS,
    **options: Any,
) -> Task[Parameters, Result]:
    """A task that is retried on faults that may pass, and never on a bad config or bad data."""
    return Task(
        function,
        name=function.__name__.replace("_", "-"),
        retries=retries,
        retry_delay_seconds=delays,
        retry_condition_fn=_should_retry,
        cache_policy=NO_CACHE,
        persist_result=False,
        **options,
    )


def stage[**Parameters, Result](
    **options: Any,
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """A retried task for the flow's own thread. When it is stopped, it ends as Cancelled, and not as Crashed."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @wraps(function)
        def stoppable(*arguments: Any, **named: Any) -> Any:
            try:
                return function(*arguments, **named)
            except STOPS as stop:
                return Cancelled(message="The run was stopped.", data=stop)

        task = retried_task(stoppable, **options)

        def call(*arguments: Any, **named: Any) -> Any:
            result = task(*arguments, **named)
            if isinstance(result, State):
                raise result.result(raise_on_failure=False)  # or Prefect raises it in its event loop, which that ends
            return result

        return call

    return decorate
