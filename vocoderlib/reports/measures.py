"""The measurements that the data report shows, in the units that people read them in."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vocoderlib.utils.columns import numbers

Values = NDArray[np.float64]


class Measure(NamedTuple):
    column: str
    title: str
    unit: str
    meaning: str
    format: str = ".1f"
    convert: Callable[[Values], Values] = lambda values: values

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


def _decibels(values: Values) -> Values:
    return 20 * np.log10(values.clip(1e-9))


MEASURES = [
    Measure("seconds", "length", "s", "How long the clip lasts.", ".2f"),
    Measure("level", "level", "dBFS", "Its RMS level. Speech is mostly between -35 and -15.", convert=_decibels),
    Measure("source_rate", "rate", "kHz", "The file's sample rate.", "g", lambda hertz: hertz / 1000),
    Measure(
        "bandwidth",
        "band",
        "kHz",
        "Where its content stops. At best, half the rate.",
        convert=lambda hertz: hertz / 1000,
    ),
    Measure("snr", "SNR", "dB", "An estimate of how far the speech is above the noise."),
    Measure("speech_share", "speech", "%", "How much of it is speech.", ".0f", lambda share: 100 * share),
    Measure("clipped_share", "clipped", "%", "The samples piled up at its peak.", ".2f", lambda share: 100 * share),
    Measure("quality", "MOS", "", "A prediction of how listeners would rate it, from 1 to 5.", ".2f"),
]


def measured_values(clips: pa.Table) -> dict[Measure, Values]:
    """Those that any clip has. A missing value is NaN."""
    is_decoded = numbers(clips, "source_rate") > 0
    has_sound = numbers(clips, "level") > 0  # digital silence has no level, band or SNR
    found = {}
    for measure in MEASURES:
        values = measure.convert(clips[measure.column].cast(pa.float64()).to_numpy())
        has_meaning = is_decoded if measure.column in ("seconds", "source_rate") else has_sound
        values = np.where(has_meaning & np.isfinite(values), values, np.nan)
        if not np.isnan(values).all():
            found[measure] = values
    return found
