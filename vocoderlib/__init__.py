"""Train vocoders and audio codecs. The names below import on first use, so that the command starts at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vocoderlib.config.generators.base import GeneratorSettings, register_generator
    from vocoderlib.config.losses import register_loss
    from vocoderlib.config.plugins import register_callback, register_logger
    from vocoderlib.config.presets import register_preset
    from vocoderlib.data.batch import Batch
    from vocoderlib.data.loader import training_batches
    from vocoderlib.errors import VocoderError
    from vocoderlib.inference.model import load
    from vocoderlib.launch.configure import load_config
    from vocoderlib.models.generator import Generator, Output, StreamState
    from vocoderlib.reports.frames import clips, metrics

__all__ = [
    "Batch",
    "Generator",
    "GeneratorSettings",
    "Output",
    "StreamState",
    "VocoderError",
    "clips",
    "load",
    "load_config",
    "metrics",
    "register_callback",
    "register_generator",
    "register_logger",
    "register_loss",
    "register_preset",
    "training_batches",
]
_HOMES = {
    "Batch": "data.batch",
    "Generator": "models.generator",
    "GeneratorSettings": "config.generators",
    "Output": "models.generator",
    "StreamState": "models.generator",
    "VocoderError": "errors",
    "clips": "reports.frames",
    "load": "inference.model",
    "load_config": "launch.configure",
    "metrics": "reports.frames",
    "register_callback": "config.plugins",
    "register_generator": "config.generators",
    "register_logger": "config.plugins",
    "register_loss": "config.losses",
    "register_preset": "config.generators",
    "training_batches": "data.loader",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vocoderlib' has no attribute '{name}'")
    return getattr(import_module(f"vocoderlib.{_HOMES[name]}"), name)
