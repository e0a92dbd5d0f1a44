"""What comes before and between a run's stages: the refusals, holding the work folder, and settling its settings."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vocoderlib.config.settings import Config, data_settings
from vocoderlib.data.dataset import check_prepared
from vocoderlib.launch.claim import check_claimable, claim_workdir
from vocoderlib.launch.supervisor import check_launchable
from vocoderlib.model_io.decisions import upgrade_decisions
from vocoderlib.prepare.upgrade import restore_and_upgrade
from vocoderlib.release.held_out_copy import restore_copy
from vocoderlib.release.publishing import check_publishable
from vocoderlib.reports.live import CurvesListener, LiveReport
from vocoderlib.training.history import tell_changes, with_training_settings
from vocoderlib.training.saved_run import check_resumable, restart_after_rejection
from vocoderlib.training.schedule import Schedule
from vocoderlib.workdir import Workdir, stored_settings


def check_run(config: Config, config_file: Path | None, prepares: bool, trains: bool, force: bool) -> None:
    """These refusals write nothing."""
    workdir = Workdir(config.workdir)
    check_claimable(workdir, config, config_file, force)
    if workdir.is_ours():
        check_resumable(workdir, config)
    if trains:
        check_launchable(config)
        check_publishable(workdir, config, force)
    if not prepares:
        check_prepared(workdir, workdir.with_split_seed(config))


@contextmanager
def opened_run(config: Config, force: bool, show_curves: CurvesListener | None = None) -> Iterator[Workdir]:
    """Hold the work folder, hand the stages their settings, and keep its report drawn. A bad end is recorded here."""
    workdir = Workdir(config.workdir)
    with workdir.locked():
        claim_workdir(workdir, config, force)
        with LiveReport(workdir, show_curves) as report, workdir.running():
            try:
                restore_and_upgrade(workdir)
                upgrade_decisions(workdir)
                restore_copy(workdir)
                workdir.save_config(config)
                report.start()
                yield workdir
            finally:
                with suppress(OSError):
                    workdir.request_file.unlink(missing_ok=True)
                    workdir.pending.rmdir()  # after an interruption it keeps the keys of what was decoded


def settle_settings(workdir: Workdir, trains: bool) -> None:
    """Once the data is accepted. A run that has nothing to train leaves the training settings as they were used."""
    config = workdir.requested_config()
    dataset = workdir.prepared_dataset()
    if trains:
        restart_after_rejection(workdir, config)
    state = workdir.train_state()
    if Schedule(config, dataset).is_done(state):
        recorded = workdir.recorded_config()
        used = with_training_settings(config, recorded)
        if used != recorded or not workdir.config_file.exists():
            workdir.write_json(workdir.config_file, stored_settings(used))
        if trains:
            tell_changes(
                "Nothing is left to train, so these go unused:", stored_settings(used), stored_settings(config)
            )
            if data_settings(used) == dataset.settings and Schedule(used, dataset).is_done(state):
                config = used
    workdir.adopt_config(config)
    workdir.request_file.unlink(missing_ok=True)
