"""Mels from an acoustic model, checked against their clips and packed into one file."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vocoderlib.audio.mel_files import BadMelError, bands_first, read_array, saved_transposed
from vocoderlib.config.settings import Config
from vocoderlib.errors import ConfigError
from vocoderlib.store.shards import signature_or_missing
from vocoderlib.utils.columns import numbers, with_columns
from vocoderlib.utils.files import atomic_file, fingerprint, read_json, write_json
from vocoderlib.utils.progress import Progress
from vocoderlib.workdir import Workdir

_Result = int | str
"""The number of a mel's frames in the packed file, or why it is not there."""


def pair_mels(clips: pa.Table, config: Config, workdir: Workdir) -> tuple[pa.Table, str | None]:
    """Give the clips with their mels, and the name of the packed file.

    `mel_start` is a clip's first frame in that file, or -1. `mel_fault` says why its mel cannot be used. `samples` is
    cut to what the mel covers.
    """
    starts = np.full(len(clips), -1)
    rows = np.flatnonzero(np.asarray(clips["mel"].is_valid()) & np.asarray(clips["code"].is_null()))
    if not len(rows):
        return with_columns(clips, mel_start=starts, mel_fault=pa.nulls(len(clips), pa.string())), None
    recipe = config.model
    if not recipe.takes_mel:
        raise ConfigError("A codec takes audio, not mels: remove `mel_dir`, and `mel_filepath` from the manifests.")
    if recipe.mel.padding == "none":
        raise ConfigError(
            "With `padding: none`, a mel's frames do not start on its clip's first sample, so it cannot be paired. "
            "Remove `mel_dir`, and `mel_filepath` from the manifests."
        )

    samples = numbers(clips, "samples").copy()
    packed, results = _packed_mels(clips["mel"].take(rows).to_pylist(), samples[rows].tolist(), config, workdir)
    faults: list[str | None] = [None] * len(clips)
    if config.checks.mel_difference:
        from vocoderlib.prepare.mel_comparison import compare_mels  # it imports SciPy

        for row, fault in compare_mels(clips.take(rows), packed, results, config).items():
            faults[rows[row]] = fault
    frames_so_far = 0
    for row, result in zip(rows.tolist(), results, strict=True):
        if isinstance(result, str):
            faults[row] = result
            continue
        if not faults[row]:
            starts[row] = frames_so_far
            samples[row] = (result - recipe.mel.extra_frames) * recipe.hop
        frames_so_far += result
    clips = with_columns(clips, mel_start=starts, samples=samples, mel_fault=pa.array(faults, pa.string()))
    return clips, packed.name if frames_so_far else None


def _packed_mels(paths: list[str], samples: list[int], config: Config, workdir: Workdir) -> tuple[Path, list[_Result]]:
    """The file is named by its inputs, so it is written only when they change."""
    inputs = [[path, signature_or_missing(path), count] for path, count in zip(paths, samples, strict=True)]
    digest = fingerprint(inputs, config.model.mel.model_dump(), config.checks.mel_frame_tolerance)
    packed = workdir.dataset / f"mels-{digest}.f32"
    record = read_json(packed.with_suffix(".json")) if packed.exists() else {}
    results = record.get("frames", [])
    # Version 0.1.0 took a fault in reading for a bad mel.
    is_doubtful = not record.get("watched") and any(isinstance(result, str) for result in results)
    if not results or is_doubtful:
        results = _pack(packed, paths, samples, config)
        write_json(packed.with_suffix(".json"), {"frames": results, "watched": True})
    return packed, results


def _pack(packed: Path, paths: list[str], samples: list[int], config: Config) -> list[_Result]:
    results: list[_Result] = []
    with atomic_file(packed) as file, Progress("Checking mels", "mels", len(paths)) as progress:
        for number, path in enumerate(paths):
            neighbours = paths[max(number - 5, 0) : number + 5]
            try:
                frames = _frames(path, samples[number], config, neighbours)
            except BadMelError as error:
                results.append(f"its mel, {path}, {error}")
            else:
                file.write(frames.tobytes())
                results.append(len(frames))
            progress.advance()
    return results


def _frames(path: str, samples: int, config: Config, neighbours: list[str]) -> NDArray[np.float32]:
    """The mel as (frames, bands). A square one is taken to lie the same way round as its neighbours."""
    spec = config.model.mel
    matrix = read_array(path)
    is_square = matrix.shape[0] == matrix.shape[1]
    mel = bands_first(matrix, spec.bands, is_square and saved_transposed(neighbours, spec.bands))
    expected = samples // spec.hop + spec.extra_frames
    if abs(mel.shape[1] - expected) > config.checks.mel_frame_tolerance:
        raise BadMelError(
            f"has {mel.shape[1]} frames where the audio gives {expected}. "
            f"Predict it with the true durations (teacher forcing), at a hop of {spec.hop}"
        )
    return np.ascontiguousarray(mel[:, :expected].T)
