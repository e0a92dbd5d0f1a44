"""Makes the speech detector's training material: band powers of labelled speech, of noise and of music.

    python tools/speech_detector/material.py FOLDER SILERO_ONNX

It needs the real speech in $VOCODER_TEST_DATA, and silero_vad_16k_sequence.onnx from silero-vad, which labels it.
It fetches the other sounds with `apt-get download`. It uses none of the voices that benchmarks/curation.py scores on.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import soundfile as sf
import soxr
from scipy import signal
from scipy.ndimage import maximum_filter1d

from vocoderlib.audio.spectrogram import FRAME_SECONDS, Spectrogram

# Debian 12's packages, and which of their files to take.
SPEECH = {"fillets-ng-data-cs": "*.ogg", "fillets-ng-data-nl": "*.ogg", "tuxpaint-stamps-default": "*_desc_*.ogg"}
NOISE = {
    "bucklespring-data": "*.wav",
    "colobot-common-sounds": "sounds/*.wav",
    "endless-sky-data": "*.wav",
    "lmms-common": "drums/*.ogg",
    "megaglest-data": "tilesets/*/sounds/*",
    "minetest-data": "*.ogg",
    "sonic-pi-samples": "*.flac",
    "widelands-data": "sound/[fhmsw]*/*.ogg",
}
MUSIC = {
    "asterisk-moh-opsound-wav": "*.wav",
    "colobot-common-sounds": "music/*.ogg",
    "drascula-music": "*.ogg",
    "extremetuxracer-data": "music/*.ogg",
    "fretsonfire-songs-sectoid": "*.ogg",
    "hyperrogue-music": "music/*.ogg",
    "lmms-common": "[is][nt]*/*.ogg",
    "singularity-music": "*.ogg",
    "supertux-data": "music/*/*.ogg",
    "wesnoth-1.16-music": "*.ogg",
    "widelands-data": "music/*.ogg",
}
RATE = 32000
SILERO_SECONDS = 0.032
SECONDS = 8
chance = np.random.default_rng(0)


def files_of(packages, folder):
    """A list of paths for each package."""
    lists = []
    for package, pattern in packages.items():
        if not (folder / package).exists():
            subprocess.run(["apt-get", "download", package], cwd=folder, check=True)
            subprocess.run(["dpkg-deb", "-x", next(folder.glob(f"{package}_*.deb")), folder / package], check=True)
        lists.append(sorted(path for path in (folder / package).rglob(pattern) if has_sound(path)))
    return lists


def has_sound(path):
    try:
        return sf.info(path).duration > 0.02
    except sf.LibsndfileError:  # a few are in formats that only their program reads
        return False


def pick(items):
    return items[chance.integers(len(items))]


def read(path, seconds=None):
    """Mono, and with `seconds` only a random stretch of that length."""
    with sf.SoundFile(path) as file:
        count = int(seconds * file.samplerate) if seconds else file.frames
        file.seek(chance.integers(max(file.frames - count, 0) + 1))
        return file.read(count, "float32", always_2d=True).mean(1), file.samplerate


def powers(audio, rate):
    return Spectrogram(rate).add(np.ascontiguousarray(audio, np.float32))


def reverberant(audio, rate):
    times = np.arange(int(0.5 * rate)) / rate
    response = chance.standard_normal(len(times)) * np.exp(-7 * times / chance.uniform(0.15, 0.6))
    response *= 10 ** (chance.uniform(-15, 0) / 20) / np.linalg.norm(response)
    response[0] = 1
    return signal.fftconvolve(audio, response.astype(np.float32))[: len(audio)]


def silero_probabilities(silero, audio, rate):
    """One for each `SILERO_SECONDS`."""
    audio = soxr.resample(audio / (abs(audio).max() + 1e-9) / 2, rate, 16000)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(audio, (64, 512)), 576)[::512]
    state = np.zeros((1, 1, 128), np.float32)
    return silero.run(None, {"input": frames.copy(), "h": state, "c": state})[0]


def labelled_speech(silero, path, versions):
    """Arrays of (frames, 2 * bands + 1): the speech's powers, its own background's, and whether it is speech."""
    audio, rate = read(path)
    if len(audio) < 0.3 * rate:
        return
    probabilities = silero_probabilities(silero, audio, rate)
    for version in range(versions):
        speed = chance.uniform(0.8, 1.3) if version else 1
        total = powers(reverberant(audio, rate) if version and chance.random() < 0.3 else audio, int(rate * speed))
        times = np.arange(len(total)) * speed * FRAME_SECONDS
        is_speech = np.interp(times, np.arange(len(probabilities)) * SILERO_SECONDS, probabilities) > 0.4
        if is_speech.sum() < 4:
            return
        is_near_speech = maximum_filter1d(is_speech, 9)
        background = np.median(total[~is_near_speech], axis=0) if (~is_near_speech).sum() > 8 else 0
        speech = (total - 1.2 * background).clip(0) * is_near_speech[:, None]
        energy = speech.sum(1)
        is_speech &= maximum_filter1d(energy, 5) > energy.max() / 10**3.5  # Silero holds on after the speech ends
        yield np.c_[speech, total - speech, is_speech].astype(np.float32)


def speech_files(folder):
    """Each with the number of versions to make of it."""
    voices = Path(os.environ["VOCODER_TEST_DATA"]) / "voices"
    rows = map(json.loads, (voices / "commonvoice/manifest.json").read_text().splitlines())
    files = [(voices / "commonvoice" / row["audio_filepath"], 4) for row in rows if int(row["speaker"][2:]) % 3]
    files += [(path, 2) for path in sorted((voices / "kathleen").rglob("*.flac"))]
    for paths in files_of(SPEECH, folder):
        files += [(path, 2) for path in paths[:: len(paths) // 500]]
    return files


def coloured_noise(count):
    frequencies = np.fft.rfftfreq(count, 1 / RATE) + 10 ** chance.uniform(-0.5, 2.5)
    shape = frequencies ** -pick([0, 0, 0.5, 0.5, 1, chance.uniform(-0.3, 1.2)])
    return np.fft.irfft(np.fft.rfft(chance.standard_normal(count)) * shape, count)


def partials(times, pitch):
    """A note, a hum or a struck object. `pitch` may vary with time."""
    phase = 2 * np.pi * np.cumsum(np.broadcast_to(pitch, times.shape)) / RATE
    count = chance.integers(1, 12)
    ratios = np.arange(1, count + 1) if chance.random() < 0.7 else chance.uniform(1, 6, count)
    slope = chance.uniform(0, 2)
    ratios = ratios[ratios * np.max(pitch) < RATE / 2]
    return sum((np.sin((ratio * phase).astype(np.float32)) / ratio**slope for ratio in ratios), np.zeros(len(times)))


def scattered(make_event, per_second):
    audio = np.zeros(SECONDS * RATE)
    loudness_spread = chance.uniform(0, 0.8)
    for start in chance.integers(0, len(audio), int(per_second * SECONDS) + 1):
        event = make_event()[: len(audio) - start]
        audio[start : start + len(event)] += event * chance.lognormal(0, loudness_spread)
    return audio


def clatter():
    decay = 10 ** chance.uniform(-2.7, -0.7)
    rings = chance.random() < 0.4
    colour = coloured_noise(2 * RATE)
    is_gated = chance.random() < 0.2
    is_boxy = chance.random() < 0.4

    def event():
        times = np.arange(int(RATE * min(5 * decay * chance.uniform(0.5, 1.5), 1))) / RATE
        body = partials(times, 10 ** chance.uniform(2.3, 3.7)) if rings else colour[chance.integers(RATE) :]
        burst = body[: len(times)] * np.exp(-times / (50 if is_gated else decay))
        if is_boxy and not rings:
            low = 10 ** chance.uniform(2, 3.7)
            band = signal.butter(1, [low, low * (1 + 10 ** chance.uniform(-1.5, 0.3))], "bandpass", fs=RATE)
            burst = signal.lfilter(*band, burst)
        return burst / (np.linalg.norm(burst) + 1e-9)

    return scattered(event, 10 ** chance.uniform(-0.2, 1.3))


def steady_noise():
    times = np.arange(SECONDS * RATE) / RATE
    kind = chance.random()
    if kind < 0.15:
        return partials(times, pick([50, 60, 100, 120, 10 ** chance.uniform(1.6, 3.5)]))
    if kind < 0.2:  # a siren
        sway = 1 + chance.uniform(0, 0.5) * np.sin(times * chance.uniform(0.5, 20))
        return partials(times, chance.uniform(200, 1500) * sway)
    swell = 1 + chance.uniform(0, 1) * (kind < 0.45) * np.sin(times * 10 ** chance.uniform(0, 1.7))
    return coloured_noise(len(times)) * swell


def tune():
    beat = chance.uniform(0.1, 0.8)
    times = np.arange(int(beat * RATE * pick([1, 1, 2, 3]))) / RATE
    envelope = np.exp(-times * pick([0, 2, 5, 10])) * np.minimum(times / pick([0.002, 0.002, 0.02, 0.1]), 1)
    if chance.random() < 0.2:
        envelope = np.hanning(len(times))
    vibrato = 1 + pick([0, 0, 0.01]) * np.sin(35 * times)
    root = chance.uniform(80, 400)
    voices = chance.integers(1, 4)
    chords = [
        envelope * sum(partials(times, root * 2 ** (note / 12) * vibrato) for note in chance.integers(0, 20, voices))
        for _ in range(6)
    ]
    audio = np.zeros(SECONDS * RATE + len(times))
    for start in range(0, SECONDS * RATE, int(beat * RATE)):
        audio[start : start + len(times)] += pick(chords)
    return audio


def recorded(paths):
    """A long sound as it is, or a few short ones again and again."""
    sounds = []
    for _ in range(chance.integers(1, 4)):
        audio, rate = read(pick(paths), 1.5 * SECONDS)
        sounds.append(soxr.resample(audio / (abs(audio).max() + 1e-9), rate * chance.uniform(0.8, 1.3), RATE, "LQ"))
        if len(sounds[-1]) > 3 * RATE:
            return np.resize(sounds[-1], SECONDS * RATE)
    return scattered(lambda: pick(sounds), 10 ** chance.uniform(-0.2, 0.9))


def stacked(makers):
    frames = int(SECONDS / FRAME_SECONDS) - 2
    return np.stack([powers(make(), RATE)[:frames] for make, count in makers for _ in range(count)])


def main():
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    silero = onnxruntime.InferenceSession(sys.argv[2], options)
    speech = [each for path, versions in speech_files(folder) for each in labelled_speech(silero, path, versions)]
    noises = files_of(NOISE, folder)
    music = files_of(MUSIC, folder)
    np.savez(
        folder / "material.npz",
        speech=np.concatenate(speech),
        lengths=[len(each) for each in speech],
        noise=stacked([(steady_noise, 1500), (clatter, 3000), (lambda: recorded(pick(noises)), 2500)]),
        music=stacked([(tune, 1200), (lambda: recorded(pick(music)), 2800)]),
    )


if __name__ == "__main__":
    main()
