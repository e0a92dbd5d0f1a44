"""Time and memory on 800,000 short files, on a tenth of them, and on one ten-hour recording. Needs 25 GB of disk."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import soundfile as sf
from material import VOCODER, make_corpus, one_prefect_server, real_speech, timed, watched, write_config

from vocoderlib.workdir import Workdir

INGEST = """
import sys, time
began = time.perf_counter()
from vocoderlib.config.data import Source
from vocoderlib.corpora import read_corpus
rows, peak = len(read_corpus(Source(path=sys.argv[1]))), open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
print(f"ingest of {rows:,} rows, with imports: {time.perf_counter() - began:.1f} s, {int(peak) / 1000:.0f} MB")
"""
FIRST_BATCH = """
import sys, time, torch
from vocoderlib import training_batches
began = time.perf_counter()
next(training_batches(sys.argv[1]))
print(f"opening it and its first batch: {time.perf_counter() - began:.2f} s")
"""


def prepare(label, config, environment, **options):
    seconds, megabytes = watched(
        VOCODER, "prepare", config, env=environment, stderr=(log := config.with_suffix(".log").open("w")), **options
    )
    log.close()
    decoded = next(line for line in config.with_suffix(".log").read_text().splitlines() if "clips to decode" in line)
    print(f"prepare, {label}: {seconds:.0f} s, {megabytes:,.0f} MB in all its processes. {decoded}", flush=True)


def many_files(folder, count, environment):
    manifest = make_corpus(folder / "many", count, 0.28, 16000, "wav")
    print(timed(sys.executable, "-c", INGEST, manifest)[1].stdout, end="")
    lines = manifest.read_text().splitlines(keepends=True)
    for size in (300, 30_000, count // 10, count):
        (part := manifest.with_name(f"{size}.json")).write_text("".join(lines[:size]))
        config = write_config(
            folder / f"{size}.yaml", part, sample_rate=16000, training={"devices": 2, "batch_size": 2}
        )
        shutil.rmtree(workdir := folder / str(size), ignore_errors=True)
        prepare(f"{size:,} files", config, environment)
        if size == count:
            prepare("unchanged", config, environment)
            print(timed(sys.executable, "-c", FIRST_BATCH, workdir)[1].stdout, end="")
            print(f"its report: {(workdir / 'report.html').stat().st_size / 1e6:.1f} MB")
        if size == count // 10:
            shutil.rmtree(workdir)
            prepare(
                "killed midway", config, environment, until=lambda: len(list(workdir.glob("store/*/*.parquet"))) >= 5
            )
            prepare("after the kill", config, environment)
        else:
            program = f"from vocoderlib.flows import train; train({str(config)!r})"
            stepped = lambda: Workdir(workdir).live_figures().get("step")  # noqa: E731
            seconds, _ = watched(
                sys.executable, "-c", program, env=environment, until=stepped, stderr=subprocess.DEVNULL
            )
            print(f"the train flow, two ranks on {size:,} files, to step 1: {seconds:.1f} s", flush=True)


def one_long_file(folder, environment):
    speech = [sf.read(path, dtype="int16")[0] for path in sorted(real_speech().glob("ljspeech/wavs/*.wav"))]
    with sf.SoundFile(folder / "long.wav", "w", 22050, 1) as file:
        while file.frames < 36000 * 22050:
            file.write(speech[file.frames % len(speech)])
    rows = [{"audio_filepath": "long.wav", "offset": 4.0 * number, "duration": 3.5} for number in range(9000)]
    (folder / "long.json").write_text("\n".join(map(json.dumps, rows)))
    for label, name in (("one ten-hour file", "long.wav"), ("9,000 segments of it", "long.json")):
        shutil.rmtree(folder / "long", ignore_errors=True)
        prepare(label, write_config(folder / "long.yaml", folder / name), environment)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=800_000)
    parser.add_argument("--folder", type=Path, help="keep the corpora here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, one_prefect_server() as environment:
        many_files(options.folder or Path(scratch), options.files, environment)
        one_long_file(options.folder or Path(scratch), environment)


if __name__ == "__main__":
    main()
