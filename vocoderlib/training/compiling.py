"""Whether a run compiles its networks, which takes minutes and then saves a quarter to a half of each step."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from vocoderlib.config.settings import Config
from vocoderlib.errors import TransientError
from vocoderlib.training.devices import replays_graphs
from vocoderlib.training.gan import Gan
from vocoderlib.training.schedule import Schedule
from vocoderlib.workdir import Workdir

log = logging.getLogger(__name__)
_FEWEST_STEPS = 50_000  # at 12 ms a step, HiFi-GAN's gain, these repay the compiling twice over
_FEWEST_SECONDS = 3600
_KINDS = {"hifigan", "bigvgan", "codec-fsq", "codec-rvq"}  # the others' steps are too quick to be worth the wait


def _failure_log(config: Config) -> Path:
    return Workdir(config.workdir).logs / "compile-failed.log"


def compiles(config: Config, gan: Gan, schedule: Schedule) -> bool:
    """By the whole budget, and not by what is left of it, so that a retry computes as the first attempt did."""
    if config.training.compile is not None:
        return config.training.compile
    limits = [(schedule.max_steps, _FEWEST_STEPS), (schedule.max_seconds, _FEWEST_SECONDS)]
    is_long = all(limit is None or limit >= least for limit, least in limits)
    has_been_tried = all(family.kind != "cqt" for family in config.model.families.values())  # BigVGAN-v2's has not
    is_worth_it = is_long and has_been_tried and config.model.generator.kind in _KINDS and replays_graphs(config, gan)
    if is_worth_it and _failure_log(config).exists():
        log.info("Not compiling, since that failed before. To try again, delete %s.", _failure_log(config))
        return False
    return is_worth_it


def compile_networks(gan: Gan) -> None:
    log.info("Compiling the networks. The first steps take some minutes; `training.compile: false` skips this.")
    torch.compiler.reset()  # its cache holds the networks from before a rollback
    gan.compile_networks()


@contextmanager
def giving_up_on_failure(config: Config) -> Iterator[None]:
    """Around a step that compiles. Unless the config asked for that, the next attempt goes without."""
    try:
        yield
    except Exception as error:
        if config.training.compile or isinstance(error, torch.OutOfMemoryError | torch.distributed.DistError):
            raise
        path = _failure_log(config)
        path.parent.mkdir(exist_ok=True)
        path.write_text(traceback.format_exc(), errors="backslashreplace")
        raise TransientError(
            f"Compiling the networks failed ({type(error).__name__}). While {path} is there, the run goes without."
        ) from error
