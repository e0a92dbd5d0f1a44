"""YAML files, `--set` overrides, and validation errors that say what to change and where."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import YAMLError

from vocoderlib.config.base import AsWritten
from vocoderlib.config.data import Source
from vocoderlib.config.presets import Tree
from vocoderlib.errors import ConfigError

MAX_BYTES = 2**20
MAX_VALUES = 100_000
MAX_DEPTH = 20
_MOST_SHOWN = 16
_SHORT_FOR = {"model": "preset", "mel": "convention"}


class _WrittenInt(int, AsWritten):
    pass


class _WrittenFloat(float, AsWritten):
    pass


class _Constructor(RoundTripConstructor):
    """Keeps the spelling of what YAML takes for a number or a date, as folders are often named so."""

    def construct_number(self, node: Any) -> int | float:
        is_int = node.tag.endswith(":int")
        value = int(self.construct_yaml_int(node)) if is_int else float(self.construct_yaml_float(node))
        if str(value) == node.value:
            return value
        number = _WrittenInt(value) if is_int else _WrittenFloat(value)
        number.text = node.value
        return number


_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.construct_number)
_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_number)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_yaml(path: Path) -> Tree:
    """A mapping whose parts remember their line numbers."""
    if not path.is_file():
        raise ConfigError(f"{path}: there is no such config file. `vocoder init CORPUS` writes one.")
    tree = parse_yaml(_config_text(path), str(path))
    if not isinstance(tree, dict):
        raise ConfigError(f"{path}: expected settings such as `workdir:` and `corpora:`. See `vocoder init`.")
    return tree


def read_foreign_config(path: Path) -> Tree:
    """Another project's YAML or JSON. Tags in it build nothing."""
    if not path.is_file():
        raise ConfigError(f"{path}: there is no such config file. Check the path.")
    text = _config_text(path)
    tree = _parse_json(text, path) if path.suffix.lower() == ".json" else plain(parse_yaml(text, str(path)))
    if not isinstance(tree, dict):
        raise ConfigError(f"{path} holds no settings. Give the config that the model was trained with.")
    return tree


def _parse_json(text: str, path: Path) -> Any:
    without_comments = re.sub(r'("(?:[^"\\\n]|\\.)*+"?)|//.*', r"\1", text)  # Coqui's may have them
    try:
        return json.loads(without_comments)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not JSON ({error}). Give the file as it was saved.") from None


def _config_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise ConfigError(f"{path} is over 1 MB, too large for a config. Is it a manifest?")
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content), errors="replace")


def parse_yaml(text: str, origin: str) -> Any:
    try:
        yaml = YAML()
        yaml.Constructor = _Constructor
        tree = yaml.load(text)
    except (YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{origin}:{mark.line + 1}" if mark else origin
        problem = getattr(error, "problem", None) or "it is not text, or is nested too deeply"
        raise ConfigError(
            f"{where}: {problem}. Check the YAML there: indent with spaces, and quote odd values."
        ) from None
    for count, depth in enumerate(_depths(tree, 0)):
        if count > MAX_VALUES or depth > MAX_DEPTH:
            raise ConfigError(f"{origin} holds over {MAX_VALUES:,} values or {MAX_DEPTH} levels. Simplify it.")
    return tree


def _depths(node: Any, depth: int) -> Iterator[int]:
    yield depth
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _depths(child, depth + 1)


def plain(node: Any) -> Any:
    """A copy made of dicts and lists, in which keys are text and aliases no longer share anything."""
    if isinstance(node, dict):
        return {getattr(key, "text", str(key)): plain(value) for key, value in node.items()}
    return [plain(value) for value in node] if isinstance(node, list) else node


def apply_overrides(tree: Tree, overrides: Sequence[str]) -> Tree:
    tree = dict(plain(tree))
    for override in overrides:
        dotted, equals, value = override.partition("=")
        if not equals or not dotted:
            raise ConfigError(f"--set {override}: write it as key=value, such as training.max_epochs=10.")
        set_setting(tree, dotted.strip().split("."), plain(parse_yaml(value, f"--set {override}")))
    return tree


def _as_mapping(key: str, value: Any) -> Tree:
    """A bare value is short for a mapping with one key."""
    if isinstance(value, dict):
        return value
    return {} if value is None else {_SHORT_FOR.get(key, "path"): value}


def set_setting(tree: Tree, keys: Sequence[str], value: Any) -> None:
    for key in keys[:-1]:
        tree[key] = _as_mapping(key, tree.get(key))
        tree = tree[key]
    tree[keys[-1]] = value


def setting_in(tree: Tree, keys: Sequence[str]) -> Any:
    """None if it is not given."""
    for key in keys[:-1]:
        tree = _as_mapping(key, tree.get(key))
    return tree.get(keys[-1])


def validated[Model: BaseModel](
    kind: type[Model], tree: Any, origin: str, folder: Path | None = None, document: Any = None, stored: bool = False
) -> Model:
    """`document` gives the errors their lines. `stored` marks settings that came with a model."""
    try:
        return kind.model_validate(tree, context={"folder": folder or "", "stored": stored})
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            keys = [str(key) for key in problem["loc"] if "[" not in str(key)]
            message = problem["msg"].removeprefix("Value error, ")
            if not isinstance(given := problem["input"], dict | list) and problem["type"] != "value_error":
                message += f", not {given!r}"
            unknown = message.split("'")[1:2] if message.startswith("unknown") else []
            line = _line_of(document, keys + unknown)
            problems.append(": ".join(filter(None, [f"{origin}:{line}" if line else origin, ".".join(keys), message])))
        raise ConfigError("\n".join(problems)) from None


def source_at(paths: str | Sequence[str]) -> Source:
    """For a corpus that a command names."""
    return validated(Source, {"path": paths}, "the corpus")


def _line_of(document: Any, keys: list[str]) -> int | None:
    line = None
    for key in keys:
        if isinstance(document, CommentedMap) and key in (document.lc.data or {}):
            line, document = document.lc.key(key)[0] + 1, document[key]
    return line


def differences(old: Any, new: Any, prefix: str = "") -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict) and old.get("kind") == new.get("kind"):
        return [line for key in old | new for line in differences(old.get(key), new.get(key), f"{prefix}.{key}")]
    if old == new:
        return []
    old, new = (value.get("kind", value) if isinstance(value, dict) else value for value in (old, new))
    return [f"{prefix} was {_shortened(old)}, and is now {_shortened(new)}"]


def _shortened(value: Any) -> str:
    if isinstance(value, list) and len(value) > _MOST_SHOWN:
        return f"[{value[0]}, {value[1]}, ...]"
    return "unset" if value is None else str(value)
