"""Lightning's Trainer, set up for the loop."""

import logging
import os
import sys
import warnings
from typing import Any

import pytorch_lightning as pl
from lightning_fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.strategies import DDPStrategy
from torch import distributed as dist

from vocoderlib.config.settings import Config
from vocoderlib.errors import ConfigError
from vocoderlib.training.devices import choose_accelerator, tune_backends
from vocoderlib.training.loop import GanLoop
from vocoderlib.training.ranks import PATIENCE
from vocoderlib.training.supervision import Supervision
from vocoderlib.workdir import Workdir


class _TwoNetworkDDP(DDPStrategy):
    def configure_ddp(self) -> None:
        """No wrapper: one around both networks would reduce both in each turn. Each optimiser reduces its own."""


class _GanTrainer(pl.Trainer):
    """Shows callbacks the run's true step and epoch, which Lightning's own counters know nothing of."""

    def __init__(self, loop: GanLoop, **options: Any) -> None:
        self._gan_loop = loop
        super().__init__(callbacks=[loop.callbacks], **options)

    @property
    def global_step(self) -> int:
        return self._gan_loop.state.step

    @property
    def current_epoch(self) -> int:
        return self._gan_loop.callbacks.epoch_at(self.global_step)


class _SlurmStep(SLURMEnvironment):
    """The tasks of one `srun`, in a batch job or under `salloc`. Lightning knows only the first, by the job's name."""

    @staticmethod
    def detect() -> bool:
        return "SLURM_STEP_NUM_TASKS" in os.environ

    def world_size(self) -> int:
        return int(os.environ["SLURM_STEP_NUM_TASKS"])

    @staticmethod
    def _validate_srun_variables() -> None:
        """`srun --ntasks` is as good as `--ntasks-per-node`."""

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        layout = os.environ["SLURM_STEP_TASKS_PER_NODE"]
        if layout != (f"{num_devices}(x{num_nodes})" if num_nodes > 1 else str(num_devices)):
            raise ConfigError(
                f"srun's tasks per node are {layout}, and the config needs {num_devices} on each of {num_nodes}. "
                f"Give srun --nodes={num_nodes} --ntasks-per-node={num_devices}."
            )


def _cluster_environment(ranks: int, is_supervised: bool) -> ClusterEnvironment:
    """How Lightning learns this process's rank. Under our own supervisor, no other launcher's variables count."""
    environment: ClusterEnvironment = LightningEnvironment()
    if is_supervised:
        return environment
    if TorchElasticEnvironment.detect():
        environment = TorchElasticEnvironment()
    elif _SlurmStep.detect():
        environment = _SlurmStep(auto_requeue=False)
    if environment.world_size() != ranks:
        raise ConfigError(
            f"{environment.world_size()} processes were launched, and `training.devices` x `training.num_nodes` "
            f"is {ranks}. Make them agree, and run `vocoder prepare` again."
        )
    return environment


def fit(workdir: Workdir, config: Config, heartbeat: Supervision, rendezvous: str | None) -> None:
    """Train as one rank. The ranks of a supervised run meet through the file `rendezvous`."""
    settings = config.training
    accelerator = choose_accelerator(config)
    ranks = settings.devices * settings.num_nodes
    environment = _cluster_environment(ranks, heartbeat.is_supervised)
    if rendezvous:  # a file, because torch's TCP store would listen on every interface
        backend = "nccl" if accelerator == "cuda" else "gloo"
        dist.init_process_group(backend, f"file://{rendezvous}", PATIENCE, ranks, int(os.environ["LOCAL_RANK"]))
    tune_backends(accelerator)
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", module=name)
    loop = GanLoop(workdir, config, heartbeat)
    trainer = _GanTrainer(
        loop,
        accelerator=accelerator,
        devices=settings.devices,
        num_nodes=settings.num_nodes,
        strategy=_TwoNetworkDDP(timeout=PATIENCE) if ranks > 1 else "auto",
        plugins=[environment],
        max_epochs=1,  # of no set length: the loop ends it
        min_steps=sys.maxsize,  # so that `should_stop` is left to the loop, which saves first and stops every rank
        use_distributed_sampler=False,
        default_root_dir=workdir.logs,
        barebones=True,  # the loop has its own checkpoints, logging and progress
    )
    failed = True
    try:
        trainer.fit(loop)
        failed = False
    finally:
        loop.close_loggers(failed)
