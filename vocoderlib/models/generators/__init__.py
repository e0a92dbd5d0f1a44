"""Generators, one file for each kind. Every file here is imported, and registers what it has."""

import pkgutil
from importlib import import_module

for _file in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_file.name}")
