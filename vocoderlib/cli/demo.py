"""Two small corpora of synthetic babble, and a config that trains on them."""

import json
from pathlib import Path

import numpy as np
import soundfile as sf
from numpy.typing import NDArray

from vocoderlib.outputs.writer import OutputWriter

_VOWELS = np.array([[730, 1090, 2440], [270, 2290, 3010], [300, 870, 2240], [530, 1840, 2480], [570, 840, 2410]])
_CLIP_COUNT = 24
_MISSING_CLIP = 5
_CLIPPED_CLIP = 9
_CONFIG = """\
workdir: run
model: fast-v2
corpora:
  studio:  # a folder of WAV files
    path: studio
    weight: 0.7
  field:  # a NeMo manifest of FLAC files at another rate, of which one is missing and one is clipped
    path: field/manifest.json
    weight: 0.3
training:
  steps_per_epoch: 60
  max_epochs: 3
"""


def babble(random: np.random.Generator, seconds: float, sample_rate: int, pitch: float = 150) -> NDArray[np.float32]:
    """Harmonics of a wandering pitch under moving formants, in syllables, with hiss between them."""
    time = np.arange(round(seconds * sample_rate)) / sample_rate
    knots = np.arange(0, seconds + 0.5, 0.25)
    hertz = pitch * np.interp(time, knots, random.uniform(0.8, 1.25, len(knots)))
    formants = [np.interp(time, knots, track) for track in _VOWELS[random.integers(len(_VOWELS), size=len(knots))].T]
    phase = 2 * np.pi * np.cumsum(hertz) / sample_rate
    voice = np.zeros(len(time))
    for harmonic in range(1, int(min(0.45 * sample_rate, 7500) / hertz.max()) + 1):
        strength = 0.02 + sum(1 / (1 + ((harmonic * hertz - formant) / 110) ** 2) for formant in formants)
        voice += strength * np.sin(harmonic * phase) / harmonic**0.7
    syllables = np.sin(4 * np.pi * time) ** 2
    hiss = np.diff(random.standard_normal(len(time) + 1)) * (0.002 + 0.02 * (1 - syllables) ** 4)
    audio = voice * syllables + hiss
    return np.asarray(0.7 * audio / np.abs(audio).max(), np.float32)


def write_demo(folder: Path, force: bool = False) -> Path:
    """Gives the config's path. A demo that is there already is left alone."""
    if (config := folder / "demo.yaml").exists():
        return config
    names = [f"studio/{index:02d}.wav" for index in range(_CLIP_COUNT)]
    names += [f"field/{index:02d}.flac" for index in range(_CLIP_COUNT)]
    writer = OutputWriter(folder, "corpus", on_conflict="replace" if force else "refuse")
    writer.validate([*names, "field/manifest.json"], remedy="Choose another --folder")
    random = np.random.default_rng(0)
    rows = []
    with writer:
        for index in range(_CLIP_COUNT):
            with writer.open(names[index], one_of_many=True) as file:
                sf.write(file, babble(random, random.uniform(1.5, 3), 22050, 200), 22050, format="WAV")
            audio = babble(random, random.uniform(1.5, 3), 24000, 120)
            if index == _CLIPPED_CLIP:
                audio = (3 * audio).clip(-1, 1)
            if index != _MISSING_CLIP:
                with writer.open(names[_CLIP_COUNT + index], one_of_many=True) as file:
                    sf.write(file, audio, 24000, format="FLAC")
            rows.append(json.dumps({"audio_filepath": f"{index:02d}.flac", "duration": round(len(audio) / 24000, 3)}))
        writer.write_bytes("field/manifest.json", ("\n".join(rows) + "\n").encode())
        writer.write_bytes(config.name, _CONFIG.encode())
    return config
