"""Decoding the clips that a command runs a model on. A clip that `check` rejects never reaches the model."""

import threading
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Self

import numpy as np

from vocoderlib.audio.decode import Row
from vocoderlib.audio.embedded import Containers
from vocoderlib.audio.spool import SpooledClip, spool_clips
from vocoderlib.config.data import Checks
from vocoderlib.inference.model import Gain, Model
from vocoderlib.inference.overlap import Input, Outcome, Read, Way
from vocoderlib.prepare.findings import find_rejections
from vocoderlib.store.measurements import TRANSIENT_CODES

_SILENT_CHANNEL_GAIN = 1e12  # the output is divided by the gain, so a digitally silent channel stays silent


class AudioReader:
    """Each source is decoded once for all of its segments."""

    def __init__(self, model: Model, way: Way, rows: dict[int, Row], checks: Checks, keeps_channels: bool) -> None:
        """`rows` are the clips, by index. Without `keeps_channels`, the channels of each are averaged."""
        self.rejected_indices: set[int] = set()
        """The clips that failed for a fault in their audio, and not because it is out of reach."""
        self.downmixed_indices: set[int] = set()
        self._model, self._way, self._rows = model, way, rows
        self._checks, self._keeps_channels = checks, keeps_channels
        self._stack = ExitStack()
        self._containers_by_thread = defaultdict[int, Containers](lambda: self._stack.enter_context(Containers()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def list_reads(self) -> list[Read]:
        by_source = defaultdict(list)
        for index, row in self._rows.items():
            source = index if row["code"] else (row["path"], row["member"], row["position"], row["cut"])
            by_source[source].append(index)
        return [partial(self._read_source, indices) for indices in by_source.values()]

    def _read_source(self, indices: list[int]) -> list[Input | Outcome]:
        rows = [self._rows[index] for index in indices]
        if rows[0]["code"]:
            return [Outcome(indices[0], f"{rows[0]['message']}.")]
        containers = self._containers_by_thread[threading.get_ident()]
        results = spool_clips(rows, self._model.sample_rate, containers, self._keeps_channels)
        rejections = find_rejections(list(map(dict.__or__, rows, results)), self._checks)
        return list(map(self._create_input, indices, results, rejections))

    def _create_input(self, index: int, result: Row, rejection: str | None) -> Input | Outcome:
        if result.get("code"):
            if result["code"] not in TRANSIENT_CODES:
                self.rejected_indices.add(index)
            return Outcome(index, f"{result['message']}.")
        if rejection:
            self.rejected_indices.add(index)
            return Outcome(index, rejection)
        audio: SpooledClip = result["audio"]
        if not audio.samples:
            return Outcome(index, f"it is shorter than one sample at {self._model.sample_rate} Hz.")
        if result["channels"] > audio.channel_count:
            self.downmixed_indices.add(index)
        return Input(index, self._way, audio.samples, audio.blocks, self._compute_gain(audio), audio.channel_count)

    def _compute_gain(self, audio: SpooledClip) -> Gain:
        if audio.channel_count == 1:
            return self._model.gain_of_blocks(audio.blocks())
        return np.array([self._compute_channel_gain(audio, channel) for channel in range(audio.channel_count)])

    def _compute_channel_gain(self, audio: SpooledClip, channel: int) -> float:
        if not any(block[channel].any() for block in audio.blocks()):
            return _SILENT_CHANNEL_GAIN
        return self._model.gain_of_blocks(block[channel] for block in audio.blocks())
