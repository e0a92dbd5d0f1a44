"""Settings that leave clips out for what they hold. `audio` has them for all corpora, and each corpus for itself."""

import os
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from vocoderlib.config.base import Settings, Text, absolute_location, listed, suggestion
from vocoderlib.utils.locations import is_audio, is_url

DROPPABLE = [
    "clipped", "dc_offset", "duplicate", "high_peak", "low_sample_rate", "mostly_silent", "narrow_band", "no_speech",
    "noisy", "opposite_phase",
]  # fmt: skip
"""The warnings in prepare/rules.py that need only a clip's audio."""
_LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv", ".json", ".jsonl", ".gz")
_CONTAINER = re.compile(r"\.(tar(\.\w+)?|tgz|parquet)$")


def _droppable(given: list[str]) -> list[str]:
    codes = [code.lower() for item in given for code in item.replace(",", " ").split()]
    for code in codes:
        if code not in DROPPABLE:
            raise ValueError(
                f"'{code}' is not a warning that can be dropped (clips with errors are always left out): "
                + suggestion(code, DROPPABLE)
            )
    return sorted(set(codes))


def _in_hertz(value: float) -> float:
    if 0 < value < 100:
        raise ValueError(f"give it in Hz, such as {value * 1000:.0f}")
    return value


def is_list_file(entry: str) -> bool:
    """Whether an entry of `exclude` lists clips, and is not one itself."""
    if is_audio(entry) or _CONTAINER.search(entry.lower()):
        return False
    return entry.lower().endswith(_LIST_SUFFIXES) or os.path.isfile(entry)


def _located(entry: str, info: ValidationInfo) -> str:
    """A path that is not found from the config's folder stays as it is, to be matched with the ends of paths."""
    if not info.context or info.context.get("stored"):
        return entry
    location = absolute_location(entry, info)
    is_found = os.path.lexists(location) or entry.startswith(("./", "../"))
    return location if is_url(location) or is_list_file(location) or is_found else entry


def _listed_or_none(value: Any) -> Any:
    return None if value is None else listed(value)


Codes = Annotated[list[Text], AfterValidator(_droppable)]
Excluded = list[Annotated[Text, AfterValidator(_located)]]


class Filters(Settings):
    drop: Annotated[Codes | None, BeforeValidator(_listed_or_none)] = None
    """Leave out the clips that have any of these findings, such as [noisy, duplicate]."""
    min_bandwidth: Annotated[float, Field(ge=0), AfterValidator(_in_hertz)] | None = None
    """Leave out clips whose content stops below this, in Hz."""
    min_snr: float | None = None
    """Leave out clips with a lower SNR, in dB."""
    min_quality: Annotated[float, Field(ge=0, le=5)] | None = None
    """Leave out clips with a lower predicted MOS, which runs from 1 to 5. Needs the `quality` extra."""
    exclude: Annotated[Excluded, BeforeValidator(listed)] = []
    """Clips, folders or globs to leave out, or a text file that has one on each line."""

    def within(self, general: "Filters") -> "Filters":
        """A corpus's own setting replaces the general one, but what either excludes is excluded."""
        own = {name: getattr(self, name) for name in Filters.model_fields}
        values = {name: getattr(general, name) if value is None else value for name, value in own.items()}
        return Filters().model_copy(update=values | {"exclude": [*general.exclude, *self.exclude]})
