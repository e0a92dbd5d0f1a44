"""The mels that are known by name. Each differs from MelSpec's defaults as listed."""

from typing import Any

from vocoderlib.config.base import suggestion

Fields = dict[str, Any]

# Those of vocoders, whose recipes are used at any rate.
_OF_VOCODERS: dict[str, Fields] = {
    "hifigan": {"fmax": 8000, "epsilon": 1e-9},
    "nemo": {"fmax": 8000, "window": "symmetric", "padding": "zeros"},
    "nemo-log1p": {"window": "symmetric", "padding": "zeros", "area_normalized": False, "log": "log1p"},
    "vocos": {"bands": 100, "padding": "centered", "scale": "htk", "area_normalized": False, "floor": 1e-7},
    "speecht5": {"fmin": 80, "fmax": 7600, "padding": "centered", "log": "log10", "floor": 1e-10},
}
_HIFIGAN = _OF_VOCODERS["hifigan"]
_LONG_FRAMES = {"n_fft": 2048, "window_length": 1200, "hop": 300}
_COSYVOICE = {"sample_rate": 24000, "n_fft": 1920, "hop": 480}
_DECIBELS_OF_POWER = {"spectrum": "power", "floor": 1e-10, "top_db": 80}

# Those of TTS systems, each with the rate that it is usually at.
_OF_SYSTEMS: dict[str, Fields] = {
    "tacotron2": {"sample_rate": 22050, "fmax": 8000, "padding": "centered"},
    "parallel-wavegan": {"sample_rate": 22050, **_OF_VOCODERS["speecht5"]},
    "espnet": {"sample_rate": 22050, **_OF_VOCODERS["speecht5"], "power_floor": 1e-10},
    "coqui": {
        "sample_rate": 22050, "padding": "centered", "log": "db", "floor": 1e-8,
        "mean": -30, "deviation": 12.5, "clip": (-4, 4),
    },
    "matcha": {"sample_rate": 22050, **_HIFIGAN, "mean": -5.536622, "deviation": 2.116101},
    "cosyvoice": {"sample_rate": 22050, **_HIFIGAN},
    "cosyvoice2": _COSYVOICE | _HIFIGAN,
    "cosyvoice3": _COSYVOICE | _HIFIGAN | {"fmax": None},
    "f5-tts": {"sample_rate": 24000, **_OF_VOCODERS["vocos"], "floor": 1e-5},
    "styletts2": {
        "sample_rate": 24000, **_LONG_FRAMES, "padding": "centered", "spectrum": "power", "scale": "htk",
        "area_normalized": False, "filter_rate": 16000, "log_offset": 1e-5, "mean": -4, "deviation": 4,
    },
    "diffsinger": {"sample_rate": 44100, "n_fft": 2048, "hop": 512, "bands": 128, "fmin": 40, "fmax": 16000},
    "whisper": {
        "sample_rate": 16000, "n_fft": 400, "hop": 160, "padding": "centered", **_DECIBELS_OF_POWER,
        "log": "log10", "mean": -4, "deviation": 4,
    },
    "librosa": {
        "sample_rate": 22050, "n_fft": 2048, "hop": 512, "bands": 128, "padding": "centered-zeros",
        **_DECIBELS_OF_POWER, "log": "db",
    },
}  # fmt: skip

CONVENTIONS = _OF_VOCODERS | _OF_SYSTEMS


def usual_rate(name: object) -> int | None:
    """None for a vocoder's convention, and for what is no convention."""
    return _OF_SYSTEMS[name]["sample_rate"] if isinstance(name, str) and name in _OF_SYSTEMS else None


def convention(name: object, sample_rate: int) -> Fields:
    """A named convention at a rate."""
    if not isinstance(name, str) or name not in CONVENTIONS:
        raise ValueError(f"unknown mel convention '{name}': {suggestion(name, list(CONVENTIONS))}")
    spec = CONVENTIONS[name] | {"sample_rate": sample_rate}
    if name in _OF_VOCODERS and sample_rate > 32000:
        spec |= {"n_fft": 2048, "hop": 512}
    if name in _OF_VOCODERS and sample_rate > 22050:
        spec["fmax"] = None
    if name in ("espnet", "parallel-wavegan") and sample_rate == 24000:  # as in their recipes at this rate
        spec |= _LONG_FRAMES
    if (spec.get("fmax") or 0) > sample_rate / 2:
        spec["fmax"] = None
    return spec
