"""Settings for corpora, and for how their audio is read, judged and split."""

import os
import pkgutil
import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from vocoderlib.config.base import Location, Settings, Text, listed, suggestion
from vocoderlib.config.filters import Filters
from vocoderlib.utils.locations import is_audio
from vocoderlib.utils.shard_ranges import comma_separated, without_ranges

Share = Annotated[float, Field(ge=0, le=1)]
_PLAIN_NAME = re.compile(r"(?i)wavs?|audio|clips|metadata|(train_?)?(manifests?)?|cuts|sharded_manifests")
_SHARD_NUMBER = re.compile(
    r"[-_.]?(?P<shard>\d{1,9})(-of-\d+)?(?=\.(tar|tar\.\w+|tgz|parquet)$)"
    r"|((?<=manifest)_|(?<=cuts)\.)(?P<manifest>\d{1,9})(?=\.jsonl?(\.gz)?$)"
)


@cache
def format_names() -> list[str]:
    """The corpus formats, which are the files in corpora/formats/. They are listed, as a config imports nothing."""
    folder = Path(__file__).parents[1] / "corpora" / "formats"
    return sorted(module.name for module in pkgutil.iter_modules([str(folder)]) if not module.name.startswith("_"))


def _known_format(name: str) -> str:
    if name not in format_names():
        raise ValueError(f"unknown format '{name}': {suggestion(name, format_names())}")
    return name


def as_corpus_name(text: str) -> str:
    """With a dash for what cannot be in one. Marks, such as the vowel signs of Hindi, are not in `\\w`, and stay."""
    marks = "".join(letter for letter in text if unicodedata.category(letter).startswith("M"))
    return re.sub(rf"[^\w{marks}.-]+", "-", text).strip(".-")


def corpus_names(paths: Sequence[str]) -> dict[str, list[str]]:
    """A telling, distinct name for each path. A shell's audio files, or a run of shards, are one corpus together."""
    corpora = _with_shards_joined([path for path in paths if not is_audio(path)])
    if audio_files := [path for path in paths if is_audio(path)]:
        corpora.append((_telling_name(audio_files), audio_files))
    names: dict[str, list[str]] = {}
    for base, members in corpora:
        name = base
        number = 1
        while name in names:
            number += 1
            name = f"{base}-{number}"
        names[name] = members
    return names


def _with_shards_joined(paths: list[str]) -> list[tuple[str, list[str]]]:
    """Names and members. A shell expands an unquoted range, so shards with consecutive numbers are joined again."""
    corpora: list[tuple[str, list[str]]] = []
    for unnumbered, run in groupby(paths, key=lambda path: _SHARD_NUMBER.sub("", path)):
        members = list(run)
        matches = filter(None, map(_SHARD_NUMBER.search, members))
        numbers = {int(match["shard"] or match["manifest"]) for match in matches}
        if len(members) > 1 and numbers and len(members) == len(numbers) == max(numbers) - min(numbers) + 1:
            corpora.append((_telling_name([unnumbered]), members))
        else:
            for path in members:
                listed_paths = _listed_paths(path, "")
                corpora.append((_telling_name(listed_paths), listed_paths))
    return corpora


def _listed_paths(path: str, folder: str | Path) -> list[str]:
    """a.json,b.json is two paths, unless a file has that name."""
    paths = comma_separated(path)
    return paths if len(paths) > 1 and not os.path.exists(os.path.join(folder, path)) else [path]


def _path_list(given: Any, info: ValidationInfo) -> list[Any]:
    folder = (info.context or {}).get("folder", "")
    paths: list[Any] = []
    for item in listed(given):
        paths += _listed_paths(item, folder) if isinstance(item, str) and "," in item else [item]
    return paths


def _telling_name(paths: list[str]) -> str:
    """The last part of their common path that says more than `wavs` or `manifest` does."""
    place = Path(os.path.commonpath([os.path.abspath(path) for path in paths]))
    if not os.path.exists(place):
        place = Path(*(_without_range(part) for part in place.parts))
    own_name = place.name if place.is_dir() else place.name.partition(".")[0]
    for part in [own_name, *reversed(place.parent.parts)]:
        if not _PLAIN_NAME.fullmatch(part) and "*" not in part and re.search(r"\w", part):
            return as_corpus_name(part)[:56]
    return "corpus"


def _without_range(part: str) -> str:
    """x-{0..9}.tar is named as x.tar is."""
    bare = without_ranges(part)
    return part if bare == part else re.sub(r"[-_]+(of-\d+)?(?=\.|$)", "", bare)


class Source(Settings):
    path: Annotated[list[Location], BeforeValidator(_path_list)] = []
    """A folder, a manifest or a glob, or a list of them."""
    audio_dir: Location | None = None
    """Where relative audio paths start. Default: the manifest's folder."""
    format: Annotated[str, AfterValidator(_known_format)] | None = None
    """Overrides the recognised format."""
    remap: dict[Text, Location] = {}
    """Path prefixes to replace, old to new, for a corpus that has moved."""
    channel: NonNegativeInt | None = None
    """Take this channel, counted from 0. Default: the manifest's, else the mix of all."""
    trim_to_supervisions: bool = False
    """Lhotse: make a clip of each supervision."""
    audio_field: Text | None = None
    """The column, or Lhotse custom field such as target_audio, that holds the audio."""
    mel_dir: Location | None = None
    """A folder of .npy mels named as the clips are, to train on in place of the audio's own."""

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, given: Any) -> Any:
        return given if isinstance(given, dict | Source) else {"path": given}


class Corpus(Filters, Source):
    weight: PositiveFloat | None = None
    """Share of training examples, normalised over the corpora."""
    val: Source | None = None
    """Your own validation clips. Default: split off `path`."""
    log: Source | None = None
    """Your own clips to log as audio. Default: a few held-out ones."""

    @model_validator(mode="after")
    def _has_clips(self) -> Self:
        if not self.path and self.val is None:
            raise ValueError("give `path`, or `val` for a corpus that is only validated on")
        if not self.path and self.weight is not None:
            raise ValueError("a corpus with no `path` is not trained on: remove its `weight`")
        if any(source is not None and not source.path for source in (self.val, self.log)):
            raise ValueError("`val` and `log` each need a `path`")
        return self

    @model_validator(mode="before")
    @classmethod
    def _pass_options_down(cls, given: Any) -> Any:
        """`val` and `log` take the corpus's reading options where they set none."""
        if not isinstance(given, dict):
            return given
        inherited = Source.model_fields.keys() - {"path", "format"}
        options = {name: value for name, value in given.items() if name in inherited}
        completed = dict(given)
        for role in ("val", "log"):
            own = given.get(role)
            if not isinstance(own, Source | None):
                completed[role] = options | (own if isinstance(own, dict) else {"path": own})
        return completed

    def sources(self) -> dict[str, Source]:
        """By role."""
        roles = {"train": self if self.path else None, "val": self.val, "log": self.log}
        return {role: source for role, source in roles.items() if source is not None}


class Checks(Settings):
    duration_tolerance: NonNegativeFloat = 0.1
    """Seconds by which audio may differ from its manifest; 1% of the clip if that is more."""
    reject_peak: PositiveFloat = 100.0
    """A larger peak marks a float file as unscaled."""
    warn_peak: PositiveFloat = 1.5
    """Warn of any sample beyond this."""
    silent_peak: NonNegativeFloat = 1e-4
    """A clip that never swings this far is silent."""
    clipped_run: Annotated[int, Field(ge=2)] = 3
    """Warn of this many equal samples in a row at full scale."""
    dc_offset: PositiveFloat = 0.02
    """Warn of a mean further than this from zero."""
    silent_share: Share = 0.8
    """Warn when more than this share of a clip lies 40 dB below its loudest part."""
    bandwidth_share: Share | None = None
    """Warn when content stops below this share of the Nyquist frequency. Default: 0.75 up to 24 kHz, 0.6 from 30."""
    clipped_share: Share = 0.002
    """Warn when more than this share of the samples is piled up at a clip's peak, at any level."""
    noisy_snr: float = 14.0
    """Warn of speech whose estimated SNR is below this, in dB. The margin over 10 covers the estimate's error."""
    speech_share: Share = 0.15
    """Warn when less than this share of a clip, not counting its long pauses, is speech."""
    quality: bool = False
    """Measure `quality`, though no `min_quality` asks for it. Needs the `quality` extra."""
    mel_frame_tolerance: NonNegativeInt = 3
    """Frames by which a paired mel may differ from its audio."""
    mel_difference: PositiveFloat | None = 0.65
    """The most by which a paired mel's values may differ from its audio's own, on average, as a share of their
    deviation. Null compares no values, and takes mels of any kind."""
    max_rejected_share: Share = 0.05
    """A corpus fails when it loses more than this share of its rows, and more than `tolerated_rejections`."""
    tolerated_rejections: NonNegativeInt = 5
    """Rejections that never fail a corpus."""
    max_filtered_share: Share = 0.5
    """A corpus fails when filters remove more than this share of its audio."""
    max_lost_share: Share = 0.2
    """A run stops when a corpus has lost more than this share of the audio that it had. 1 accepts any loss."""
    decoder_timeout_seconds: PositiveFloat = 60.0
    """A decoder that gives nothing for this long is ended, and its file rejected."""

    def rejecting(self) -> list[float | None]:
        """The thresholds by which a clip can be rejected."""
        return [
            self.duration_tolerance,
            self.reject_peak,
            self.silent_peak,
            self.mel_frame_tolerance,
            self.mel_difference,
        ]


class AudioSettings(Filters):
    min_duration: NonNegativeFloat = 0.0
    """Leave out clips shorter than this, in seconds."""
    max_duration: PositiveFloat | None = None
    """Leave out clips longer than this, in seconds."""
    pad_short_clips: bool = False
    """Pad clips shorter than one training segment with zeros, where they would be left out."""
    trim_silence: bool = False
    """Leave out silence at each clip's start and end."""
    split_long: bool = False
    """Cut clips over `max_duration` at their pauses, where they would be left out."""
    pause_share: Share | None = 0.05
    """The largest share of training segments that is drawn from long pauses. Null treats pauses as any other audio."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max_duration is not None and self.max_duration < self.min_duration:
            raise ValueError("max_duration is below min_duration")
        if self.split_long and (self.max_duration or 0) < max(1, 2 * self.min_duration):
            raise ValueError("for split_long, also set max_duration: to 1 or more, and twice min_duration or more")
        return self


class SplitSettings(Settings):
    val_share: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    """Share of each corpus's clips to validate on: at least one, at most `max_val_clips`."""
    max_val_clips: PositiveInt = 200
    """The most clips to validate on, per corpus."""
    log_clips: PositiveInt = 3
    """Held-out clips to log as audio, per corpus."""
    by_speaker: bool = False
    """Keep each speaker in one split."""
    seed: NonNegativeInt | None = None
    """Seeds the split. Default: the work folder's own, and 0 in a new one."""


class PreparationSettings(Settings):
    workers: PositiveInt | None = None
    """Decoding processes. Default: one a core."""
    dask_scheduler: Text | None = None
    """Address of a Dask scheduler, whose workers then decode the shards."""
    lhotse_cuts: bool = False
    """Also write each split as a Lhotse CutSet."""
