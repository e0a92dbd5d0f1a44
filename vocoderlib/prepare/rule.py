"""What a rule is, and what it sees of the clips. rules.py has the table of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vocoderlib.config.data import Checks
from vocoderlib.config.filters import Filters
from vocoderlib.prepare.copies import Fingerprints, first_copies
from vocoderlib.records.validation import Severity
from vocoderlib.utils.columns import Mask, labelled, numbers

if TYPE_CHECKING:  # `check` has no Config, and starts a tenth sooner without it
    from vocoderlib.config.settings import Config

_BANDWIDTH_TOLERANCE = 1.03  # the estimates for two copies with the same band differ by less


class Clips:
    """What a rule sees: the clips' columns as arrays, and the settings."""

    def __init__(
        self,
        table: pa.Table,
        checks: Checks,
        filters: Mapping[str, Filters],
        sample_rate: int | None,
        config: "Config | None" = None,
    ) -> None:
        self.table = table
        self.checks = checks
        self.sample_rate = sample_rate  # the model's, which `check` may not know
        self.has_model = config is not None
        # By all the rules so far. An excluded file need not be readable: its one finding is that it is excluded.
        self.accepted: Mask = np.asarray(table["code"].is_null()) | numbers(table, "excluded")
        self._filters = filters  # by corpus
        self._config = config
        self._columns: dict[str, NDArray[Any]] = {}

    def __getitem__(self, name: str) -> NDArray[Any]:
        """A column of numbers. A missing float is NaN, so that it passes no threshold; any other missing value is 0."""
        if name not in self._columns:
            column = self.table[name]
            is_float = pa.types.is_floating(column.type)
            self._columns[name] = column.to_numpy() if is_float else numbers(self.table, name)
        return self._columns[name]

    @property
    def config(self) -> "Config":
        assert self._config, 'a rule that reads the config must say needs="model"'
        return self._config

    def least(self, setting: str) -> NDArray[np.float64]:
        """For each clip, its corpus's value of a filter such as `min_snr`; NaN where that is not set."""
        if setting not in self._columns:
            self._columns[setting] = np.full(len(self.table), np.nan)
            for name, filters in self._filters.items():
                if getattr(filters, setting) is not None:
                    self._columns[setting][labelled(self.table, "corpus", name)] = getattr(filters, setting)
        return self._columns[setting]

    def drops(self, code: str) -> Mask:
        """The clips whose corpus leaves out those that have this finding."""
        drops = np.zeros(len(self.table), bool)
        for name, filters in self._filters.items():
            if code in (filters.drop or ()):
                drops |= labelled(self.table, "corpus", name)
        return drops

    @cached_property
    def original(self) -> NDArray[np.int64]:
        """For each row, the accepted row that it is a copy of, or itself.

        The original is the best of the copies: lossless before lossy, then the wider band, then the first listed.
        """
        firsts = first_copies(Fingerprints.of(self.table), self.accepted)
        is_lossy, bandwidth = self["lossy"], np.nan_to_num(self["bandwidth"])
        is_lossless_set = np.isin(firsts, firsts[~is_lossy])
        is_candidate = ~is_lossy | ~is_lossless_set
        max_bandwidth = np.zeros(len(firsts))
        np.maximum.at(max_bandwidth, firsts[is_candidate], bandwidth[is_candidate])
        best = np.flatnonzero(is_candidate & (bandwidth * _BANDWIDTH_TOLERANCE >= max_bandwidth[firsts]))
        originals = np.full(len(firsts), len(firsts))
        np.minimum.at(originals, firsts[best], best)
        return originals[firsts]


Where = Literal["loudest", "peaks", "end"]


class Worst(NamedTuple):
    """The clips with the largest magnitude of a measurement, or with its smallest value."""

    measurement: str
    smallest: bool = False
    where: Where = "loudest"
    """The part of such a clip in which the fault is heard."""


@dataclass(frozen=True)
class Rule:
    code: str
    severity: Severity
    test: Callable[[Clips], Mask] | None
    """Which clips have the finding. None if the split stage finds them."""
    message: str | Callable[[Clips, int], str]
    """What is wrong with the clip in a row. It follows the file's name."""
    remedy: str
    """What the user can do about it, as a sentence with no full stop."""
    needs: Literal["audio", "model", "split"] = "audio"
    """`check` has neither a model nor a split, so it applies only the rules that need the audio alone."""
    play: Worst | None = None
    """For a finding that can be heard, the clips that the report plays."""

    def text(self, clips: Clips, row: int) -> str:
        message = self.message if isinstance(self.message, str) else self.message(clips, row)
        return f"{message}. {self.remedy}"
