"""`synth` and `encode` of a corpus on a GPU, against a loop that reads, computes and writes one clip at a time.

It makes its own corpus, of noise, and needs no Prefect. Each time includes cuDNN's planning, but not loading the model.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile as sf
import torch

from vocoderlib.config.presets import expand
from vocoderlib.config.recipe import Recipe
from vocoderlib.inference.files import synthesize_files
from vocoderlib.inference.model import Model
from vocoderlib.inference.tokenizing import encode_files
from vocoderlib.models.network import Network

RATE = 22050


def one_at_a_time(model, paths, output):
    for path in paths:
        audio, _ = sf.read(path, dtype="float32")
        if model.recipe.takes_mel:
            sf.write(output / path.name, model.reconstruct(audio), RATE)
        else:
            np.savez(output / path.stem, codes=model.encode(audio))


def in_batches(model, paths, output):
    (synthesize_files if model.recipe.takes_mel else encode_files)(model, [str(paths[0].parent)], output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["hifigan-v1", "codec-rvq", "codec-fsq", "vocos", "fast"])
    parser.add_argument("--clips", type=int, default=1800, help="of 2 to 10 seconds. The loop takes a fifth of them")
    options, random = parser.parse_args(), np.random.default_rng(0)
    print(torch.cuda.get_device_name(), f"torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        (corpus := Path(scratch, "corpus")).mkdir()
        lengths = random.integers(2 * RATE, 10 * RATE, options.clips)
        paths = [corpus / f"{number}.wav" for number in range(options.clips)]
        for path, length in zip(paths, lengths, strict=True):
            sf.write(path, random.integers(-3000, 3000, length, np.int16), RATE)
        for preset in options.presets:
            recipe = Recipe.model_validate(expand(preset, RATE))
            weights = Network(recipe).generator.state_dict()
            ways = [(one_at_a_time, "float32", options.clips // 5), (in_batches, "float32", options.clips)]
            if preset == "hifigan-v1":
                ways.append((in_batches, "bf16", options.clips))
            for way, precision, clips in ways:
                model = Model(recipe, weights, preset, "cuda", precision=precision)
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()
                began = time.perf_counter()
                way(model, paths[:clips], Path(tempfile.mkdtemp(dir=scratch)))
                speed = lengths[:clips].sum() / RATE / (time.perf_counter() - began)
                memory = torch.cuda.max_memory_reserved() / 1e9
                print(f"{preset:11} {way.__name__:14} {precision:8} {speed:6.0f}x {memory:5.1f} GB", flush=True)


if __name__ == "__main__":
    main()
