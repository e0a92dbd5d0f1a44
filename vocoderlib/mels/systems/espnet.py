"""ESPnet 2: the config.yaml of a training folder, and feats_stats.npz."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from vocoderlib.config.foreign_keys import ForeignKeys
from vocoderlib.config.presets import Tree
from vocoderlib.errors import DataError
from vocoderlib.mels.systems.statistics import find_statistics, read_statistics


def recognises(config: Tree) -> bool:
    return "feats_extract" in config or "feats_extract_conf" in config


def read_mel(config: Tree, path: Path, statistics: Path | None) -> Tree:
    if (model := config.get("tts")) in ("vits", "jets"):
        raise DataError(f"{path}: {model} makes its own audio, so no mel vocoder plugs into it.")
    top = ForeignKeys(config, path)
    top.choice("feats_extract", "fbank")
    features = top.section("feats_extract_conf", {})
    features.choice("window", "hann")
    features.choice("normalized", False)
    features.choice("onesided", True)
    base = features.choice("log_base", 10, None, 2)
    mel = {
        "convention": "espnet",
        "sample_rate": _hertz(features.take("fs", 16000)),
        "n_fft": features.take("n_fft", 1024),
        "hop": features.take("hop_length", 256),
        "window_length": features.take("win_length", None),
        "padding": "centered" if features.take("center", True) else "none",
        "bands": features.take("n_mels", 80),
        "fmin": features.take("fmin", 80) or 0,
        "fmax": features.take("fmax", 7600),
        "scale": "htk" if features.take("htk", False) else "slaney",
        "log": "log10" if base == 10 else "ln",
    }
    features.finish()

    scaling: Tree = {"mean": 0, "deviation": 1}
    if top.choice("normalize", "global_mvn", None):
        scaling |= _scaling(top.section("normalize_conf", {}), mel["bands"], path, statistics)
    if base == 2:
        scaling = {name: np.multiply(values, math.log(2)).tolist() for name, values in scaling.items()}
    return mel | scaling


def _hertz(rate: int | str) -> int:
    """ESPnet also takes rates such as 24k."""
    text = str(rate).lower()
    return round(1000 * float(text[:-1])) if text.endswith("k") else int(text)


def _scaling(settings: ForeignKeys, bands: int, path: Path, statistics: Path | None) -> Tree:
    file = find_statistics(statistics, [str(settings.take("stats_file", "feats_stats.npz"))], path)
    least_variance = float(settings.take("eps", 1e-20))
    is_used = {"mean": settings.take("norm_means", True), "deviation": settings.take("norm_vars", True)}
    settings.finish()

    def read(file: Path) -> tuple[ArrayLike, ArrayLike]:
        saved = np.load(file, allow_pickle=False)
        if isinstance(saved, np.ndarray):  # as Kaldi lays them out, with the count after the sums
            count, sums, squares = saved[0, -1], saved[0, :-1], saved[1, :-1]
        else:
            count, sums, squares = saved["count"], saved["sum"], saved["sum_square"]
        mean = sums / count
        return mean, np.sqrt(np.maximum(squares / count - mean * mean, least_variance))

    return {name: values for name, values in read_statistics(file, bands, read).items() if is_used[name]}
