"""A trained `fast` adapted to another mel, against training on that mel from nothing for five times the steps."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import soundfile as sf
from material import VOCODER, real_speech, timed

import vocoderlib
from vocoderlib.mels.named import named_spec
from vocoderlib.mels.spectrogram import mel_of

CORPORA = ["ljspeech/wavs", "voices/kathleen", "voices/flemishguy"]


def espnet():
    """Scaled by band, with LJ Speech's statistics."""
    spec, clips = named_spec("espnet", 22050), sorted(real_speech().glob("ljspeech/wavs/*.wav"))
    mels = np.concatenate([mel_of(sf.read(clip, dtype="float32")[0], spec) for clip in clips], 1)
    return {"convention": "espnet", "mean": mels.mean(1).tolist(), "deviation": mels.std(1).tolist()}


def validation_errors(folder, name, steps, **settings):
    """By step."""
    config = settings | {
        "workdir": name,
        "store": "store",
        "sample_rate": 22050,
        "corpora": {Path(corpus).name: {"path": str(real_speech() / corpus)} for corpus in CORPORA},
        "training": {"steps_per_epoch": 100, "max_epochs": steps // 100},
        "evaluation": {"metrics": []},
    }
    (path := folder / f"{name}.yaml").write_text(json.dumps(config))
    timed(VOCODER, "run", path)
    return vocoderlib.metrics(folder / name).set_index("step")["val_loss"].dropna()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500, help="from nothing; a multiple of 500")
    parser.add_argument("--folder", type=Path, help="keep the runs here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.folder or Path(scratch)).mkdir(exist_ok=True)
        source = validation_errors(folder, "source", options.steps, model="fast")
        print(f"source, on HiFi-GAN's mel: {source.iloc[-1]:.4f} after {options.steps} steps", flush=True)
        fifth = options.steps // 5
        for name, mel in (("tacotron2", "tacotron2"), ("espnet", espnet())):
            fresh = validation_errors(folder, f"{name}-fresh", options.steps, model={"preset": "fast", "mel": mel})
            adapted = validation_errors(
                folder, f"{name}-adapted", fifth, model={"mel": mel}, init_from="source", adapt_mel=True
            )
            print(f"{name}, from nothing: {fresh[0]:.4f} at first, {fresh.iloc[-1]:.4f} after {options.steps} steps")
            print(f"{name}, adapted: {adapted[0]:.4f} at first, {adapted.iloc[-1]:.4f} after {fifth} steps", flush=True)


if __name__ == "__main__":
    main()
