"""Coqui TTS: the `audio` section of a config.json, and scale_stats.npy."""

import pickletools
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from vocoderlib.config.foreign_keys import ForeignKeys
from vocoderlib.config.presets import Tree
from vocoderlib.errors import DataError
from vocoderlib.mels.systems.statistics import find_statistics, read_statistics

_WITHOUT_VOCODER = ("vits", "xtts", "bark", "tortoise", "delightful_tts", "freevc", "openvoice")
# Of loading, linear spectrograms, Griffin-Lim and pitch. A clip's level is no part of its mel's definition.
_HARMLESS = (
    "resample|do_trim_silence|trim_db|do_sound_norm|do_rms_norm|db_level|power|griffin_lim_iters|do_amp_to_db_linear",
    "pitch_fm(in|ax)|num_freq|verbose",
)


def recognises(config: Tree) -> bool:
    return isinstance(config.get("audio"), dict)


def peak_of(config: Tree) -> float | None:
    """To which each clip is scaled before its mel is computed."""
    return 0.95 if config["audio"].get("do_sound_norm") else None


def read_mel(config: Tree, path: Path, statistics: Path | None) -> Tree:
    if (model := str(config.get("model")).lower()) in _WITHOUT_VOCODER:
        raise DataError(f"{path}: {model} makes its own audio from latents, so no mel vocoder plugs into it.")
    audio = ForeignKeys(config["audio"], path, "audio")
    rate, bands = audio.take("sample_rate", 22050), audio.take("num_mels", 80)
    hop, window = audio.take("hop_length", 256), audio.take("win_length", 1024)
    length_ms, shift_ms = audio.take("frame_length_ms", None), audio.take("frame_shift_ms", None)
    if hop is None:
        window = int(length_ms / 1000 * rate)
        hop = int(window / (length_ms / shift_ms))
    audio.choice("do_amp_to_db_mel", True)
    mel = {
        "convention": "coqui",
        "sample_rate": rate,
        "preemphasis": audio.take("preemphasis", 0) or 0,
        "n_fft": audio.take("fft_size", 1024),
        "hop": hop,
        "window_length": window,
        "padding": "centered"
        if audio.choice("stft_pad_mode", "reflect", "constant") == "reflect"
        else "centered-zeros",
        "bands": bands,
        "fmin": audio.take("mel_fmin", 0) or 0,
        "fmax": audio.take("mel_fmax", None),
    }

    log = "ln" if audio.choice("log_func", "np.log10", "np.log") == "np.log" else "log10"
    gain = audio.take("spec_gain", 20)
    if not isinstance(gain, int | float) or gain <= 0:
        raise audio.refusal("spec_gain", gain, "it must be a number above 0")
    if log == "log10" and gain == 20:
        log, gain = "db", 1
    scaling = _scaling(audio, bands, path, statistics)
    audio.finish(*_HARMLESS)
    # Coqui scales the logarithm by its gain before all else.
    return (
        mel | scaling | {"log": log} | {name: np.divide(scaling[name], gain).tolist() for name in ("mean", "deviation")}
    )


def _scaling(audio: ForeignKeys, bands: int, path: Path, statistics: Path | None) -> Tree:
    reference, lowest = audio.take("ref_level_db", 20), audio.take("min_level_db", -100)
    limit, is_symmetric, clips = (
        audio.take("max_norm", 4),
        audio.take("symmetric_norm", True),
        audio.take("clip_norm", True),
    )
    named = audio.take("stats_path", None)
    if not audio.take("signal_norm", True):
        return {"mean": 0, "deviation": 1, "clip": None}
    if named or statistics:
        file = find_statistics(statistics, [str(named)], path)
        return read_statistics(file, bands, partial(_arrays_in_pickle, bands=bands)) | {"clip": None}
    # The range from `lowest` to 0 dB, below the reference, is laid on the range of the output.
    if is_symmetric:
        return {
            "mean": reference + lowest / 2,
            "deviation": -lowest / 2 / limit,
            "clip": (-limit, limit) if clips else None,
        }
    return {"mean": reference + lowest, "deviation": -lowest / limit, "clip": (0, limit) if clips else None}


def _arrays_in_pickle(path: Path, bands: int) -> tuple[ArrayLike, ArrayLike]:
    """The file is a pickled dict. Its opcodes are listed and never run: an array's bytes come next after its key."""
    arrays = {}
    key = None
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        for _, argument, _ in pickletools.genops(file):
            if argument in ("mel_mean", "mel_std") and argument not in arrays:
                key = argument
            elif key and isinstance(argument, bytes | bytearray) and len(argument) > 1:
                arrays[key] = np.frombuffer(argument, "<f8" if len(argument) == 8 * bands else "<f4")
                key = None
    return arrays["mel_mean"], arrays["mel_std"]
