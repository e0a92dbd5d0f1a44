"""The stages from a dataset to a scored model."""

from contextvars import ContextVar
from pathlib import Path

from prefect.context import FlowRunContext

from vocoderlib.errors import HeldBackError
from vocoderlib.launch.attempts import Attempts
from vocoderlib.model_io.decisions import read_releases
from vocoderlib.release import promotion, publishing, scoring
from vocoderlib.release.wandb_upload import upload_kept_model
from vocoderlib.reports.status import run_status
from vocoderlib.tasks import outcomes
from vocoderlib.tasks.board import board
from vocoderlib.tasks.opening import settle_settings
from vocoderlib.tasks.stage import stage
from vocoderlib.training.supervision import Message
from vocoderlib.utils.text import show_table
from vocoderlib.workdir import Workdir

_attempts: ContextVar[Attempts] = ContextVar("attempts")


@stage()
def restore_model(workdir: Path) -> None:
    """Training may have to go on from the kept model."""
    publishing.restore_kept_model(Workdir(workdir))


# Attempts keeps the real count, and the back-off, since the last progress.
@stage(retries=10**6, delays=[0.0])
def fit(workdir: Path) -> int:
    context = FlowRunContext.get()
    is_pausing = False

    def listen(message: Message) -> None:
        nonlocal is_pausing
        if "rollback" in message:
            board().event("training.rolled-back", **message["rollback"])
        # Prefect heeds Pause only between tasks. It is raised once, as the trainer talks on while it saves.
        if context and not is_pausing and context.flow_run_suspension_request.is_requested():
            is_pausing = True
            context.flow_run_suspension_request.raise_if_requested()

    return _attempts.get().next(listen)


def train_with_retries(workdir: Path) -> int:
    token = _attempts.set(Attempts(Workdir(workdir)))
    try:
        return fit(workdir)
    finally:
        _attempts.reset(token)


@stage()
def export(workdir: Path) -> outcomes.Outcome:
    folder = Workdir(workdir)
    settle_settings(folder, trains=True)  # going back to the kept model may have left nothing to train
    decision, is_new = promotion.release(folder)
    if is_new:
        event = "model.promoted" if decision.promoted else "model.held-back"
        board().event(event, model=decision.name, message=decision.reason)
    if not read_releases(folder).kept:
        raise HeldBackError(
            f"{decision.name} is held back in {folder.models}, and there is no model to ship: {decision.reason}. "
            "Change the settings, such as to a lower `model.optimizer.lr`, and run again: training starts from step 0."
        )
    if not is_new:
        return outcomes.nothing_new(folder)
    _show_drawn_shares(folder)
    return outcomes.decided(folder, decision)


def _show_drawn_shares(workdir: Workdir) -> None:
    rows = [
        {"corpus": name, "planned share": f"{share['planned']:.1%}", "drawn share": f"{share['drawn'] or 0:.1%}"}
        for name, share in run_status(workdir)["shares"].items()
    ]
    if len(rows) > 1:
        show_table("Drawn shares", rows)


@stage()
def publish(workdir: Path, force: bool) -> None:
    publishing.publish(Workdir(workdir), force)
    upload_kept_model(Workdir(workdir))


@stage()
def evaluate(workdir: Path) -> None:
    scoring.score_model(Workdir(workdir))
