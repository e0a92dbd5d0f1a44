"""Batches, `check` and `prepare`, against NeMo, Lhotse and bare decoding on the same files."""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from statistics import median

SEGMENT, BATCH, RATE = 8192, 16, 22050


def into_the_page_cache(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        path.read_bytes()


def seconds_to_write(store):
    began = time.perf_counter()
    with tempfile.TemporaryFile(dir=store) as file:
        for _ in range(sum(path.stat().st_size for path in store.rglob("*.pcm")) >> 20):
            file.write(bytes(2**20))
        os.fsync(file.fileno())
    return time.perf_counter() - began


def segments_a_cpu_second(batches, count, folder):
    next(batches)
    into_the_page_cache(folder)
    began = time.process_time()
    return BATCH * sum(1 for _ in islice(batches, count)) / (time.process_time() - began)


def our_batches(manifest):
    import vocoderlib

    workdir = manifest.parent.with_suffix(".run")
    return segments_a_cpu_second(vocoderlib.training_batches(workdir, BATCH, SEGMENT), 50_000, workdir)


def nemo_batches(manifest):
    from nemo.collections.tts.data.vocoder_dataset import VocoderDataset
    from torch.utils.data import DataLoader

    meta = {"speech": {"manifest_path": manifest, "audio_dir": manifest.parent}}
    dataset = VocoderDataset(meta, RATE, n_samples=SEGMENT, weighted_sampling_steps_per_epoch=1000)
    return segments_a_cpu_second(
        iter(DataLoader(dataset, BATCH, sampler=dataset.get_sampler(BATCH, 1), collate_fn=dataset.collate_fn)),
        300,
        manifest.parent,
    )


def lhotse_batches(manifest):
    import random

    import lhotse
    import numpy as np

    paths = sorted(manifest.parent.glob("*/*"))[:1500]
    cuts = [lhotse.Recording.from_file(path).to_cut() for path in paths]
    cuts = [cut if cut.sampling_rate == RATE else cut.resample(RATE) for cut in cuts]

    def segment(cut):
        return cut.truncate(offset=random.uniform(0, cut.duration - 0.4), duration=SEGMENT / RATE).load_audio()[
            0, : SEGMENT - 2
        ]

    return segments_a_cpu_second(
        iter(lambda: [np.stack([segment(cut) for cut in random.choices(cuts, k=BATCH)])], None), 300, manifest.parent
    )


def lhotse_check(manifest):
    import lhotse

    recordings = lhotse.RecordingSet.from_dir(manifest.parent, f"*.{manifest.parent.name}")
    lhotse.validate(recordings, read_data=True)
    return len(recordings)


def _decode(path):
    import soundfile as sf
    import soxr

    audio, rate = sf.read(path, dtype="float32")
    return len(audio if rate == RATE else soxr.resample(audio, rate, RATE))


def bare_decoding(manifest):
    from multiprocessing import Pool

    with Pool() as pool:
        return sum(pool.imap_unordered(_decode, sorted(manifest.parent.glob("*/*")), 32))


def compare(folder, peers, repeats):
    from material import VOCODER, make_corpus, one_prefect_server, timed, write_config

    def job(python, name, manifest):
        seconds, result = timed(python, __file__, "--job", name, manifest)
        return seconds, json.loads(result.stdout.splitlines()[-1])

    with one_prefect_server() as environment:
        few = write_config(folder / "few.yaml", make_corpus(folder / "eight", 8, 6, RATE, "wav"))
        for suffix, rate in (("wav", RATE), ("flac", 48000)):
            manifest = make_corpus(folder / suffix, 6100, 6, rate, suffix)
            config, rounds = write_config(folder / f"{suffix}.run.yaml", manifest), []
            for _ in range(repeats):
                for name in (f"{suffix}.run", "few"):
                    shutil.rmtree(folder / name, ignore_errors=True)
                into_the_page_cache(manifest.parent)
                start_up = timed(VOCODER, "prepare", few, env=environment)[0]
                rounds.append(
                    [
                        timed(VOCODER, "check", manifest.parent)[0],
                        job(peers, "lhotse_check", manifest)[0],
                        timed(VOCODER, "prepare", config, env=environment)[0] - start_up,
                        job(sys.executable, "bare_decoding", manifest)[0],
                    ]
                )
            check, lhotse, prepare, bare = map(median, zip(*rounds, strict=True))
            print(f"{suffix}, 10 h: check {check:.1f} s, Lhotse {lhotse:.1f} s: {lhotse / check:.1f}x")
            print(f"{suffix}, 10 h: prepare {prepare:.1f} s, bare decoding {bare:.1f} s: {prepare / bare:.2f}x as long")
            scoring = timed(VOCODER, "check", manifest.parent, "--quality", "--json")
            audio_seconds = json.loads(scoring[1].stdout)["seconds"]
            print(f"{suffix}, 10 h: check --quality at {audio_seconds / scoring[0]:.0f}x real time")
            writing = seconds_to_write(folder / f"{suffix}.run/store")
            print(f"{suffix}, 10 h: writing as many bytes as the store holds {writing:.1f} s")
            ours, *theirs = (
                job(peers, name, manifest)[1] for name in ("our_batches", "nemo_batches", "lhotse_batches")
            )
            print(
                f"{suffix}: segments a CPU-second {ours:,.0f}, "
                f"NeMo {theirs[0]:,.0f}, Lhotse {theirs[1]:,.0f}: {ours / max(theirs):.0f}x",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="the Python of the peers' environment")
    parser.add_argument("--folder", type=Path, help="keep the corpora (5 GB) here")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        return print(globals()[options.job[0]](Path(options.job[1])))
    with tempfile.TemporaryDirectory() as scratch:
        return compare(options.folder or Path(scratch), options.peers, options.repeats)


if __name__ == "__main__":
    main()
