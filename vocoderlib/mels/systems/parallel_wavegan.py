"""ParallelWaveGAN: the config.yml of a training folder, and stats.h5 or stats.npy."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from vocoderlib.config.foreign_keys import ForeignKeys
from vocoderlib.config.presets import Tree
from vocoderlib.errors import ConfigError, missing_extra
from vocoderlib.mels.systems.statistics import find_statistics, read_statistics

# Its one flat config also holds the networks, the training, and the command line. The gain is applied to the target
# audio alone, after the mel is computed.
_HARMLESS = (
    r"(generator|discriminator|trim|lambda|batch|train|dev|num)_\w+|\w+_(loss|loss_params|interval_steps)",
    "global_gain_scale|format|pin_memory|remove_short_samples|allow_cache|pqmf_params",
    "version|config|outdir|resume|pretrain|verbose|rank|distributed|world_size",
)


def recognises(config: Tree) -> bool:
    return {"sampling_rate", "fft_size", "hop_size"} <= config.keys()


def read_mel(config: Tree, path: Path, statistics: Path | None) -> Tree:
    keys = ForeignKeys(config, path)
    rate, bands = keys.take("sampling_rate"), keys.take("num_mels")
    keys.choice("sampling_rate_for_feats", rate)
    keys.choice("window", "hann")
    for signal in ("use_f0", "use_f0_and_excitation", "use_global_condition"):
        keys.choice(signal, False)
    keys.take("use_local_condition", None)
    mel = {
        "convention": "parallel-wavegan",
        "sample_rate": rate,
        "n_fft": keys.take("fft_size"),
        "hop": keys.take("hop_size"),
        "window_length": keys.take("win_length", None),
        "bands": bands,
        "fmin": keys.take("fmin", None) or 0,
        "fmax": keys.take("fmax", None),
        "log": "log10" if keys.choice("log_base", 10, None) else "ln",
    }
    keys.finish(*_HARMLESS)
    names = ["stats.npy", "stats.h5"] if config.get("format") == "npy" else ["stats.h5", "stats.npy"]
    return mel | read_statistics(find_statistics(statistics, names, path, parents=1), bands, _mean_and_scale)


def _mean_and_scale(path: Path) -> tuple[ArrayLike, ArrayLike]:
    if path.suffix.lower() == ".npy":
        mean, scale = np.load(path, allow_pickle=False)
        return mean, scale
    try:
        import h5py
    except ImportError:
        raise ConfigError(missing_extra(f"Reading {path}", "hdf5")) from None
    with h5py.File(path) as file:
        return file["mean"][:4096], file["scale"][:4096]
