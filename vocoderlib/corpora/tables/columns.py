"""Telling a speaker from a transcript, in columns that have no name, by what they hold."""

import re
from collections.abc import Callable, Sequence
from statistics import median

from vocoderlib.corpora.aliases import simple_name
from vocoderlib.utils.locations import is_audio

Column = Sequence[str]
_LANGUAGES = {"en", "zh", "ja", "jp", "ko", "kr", "de", "fr", "es", "it", "pt", "ru", "nl", "pl", "yue"}
# A space, the end of a sentence, or a run of Chinese, Japanese or Thai that is longer than a name.
_PROSE = re.compile(r"\s|[.,!?…。，、！？][\"'”’」]?$|[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{6}")  # noqa: RUF001
_NAME = re.compile(r"[\w.'-]+( [\w.'-]+){0,3}(?<!\.)")
_FEWEST_SAMPLES = 10_000


def tell_columns(columns: dict[int, Column]) -> dict[int, str]:
    """Names for the columns beside the audio's, by position. Those that cannot be told are left out."""
    columns = {at: cells for at, cells in columns.items() if any(cells) and not _most(cells, _is_file)}
    names = {at: "phonemes" for at, cells in columns.items() if _most(cells, _is_braced)}
    if len(columns) > 1 and (languages := [at for at, cells in columns.items() if _most(cells, _is_language)]):
        names[languages[-1]] = "language"
    others = {at: cells for at, cells in columns.items() if at not in names}

    texts = [at for at in others if _is_text(at, others)]
    if others and not texts and "phonemes" not in names.values():
        texts = [_text_among_words(others)]
    names |= zip(texts, ("text", "normalized_text"), strict=False)
    if speakers := [at for at in others if at not in texts and not _holds_lengths(others[at], at)]:
        # A column that never repeats may number the clips.
        names[min(speakers, key=lambda at: _never_repeats(others[at]))] = "speaker"
    return names


def _is_text(at: int, columns: dict[int, Column]) -> bool:
    """Whether it holds sentences, or the words of another column, as a normalised transcript does."""
    cells = columns[at]
    others = [other for position, other in columns.items() if position != at]
    if any(_mostly_same(cells, other) for other in others):
        return True
    return _most(cells, _PROSE.search) and not any(_holds_names(cells, beside=other) for other in others)


def _holds_names(cells: Column, beside: Column) -> bool:
    """Such as "Mary Ann": a few words that are no sentence, where the column beside them is the likelier text."""
    if not _most(cells, _NAME.fullmatch):
        return False
    varies_less = _repeats(cells) and len(set(cells)) < len(set(beside))
    if _most(beside, _is_id):
        return varies_less and _most(cells, str.istitle)
    if varies_less:
        return True
    if _most(cells, str.istitle):
        return not _most(beside, str.istitle) and (_most(beside, _PROSE.search) or _repeats(cells))
    pairs = zip(cells, beside, strict=True)
    shared = sum(not set(first.lower().split()).isdisjoint(second.lower().split()) for first, second in pairs)
    is_sentences = _most(beside, _PROSE.search) and not _most(beside, _NAME.fullmatch)
    return is_sentences and 2 * shared < len(cells)


def _text_among_words(columns: dict[int, Column]) -> int:
    """Speakers usually come before the text. The exception is varied words, and then ids that vary no more."""
    first, *later = columns
    if not later:
        return first
    words, following = columns[first], columns[later[0]]
    varies_more = not _repeats(words) or len(set(words)) > len(set(following))
    return first if varies_more and not _most(words, _is_id) and _most(following, _is_id) else later[-1]


def _most(cells: Column, test: Callable[[str], object]) -> bool:
    filled = [cell for cell in cells if cell]
    return 2 * sum(bool(test(cell)) for cell in filled) > len(filled)


def _repeats(cells: Column) -> bool:
    return 2 * len(set(cells)) <= len(cells)


def _never_repeats(cells: Column) -> bool:
    return len(set(cells)) == len(cells) > 2


def _mostly_same(first: Column, second: Column) -> bool:
    pairs = zip(first, second, strict=True)
    return 2 * sum(bool(one) and simple_name(one) == simple_name(other) for one, other in pairs) >= len(first)


def _is_id(cell: str) -> bool:
    return " " not in cell and any(map(str.isdigit, cell))


def _holds_lengths(cells: Column, position: int) -> bool:
    """Counts of samples. Right after the path, large numbers are more often speakers."""
    if position == 1 or _repeats(cells) or not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return False
    return median(map(int, cells)) > _FEWEST_SAMPLES and len(cells) > 2


def _is_file(cell: str) -> bool:
    return is_audio(cell) or cell.lower().endswith((".npy", ".npz", ".pt", ".txt", ".lab", ".textgrid"))


def _is_braced(cell: str) -> bool:
    return cell.startswith("{") and cell.endswith("}")


def _is_language(cell: str) -> bool:
    return re.split("[-_]", cell.lower())[0] in _LANGUAGES and len(cell) <= 5 and not any(map(str.isdigit, cell))
