"""A commented config from what some corpora hold."""

import json
import os
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vocoderlib.cli.init_filters import Proposals, clips_text
from vocoderlib.cli.init_survey import Survey, survey_corpora
from vocoderlib.config.data import corpus_names
from vocoderlib.mels.named import NamedMel
from vocoderlib.utils.locations import is_url
from vocoderlib.utils.text import length_text

_RATES = (16000, 22050, 24000, 44100, 48000)
_SEGMENT_SECONDS = 0.52


class _Advice(NamedTuple):
    preset: str
    training: list[str]


_WITH_A_GPU = _Advice(
    "hifigan-v1  # `vocoder presets` lists them.",
    ["  max_epochs: 1000  # or max_minutes, a budget of time", "  # batch_size: 16  # on each device"],
)
_WITHOUT_A_GPU = _Advice(
    "fast-v2  # recommended, as this machine has no GPU. `vocoder presets` lists the others.",
    ["  max_minutes: 60  # or max_epochs, a budget of steps", "  # batch_size: 4  # on each device"],
)


def location_in_config(location: str, config: Path) -> str:
    """Relative to the config's folder if it lies near that, so that the two can move together."""
    if is_url(location):
        return location
    relative = os.path.relpath(location, config.absolute().parent)
    return os.path.abspath(location) if relative.startswith("../..") else relative


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # a JSON string is a YAML string


def _corpus_lines(name: str, paths: list[str], survey: Survey, config: Path) -> list[str]:
    about = f"{clips_text(survey.clips)}, about {length_text(survey.seconds)}, {survey.sample_rate} Hz"
    if survey.speakers > 1:
        about += f", {survey.speakers:,} speakers"
    listed = ", ".join(_quoted(location_in_config(path, config)) for path in paths)
    if len(paths) > 1:
        listed = f"[{listed}]"
    return [
        f"  {_quoted(name)}:  # {about}",
        f"    path: {listed}",
        "    # weight: 1  # its share of the examples. Give every corpus one, or none: then shares follow hours.",
    ]


def _advice() -> _Advice:
    """The driver's own command tells of a GPU. Asking torch would take longer than all of `init`."""
    has_gpu = shutil.which("nvidia-smi") or shutil.which("rocm-smi")
    return _WITH_A_GPU if has_gpu else _WITHOUT_A_GPU


def _rate_and_model_lines(surveys: dict[str, Survey], mel: NamedMel | None, preset: str) -> tuple[int, list[str]]:
    if mel:
        rate = mel.spec.sample_rate
        return rate, [
            "# To start from a vocoder that was trained on another mel:",
            "# init_from: path/to/vocoder",
            "# adapt_mel: true",
            f"sample_rate: {rate}  # the TTS system's",
            "model:",
            f"  preset: {preset} Remove it with `init_from`.",
            *mel.model_lines(),
        ]
    seconds_at_rate = Counter[int]()
    for survey in surveys.values():
        seconds_at_rate[survey.sample_rate] += round(survey.seconds)
    commonest = seconds_at_rate.most_common(1)[0][0]
    rate = max((rate for rate in _RATES if rate <= commonest), default=_RATES[0])
    return rate, [f"model: {preset}", f"sample_rate: {rate}  # most of the audio is at {commonest} Hz"]


def config_from_corpora(paths: Sequence[str], config: Path, mel: NamedMel | None = None) -> str:
    """The text of a config that is to be saved at `config`. With a `mel`, the corpora may be left for later."""
    corpora = corpus_names(paths)
    surveys, measured = survey_corpora(corpora) if paths else ({}, None)
    advice = _advice()
    rate, model_lines = _rate_and_model_lines(surveys, mel, advice.preset)
    pad = any(survey.median_seconds < _SEGMENT_SECONDS for survey in surveys.values())

    lines = ["  mine:", "    path: data/my-voice  # a folder of audio, or a manifest"]
    if surveys:
        proposals = Proposals(measured, rate)
        lines = []
        for name, survey in surveys.items():
            lines += _corpus_lines(name, corpora[name], survey, config) + proposals.lines(name, survey)
    return "\n".join([
        "# Relative paths start at this file's folder.",
        f"workdir: {_quoted(f'runs/{config.stem}')}",
        *model_lines,
        "corpora:",
        *lines,
        "audio:",
        f"  pad_short_clips: {str(pad).lower()}  # keep clips shorter than one training segment",
        "  # min_quality: 3  # leave out clips with a lower predicted MOS. `vocoder check --table` lists each clip's.",
        "training:",
        "  steps_per_epoch: 1000",
        *advice.training,
        "  devices: 1",
        "# logging: {wandb: {project: vocoders}, tensorboard: true}",
        '# schedule: {cron: "0 2 * * *", timezone: UTC}  # for `vocoder serve`',
        "",
    ])  # fmt: skip
