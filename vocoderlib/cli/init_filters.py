"""The filters that `vocoder init` proposes for each corpus, with what each costs."""

import numpy as np
import pyarrow as pa

from vocoderlib.cli.init_survey import Survey
from vocoderlib.config.data import Checks
from vocoderlib.prepare.findings import apply_rules, clips_having
from vocoderlib.prepare.rule import Clips
from vocoderlib.utils.columns import Mask, labelled, numbers
from vocoderlib.utils.text import length_text

_HARMFUL = ("no_speech", "noisy", "clipped", "narrow_band", "duplicate")
# Of a corpus. A run fails at a half, and a finding that takes so much tells what the corpus is like.
_MOST_DROPPED = 0.45
_STRICT_SNR = 25


def clips_text(count: int) -> str:
    return "1 clip" if count == 1 else f"{count:,} clips"


class Proposals:
    def __init__(self, measured: pa.Table, sample_rate: int) -> None:
        self._clips = Clips(measured, Checks(), {}, sample_rate)
        self._findings = apply_rules(self._clips)
        self._seconds = numbers(measured, "seconds")
        self._full_band = 0.9 * min(sample_rate / 2, 16000) // 500 * 500

    def lines(self, name: str, survey: Survey) -> list[str]:
        """YAML for the corpus. What is proposed is in force, and what is only suggested is a comment."""
        usable = self._clips.accepted & labelled(self._clips.table, "corpus", name)
        dropped = np.zeros(len(usable), bool)
        items = []
        having = {code: usable & self._having(code) for code in _HARMFUL}
        for code, found in sorted(having.items(), key=lambda item: self._seconds[item[1]].sum()):  # cheapest first
            if not found.any():
                continue
            cost = self._cost(found, usable, survey)
            if code == "duplicate" and survey.scale > 1:
                cost += ", or more: a sample misses most copies"
            if self._seconds[dropped | found].sum() <= _MOST_DROPPED * self._seconds[usable].sum():
                dropped |= found
                items.append(f"      - {code}  # {cost}")
            else:
                items.append(f"      # - {code}  # {cost}: too much to drop unasked")

        lines = []
        if items:
            total = self._cost(dropped, usable, survey) if dropped.any() else "nothing"
            lines = [f"    drop:  # leaves out {total}", *items]
        for measurement, least in (("snr", _STRICT_SNR), ("bandwidth", self._full_band)):
            further = usable & ~dropped & (self._clips[measurement] < least)
            if further.any() and not np.array_equal(further, usable & ~dropped):
                cost = self._cost(further, usable, survey)
                lines.append(f"    # min_{measurement}: {least:.0f}  # stricter: a further {cost}")
        return lines

    def _having(self, code: str) -> Mask:
        return clips_having(self._findings, "code", code, len(self._seconds))

    def _cost(self, chosen: Mask, usable: Mask, survey: Survey) -> str:
        seconds = self._seconds[chosen].sum()
        count = round(np.count_nonzero(chosen) * survey.scale)
        clips = f"{'about ' if survey.scale > 1 else ''}{clips_text(count)}"
        return f"{clips}, {length_text(seconds * survey.scale)} ({seconds / self._seconds[usable].sum():.1%})"
