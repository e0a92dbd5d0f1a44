"""The recall and the false matches of the search for held-out audio, and how its time grows with the trained audio."""

import argparse
import io
import time
from pathlib import Path

import numpy as np
import soundfile as sf
import soxr

from vocoderlib.audio.decode import read_audio
from vocoderlib.audio.frame_hashes import HOP_SECONDS, hash_frames, hash_query
from vocoderlib.audio.hash_search import find_matches

RATE = 24000
CORPORA = {
    "studio speech": "voices/kathleen/**/*.flac",
    "home speech": "voices/commonvoice/**/*.mp3",
    "singing": "singing/train/*.flac",
    "music": "music/train/*",
    "single digits": "fsdd/*/*.wav",
}
MAX_CLIP_COUNT = 300
EXCERPT_COUNT = 40


def hash_audio(function, audio):
    return function(lambda start, count: audio[start : start + count], len(audio), RATE)


def encode_as_opus(audio, rng):
    """At about 24 kbit/s."""
    sf.write(file := io.BytesIO(), 0.7 * audio, RATE, "OPUS", format="OGG", compression_level=0.93)
    return sf.read(io.BytesIO(file.getvalue()), dtype="float32")[0]


DISTORTIONS = {
    "gain and rate": lambda audio, rng: soxr.resample(soxr.resample(audio / 3, RATE, 16000), 16000, RATE),
    "opus": encode_as_opus,
    "noise at 20 dB": lambda audio, rng: audio + np.float32(0.1 * audio.std() * rng.standard_normal(len(audio))),
}


def cut_excerpt(audio, seconds, rng):
    """Return an excerpt that includes the peak, so that it is not all silence."""
    count = min(seconds * RATE, len(audio) - 100)
    start = np.clip(np.abs(audio).argmax() - rng.integers(count), 37, len(audio) - count)
    return audio[start : start + count].copy()


def measure_recall(name, clips, rng):
    began = time.perf_counter()
    targets = [hash_audio(hash_frames, audio) for audio in clips]
    speed = sum(map(len, clips)) / RATE / (time.perf_counter() - began)
    queries = [hash_audio(hash_query, audio) for audio in clips]
    false_count = len({query for query, target, *_ in find_matches(queries, targets) if query != target})
    print(f"{name}: hashed at {speed:.0f}x; {false_count} of {len(clips)} clips match another")
    for label, distort in DISTORTIONS.items():
        distorted = [distort(audio, rng) for audio in clips[:EXCERPT_COUNT]]
        for seconds in (1, 3):
            excerpts = [hash_audio(hash_query, cut_excerpt(audio, seconds, rng)) for audio in distorted]
            matched = {query for query, target, *_ in find_matches(excerpts, targets) if query == target}
            print(f"  {label}, {seconds} s: {len(matched) / len(excerpts):.0%}")
    return queries, targets


def measure_scaling(queries, targets, rng):
    """The trained side is real hashes in random order, so that it has their distribution and matches nothing."""
    pool, frame_count = np.concatenate(targets), round(6 / HOP_SECONDS)
    for hours in (10, 100, 1000):
        trained = list(rng.choice(pool, (hours * 600, frame_count)))
        began = time.perf_counter()
        match_count = len(list(find_matches(queries, trained)))
        print(f"{len(queries)} clips in {hours} h: {time.perf_counter() - began:.1f} s, {match_count} matches")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of real audio")
    data, rng, results = parser.parse_args().data, np.random.default_rng(0), {}
    for name, pattern in CORPORA.items():
        clips = [read_audio({"path": str(path)}, RATE) for path in sorted(data.glob(pattern))[:MAX_CLIP_COUNT]]
        results[name] = measure_recall(name, clips, rng)
    measure_scaling(results["studio speech"][0], results["home speech"][1], rng)


if __name__ == "__main__":
    main()
