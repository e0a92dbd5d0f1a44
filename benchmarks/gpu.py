"""Checks each fast path against the plain step, then times the textbook step and each speed-up, with peak memory.

It makes its own data, and needs neither Prefect nor an audio library. With no GPU it runs small, on the CPU.
"""

import argparse
import copy
import gc
import time

import torch
from textbook import Textbook

from vocoderlib.config.presets import expand
from vocoderlib.config.recipe import Recipe
from vocoderlib.data.batch import Batch
from vocoderlib.training.gan import Gan, plan_step
from vocoderlib.training.graphs import GraphedStep

BATCHES = {
    "hifigan-v1": 16,
    "vocos": 16,
    "univnet": 32,
    "bigvgan-base": 16,
    "codec-fsq": 16,
    "fast": 16,
    "fast-v2-large": 24,
    "codec-rvq": 16,
    "bigvgan-v2": 4,
}
GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if GPU else "cpu")
MIXED = torch.bfloat16 if GPU and torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
WARM_UP = 8 if GPU else 1  # past the capture of a graph, for both kinds of step


def audio(recipe, size, seed):
    random, time_axis = torch.Generator().manual_seed(seed), torch.arange(recipe.segment_samples) / recipe.sample_rate
    phase = 2 * torch.pi * (100 + 200 * torch.rand(size, 1, generator=random)) * time_axis
    return (
        sum(0.2 * (k * phase).sin() / k for k in range(1, 9)) + 0.01 * torch.randn(phase.shape, generator=random)
    ).to(DEVICE)


def build(recipe, path, dtype, saved=None):
    torch.manual_seed(0)
    if path == "textbook":
        textbook = Textbook(recipe, DEVICE, dtype)
        return None, lambda batch, number: {"g_loss": textbook.step(batch, number)}
    gan = Gan(recipe, DEVICE, dtype)
    if saved:
        gan.restore(saved)
    gan.set_learning_rate(recipe.optimizer.lr)
    if "compile" in path:
        gan.compile_networks(backend="inductor" if GPU else "eager")
    step = GraphedStep(gan, parallel="streams" in path) if "graph" in path else gan.step
    return gan, lambda batch, number: step(Batch(batch), plan_step(recipe, number))


def check(path):
    recipe = Recipe.model_validate(expand("tiny", None))
    (_, plain), (gan, step) = build(recipe, "textbook", torch.float32), build(recipe, path, torch.float32)
    for number in range(6):
        batch = audio(recipe, 2, number)
        torch.testing.assert_close(step(batch, number)["g_loss"], plain(batch, number)["g_loss"], rtol=0.02, atol=0)
    saved = copy.deepcopy(gan.saved())
    assert step(batch * torch.nan, 6)["skipped_generator"]
    torch.testing.assert_close(gan.saved(), saved, rtol=0, atol=0)
    _, resumed = build(recipe, path, torch.float32, saved)
    for number in range(6, 12):
        batch = audio(recipe, 2, number)
        torch.testing.assert_close(resumed(batch, number)["g_loss"], step(batch, number)["g_loss"], rtol=0.02, atol=0)
    print(f"{path}: the losses, a NaN skip and a resume are right", flush=True)


def measure(recipe, size, path):
    """Seconds a step, and the most GPU memory that torch holds while it takes them."""
    gc.collect()
    torch.compiler.reset()
    _, step = build(recipe, path, MIXED)
    batch, repeats = audio(recipe, size, 0), 10 if GPU else 2
    for number in range(WARM_UP + repeats):
        if number == WARM_UP:
            if GPU:
                torch.cuda.empty_cache()  # of what cuDNN's trials took
                torch.cuda.reset_peak_memory_stats()
                step(batch, 0)
                torch.cuda.synchronize()
            began = time.perf_counter()
        metrics = step(batch, number)
    assert metrics["g_loss"].isfinite()  # which also waits for the device
    return (time.perf_counter() - began) / repeats, torch.cuda.max_memory_reserved() if GPU else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(BATCHES) if GPU else ["tiny", "fast"])
    parser.add_argument("--minutes", type=float, default=6, help="start nothing new after this long")
    parser.add_argument(
        "--compile", nargs="*", default=[], metavar="PRESET", help="time these compiled too: minutes each"
    )
    options, paths = parser.parse_args(), ["eager", "graph", "graph+streams"] if GPU else ["eager"]
    deadline, compiled, textbook = time.monotonic() + 60 * options.minutes, f"{paths[-1]}+compile", {}
    name = torch.cuda.get_device_name() if GPU else "No GPU: small sizes, on the CPU"
    print(name, MIXED, f"torch {torch.__version__}")
    for path in [*paths, compiled] if options.compile else paths:
        check(path)
    torch.backends.cudnn.benchmark = True
    work = [(preset, path) for preset in options.presets for path in ["textbook", *paths]]
    for preset, path in work + [(preset, compiled) for preset in options.presets if preset in options.compile]:
        if time.monotonic() > deadline:
            print(f"{preset:13} {path:22} not run: out of time")
            continue
        began, size = time.monotonic(), BATCHES.get(preset, 16) if GPU else 2
        seconds, memory = measure(Recipe.model_validate(expand(preset, None)), size, path)
        ratio = textbook.setdefault(preset, seconds) / seconds
        print(
            f"{preset:13} {path:22} {1000 * seconds:7.1f} ms {ratio:5.2f}x {memory / 1e9:5.1f} GB"
            f"   ({time.monotonic() - began:.0f} s with the start)",
            flush=True,
        )


if __name__ == "__main__":
    main()
