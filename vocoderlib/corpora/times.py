"""Each record's offset and duration in seconds, whichever fields and units gave them."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vocoderlib.corpora.aliases import MILLISECONDS, SAMPLES, SECONDS, first_present, unit_of
from vocoderlib.corpora.audio_headers import AudioHeader, read_header, same_length
from vocoderlib.corpora.manifest import Manifest, Row
from vocoderlib.corpora.numbers import parse_numbers
from vocoderlib.errors import DataError
from vocoderlib.utils.locations import is_url

log = logging.getLogger(__name__)
Times = NDArray[np.float64]
"""NaN where a record gives none."""
_LONGEST_SECONDS = 1e7  # nearly four months
_SHORTEST_COUNT = 100  # whole numbers that are this far apart may be milliseconds or samples
_PROBED_FILES = 8


@dataclass
class TimeReader:
    """Reads the times of a batch of records. Why a record's times cannot be used goes into `problems`, by index."""

    manifest: Manifest
    lines: Sequence[int]
    records: list[Row]
    fields: dict[str, list[str]]
    paths: pa.Array
    """Null where the audio is no file of its own."""
    problems: dict[int, str]
    decimal_comma: bool

    def __post_init__(self) -> None:
        self._headers: dict[str | None, AudioHeader | None] = {}
        # Beside `offset` and `duration`, a start and an end tell where the file was cut from.
        self._end_is_spare = "duration" in self.fields and len(self.fields.get("offset", [])) > 1

    def columns(self) -> dict[str, pa.Array]:
        """`offset` and `duration`, as far as the records give them."""
        names = self._names_to_use()
        given = {field: self._numbers(field, names[field]) for field in names}
        units = {field: unit_of(names[field][0]) for field in names}
        if units.get("offset") == units.get("end") == SECONDS:
            units |= self._unstated_units(given, names)
        times = {field: self._in_seconds(field, given[field], units[field]) for field in names}
        if "end" in times:
            times["duration"] = self._durations(times)
            del times["end"]
        return {field: pa.array(values, mask=np.isnan(values)) for field, values in times.items()}

    def _names_to_use(self) -> dict[str, list[str]]:
        names = {field: self.fields[field] for field in ("offset", "duration", "end") if field in self.fields}
        if list(names) == ["offset"]:
            in_samples = unit_of(names["offset"][0]) == SAMPLES
            # Beside an offset in another unit, a count of samples may be that of the whole file.
            if lengths := [name for name in self.fields.get("length", []) if in_samples or unit_of(name) != SAMPLES]:
                names["duration"] = lengths
        if "frames" in self.fields and ("offset" not in names or len(names) == 1):
            raise DataError(
                f"{self.manifest.location}:{self.lines[0]}: '{self.fields['frames'][0]}' looks like a time that is not "
                "in seconds, and a frame may be of any length. Give `offset` and `duration` in seconds, name the "
                "columns `start_sample` and `end_sample`, or remove it if each file is a whole clip."
            )
        return {field: self._in_one_unit(each) for field, each in names.items()}

    def _in_one_unit(self, names: list[str]) -> list[str]:
        """The names in the best one's unit. A record that has only some other is rejected."""
        used = [name for name in names if unit_of(name) == unit_of(names[0])]
        if used != names:
            pairs = zip(first_present(self.records, used), first_present(self.records, names), strict=True)
            for index, (value, any_value) in enumerate(pairs):
                if value is None and any_value is not None:
                    self.problems.setdefault(index, f"other rows give `{used[0]}`, and it uses another unit. Use one")
        return used

    def _numbers(self, field: str, names: list[str]) -> Times:
        values = first_present(self.records, names)
        parsed = parse_numbers(values, self.decimal_comma, are_counts=unit_of(names[0]) != SECONDS)
        numbers: Times = parsed.to_numpy(zero_copy_only=False)
        is_sound = (numbers >= 0) & (numbers < np.inf)
        for index in np.flatnonzero(~is_sound & np.asarray(parsed.is_valid())).tolist():
            wanted = f"{unit_of(names[0])} from 0, written like 1234.5"
            self.problems.setdefault(index, f"its {field} is {str(values[index])[:40]!r}. Give {wanted}")
        return np.where(is_sound, numbers, np.nan)

    def _unstated_units(self, given: dict[str, Times], names: dict[str, list[str]]) -> dict[str, str]:
        """SpeechBrain's `start` and `stop` count samples. Whole numbers are therefore compared with the audio."""
        pair = f"'{names['offset'][0]}' and '{names['end'][0]}'"
        start, end = np.nan_to_num(given["offset"]), given["end"]
        duration = given.get("duration", np.full(len(end), np.nan))
        if pair not in self.manifest.time_units:
            is_whole = not np.any(start % 1 > 0) and not np.any(end % 1 > 0)
            if not is_whole or self._end_is_spare or not np.any(end - start >= _SHORTEST_COUNT):
                return {}
            if not (probes := self._probes(start, end, duration)):
                return {}
            self.manifest.time_units[pair] = self._unit_that_fits(probes, pair)
        unit = self.manifest.time_units[pair]
        units = {"offset": unit, "end": unit}
        if "duration" in given and np.mean(duration == end - start) > 0.5:
            units["duration"] = unit
        return units

    def _probes(self, start: Times, end: Times, duration: Times) -> list["_Probe"]:
        """Of a few files, the segment that ends last."""
        last_rows = {self._paths[row]: row for row in np.argsort(end).tolist() if end[row] > start[row]}
        rows = sorted(last_rows.values())
        step = max(1, len(rows) // _PROBED_FILES)
        headers = {row: self._header(row) for row in rows[::step]}
        return [
            _Probe(self.lines[row], start[row], end[row], duration[row], header)
            for row, header in headers.items()
            if header
        ]

    def _unit_that_fits(self, probes: list["_Probe"], pair: str) -> str:
        units = (SECONDS, MILLISECONDS, SAMPLES)
        fitting = [unit for unit in units if 2 * sum(probe.fits(unit) for probe in probes) >= len(probes)]
        confirmed = [unit for unit in units if 2 * sum(probe.confirms(unit) for probe in probes) > len(probes)]
        candidates = [unit for unit in fitting if unit in confirmed]
        if not candidates and (SECONDS in fitting or (len(fitting) == 1 and set(confirmed) <= {SECONDS})):
            candidates = fitting
        if candidates:
            if candidates[0] != SECONDS:
                log.info("%s: %s are read as %s, as that fits the audio", self.manifest.location, pair, candidates[0])
            return candidates[0]
        probe = next(probe for probe in probes if not probe.fits(SECONDS))
        raise DataError(
            f"{self.manifest.location}:{probe.line}: {pair} are {probe.start:.0f} and {probe.end:.0f} in a file of "
            f"{probe.header.seconds:.2f} s, so they are not in seconds, and their unit is not clear. Name them "
            "`start_ms` and `end_ms`, or `start_sample` and `end_sample`, or give them in seconds."
        )

    def _in_seconds(self, field: str, numbers: Times, unit: str) -> Times:
        if unit == MILLISECONDS:
            numbers = numbers / 1000
        elif unit == SAMPLES:
            for index in self._with_files(~np.isnan(numbers) & np.isnan(self._sample_rates)):
                message = "its times count samples, and its sample rate cannot be read. Give it `sample_rate`"
                self.problems.setdefault(index, message)
            numbers = numbers / self._sample_rates
        too_long = numbers >= _LONGEST_SECONDS
        for index in np.flatnonzero(too_long).tolist():
            self.problems.setdefault(index, f"its {field} is {numbers[index]:.0f} s. Give seconds, written like 1234.5")
        return np.where(too_long, np.nan, numbers)

    def _durations(self, times: dict[str, Times]) -> Times:
        """From the start to the end. A duration beside those must be the same, or the whole file's."""
        nothing = np.full(len(self.records), np.nan)
        start, stated = times.get("offset", nothing), times.get("duration", nothing)
        span = times["end"] - np.nan_to_num(start)
        self.problems |= dict.fromkeys(np.flatnonzero(span < 0).tolist(), "its end comes before its start")
        durations = np.where(np.isnan(stated), span, stated)
        if self._end_is_spare:
            return durations
        for index in self._with_files(~np.isnan(start) & (abs(stated - span) > 0.1)):
            header = self._header(index)
            if header and same_length(stated[index], header.seconds):
                durations[index] = span[index]
            elif not same_length(stated[index], span[index]):
                message = (
                    f"its duration is {stated[index]:g} s, and its end is {span[index]:g} s after its start. "
                    "Remove the one that is wrong, or name their unit, as in `end_ms` or `end_sample`"
                )
                self.problems.setdefault(index, message)
        return durations

    def _with_files(self, mask: NDArray[np.bool_]) -> list[int]:
        """These records, without those whose file is missing, which is the finding that tells more."""
        indices: list[int] = np.flatnonzero(mask).tolist()
        return [index for index in indices if not _is_missing(self._paths[index])]

    @cached_property
    def _sample_rates(self) -> Times:
        """The rate that a record states, or else its file's."""
        rates = np.full(len(self.records), np.nan)
        if "rate" in self.fields:
            stated = parse_numbers(first_present(self.records, self.fields["rate"]), self.decimal_comma)
            rates = stated.to_numpy(zero_copy_only=False, writable=True)
        for index in np.flatnonzero(~(rates >= 1000)).tolist():
            header = self._header(index)
            rates[index] = header.sample_rate if header else np.nan
        return rates

    @cached_property
    def _paths(self) -> list[str | None]:
        paths: list[str | None] = self.paths.to_pylist()
        return paths

    def _header(self, index: int) -> AudioHeader | None:
        path = self._paths[index]
        if path not in self._headers:
            self._headers[path] = read_header(path)
        return self._headers[path]


@dataclass(frozen=True)
class _Probe:
    """One segment's numbers as the manifest gives them, and its file's header."""

    line: int
    start: float
    end: float
    duration: float
    header: AudioHeader

    def seconds(self, count: float, unit: str) -> float:
        return count / {SECONDS: 1, MILLISECONDS: 1000, SAMPLES: self.header.sample_rate}[unit]

    def fits(self, unit: str) -> bool:
        """Whether it ends inside the file. Whole seconds may have been rounded up."""
        return self.seconds(self.end, unit) <= 1.01 * self.header.seconds + (1 if unit == SECONDS else 0.1)

    def confirms(self, unit: str) -> bool:
        """Whether it lasts as long as its duration says, or ends where the file does."""
        span, end = self.seconds(self.end - self.start, unit), self.seconds(self.end, unit)
        return abs(span - self.duration) <= 0.02 * span or abs(end - self.header.seconds) <= 0.01


def _is_missing(path: str | None) -> bool:
    return path is not None and not is_url(path) and not os.path.exists(path)
