"""Seeded faults against `vocoder run`. It fails if a run is lost, hangs, leaves a process, or ends with other weights.

Faults that leave the updates alone come first, for one rank and for two, and the weights must then equal those of a
run that had none. NaNs on one rank follow.
"""

import argparse
import csv
import errno
import json
import os
import random
import resource
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from vocoderlib.cli.demo import write_demo
from vocoderlib.deployments.server import prefect_server
from vocoderlib.utils.files import read_json
from vocoderlib.workdir import Workdir

VOCODER = Path(sys.executable).with_name("vocoder")
KINDS = [
    "kill the trainer",
    "kill one rank",
    "kill the flow",
    "freeze a rank",
    "truncate the checkpoint",
    "fill the disk",
    "NaN on one rank",
]
HANG_SECONDS = 300
EPOCH_STEPS = 4


def wait_for(condition, what):
    end = time.monotonic() + HANG_SECONDS
    while not (result := condition()):
        assert time.monotonic() < end, f"hang: waited {HANG_SECONDS} s for {what}"
        time.sleep(0.01)
    return result


class Run:
    def __init__(self, scratch, disk, name, devices, environment):
        self.devices, self.disk, self.config, self.log = (
            devices,
            disk,
            scratch / f"{name}.yaml",
            scratch / f"{name}.log",
        )
        self.workdir, self.nan_order = Workdir((disk or scratch) / name), scratch / f"{name}.nan"
        injection = {"PYTHONPATH": str(Path(__file__).absolute().with_name("inject")), "NAN_ORDER": str(self.nan_order)}
        self.environment = os.environ | environment | injection | {"OMP_NUM_THREADS": "1"}
        self.config.write_text(
            json.dumps(
                {
                    "workdir": str(self.workdir.root),
                    "store": "store",
                    "model": "tiny",
                    "corpora": {"a": {"path": "studio"}},
                    "training": {
                        "steps_per_epoch": EPOCH_STEPS,
                        "batch_size": 2,
                        "devices": devices,
                        "validation_segments": 9,
                        "checkpoint_minutes": 0.001,
                    },
                    "guards": {"stall_seconds": 5},
                    "logging": {"log_epochs": [], "epoch_frequency": 50},
                    "evaluation": {"metrics": []},
                }
            )
        )

    def start(self, epochs=10**5):
        with self.log.open("a") as log:
            command = [VOCODER, "run", self.config, "--set", f"training.max_epochs={epochs}"]
            self.flow = psutil.Popen(command, env=self.environment, stdout=log, stderr=log)

    def ranks(self):
        assert self.flow.poll() is None, f"the run was lost: {self.log.read_text()[-2000:]}"
        with suppress(psutil.Error):
            found = [child for child in self.flow.children() if "vocoderlib.training" in child.cmdline()]
            return found if len(found) == self.devices else []
        return []

    def progress(self):
        return read_json(self.workdir.latest_file).get("progress", {"step": 0, "skipped_updates": 0})

    def wait_for_progress(self):
        step = self.progress()["step"]
        wait_for(lambda: self.ranks() and self.progress()["step"] > step + EPOCH_STEPS, "a new checkpoint")

    def ended(self, processes, state):
        assert self.flow.wait(HANG_SECONDS) != 0
        wait_for(lambda: not any(map(alive, processes)), "orphans to go")
        assert self.workdir.status()["state"] in state, self.workdir.status()

    def finish(self, epochs):
        self.start(epochs)
        assert self.flow.wait(10 * HANG_SECONDS) == 0, self.log.read_text()[-2000:]
        with self.workdir.metrics.open() as file:
            assert [int(row["step"]) for row in csv.DictReader(file)] == list(range(epochs * EPOCH_STEPS + 1))
        return torch.load(self.workdir.checkpoint(epochs * EPOCH_STEPS), weights_only=True)

    def stop_and_finish(self):
        family = self.flow.children(recursive=True)
        self.flow.terminate()
        self.ended(family, ["interrupted"])
        epochs = self.progress()["step"] // EPOCH_STEPS + 1
        return epochs, self.finish(epochs)

    def suffer(self, kind, chance):
        ranks = wait_for(self.ranks, "the trainer")
        family, victims = self.flow.children(recursive=True), [chance.choice(ranks)]
        if kind == "NaN on one rank":
            before = self.progress()["skipped_updates"]
            self.nan_order.with_suffix(".new").write_text(f"{chance.randrange(self.devices)} 1")
            self.nan_order.with_suffix(".new").replace(self.nan_order)
            wait_for(lambda: self.progress()["skipped_updates"] == before + 2, "both updates to be skipped")
        elif kind == "kill the flow":
            self.flow.kill()
            self.ended(family, ["interrupted"])
            self.start()
        elif kind == "fill the disk":
            self.fill_disk(family)
            self.start()
        else:
            for rank in victims if kind in ("kill one rank", "freeze a rank") else ranks:
                rank.send_signal(signal.SIGSTOP if kind == "freeze a rank" else signal.SIGKILL)
            wait_for(lambda: not any(map(alive, ranks)), "the ranks to go")
            if kind == "truncate the checkpoint":
                newest = self.workdir.checkpoint(self.workdir.checkpoint_steps()[-1])
                os.truncate(newest, chance.randrange(newest.stat().st_size))

    def fill_disk(self, family):
        """Without a small disk to fill, a limit on file size makes the same writes fail."""
        if self.disk:
            with (self.disk / "ballast").open("wb", buffering=0) as ballast:
                while self.flow.poll() is None:
                    try:
                        ballast.write(bytes(2**16))
                    except OSError as error:
                        assert error.errno == errno.ENOSPC
                        time.sleep(0.01)
            (self.disk / "ballast").unlink()
        else:
            for process in family:
                process.rlimit(resource.RLIMIT_FSIZE, (2**17, 2**17))
        self.ended(family, ["failed", "interrupted"])
        assert "Nothing saved before is harmed" in self.log.read_text().splitlines()[-1], self.log.read_text()[-2000:]
        for step in self.workdir.checkpoint_steps():
            torch.load(self.workdir.checkpoint(step), weights_only=True)

    def endure(self, kinds, chance):
        self.start()
        self.wait_for_progress()
        for kind in kinds:
            began = time.monotonic()
            time.sleep(chance.uniform(0, 0.3))
            self.suffer(kind, chance)
            if kind.startswith("kill") and chance.random() < 0.15:  # and again while it starts
                wait_for(self.ranks, "the trainer")
                time.sleep(chance.uniform(0, 3))
                self.suffer("kill one rank", chance)
            self.wait_for_progress()
            print(f"{self.devices} rank(s): {kind}: going on after {time.monotonic() - began:.0f} s", flush=True)
        return self.stop_and_finish()


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def campaign(scratch, kinds, seed, environment, disk=None):
    write_demo(scratch)
    chance, harmless = random.Random(seed), [kind for kind in kinds if kind != "NaN on one rank"]
    with_two = [kind for index, kind in enumerate(harmless) if kind == "kill one rank" or index % 3 == 0]
    with_one = list((Counter(harmless) - Counter(with_two)).elements())
    chance.shuffle(with_one)
    try:
        for devices, faults in ((1, with_one), (2, with_two)):
            run = Run(scratch, disk, f"faulty{devices}", devices, environment)
            epochs, weights = run.endure(faults, chance)
            clean = Run(scratch, None, f"clean{devices}", devices, environment).finish(epochs)
            for part in ("generator", "discriminators", "optimizers"):
                torch.testing.assert_close(weights[part], clean[part], rtol=0, atol=0)
            print(
                f"{devices} rank(s): bit-identical to a run with no faults, at step {epochs * EPOCH_STEPS}", flush=True
            )
        if nans := [kind for kind in kinds if kind not in harmless]:
            assert all(tensor.isfinite().all() for tensor in run.endure(nans, chance)[1]["generator"].values())
    finally:
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if str(VOCODER) in child.cmdline():
                    child.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small-disk", type=Path, help="an empty file system of about 200 MB, which may be filled")
    options = parser.parse_args()
    kinds = [KINDS[index % len(KINDS)] for index in range(options.faults)]
    random.Random(options.seed).shuffle(kinds)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PREFECT_HOME"] = scratch
        with prefect_server() as server:
            environment = (
                {"PREFECT_API_URL": f"{server.address}/api", "PREFECT_API_AUTH_STRING": server.auth} if server else {}
            )
            campaign(Path(scratch), kinds, options.seed, environment, options.small_disk)
    print(f"Survived {dict(Counter(kinds))}")


if __name__ == "__main__":
    main()
