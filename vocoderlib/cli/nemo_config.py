"""NeMo's YAML file and Hydra overrides. Both are read as data: no `_target_` is imported."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from vocoderlib.config.loading import apply_overrides, plain, read_yaml
from vocoderlib.config.presets import Tree
from vocoderlib.errors import ConfigError

_REFERENCE = re.compile(r"\$\{([\w.]+)\}")
_UNSET = "???"  # Hydra's mark for a value that the command line must give
# References may run in a circle, or grow without end.
_MAX_DEPTH = 10
_MAX_CHARACTERS = 4096


@dataclass(frozen=True)
class NemoConfig:
    tree: Tree
    override_keys: list[str]
    """The dotted key of each value on the command line."""
    read_keys: set[str] = field(default_factory=set)
    """The keys that have been looked up, directly or through a reference."""

    @classmethod
    def from_arguments(cls, arguments: Sequence[str]) -> Self:
        """At most one YAML file, and any number of overrides."""
        files = [argument for argument in arguments if "=" not in argument]
        overrides = [_as_our_override(argument) for argument in arguments if "=" in argument]
        tree = plain(read_yaml(Path(files[0]))) if files else {}
        if len(files) > 1:
            raise ConfigError(f"{files[1]} is neither the one YAML file nor an override such as batch_size=16.")
        tree = {key: value for key, value in tree.items() if value != _UNSET}
        return cls(apply_overrides(tree, overrides), list(_iterate_keys(apply_overrides({}, overrides))))

    def get(self, *places: str, depth: int = 0) -> Any:
        """The value at the first of these dotted places that has one, or None."""
        if depth >= _MAX_DEPTH:
            return None
        for place in places:
            value = self.resolve(self._at(place), depth)
            if value not in (None, _UNSET):
                return value
        return None

    def resolve(self, value: Any, depth: int = 0) -> Any:
        """Follow ${references}. One that is the whole value keeps the type of what it refers to."""
        if not isinstance(value, str):
            return value
        if whole := _REFERENCE.fullmatch(value):
            return self.get(whole[1], depth=depth + 1)

        def referred_text(reference: re.Match[str]) -> str:
            return str(self.get(reference[1], depth=depth + 1) or reference[0])

        return _REFERENCE.sub(referred_text, value)[:_MAX_CHARACTERS]

    def _at(self, place: str) -> Any:
        self.read_keys.add(place)
        node: Any = self.tree
        for key in place.split("."):
            node = node.get(key) if isinstance(node, dict) else None
        return node


def _iterate_keys(tree: Tree, prefix: str = "") -> Iterator[str]:
    for key, value in tree.items():
        yield from _iterate_keys(value, f"{prefix}{key}.") if isinstance(value, dict) else [f"{prefix}{key}"]


def _as_our_override(argument: str) -> str:
    """Hydra marks a new key with +, and writes {a:1} with no space, which YAML would read as one word."""
    return re.sub(r"(?<=[{,])(\w+):(?!\s)", r"\1: ", argument.lstrip("+"))
