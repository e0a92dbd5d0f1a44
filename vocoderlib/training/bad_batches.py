"""The batch of a skipped update, made again and written as audio."""

import json
from pathlib import Path

import numpy as np

from vocoderlib.audio.writing import write_wav
from vocoderlib.data.dataset import Dataset
from vocoderlib.data.examples import Examples
from vocoderlib.errors import VocoderError
from vocoderlib.outputs.legacy import adopt_wav
from vocoderlib.outputs.single_file import compute_input_digest
from vocoderlib.outputs.writer import OutputWriter
from vocoderlib.workdir import Workdir


def write_bad_batch(workdir: Workdir, step: int | None, folder: Path, force: bool = False) -> list[Path]:
    """The examples of a skipped step, by default the last, as the networks saw them."""
    lines = workdir.bad_steps.read_text().split("\n")[:-1] if workdir.bad_steps.exists() else []
    records = [record for record in map(json.loads, lines) if step in (None, record["step"])]
    if not records:
        raise VocoderError(f"No update was skipped in {workdir.root}" + (f" at step {step}." if step else "."))
    record, dataset = records[-1], Dataset(workdir, workdir.config())
    examples, first = Examples(dataset, record["rollbacks"]), record["first_example"]
    if examples.describe(first, len(record["clips"])) != record["clips"]:
        raise VocoderError(
            f"The data or its settings have changed since that step. {workdir.bad_steps} lists its clips."
        )
    draws = examples.sampler.draw(first, len(record["clips"]))
    names = [f"step{record['step']}-{index:03d}-{dataset.file_stem(row)}.wav" for index, row in enumerate(draws.row)]
    inputs = [compute_input_digest(str(workdir.root))]
    writer = OutputWriter(folder, "audio", inputs, "replace" if force else "refuse", adopt_wav)
    writer.validate(names)
    with writer:
        for name, audio in zip(names, examples.read(first, draws).audio, strict=True):
            with writer.open(name, inputs, one_of_many=True) as file:
                write_wav(file, [np.asarray(audio)], dataset.config.sample_rate, subtype="FLOAT")
    return [folder / name for name in names]
