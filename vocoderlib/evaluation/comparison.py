"""Systems side by side on the same clips, between Griffin-Lim as a floor and the recordings as a ceiling."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from statistics import median
from typing import Any

import numpy as np

from vocoderlib.config.data import Checks
from vocoderlib.config.metrics import METRICS, Metric
from vocoderlib.errors import DataError
from vocoderlib.evaluation.clips import CLIP_SECONDS, Clip, Selection
from vocoderlib.evaluation.listening import Playlist, Take
from vocoderlib.evaluation.metrics import Pair
from vocoderlib.evaluation.score_table import CEILING, FLOOR
from vocoderlib.evaluation.statistics import Entry, paired_differences, summary
from vocoderlib.evaluation.systems import (
    AudioFolder,
    GriffinLim,
    ModelSystem,
    NoOutputError,
    Output,
    Recordings,
    System,
)
from vocoderlib.evaluation.wording import as_paragraphs, left_out_by_reason
from vocoderlib.inference.model import Model
from vocoderlib.mels.named import named_spec
from vocoderlib.models.ops.spectral import MelSpectrogram
from vocoderlib.utils.progress import Progress

log = logging.getLogger(__name__)
_RUN = 8
_FLOOR_BANDS = 100
_MOST_LOGGED = 10  # of the clips that are left out for one reason


class NothingScoredError(DataError):
    """Every clip was left out."""


def evaluate(
    models: Mapping[str, Model | AudioFolder],
    selection: Selection,
    metrics: list[Metric],
    floor: bool = True,
    played: int = 0,
) -> dict[str, Any]:
    """The JSON that docs/use.md describes, and under `listening` the audio of the first model's `played` worst clips.

    Without `floor`, neither Griffin-Lim nor the recordings are scored, and nothing can be played.
    """
    systems: dict[str, System] = {
        name: ModelSystem(model) if isinstance(model, Model) else model for name, model in models.items()
    }
    if floor:
        systems[FLOOR] = GriffinLim(_floor_mel(systems))
        systems[CEILING] = Recordings(max(system.sample_rate for system in systems.values()))
    comparison = _Comparison(systems, metrics, played)
    with Progress("Scoring", "clips", len(selection.clips)) as progress:
        for clip, outputs in comparison.outputs(selection.clips):
            if outputs:
                comparison.score(clip, outputs)
            progress.advance()

    left_out = selection.left_out + comparison.left_out
    notes = selection.notes + comparison.notes()
    for paragraph in as_paragraphs(left_out_by_reason(left_out, _MOST_LOGGED)):
        log.warning("%s", paragraph)
    for note in notes:
        log.info("%s", note)
    if not comparison.entries:
        raise NothingScoredError(f"Every clip was left out, so nothing was scored. {_remedy(left_out)}")
    return {
        "scores": comparison.scores(),
        "differences": comparison.differences(),
        "clips": [entry for entries in comparison.entries.values() for entry in entries],
        "unreadable": sum(entry["reason"] == "unreadable" for entry in left_out),
        "left_out": left_out,
        "notes": notes,
        "listening": comparison.playlist.to_json(),
    }


def _floor_mel(systems: dict[str, System]) -> MelSpectrogram:
    """The first model's own. Folders of audio have none, so among those alone it is BigVGAN's."""
    for system in systems.values():
        if isinstance(system, ModelSystem):
            return system.model.network.mel
    spec = named_spec("hifigan", next(iter(systems.values())).sample_rate)
    return MelSpectrogram(spec.model_copy(update={"bands": _FLOOR_BANDS, "fmax": None}))


def _remedy(left_out: list[Entry]) -> str:
    reasons = Counter(entry["reason"] for entry in left_out)
    if reasons["trained_on"]:
        return "Give other audio, a work folder as the corpus for its held-out clips, or --keep-trained."
    if reasons["no_output"] > reasons["rejected"] + reasons["unreadable"]:
        return "Give folders that all hold the whole of the same clips."
    return "`vocoder check` tells what is wrong with them."


def _is_codec(system: System) -> bool:
    return isinstance(system, ModelSystem) and not system.model.recipe.takes_mel


class _Comparison:
    def __init__(self, systems: dict[str, System], metrics: list[Metric], played: int) -> None:
        self._systems = systems
        self._metrics = {name: self._metrics_for(system, metrics) for name, system in systems.items()}
        self._plays = played > 0
        self._seconds_taken = defaultdict[tuple[str, str], float](float)
        self._caveats = Counter[tuple[str, str, str]]()
        self.playlist = Playlist(played)
        self.left_out: list[Entry] = []
        self.entries: dict[tuple[str, str], list[Entry]] = {}
        """One for each clip, by system and corpus."""

    def _metrics_for(self, system: System, metrics: list[Metric]) -> list[Metric]:
        """SI-SDR compares waveforms, which audio made from a mel cannot match. It stays if it alone was asked for."""
        if isinstance(system, Recordings) and all(METRICS[metric].needs_reference for metric in metrics):
            return []  # against themselves, they would only be perfect
        may_be_codec = isinstance(system, AudioFolder) and any(map(_is_codec, self._systems.values()))
        if metrics == ["si_sdr"] or _is_codec(system) or may_be_codec:
            return metrics
        return [metric for metric in metrics if metric != "si_sdr"]

    def outputs(self, clips: list[Clip]) -> Iterator[tuple[Clip, dict[str, Output] | None]]:
        """Made in runs, or the metrics' threads would slow the models that are being timed."""
        for first in range(0, len(clips), _RUN):
            yield from [(clip, self._outputs_of(clip)) for clip in clips[first : first + _RUN]]

    def _outputs_of(self, clip: Clip) -> dict[str, Output] | None:
        """None if one system has none: a clip is scored for all, or for none."""
        try:
            real = {rate: clip.read(rate) for rate in {system.sample_rate for system in self._systems.values()}}
            if np.ptp(real[max(real)]) / 2 <= Checks().silent_peak:
                self.left_out.append(clip.left_out("rejected", f"its first {CLIP_SECONDS} s are silent"))
                return None
            return {name: system.output(clip, real[system.sample_rate]) for name, system in self._systems.items()}
        except NoOutputError as error:
            self.left_out.append(clip.left_out("no_output", str(error)))
        except DataError as error:
            self.left_out.append(clip.left_out("unreadable", str(error).removeprefix(f"{clip.name}: ").rstrip(".")))
        return None

    def score(self, clip: Clip, outputs: dict[str, Output]) -> None:
        takes = []
        pairs = []
        for name, output in outputs.items():
            rate = self._systems[name].sample_rate
            pairs.append(pair := Pair(output.real, output.fake, rate))
            scores = {metric: pair.score(metric) for metric in self._metrics[name]}
            values = {str(metric): score if math.isfinite(score) else None for metric, score in scores.items()}
            takes.append(Take(name, output.fake, rate, values))
            if values or name != CEILING:
                entry = {"model": name, **clip.to_json(), "seconds": len(output.real) / rate, "metrics": values}
                self.entries.setdefault((name, clip.corpus), []).append(entry | output.corrections)
                self._seconds_taken[name, clip.corpus] += output.seconds_taken or 0
            if output.caveat:
                self._caveats[name, clip.corpus, output.caveat] += 1
        if self._plays:
            self.playlist.consider(pairs[0].score("mel"), clip.to_json(), takes)

    def scores(self) -> list[Entry]:
        """By system, and within that by corpus."""
        order = list(self._systems)
        scores = []
        for (name, corpus), entries in sorted(self.entries.items(), key=lambda item: order.index(item[0][0])):
            seconds_taken = self._seconds_taken[name, corpus]
            seconds = sum(entry["seconds"] for entry in entries)
            values = {metric: [entry["metrics"][metric] for entry in entries] for metric in self._metrics[name]}
            scores.append({
                "model": name,
                "corpus": corpus,
                "clips": len(entries),
                "sample_rate": self._systems[name].sample_rate,
                "times_real_time": seconds / seconds_taken if seconds_taken else None,
                "metrics": {metric: summary(own) for metric, own in values.items()},
            })  # fmt: skip
        return scores

    def differences(self) -> list[Entry]:
        rates = {name: system.sample_rate for name, system in self._systems.items() if name != CEILING}
        differences = []
        for corpus in dict.fromkeys(corpus for _, corpus in self.entries):
            differences += paired_differences({name: self.entries[name, corpus] for name in rates}, rates)
        return differences

    def notes(self) -> list[str]:
        notes = []
        for (name, corpus), entries in self.entries.items():
            for key, change, unit in (("delay_ms", "a delay", "ms"), ("gain_db", "a gain", "dB")):
                if amounts := [entry[key] for entry in entries if entry.get(key)]:
                    clips = f"{len(amounts):,} of {len(entries):,} clips of {corpus}"
                    notes.append(
                        f"{name} was corrected for {change} of about {median(amounts):+.1f} {unit} in {clips}."
                    )
        for (name, corpus, caveat), count in self._caveats.items():
            notes.append(f"{name} {caveat} for {count:,} of {len(self.entries[name, corpus]):,} clips of {corpus}.")
        if len({system.sample_rate for system in self._systems.values()}) > 1:
            titles = ", ".join(about.title for about in METRICS.values() if about.depends_on_rate)
            notes.append(f"Each model is scored at its own sample rate. These do not compare across rates: {titles}.")
        return notes
