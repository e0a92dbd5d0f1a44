"""A queue of jobs that must never hold up a run, such as reports to a server that may be down."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

Job = Callable[[], object]


class BackgroundJobs:
    """Runs jobs in order, on a thread of its own. A job that fails does not stop the later ones."""

    def __init__(self, most_waiting: int, on_error: Callable[[Exception], None] | None = None) -> None:
        self._most_waiting = most_waiting
        self._on_error = on_error
        self._jobs = SimpleQueue[Job | None]()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                job()
            except Exception as error:
                if self._on_error:
                    self._on_error(error)

    def submit(self, job: Job) -> None:
        """The job is dropped if too many are waiting."""
        if self._jobs.qsize() < self._most_waiting:
            self._jobs.put(job)

    def close(self, last_job: Job | None = None) -> None:
        """End the thread after the jobs that are waiting, and after `last_job`, which is never dropped."""
        if last_job:
            self._jobs.put(last_job)
        self._jobs.put(None)

    def wait(self, seconds: float) -> None:
        """Give a closed queue this long to finish."""
        self._thread.join(seconds)
