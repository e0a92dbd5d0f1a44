"""Small corpora, configs and runs for the tests."""

import csv
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import soundfile as sf
import torch

from vocoderlib.config.data import Checks, Source
from vocoderlib.config.presets import expand, merge
from vocoderlib.config.recipe import Recipe
from vocoderlib.data.dataset import Dataset
from vocoderlib.data.preparation import prepare_here
from vocoderlib.errors import TransientError
from vocoderlib.inference.model import Model
from vocoderlib.launch.attempts import Attempts
from vocoderlib.launch.configure import load_config
from vocoderlib.models.network import Network
from vocoderlib.outputs.sidecar import SIDECAR_NAME
from vocoderlib.prepare.findings import described
from vocoderlib.prepare.standalone_check import check_corpora
from vocoderlib.store.decoder_pool import started_pool
from vocoderlib.training.gan import Gan
from vocoderlib.workdir import Workdir

ROOT = Path(__file__).parents[1]
RATE = 22050
VOCODER = str(Path(sys.executable).with_name("vocoder"))
PREFECT = str(Path(sys.executable).with_name("prefect"))
TONES_ARE_FINE = {"speech_share": 0, "noisy_snr": -100}  # checks, for tests whose clips are `sound`s
_SMALL_PERIOD = {"periods": [2, 3], "channels": [4, 8, 8]}
NARROW = {
    "hifigan-v1": {
        "generator": {"channels": 32},
        "discriminators": {"period": _SMALL_PERIOD, "scale": {"channels": 16, "scales": 2}},
    },
    "univnet": {
        "generator": {"channels": 8, "predictor_channels": 16},
        "discriminators": {"period": _SMALL_PERIOD, "resolution": {"channels": 2}},
    },
    "bigvgan-base": {
        "generator": {"channels": 32, "block_kernels": [3], "block_dilations": [[1, 3]]},
        "discriminators": {"period": _SMALL_PERIOD, "resolution": {"channels": 2}},
    },
    "bigvgan-v2": {
        "generator": {"channels": 64, "block_kernels": [3], "block_dilations": [[1]]},
        "discriminators": {"period": _SMALL_PERIOD, "cqt": {"channels": 2, "resolutions": [[512, 12]]}},
        "segment_samples": 4096,
    },
    "vocos": {
        "generator": {"channels": 64, "hidden_channels": 128, "layers": 2},
        "discriminators": {"period": _SMALL_PERIOD, "banded": {"channels": 2, "windows": [512]}},
        "segment_samples": 4096,
    },
    "codec-fsq": {
        "generator": {
            "channels": 64,
            "encoder_channels": 4,
            "codebooks": 2,
            "levels": [5, 4, 4],
            "block_kernels": [3],
            "block_dilations": [[1]],
        },
        "discriminators": {"period": _SMALL_PERIOD, "banded": {"channels": 2, "windows": [512]}},
        "segment_samples": 4096,
    },
    "codec-rvq": {
        "generator": {"channels": 64, "encoder_channels": 4, "codebooks": 3, "codebook_size": 32},
        "discriminators": {"period": _SMALL_PERIOD, "banded": {"channels": 2, "windows": [512]}},
    },
    "fast": {"generator": {"channels": 32, "layers": 1}},
    "fast-v2": {
        "generator": {"channels": 32, "layers": 1, "stage_channels": 8, "stage_layers": 1},
        "discriminators": {"patch": {"channels": 8, "layers": 1}},
    },
}
CAUSAL = {"causal_encoder": True, "causal_decoder": True, "grouped_upsampling": True}  # for codec-fsq


def narrow(preset, **changes):
    return merge({"preset": preset} | NARROW.get(preset, {}), changes)


def recipe(model, rate=RATE):
    return Recipe.model_validate(expand(model, rate))


def sound(seed, seconds=0.5, rate=RATE):
    """A tone over noise, different for each seed, on the 16-bit grid."""
    random, count = np.random.default_rng(seed), round(seconds * rate)
    audio = 0.3 * np.sin(
        2 * np.pi * random.uniform(100, 400) * np.arange(count) / rate
    ) + 0.05 * random.standard_normal(count)
    return (np.round(audio * 32768) / 32768).astype(np.float32)


def write(path, audio, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    sf.write(path, audio, rate, **options)
    return path


def corpus(folder, count, seconds=0.5, first=0, rate=RATE):
    for number in range(first, first + count):
        write(folder / f"{number:04d}.wav", sound(number, seconds, rate), rate)
    return folder


def jsonl(path, rows):
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
    return path


def checked(path, sample_rate=None, checks=None, **options):
    """The clips and the findings of one corpus, as lists of dicts."""
    thresholds = Checks(**TONES_ARE_FINE | (checks or {}))
    result = check_corpora({"c": Source(path=path, **options)}, thresholds, sample_rate, started_pool())
    summary = result.summary["c"]
    assert summary.rows == summary.accepted + summary.rejected == len(result.clips)
    return result.clips.to_pylist(), described(result.findings, result.clips).to_pylist()


def write_config(folder, **settings):
    base = {
        "workdir": "run",
        "model": "tiny",
        "training": {"steps_per_epoch": 5, "max_epochs": 2, "batch_size": 2, "accelerator": "cpu"},
        "evaluation": {"metrics": []},
        "refresh": {"promote_on": "mel"},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / "config.yaml").write_text(json.dumps(merge(base, settings), default=str))
    return path


def prepared(folder, **settings):
    config = load_config(write_config(folder, **merge({"checks": TONES_ARE_FINE}, settings)))
    (workdir := Workdir(config.workdir)).save_config(config)
    prepare_here(workdir)
    workdir.set_state("prepared")
    return workdir


class NoSupervisor:
    is_supervised = True

    def beat(self, patience=None):
        return True

    def send(self, **message):
        pass

    def catch_stop_signals(self):
        pass


def train(workdir, listener=lambda message: None):
    attempts = Attempts(workdir)
    while True:
        try:
            return attempts.next(listener)
        except TransientError:
            continue


STATE_FILES = ("status.json", "report.html")
"""Every run writes these, if only to say that it did nothing."""


def snapshot(folder, *skipped):
    """Every file's bytes, by its path from the folder. Sidecars and locks are left out."""
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name not in (*skipped, SIDECAR_NAME))
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.suffix != ".lock"}


def untrained(model, rate=RATE, seed=0):
    torch.manual_seed(seed)
    shape = recipe(narrow(model) if isinstance(model, str) else model, rate)
    generator = Network(shape).generator
    for name, parameter in generator.named_parameters():  # so that the output depends on all that it can reach
        parameter.data = (
            parameter.data * 1.3 if name.endswith("original0") else parameter.data + 0.01 * torch.randn_like(parameter)
        )
    if shape.generator.kind == "codec-fsq":
        _spread_tokens(generator)
    return Model(shape, generator.state_dict(), "new")


@torch.no_grad()
def _spread_tokens(codec):
    """A new encoder's output hardly moves, and would round to one token."""
    last = codec.encoder.conv_post
    latent = codec.encoder(torch.from_numpy(sound(0))[None, None])[0]
    last.parametrizations.weight.original0 /= latent.std(1)[:, None, None]
    last.bias.copy_((last.bias - latent.mean(1)) / latent.std(1))


def manifest(workdir, name, split):
    return [json.loads(line) for line in (workdir.manifests / name / f"{split}_manifest.json").read_text().splitlines()]


def metrics(workdir):
    with workdir.metrics.open() as file:
        return list(csv.DictReader(file))


def last_checkpoint(workdir):
    return torch.load(workdir.checkpoint(workdir.checkpoint_steps()[-1]), weights_only=True)


def assert_same_weights(first, second):
    for part in ("generator", "discriminators", "optimizers"):
        torch.testing.assert_close(last_checkpoint(first)[part], last_checkpoint(second)[part], rtol=0, atol=0)


def vocoder(*arguments, status=0, **options):
    result = subprocess.run([VOCODER, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == status and "Traceback" not in result.stderr, result.stdout + result.stderr
    return result


def wait_for(condition, seconds=180):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "waited too long"
        time.sleep(0.02)
    return result


def patiently(condition):
    """For a condition that asks a server."""
    return wait_for(lambda: condition() or time.sleep(0.5), 150)


def trainers(parent=None):
    """The training processes below a process, by rank."""
    import psutil

    found = []
    for child in psutil.Process(parent or os.getpid()).children(recursive=True):
        try:
            if "vocoderlib.training" in child.cmdline():
                found.append(child)
        except psutil.Error:
            continue
    return sorted(found, key=lambda child: child.pid)


@contextmanager
def background(*command, **options):
    """A process that does not outlive the test, and nor do its children."""
    import psutil

    process = psutil.Popen(list(map(str, command)), **options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def step_of(workdir):
    return workdir.status()["step"] if workdir.status_file.exists() else 0


@contextmanager
def browser_page(height=900):
    import pytest
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1280, "height": height})
        page.route(lambda url: not url.startswith(("http://127.0.0.1:", "file:", "data:")), lambda route: route.abort())
        yield page


def looks(page):
    """Shows the page wide and narrow, light and dark."""
    size = page.viewport_size
    for width in (390, size["width"]):
        for scheme in ("dark", "light"):
            page.set_viewport_size(size | {"width": width})
            page.emulate_media(color_scheme=scheme)
            yield width, scheme


def screenshots(page, name):
    if folder := os.environ.get("VOCODER_SCREENSHOTS"):
        for width, scheme in looks(page):
            page.wait_for_timeout(2000)
            page.screenshot(path=f"{folder}/{name}-{width}-{scheme}.png", full_page=True)


def assert_reads_well(page, name):
    for width, scheme in looks(page):
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.search(r"\d+", colour)[0]) < 50) == (scheme == "dark")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    screenshots(page, name)


@contextmanager
def flaky_server(folder):
    """Serves a folder on loopback, with ranges. The next `failures` requests from `fail_from_byte` get `status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, asked = folder / self.path[1:], re.findall(r"\d+", self.headers.get("Range", ""))
            content = path.read_bytes() if path.is_file() else b""
            first, last = map(int, asked or (0, len(content) - 1))
            if server.failures and first >= server.fail_from_byte:
                server.failures -= 1
                return self.send_error(server.status)
            if not content:
                return self.send_error(404)
            part = content[first : last + 1]
            self.send_response(206 if asked else 200)
            self.send_header("Content-Length", str(len(part)))
            self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(content)}")
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(part if self.command == "GET" else b"")
            return None

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.fail_from_byte, server.failures = f"http://127.0.0.1:{server.server_port}", 0, 0
        server.status = 503
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


CPU = torch.device("cpu")


def batch(shape, seed=0, size=2):
    return torch.from_numpy(np.stack([sound(seed * 10 + n, 1)[: shape.segment_samples] for n in range(size)]))


def new_gan(shape, **options):
    torch.manual_seed(0)
    gan = Gan(shape, CPU, **options)
    gan.set_learning_rate(shape.optimizer.lr)
    return gan


def flat(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


def assert_same_update(first, second, start):
    assert (first - start).norm() > 0
    assert (first - second).norm() < 0.02 * (first - start).norm()


def once(when, action):
    """A listener that acts on the first message for which `when` holds."""
    done = []

    def listen(message):
        if not done and when(message):
            done.append(action())

    return listen


def saved(message):
    return "saved" in message


def codes(path, **options):
    found = {}
    for finding in checked(path, **options)[1]:
        found.setdefault(os.path.basename(finding["path"]), set()).add(finding["code"])
    return found


ONE = {"a": {"path": "x"}}
RAW = {"preset": "tiny", "normalize": "none"}


def clip_names_in(workdir, name, *splits):
    return {Path(row["audio_filepath"]).name for split in splits for row in manifest(workdir, name, split)}


def opened(workdir):
    return Dataset(workdir, workdir.config())


def stored_audio(workdir):
    dataset = opened(workdir)
    return {Path(dataset.name(row)).name: dataset.read_clip(row, 100)[0] for row in range(len(dataset.clips))}


def finding_counts(workdir):
    with workdir.findings.open() as file:
        return Counter(row["code"] for row in csv.DictReader(file))


VOCODERS = [name for name in NARROW if not name.startswith("codec")]


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def wandb_records(path):
    """LevelDB's log format, after a 7-byte header: records cut into pieces that stay within 32 kB blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    content = path.read_bytes()
    header, block = 7, 32768
    whole, last = 1, 4
    position, record = header, b""
    while position + header <= len(content):
        left_in_block = block - position % block
        if left_in_block < header:  # padding
            position += left_in_block
            continue
        length = int.from_bytes(content[position + 4 : position + 6], "little")
        kind = content[position + 6]
        record += content[position + header : position + header + length]
        position += header + length
        if kind in (whole, last):
            yield Record.FromString(record)
            record = b""
