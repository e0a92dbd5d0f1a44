"""Trained vocoders on input that is unlike their training data: quiet, blurred, rough, high, low and narrow-band."""

import argparse

import numpy as np
import soundfile as sf
import soxr
from material import real_speech
from scipy.ndimage import convolve1d
from scipy.signal import stft

import vocoderlib
from vocoderlib.evaluation.metrics import Pair
from vocoderlib.evaluation.mos import distill_mos
from vocoderlib.utils.text import table_text

EMPTY_FROM_HZ = 5000  # in a recording that was made at 8 kHz


def read(path, rate):
    audio, own_rate = sf.read(path, dtype="float32")
    audio = soxr.resample(audio, own_rate, rate)
    return 0.9 * audio / abs(audio).max()


def smoothed(mel):
    """As from an acoustic model that was trained on the mean error."""
    for axis in (0, 1):
        mel = convolve1d(mel, [0.25, 0.5, 0.25], axis)
    return mel


def roughened(mel):
    """As from a model that samples. The noise has a deviation of 1.7 dB."""
    return mel + np.random.default_rng(0).normal(0, 0.2, mel.shape).astype(np.float32)


CONDITIONS = {
    "as recorded": {},
    "30 dB down": {"gain": 10 ** (-30 / 20)},
    "smoothed mel": {"change": smoothed},
    "roughened mel": {"change": roughened},
    "7 semitones up": {"speed": 1.5},
    "5 semitones down": {"speed": 0.75},
}


def pesq_and_mos(model, clip, gain=1.0, speed=1.0, change=lambda mel: mel):
    real = soxr.resample(clip, speed, 1)
    fake = model(change(model.mel(real * gain)))[: len(real)] / gain
    pair = Pair(real[: len(fake)], fake, model.sample_rate)
    return pair.score("pesq"), pair.score("mos")


def loudest_burst(model, clip):
    """The level of the empty band in its loudest frame, in dB against the clip's mean over all bands."""
    hertz, _, spectra = stft(model.reconstruct(clip), model.sample_rate, nperseg=512, boundary=None, padded=False)
    power = abs(spectra) ** 2
    return 10 * np.log10(power[hertz > EMPTY_FROM_HZ].sum(0).max() / power.sum(0).mean())


def column(model, paths, narrow_paths):
    clips = [read(path, model.sample_rate) for path in paths]
    cells = []
    for condition in CONDITIONS.values():
        pesq, mos = np.nanmean([pesq_and_mos(model, clip, **condition) for clip in clips], 0)
        cells.append(f"{pesq:.2f}, {mos:.2f}")
    burst = max(loudest_burst(model, read(path, model.sample_rate)) for path in narrow_paths)
    return [*cells, f"{burst:.0f} dB"]


def recordings_column(paths, rate=24000):
    """A changed pitch lowers the predicted MOS of the recordings themselves."""
    clips = [read(path, rate) for path in paths]
    speeds = [condition.get("speed", 1) for condition in CONDITIONS.values()]
    scores = {
        speed: np.mean([distill_mos(soxr.resample(clip, speed, 1), rate) for clip in clips]) for speed in set(speeds)
    }
    return ["recordings' MOS", *(f"{scores[speed]:.2f}" for speed in speeds), ""]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="with a mel of natural logarithms")
    names = parser.parse_args().models
    paths = sorted(real_speech().glob("libritts/reference/*.flac"))
    narrow_paths = sorted(real_speech().glob("fsdd/*/*.wav"))[::10]
    columns = [[name, *column(vocoderlib.load(name), paths, narrow_paths)] for name in names]
    columns.append(recordings_column(paths))
    titles = ["PESQ, MOS", *CONDITIONS, "loudest burst above 8 kHz recordings"]
    header, *rows = zip(titles, *columns, strict=True)
    print(table_text([dict(zip(header, row, strict=True)) for row in rows]))


if __name__ == "__main__":
    main()
