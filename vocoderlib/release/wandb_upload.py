"""Giving the kept model to the work folder's W&B run."""

import logging

from vocoderlib.model_io.decisions import read_releases
from vocoderlib.training.trackers import Wandb, remember_of_wandb
from vocoderlib.utils.background import BackgroundJobs
from vocoderlib.utils.files import read_json
from vocoderlib.workdir import MODEL_FILES, Workdir

log = logging.getLogger(__name__)
# W&B's client would retry for days, and hold the work folder meanwhile.
_LEAST_SECONDS = 120
_SLOWEST_BYTES_A_SECOND = 100_000


def _uploaded_model(workdir: Workdir) -> str | None:
    return read_json(workdir.wandb_file).get("model")


def upload_kept_model(workdir: Workdir) -> None:
    """Until an upload has ended well, every run tries it again. It never fails a run."""
    config = workdir.config()
    kept = read_releases(workdir).kept
    if not (config.logging.wandb and kept) or _uploaded_model(workdir) == kept.identity:
        return
    tracker = Wandb(workdir, config, config.logging.wandb)
    paths = [workdir.model / name for name in MODEL_FILES if (workdir.model / name).exists()]

    def upload() -> None:
        tracker.upload_model(paths)
        remember_of_wandb(workdir, model=kept.identity)

    jobs = BackgroundJobs(most_waiting=1)
    jobs.close(upload)
    jobs.wait(_LEAST_SECONDS + sum(path.stat().st_size for path in paths) / _SLOWEST_BYTES_A_SECOND)
    if _uploaded_model(workdir) != kept.identity:
        log.warning("%s did not reach W&B. The next run tries again.", kept.name)
