"""Generators, presets, losses, and Lightning callbacks and loggers, by the names that they were registered under.

A config only picks among these names. What is imported is decided by the packages that are installed, and by the
user's own program.
"""

import inspect
import logging
import runpy
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from vocoderlib.config.base import suggestion
from vocoderlib.errors import ConfigError

if TYPE_CHECKING:
    from vocoderlib.config.generators.base import GeneratorSettings

log = logging.getLogger(__name__)
ENTRY_POINT_GROUP = "vocoderlib.plugins"
Maker = Callable[..., Any]
SomeMaker = TypeVar("SomeMaker", bound=Maker)


class Registry[Entry]:
    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._entries: dict[str, Entry] = {}
        self._origins: dict[str, str] = {}

    def add(self, name: str, entry: Entry, module: str) -> None:
        """`module` is the one that registers it. vocoderlib's own names cannot be taken over."""
        if _is_ours(self._origins.get(name, "")) and not _is_ours(module):
            raise ConfigError(f"'{name}' is the name of a built-in {self._noun}. Register yours under another.")
        self._entries[name] = entry
        self._origins[name] = module

    def origin(self, name: str) -> str | None:
        """The user's module that registered a name. None for a built-in."""
        module = self._origins.get(name)
        return None if module is None or _is_ours(module) else module

    def entries(self) -> dict[str, Entry]:
        load_plugins()
        return self._entries

    def get(self, name: str) -> Entry:
        if name not in self.entries():
            raise ConfigError(self.complaint(name))
        return self._entries[name]

    def complaint(self, name: str) -> str:
        """What to tell a user who gave a name that nothing has."""
        known = list(self.entries())
        hint = f" ({suggestion(name, known)})" if known else ""
        return (
            f"No {self._noun} is registered as '{name}'{hint}. Install the plug-in that has it, "
            "or work from a Python program that imports it."
        )

    def decorator(self, name: str) -> Callable[[SomeMaker], SomeMaker]:
        module = registering_module()

        def register(maker: Any) -> Any:
            self.add(name, maker, module)
            return maker

        return register


def _is_ours(module: str) -> bool:
    return module.startswith("vocoderlib.")


def registering_module() -> str:
    """The module whose top level is running. A class's own module would not do: it may be a library's."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")) if frame else "__main__"


GENERATOR_SETTINGS: "Registry[type[GeneratorSettings]]" = Registry("generator kind")
CUSTOM_GENERATORS = Registry[Maker]("generator")
LOSSES = Registry[Maker]("loss")
CALLBACKS = Registry[Maker]("callback")
LOGGERS = Registry[Maker]("logger")


def register_callback(name: str) -> Callable[[SomeMaker], SomeMaker]:
    """Decorate a Lightning callback. It is built as `Callback(**options)` from `training.callbacks`."""
    return CALLBACKS.decorator(name)


def register_logger(name: str) -> Callable[[SomeMaker], SomeMaker]:
    """Decorate a Lightning logger. It is built as `Logger(**options)` from `logging.loggers`."""
    return LOGGERS.decorator(name)


def check_options(maker: Maker, options: Mapping[str, object], setting: str, leading: int = 0) -> None:
    """Refuse options that `maker` does not take after its `leading` arguments, or that leave out one that it needs.

    It is not built for this, as that may open files or connections.
    """
    try:
        inspect.signature(maker).bind(*[None] * leading, **options)
    except TypeError as error:
        raise ConfigError(f"The options of `{setting}` do not fit it: {error}.") from None


_loading = False


def load_plugins() -> None:
    """Import every installed plug-in, once. Each registers what it has."""
    global _loading
    if _loading:  # a plug-in may look a name up as it is imported
        return
    _loading = True
    try:
        _import_entry_points()
    finally:
        _loading = False


@cache
def _import_entry_points() -> None:
    from importlib.metadata import entry_points

    import_module("vocoderlib.config.generators")  # the built-ins come first, so that none is taken over
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
        except Exception as error:  # one broken package must not stop the runs that do not use it
            log.warning(
                "The plug-in '%s' (%s) failed to load: %s: %s. Mend it, or uninstall it.",
                entry_point.name,
                entry_point.value,
                type(error).__name__,
                error,
            )


@dataclass(frozen=True)
class Origins:
    """The user's modules that a child process must import to have the same names registered."""

    search_path: list[str]
    modules: list[str]
    script: str | None
    """The program's own file, if something is defined there."""

    def load(self) -> None:
        sys.path[:] = self.search_path
        for module in self.modules:
            import_module(module)
        if self.script:
            runpy.run_path(self.script, run_name="__trainer__")


def origins_of(used: Iterable[tuple[Registry[Any], str]]) -> Origins | None:
    """For the names that a config uses. None where all are vocoderlib's own."""
    modules: list[str] = []
    script = None
    for registry, name in used:
        module = registry.origin(name)
        if module is None:
            continue
        file = getattr(sys.modules.get(module), "__file__", None)
        if not file:
            raise ConfigError(f"Training runs in another process, so register '{name}' in a file and import that.")
        if module == "__main__":
            script = file
        else:
            modules.append(module)
    return Origins(list(sys.path), modules, script) if modules or script else None


def import_generator_files() -> None:
    """A generator's file may hold its settings and presets too. Those files import torch, so they are asked last."""
    import_module("vocoderlib.models.generators")
