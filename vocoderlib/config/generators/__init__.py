"""The settings and presets of the built-in generators. Every file here is imported, and registers what it has.

They stand apart from the networks in models/generators/ so that reading a config does not import torch.
"""

import pkgutil
from importlib import import_module

from vocoderlib.config.generators.base import GeneratorSettings, register_generator
from vocoderlib.config.presets import register_preset

__all__ = ["GeneratorSettings", "register_generator", "register_preset"]

for _file in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_file.name}")
