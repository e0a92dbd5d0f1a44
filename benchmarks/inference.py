"""Using a model: streams against whole clips, `synth` of many short clips, and what a lower precision loses."""

import argparse
import json
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
import soundfile as sf
import soxr
import torch
from material import VOCODER, make_corpus, real_speech

import vocoderlib
from vocoderlib.config.presets import expand
from vocoderlib.config.recipe import Recipe
from vocoderlib.evaluation.metrics import Pair
from vocoderlib.inference.model import Model
from vocoderlib.models.network import Network
from vocoderlib.release.export import export
from vocoderlib.utils.processes import keep_freed_memory

STREAM_FRAMES, CHUNK_FRAMES = 600, 4
CLIPS, CLIP_SECONDS = 3000, 0.4


def untrained(preset):
    recipe = Recipe.model_validate(expand(preset, None))
    return Model(recipe, Network(recipe).generator.state_dict(), preset)


def some_mel(model, frames):
    return np.random.default_rng(0).normal(-5, 1, (model.mel_spec.bands, frames)).astype(np.float32)


def seconds_of(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def medians(*works, rounds=5):
    """They take turns, so that a change in the machine's speed meets them all."""
    times = [[seconds_of(work) for work in works] for _ in range(rounds + 1)]
    return [median(column) for column in zip(*times[1:], strict=True)]


def stream_in_onnx(session, chunks):
    size = json.loads(session.get_modelmeta().custom_metadata_map["vocoderlib"])["state_size"]
    state = np.zeros((1, size), np.float32)
    for number, chunk in enumerate(chunks):
        place = {"position": np.array(number * CHUNK_FRAMES), "length": np.array((number + 1) * CHUNK_FRAMES)}
        _, state = session.run(None, {"mel": chunk[None], "state": state, **place})


def frames_until_audio(model):
    frames = iter(np.split(some_mel(model, 100), 100, 1))
    next(model.stream(frames))
    return 100 - len(list(frames))


def stream(preset, folder):
    model = untrained(preset)
    mel = some_mel(model, STREAM_FRAMES)
    chunks = np.split(mel, STREAM_FRAMES // CHUNK_FRAMES, 1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads would take torch's cores
    session = onnxruntime.InferenceSession(*export(model, "onnx-stream", folder / preset), options)
    whole, *streamed = medians(
        partial(model, mel), lambda: list(model.stream(chunks)), partial(stream_in_onnx, session, chunks)
    )
    audio_seconds = STREAM_FRAMES * model.hop / model.sample_rate
    shares = [f"{whole / seconds:.0%} ({audio_seconds / seconds:.1f}x real time)" for seconds in streamed]
    print(
        f"{preset:11} look-ahead {model.lookahead}, first audio at frame {frames_until_audio(model)}; of the whole "
        f"clip's speed, a stream has {shares[0]}, and in ONNX Runtime {shares[1]}",
        flush=True,
    )


def many_clips(preset, folder, clips, seconds, options):
    """A run on one clip tells the fixed cost."""
    model = untrained(preset)
    export(model, "safetensors", folder / "model")
    manifest = make_corpus(folder / "wavs", clips, seconds, model.sample_rate, "wav")
    recordings = sorted(manifest.parent.glob("*/*.wav"))
    audio_seconds = sum(sf.info(path).duration for path in recordings)
    inputs = {"recordings": manifest}
    command, network = "encode", partial(model.encode, np.zeros(4096 * 256, np.float32))
    if model.recipe.takes_mel:
        command, network = "synth", partial(model, some_mel(model, 4096))
        (mels := folder / "mels").mkdir()
        for path in recordings:
            np.save(mels / path.stem, model.mel(sf.read(path, dtype="float32")[0]))
        inputs["mels"] = mels

    def run(source):
        output = tempfile.mkdtemp(dir=folder)
        subprocess.run(
            [VOCODER, command, folder / "model", source, "-o", output, *options], check=True, capture_output=True
        )

    for kind, source in inputs.items():
        long, fixed, total = medians(network, partial(run, recordings[0]), partial(run, source), rounds=3)
        ideal = long * audio_seconds * model.sample_rate / (4096 * 256)
        print(
            f"{command} {preset} on {clips:,} {kind}: {total:.1f} s, {audio_seconds / total:.0f}x real time. Of the "
            f"CPU's speed on one long clip that is {ideal / total:.0%}, and without the {fixed:.1f} s of starting, "
            f"{ideal / (total - fixed):.0%}",
            flush=True,
        )


def precision_losses(location):
    exact = vocoderlib.load(location)
    rate, clips = exact.sample_rate, []
    for path in sorted(real_speech().glob("libritts/reference/*")):
        audio, own_rate = sf.read(path, dtype="float32")
        clips.append(soxr.resample(audio, own_rate, rate))
    wanted = exact.reconstruct(clips)
    for precision in ("float32", "bf16", "int8"):
        # Not by `load`, which refuses bf16 where it is only emulated.
        model = Model(exact.recipe, exact.network.generator.state_dict(), location, precision=precision)
        made = model.reconstruct(clips)
        pairs = [Pair(real, fake, rate) for real, fake in zip(clips, made, strict=True)]
        score, mos = (np.mean([pair.score(metric) for pair in pairs]) for metric in ("pesq", "mos"))
        change = np.mean([abs(exact.mel(new) - exact.mel(old)).mean() for new, old in zip(made, wanted, strict=True)])
        print(f"{precision:8} PESQ {score:.3f}, MOS {mos:.3f}, mel L1 from float32's {change:.4f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", nargs="*", default=["hifigan-v1", "hifigan-v3", "vocos"], metavar="PRESET")
    parser.add_argument("--corpus", nargs="*", default=["fast"], metavar="PRESET")
    parser.add_argument("--clips", type=int, default=CLIPS)
    parser.add_argument("--seconds", type=float, default=CLIP_SECONDS, help="a clip's mean length")
    parser.add_argument("--losses", nargs="*", default=[], metavar="MODEL", help="trained models with ConvNeXt blocks")
    options, passed_on = parser.parse_known_args()  # such as --device and --batch-frames
    keep_freed_memory()
    for preset in options.streams:
        with tempfile.TemporaryDirectory() as folder:
            stream(preset, Path(folder))
    for preset in options.corpus:
        with tempfile.TemporaryDirectory() as folder:
            many_clips(preset, Path(folder), options.clips, options.seconds, passed_on)
    for location in options.losses:
        precision_losses(location)


if __name__ == "__main__":
    main()
