"""One path that stands for many: x-{000000..000009}.tar, as WebDataset and NeMo write it, or {train,dev}.json."""

import re

from vocoderlib.errors import DataError
from vocoderlib.utils.locations import exists, is_transient

MAX_PATHS = 100_000
_NUMBERS = r"\d{1,18}\.\.\d{1,18}(?:\.\.\d{1,18})?"
# NeMo's other brackets are common in names and globs, so they hold numbers only.
_NUMBERS_OR_LIST = rf"{_NUMBERS}|\d+(?:,\d+)+"
_GROUP = re.compile(
    rf"\{{({_NUMBERS}|[^{{}},]*,[^{{}}]*)\}}"
    rf"|_OP_({_NUMBERS}|\w[\w.-]*?(?:,[\w.-]+?)+?)_CL_"
    rf"|\(({_NUMBERS_OR_LIST})\)|\[({_NUMBERS_OR_LIST})\]|<({_NUMBERS_OR_LIST})>"
)
_MAX_GROUPS = 32
# After a manifest's or a shard's suffix, and not within braces.
_COMMA_BETWEEN_FILES = re.compile(r"(\.(?:jsonl?|csv|tsv|tar|tgz|parquet|gz)),\s*(?![^{]*\})")


def without_ranges(text: str) -> str:
    return _GROUP.sub("", text)


def comma_separated(paths: str) -> list[str]:
    """NeMo lists several manifests as a.json,b.json."""
    return list(filter(None, _COMMA_BETWEEN_FILES.sub("\\1\0", paths).split("\0")))


def expand_ranges(location: str) -> list[str]:
    """The paths that a location stands for, in order. As much of it as exists is taken as it is, braces and all."""
    start = 0
    while group := _GROUP.search(location, start):
        slash = location.find("/", group.end())
        part_end = slash if slash >= 0 else len(location)
        if not _exists_as_written(location[:part_end]):
            break
        start = part_end
    if not group:
        return [location]
    try:
        return [location[:start] + rest for rest in _expanded(location[start:])]
    except OverflowError:
        raise DataError(
            f"{location} stands for over {MAX_PATHS:,} paths, which is the limit. "
            "Narrow the range, or give the folder or a glob."
        ) from None


def _exists_as_written(location: str) -> bool:
    """A long list is too long for a file's name, and a server may refuse a name that it does not have."""
    try:
        return exists(location)
    except OSError as error:
        if is_transient(error):
            raise
        return False


def _expanded(text: str) -> list[str]:
    """The innermost groups are expanded first, so that a list may hold ranges: {1..3} and 7 as {{1..3},7}."""
    texts = [text]
    for _ in range(_MAX_GROUPS):
        expanded: dict[str, None] = {}
        for each in texts:
            expanded |= dict.fromkeys(_with_first_group_expanded(each))
            if len(expanded) > MAX_PATHS:
                raise OverflowError
        if list(expanded) == texts:
            return texts
        texts = list(expanded)
    raise OverflowError


def _with_first_group_expanded(text: str) -> list[str]:
    group = _GROUP.search(text)
    if not group:
        return [text]
    content = next(filter(None, group.groups()))
    return [text[: group.start()] + item + text[group.end() :] for item in _items(content)]


def _items(content: str) -> list[str]:
    """As in a shell: both ends count, and a leading zero sets the width."""
    if "," in content:
        return content.split(",")
    first, last, *given_step = content.split("..")
    step = max(int(given_step[0]), 1) if given_step else 1
    direction = 1 if int(first) <= int(last) else -1
    numbers = range(int(first), int(last) + direction, step * direction)
    if len(numbers) > MAX_PATHS:
        raise OverflowError
    is_padded = any(len(end) > 1 and end.startswith("0") for end in (first, last))
    width = max(len(first), len(last)) if is_padded else 0
    return [str(number).zfill(width) for number in numbers]
