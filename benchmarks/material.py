"""Large corpora, made from the real speech in $VOCODER_TEST_DATA, and the timing of commands."""

import io
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import soundfile as sf
import soxr

VOCODER = Path(sys.executable).with_name("vocoder")


def real_speech():
    if "VOCODER_TEST_DATA" not in os.environ:
        sys.exit("Set VOCODER_TEST_DATA to a folder of real speech (see docs/contributing.md).")
    return Path(os.environ["VOCODER_TEST_DATA"]).absolute()


def make_corpus(folder, count, seconds, rate, suffix):
    """Clips of real speech, with a NeMo manifest. A corpus that is already there is kept.

    Each mixes two cuts, one of them reversed. Plain cuts would overlap, and the split would leave most of them out.
    """
    if (manifest := folder / "manifest.json").exists():
        return manifest
    speech = np.concatenate([sf.read(path)[0] for path in sorted(real_speech().glob("ljspeech/wavs/*.wav"))])
    speech, chance, rows = (soxr.resample(speech, 22050, rate) * 30000).astype(np.int16), np.random.default_rng(0), []
    for number, start in enumerate(chance.choice(len(speech) - 2 * int(seconds * rate), count, replace=False).tolist()):
        name, length = f"{number // 1000:04d}/{number:07d}.{suffix}", int(seconds * rate * chance.uniform(0.7, 1.3))
        if number % 1000 == 0:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb", buffering=0) as file:  # by name, soundfile would sync each file
            second_start = chance.integers(len(speech) - length)
            audio = speech[start : start + length] // 2 + speech[second_start : second_start + length][::-1] // 2
            sf.write(buffer := io.BytesIO(), audio, rate, format=suffix)
            file.write(buffer.getbuffer())
        rows.append(
            json.dumps(
                {
                    "audio_filepath": name,
                    "duration": length / rate,
                    "speaker": number // 1000,
                    "text": "Printing, in the only sense with which we are at present concerned",
                }
            )
        )
    manifest.write_text("\n".join(rows) + "\n")
    return manifest


def write_config(path, manifest, **settings):
    path.write_text(
        json.dumps({"workdir": path.stem, "model": "tiny", "corpora": {"speech": {"path": str(manifest)}}} | settings)
    )
    return path


def timed(*command, check_status=True, **options):
    began = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0 or not check_status, result.stderr[-2000:]
    return time.perf_counter() - began, result


def watched(*command, until=lambda: False, **options):
    """Seconds, and the most megabytes that the command and its children held at once. `until` kills it early."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), **options)
    while process.poll() is None and not until():
        with suppress(psutil.Error):
            peak = max(peak, sum(member.memory_info().rss for member in [process, *process.children(recursive=True)]))
        time.sleep(0.1)
    seconds, family = time.perf_counter() - began, []
    if process.poll() is None:
        family = process.children(recursive=True)
        process.kill()
    assert process.wait() in (0, -9)
    psutil.wait_procs(family, 5)
    return seconds, peak / 1e6


@contextmanager
def one_prefect_server():
    """The environment for commands that are to be timed without a server's start."""
    from vocoderlib.deployments.server import prefect_server

    with prefect_server() as server:
        yield os.environ | (
            {"PREFECT_API_URL": f"{server.address}/api", "PREFECT_API_AUTH_STRING": server.auth} if server else {}
        )
