"""Numbered records from JSON Lines, a JSON array, or an object of records by id as SpeechBrain writes it."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import from_json

from vocoderlib.corpora.manifest import Row, batched
from vocoderlib.corpora.text import is_blank, line_chunks, open_inflated, read_opening
from vocoderlib.errors import DataError

MAX_ARRAY_CHARACTERS = 2**30
_ARRAY_START = re.compile(r'\[\s*(["{\]]|\Z)')
_OBJECT_LINE = re.compile(r"""^\s*\{\s*["']""", re.MULTILINE)
_RECORDS_BY_ID = re.compile(r'\{[ \t\r]*\n\s*"[^"\n]*"\s*:\s*\{')
_KEY = re.compile(r'("(?:[^"\\]|\\.)*")\s*:\s*')
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
Chunk = tuple[Sequence[int], list[Row], dict[int, str]]
"""Line numbers, records, and by index why a record is empty."""


def looks_like_json(opening: str) -> bool:
    return opening.startswith("{") or bool(_ARRAY_START.match(opening) or _OBJECT_LINE.search(opening))


def json_chunks(location: str) -> Iterator[Chunk]:
    opening = read_opening(location)
    if opening.startswith("["):
        return _array_chunks(location, "[]")
    return _array_chunks(location, "{}") if _RECORDS_BY_ID.match(opening) else _line_chunks(location)


def _line_chunks(location: str) -> Iterator[Chunk]:
    for first, lines in line_chunks(location):
        try:
            records = [from_json(line, cache_strings="keys") for line in lines]
            yield _objects_only(range(first, first + len(lines)), records)
        except ValueError:
            if kept := [(number, line) for number, line in enumerate(lines, first) if not is_blank(line)]:
                yield _objects_only([number for number, _ in kept], [_parse(line) for _, line in kept])


def _parse(line: str) -> Any:
    try:
        return from_json(line.strip("\ufeff\x1a \t\xa0").removesuffix(","))
    except ValueError as error:
        return error


def _objects_only(lines: Sequence[int], values: list[Any]) -> Chunk:
    problems = {}
    for index in [index for index, value in enumerate(values) if type(value) is not dict]:
        cause = str(values[index]).replace("line 1 ", "") if isinstance(values[index], ValueError) else "no {...}"
        problems[index] = f"it is not one JSON object ({cause}). Write each clip as one object on a line of its own"
        values[index] = {}
    return lines, values, problems


def _array_chunks(location: str, brackets: str) -> Iterator[Chunk]:
    for batch in batched(_array_items(location, brackets)):
        yield _objects_only([line for line, _ in batch], [item for _, item in batch])


def _array_items(location: str, brackets: str) -> Iterator[tuple[int, Any]]:
    """The items between `[]`, or between `{}` the values, each with its key as `id`."""
    with open_inflated(location) as file:
        content = file.read(MAX_ARRAY_CHARACTERS + 1)
    if len(content) > MAX_ARRAY_CHARACTERS:
        raise DataError(f"{location}: a JSON array may hold at most 1 GB. Write it as JSON Lines, which has no limit.")
    text = content.decode(json.detect_encoding(content), errors="replace")
    del content
    decoder, line, counted, at = json.JSONDecoder(strict=False), 1, 0, text.index(brackets[0]) + 1
    while True:
        at = _BETWEEN_ITEMS.match(text, at).end()  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, at), at
        if text.startswith(brackets[1], at):
            if not is_blank("".join(text[at + 1 :].split())):
                raise DataError(f"{location}:{line}: more follows the JSON array. Give each array its own file.")
            return
        key = _KEY.match(text, at) if brackets == "{}" else None
        try:
            item, at = decoder.raw_decode(text, key.end() if key else at)
            if key:
                item = {"id": decoder.decode(key[1])} | item if isinstance(item, dict) else None
        except (ValueError, RecursionError) as error:
            where, cause = getattr(error, "lineno", line), getattr(error, "msg", "nested too deeply")
            raise DataError(f"{location}:{where}: the JSON array is malformed ({cause}). Mend that line.") from None
        yield line, {"path": item} if isinstance(item, str) else item
