"""What every flow does around its stages: read the config, hold the work folder, and tell how the run ended."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from prefect import Flow
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.exceptions import Pause, TerminationSignal
from prefect.runtime import deployment, flow_run
from prefect.states import Cancelled, Completed, Failed

from vocoderlib.config.settings import Config
from vocoderlib.errors import BusyError, ConfigError, DataError, DivergedError, StoppedError, VocoderError, explained
from vocoderlib.flows import following
from vocoderlib.flows.form import FILES_MODEL, ConfigPath, Corpora, Epochs, Force, Form, Overrides, Preset, Then
from vocoderlib.tasks.board import board, showing
from vocoderlib.tasks.links import show_links
from vocoderlib.tasks.opening import check_run, opened_run, settle_settings
from vocoderlib.tasks.outcomes import Outcome
from vocoderlib.tasks.stage import STOPS
from vocoderlib.workdir import Workdir

log = logging.getLogger(__name__)


class Run(NamedTuple):
    workdir: Path
    trains: bool
    force: bool


class InterruptibleFlow(Flow[..., Any]):
    """Its caller gets Ctrl-C or SIGTERM as it came. As a state's data, that would end Prefect's event loop."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        try:
            return super().__call__(*arguments, **named)
        except StoppedError as stopped:
            if isinstance(stopped.__cause__, KeyboardInterrupt | TerminationSignal):
                raise stopped.__cause__ from None
            raise


def stages_flow(
    name: str, description: str, stages: Callable[[Run], Outcome], prepares: bool = True, trains: bool = True
) -> Flow[..., Any]:
    """A flow that runs these stages. All flows take the same parameters, and give the work folder.

    It returns its last state, and Prefect hands the caller that state's data: the folder, or the error to raise.
    """

    def run(
        config: ConfigPath,
        overrides: Overrides = (),
        corpora: Corpora = (),
        model: Preset = FILES_MODEL,
        max_epochs: Epochs = 0,
        then: Then = "",
        force: Force = False,
    ) -> Any:
        preset = None if model == FILES_MODEL else model
        form = Form(list(filter(str.strip, overrides)), list(corpora), preset, max_epochs or None)
        passed_on = {"config": os.path.abspath(config), **form.parameters()} | ({"force": True} if force else {})
        origin = "the form" if deployment.get_id() else "the parameters"
        try:
            settings = form.config(config, origin)
        except VocoderError as error:
            with showing(Workdir(config.parent)):
                return _failed(error)

        workdir = Workdir(settings.workdir)
        changes = ", ".join(form.changes()) if deployment.get_id() else ""
        with showing(workdir):
            try:
                if then:
                    following.check_startable(then, passed_on, origin)
                if changes:
                    log.info("For this run only, the form sets %s.", changes)
                check_run(settings, config, prepares, trains, force)
                outcome = _run_stages(settings, stages, Run(workdir.root, trains, force), prepares)
                if then:
                    following.start(then, passed_on)
            except STOPS as stop:
                return _stopped(stop, workdir)
            except Exception as raw:
                return _ended_by(raw, changes)
        return Completed(name=outcome.name, message=outcome.sentence, data=settings.workdir)

    run.__name__ = run.__qualname__ = name  # a deployment finds its flow by module and name
    run.__module__ = "vocoderlib.flows.main"
    return InterruptibleFlow(run, name=name, description=description, flow_run_name=_run_name, persist_result=False)


def _run_name() -> str:
    """Such as ljspeech-pipeline-20260101-020000. A run that someone made of a deployment keeps the name it has."""
    context = FlowRunContext.get()
    if context and context.flow_run and context.flow_run.deployment_id and not context.flow_run.auto_scheduled:
        return context.flow_run.name
    path = Path(flow_run.get_parameters()["config"])
    label = path.parent.name if path.stem in ("config", "vocoder") else path.stem
    return f"{label}-{flow_run.get_flow_name()}-{datetime.now():%Y%m%d-%H%M%S}"


def _run_stages(config: Config, stages: Callable[[Run], Outcome], run: Run, prepares: bool) -> Outcome:
    with opened_run(config, run.force, board().curves if run.trains else None) as workdir:
        show_links(config)
        if not prepares:
            settle_settings(workdir, run.trains)
        outcome = stages(run)
        workdir.set_state(outcome.folder_state, message=outcome.sentence)
    log.info("The report is at %s.", workdir.report)
    return outcome


def _stopped(stop: BaseException, workdir: Workdir) -> State[Any]:
    message = "The run was stopped."
    with suppress(OSError, VocoderError):
        message = workdir.stop_message("paused" if isinstance(stop, Pause) else "stopped")
    if not isinstance(stop, StoppedError):  # whose own text says it
        log.info("%s", message)
    if isinstance(stop, Pause):  # the server has set the state
        raise stop
    error = StoppedError(str(stop) if isinstance(stop, StoppedError) else message)
    error.__cause__ = stop
    return Cancelled(message=message, data=error)


def _ended_by(raw: Exception, changes: str) -> State[Any]:
    if not (error := explained(raw)):  # a bug, whose traceback is wanted
        board().event("run.failed", message=str(raw))
        raise raw
    if isinstance(error, BusyError):
        if deployment.get_id():
            return Completed(name="Skipped", message=str(error))
        return Failed(message=str(error), data=error)
    if changes and isinstance(error, ConfigError | DataError) and not str(error).startswith("In the form"):
        error = type(error)(f"{error} The form of this run set {changes}.")
    return _failed(error)


def _failed(error: VocoderError) -> State[Any]:
    board().event("run.failed", message=str(error))
    if isinstance(error, DivergedError):
        board().event("training.diverged", message=str(error))
    return Failed(message=str(error), data=error)
