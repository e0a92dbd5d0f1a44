"""Seeded ways to damage a clip. Each takes samples, their rate and a random generator, and gives a file.

They share no code with tools/speech_detector/, which makes the noises that the detector is trained on.
"""

import io
from typing import NamedTuple

import av
import numpy as np
import soundfile as sf
import soxr
from scipy import signal


class File(NamedTuple):
    suffix: str
    content: bytes


def lossless(audio, rate):
    peak = max(abs(audio).max() / 0.99, 1)
    sf.write(buffer := io.BytesIO(), audio / peak, rate, format="wav")
    return File("wav", buffer.getvalue())


def lossy(audio, rate, chance):
    """MP3, AAC or Opus at 32 to 96 kbit/s. The MP3 and the AAC do not say how late their audio starts."""
    suffix, form, codec = [("mp3", "mp3", "mp3"), ("aac", "adts", "aac"), ("opus", "ogg", "libopus")][
        chance.integers(3)
    ]
    new_rate = 48000 if suffix == "opus" else rate
    samples = soxr.resample(audio, rate, new_rate).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.sample_rate = new_rate
    with av.open(buffer := io.BytesIO(), "w", form, options={"write_xing": "0"} if form == "mp3" else {}) as container:
        stream = container.add_stream(codec, new_rate, layout="mono")
        stream.cctx.bit_rate = min(int(chance.choice([32, 48, 64, 96])) * 1000, 4 * rate)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return File(suffix, buffer.getvalue())


def _filtered(audio, rate, order, edges, kind):
    return signal.sosfilt(signal.butter(order, edges, kind, fs=rate, output="sos"), audio)


def steady(count, rate, chance):
    """White, pink or fan-like noise, or mains hum."""
    white = chance.standard_normal(count)
    times = np.arange(count) / rate
    kind = chance.integers(4)
    if kind == 1:
        return np.fft.irfft(np.fft.rfft(white) / np.sqrt(np.arange(count // 2 + 1) + 1), count)
    if kind == 2:
        return _filtered(white, rate, 2, chance.uniform(200, 1500), "low")
    if kind == 3:
        return 0.1 * white + sum(np.sin(2 * np.pi * 50 * number * times) / number for number in range(1, 12))
    return white


def clattering(count, rate, chance):
    """Knocks and clinks: pulses of noise through resonators."""
    noise = np.zeros(count)
    for start in chance.integers(0, count, max(2, int(count / rate * chance.uniform(1.5, 8)))):
        times = np.arange(count - start)[:rate] / rate
        pulse = chance.standard_normal(len(times)) * np.exp(-times / chance.uniform(0.004, 0.06))
        resonator = signal.iirpeak(chance.uniform(150, min(5000, 0.45 * rate)), chance.choice([0.7, 2, 30]), rate)
        knock = signal.lfilter(*resonator, pulse)
        noise[start : start + len(knock)] += knock / np.linalg.norm(knock) * chance.uniform(0.3, 1)
    return noise


def melody(count, rate, chance):
    """Plucked strings and an organ, over a drum."""
    music = 0.3 * clattering(count, rate, chance) * chance.integers(2)
    step = int(rate * chance.uniform(0.15, 0.6))
    for start in range(0, count, step):
        for note in chance.choice([0, 2, 4, 7, 9, 12, 16, 19], chance.integers(1, 4)):
            phases = np.arange(min(2 * step, count - start)) * 2 * np.pi * 165 * 2 ** (note / 12) / rate
            tone = sum(np.sin(number * phases) / number for number in (1, 2, 3, 4, 6))
            music[start : start + len(tone)] += 0.02 * tone * np.exp(-np.arange(len(tone)) / step * 2)
    return music


def recorded(paths):
    """A source of noise, like those above, that plays these files."""

    def play(count, rate, chance):
        parts = []
        while sum(map(len, parts)) < count:
            with sf.SoundFile(paths[chance.integers(len(paths))]) as file:
                wanted = int(count / rate * file.samplerate) + 100
                file.seek(chance.integers(max(file.frames - wanted, 0) + 1))
                parts.append(soxr.resample(file.read(wanted, always_2d=True).mean(1), file.samplerate, rate))
        return np.concatenate(parts)[:count]

    return play


def mixed(audio, noise, snr):
    noise = noise - noise.mean()
    return audio + noise * np.sqrt(np.mean(audio**2) / (np.mean(noise**2) + 1e-20) / 10 ** (snr / 10))


def in_noise(source, low, high):
    def damage(audio, rate, chance):
        return lossless(mixed(audio, source(len(audio), rate, chance), chance.uniform(low, high)), rate)

    return damage


def replaced_by(source):
    def damage(audio, rate, chance):
        sound = source(len(audio), rate, chance)
        return lossless(sound / (abs(sound).max() + 1e-9) * chance.uniform(0.05, 0.9), rate)

    return damage


def _clip(audio, chance):
    """From 1% to 10% of the samples."""
    level = np.quantile(abs(audio), 1 - 10 ** chance.uniform(-2, -1))
    return np.clip(audio / level, -1, 1)


def clipped_and_turned_down(audio, rate, chance):
    return lossless(_clip(audio, chance) * chance.uniform(0.1, 0.9), rate)


def clipped_and_resampled(audio, rate, chance):
    return lossless(soxr.resample(_clip(audio, chance) * 0.7, rate, rate * 11 // 12), rate * 11 // 12)


def clipped_and_encoded(audio, rate, chance):
    return lossy(_clip(audio, chance) * chance.choice([1, 0.5]), rate, chance)


def _band_limited(audio, rate, chance):
    narrow = int(rate * chance.choice([1 / 3, 1 / 2, 2 / 3])) if rate <= 24000 else chance.choice([8000, 16000, 22050])
    return soxr.resample(soxr.resample(audio, rate, narrow), narrow, rate)


def upsampled(audio, rate, chance):
    return lossless(_band_limited(audio, rate, chance), rate)


def cliff_with_noise_above(audio, rate, chance):
    narrow = _band_limited(audio, rate, chance)
    return lossless(mixed(narrow, chance.standard_normal(len(narrow)), chance.uniform(38, 55)), rate)


def cliff_and_encoded(audio, rate, chance):
    return lossy(_filtered(audio, rate, 12, min(rate, 32000) * chance.uniform(0.15, 0.25), "low"), rate, chance)


def at_another_gain(audio, rate, chance):
    return lossless(audio * chance.uniform(0.1, 0.9), rate)


def at_another_rate(audio, rate, chance):
    other = int(chance.choice([each for each in (8000, 16000, 22050, 44100) if each != rate]))
    return lossless(soxr.resample(audio, rate, other), other)


def padded(audio, rate, chance):
    return lossless(np.pad(audio, chance.integers(1, rate // 2, 2)), rate)
