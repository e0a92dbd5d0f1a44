"""What `vocoder run` spends outside its steps, and the time that it takes to reach the first."""

import argparse
import csv
import subprocess
import tempfile
from pathlib import Path

from material import VOCODER, real_speech, timed, watched, write_config

from vocoderlib.utils.files import read_json


def outside_the_step(workdir):
    """The share of training time, from step 0's validation to the last checkpoint, that was not in a step."""
    with (workdir / "metrics.csv").open() as file:
        stepping = sum(
            1 / float(row["steps_per_second"]) - float(row["data_wait_seconds"])
            for row in csv.DictReader(file)
            if row["lr"]
        )
    return 1 - stepping / read_json(workdir / "checkpoints/latest.json")["progress"]["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", nargs="?", default="tiny", help="the cheaper its step, the larger the rest looks")
    parser.add_argument("--epochs", type=int, default=1)
    options, speech = parser.parse_args(), real_speech() / "ljspeech/wavs"
    with tempfile.TemporaryDirectory() as scratch:
        training, workdir = {"max_epochs": options.epochs}, Path(scratch, "run")
        config = write_config(Path(scratch, "run.yaml"), speech, model=options.preset, training=training)
        timed(VOCODER, "prepare", config)
        seconds, _ = watched(
            VOCODER,
            "run",
            config,
            until=lambda: read_json(workdir / "status.json").get("step"),
            stderr=subprocess.DEVNULL,
        )
        print(f"`vocoder run` on a small prepared corpus, to step 1: {seconds:.1f} s")
        timed(VOCODER, "run", config)
        print(f"outside the step: {outside_the_step(workdir):.1%}")
        print(f"a finished run: {timed(VOCODER, 'run', config)[0]:.1f} s")


if __name__ == "__main__":
    main()
