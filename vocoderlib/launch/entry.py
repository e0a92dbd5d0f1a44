"""The trainer's process: one rank of training, under the supervisor, torchrun or srun."""

import argparse
import faulthandler
import gc
import json
import logging
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import FileLock, Timeout

from vocoderlib.config.plugins import Origins
from vocoderlib.config.settings import Config
from vocoderlib.errors import DivergedError, StoppedError, explained
from vocoderlib.launch.diagnosis import diagnosed
from vocoderlib.launch.heartbeat import Heartbeat
from vocoderlib.reports.live import LiveReport, draw_report
from vocoderlib.utils.redaction import printable
from vocoderlib.workdir import Workdir

_SECONDS_TO_END = 30


def _set_up_logs(workdir: Workdir, heartbeat: Heartbeat, rank: int) -> None:
    """The supervisor sends a rank's output to its log. Under another launcher, the rank writes that itself."""
    logger = logging.getLogger("vocoderlib")
    logger.setLevel(logging.INFO if rank == 0 else logging.ERROR)
    logger.handlers, logger.propagate = [heartbeat, logging.StreamHandler()], False
    if heartbeat.is_supervised:  # not in the rank's log, where the watchdog may be writing at the same moment
        faulthandler.register(signal.SIGUSR2, (workdir.logs / f"rank{rank}-stacks.log").open("a"))
        return
    workdir.logs.mkdir(exist_ok=True)
    own_log = (workdir.logs / f"rank{rank}.log").open("a", buffering=1, errors="backslashreplace")
    logger.addHandler(logging.StreamHandler(own_log))
    faulthandler.enable(own_log)
    heartbeat.stacks_go_to = own_log


@contextmanager
def _diagnosing(config: Config, heartbeat: Heartbeat) -> Iterator[None]:
    """Any failure leaves as a VocoderError."""
    try:
        yield
    except BaseException as raw:
        if not explained(raw):
            _tell(heartbeat, "".join(traceback.format_exception(raw)))
        modules = {registry.origin(name) or "" for registry, name in config.registered_names()}
        raise diagnosed(raw, modules) from None


def _tell(heartbeat: Heartbeat, text: str) -> None:
    for output in {sys.stderr, heartbeat.stacks_go_to}:
        with suppress(OSError):
            print(printable(text), file=output, flush=True)


def _draw_if_orphaned(workdir: Workdir, heartbeat: Heartbeat) -> None:
    """A flow that is killed leaves its trainer to show that the run has ended."""
    if heartbeat.is_orphaned:
        draw_report(workdir)


@contextmanager
def _waiting_for_the_first_rank(workdir: Workdir) -> Iterator[None]:
    """A launcher kills every rank once one has failed. The first has yet to close the loggers and draw the report."""
    try:
        yield
    except (StoppedError, DivergedError):  # every rank has met these
        with suppress(Timeout), FileLock(workdir.run_lock, timeout=_SECONDS_TO_END):
            pass
        raise


def _train(workdir: Workdir, heartbeat: Heartbeat, rendezvous: str | None, origins: str | None) -> None:
    if origins:  # the config names what they register
        Origins(**json.loads(origins)).load()
    config = workdir.config()
    rank = int(os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or 0)
    _set_up_logs(workdir, heartbeat, rank)
    heartbeat.beat(config.guards.startup_seconds)
    is_in_charge = rank == 0 and not heartbeat.is_supervised
    with ExitStack() as stack:
        if is_in_charge:
            stack.enter_context(workdir.locked())
            report = stack.enter_context(LiveReport(workdir))
            stack.enter_context(workdir.running())
            report.start()
        if rank == 0:
            stack.callback(_draw_if_orphaned, workdir, heartbeat)
            # The trainer of a run that was killed may still be saving.
            stack.enter_context(FileLock(workdir.trainer_lock))
        elif not heartbeat.is_supervised:
            stack.enter_context(_waiting_for_the_first_rank(workdir))
        stack.enter_context(_diagnosing(config, heartbeat))
        gc.disable()  # importing torch and Lightning makes much that lasts, and no garbage
        from vocoderlib.training.fit import fit
        from vocoderlib.training.loggers import check_loggers

        gc.freeze()
        gc.enable()
        if rank == 0:
            check_loggers(config)
        fit(workdir, config, heartbeat, rendezvous)
        if is_in_charge:
            step = workdir.train_state().step
            workdir.set_state("finished", message=f"Trained to step {step:,}. `vocoder run CONFIG` exports the model.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m vocoderlib.training", description="Train in a prepared work folder.")
    parser.add_argument("workdir")
    parser.add_argument("--rendezvous", help=argparse.SUPPRESS)
    parser.add_argument("--origins", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    heartbeat = Heartbeat(startup_seconds=900)  # until the config's own limit is known
    status = 0
    try:
        _train(Workdir(arguments.workdir), heartbeat, arguments.rendezvous, arguments.origins)
    except BaseException as raw:
        if not explained(raw):
            traceback.print_exception(raw)
        error = diagnosed(raw, users_modules=())
        status = error.exit_status
        heartbeat.send(error=type(error).__name__, message=str(error))
        _tell(heartbeat, str(error))
    finally:
        os._exit(status)  # tearing down a process group whose peers have gone can hang
