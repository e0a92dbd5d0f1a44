"""Validation on fixed segments, and samples to listen to."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vocoderlib.audio.players import spectrogram_png
from vocoderlib.audio.stream import Samples
from vocoderlib.audio.writing import write_wav
from vocoderlib.data.batch import Batch, make_batch
from vocoderlib.data.dataset import Dataset
from vocoderlib.data.sampler import Draws, validation_draws
from vocoderlib.data.shares import planned_shares, weighted_mean
from vocoderlib.models.losses import full_band_mel
from vocoderlib.models.network import Network, conditioning_signals
from vocoderlib.outputs.writer import OutputWriter
from vocoderlib.training.metrics_file import Row
from vocoderlib.training.ranks import Ranks
from vocoderlib.utils.files import fingerprint, json_bytes
from vocoderlib.workdir import SAMPLES_STEP, Workdir

_SAMPLE_SECONDS = 10
_MOST_SAMPLES = 20


class Validator:
    def __init__(self, dataset: Dataset, device: torch.device, ranks: Ranks) -> None:
        config = dataset.config
        self._dataset, self._device, self._ranks = dataset, device, ranks
        self._draws, self._mel = validation_draws(dataset), full_band_mel(config.model.mel).to(device)
        self._signals = conditioning_signals(config.model)
        self._shares = planned_shares(config, dataset.record)
        measured_on = [dataset.version, self._shares, config.model.segment_samples, len(self._draws.row)]
        if config.model.mel.log == "log10":  # version 0.1.0 measured these in log10
            measured_on.append("ln")
        self.identity = fingerprint(*measured_on)
        """Losses compare only while this stays the same."""

    def _batch(self, audio: Samples, paired_mels: Samples | None) -> Batch:
        return make_batch(audio, paired_mels, self._signals, self._dataset.config.model.mel).to(self._device)

    @torch.no_grad()
    def losses(self, network: Network, should_go_on: Callable[[], bool]) -> Row | None:
        """The mel error by corpus, and `val_loss` weighted by share. None unless every rank did all of its part."""
        config = self._dataset.config
        names = list(self._dataset.rows("val"))
        own = Draws(*(column[self._ranks.rank :: self._ranks.count] for column in self._draws))
        sums = torch.zeros(2, len(names), dtype=torch.float64)  # of the errors, and of the segments
        for first in range(0, len(own.row), config.training.batch_size):
            if not should_go_on():
                break
            draws = own.part(first, config.training.batch_size)
            errors = self._mel_errors(network, draws)
            sums.index_add_(1, torch.from_numpy(draws.corpus), torch.stack([errors, torch.ones_like(errors)]))
        totals, counts = self._ranks.all_reduce_sum(sums)
        if counts.sum() < len(self._draws.row):
            return None
        by_corpus = dict(zip(names, (totals / counts).tolist(), strict=True))
        overall = {"val_loss": weighted_mean(by_corpus, self._shares)} if by_corpus else {}
        return overall | {f"val_loss/{name}": loss for name, loss in by_corpus.items()}

    def _mel_errors(self, network: Network, draws: Draws) -> Tensor:
        segment = self._dataset.config.model.segment_samples
        audio = self._dataset.read(draws.row, draws.start, segment)
        batch = self._batch(audio, self._dataset.read_mels(draws.row, draws.start, segment))
        errors: Tensor = self._mel(network(batch).audio) - self._mel(batch.audio)
        return errors.abs().mean((1, 2)).double().cpu()

    @torch.no_grad()
    def write_samples(self, network: Network, workdir: Workdir, epoch: int, step: int) -> Iterator[tuple[str, Path]]:
        """Gives each new file's name for the loggers, and its path. A spectrogram lies beside each."""
        dataset, epoch_directory = self._dataset, f"epoch_{epoch:04d}"
        with workdir.create_writer(workdir.samples) as writer:
            for corpus, rows in dataset.rows("log").items():
                for row in rows[:_MOST_SAMPLES]:
                    real, paired_mel = dataset.read_clip(row, _SAMPLE_SECONDS)
                    name = f"{corpus}/{dataset.file_stem(row)}-{fingerprint(real[::97].tolist())[:4]}"
                    if not (workdir.samples / f"reference/{name}.wav").exists():
                        yield f"reference/{name}", self._write_sample(writer, f"reference/{name}", real)
                    generated = self._resynthesize(network, real, paired_mel)
                    yield f"generated/{name}", self._write_sample(writer, f"{epoch_directory}/{name}", generated)
            if (workdir.samples / epoch_directory).exists():
                writer.write_bytes(f"{epoch_directory}/{SAMPLES_STEP}", json_bytes({"step": step}))

    def _resynthesize(self, network: Network, real: Samples, paired_mel: Samples | None) -> Samples:
        recipe = self._dataset.config.model
        frames = math.ceil(max(len(real), recipe.segment_samples) / recipe.hop)
        audio = np.pad(real, (0, frames * recipe.hop - len(real)))
        if paired_mel is not None:  # NaN stands for the audio's own mel
            missing = frames + recipe.mel.extra_frames - paired_mel.shape[1]
            paired_mel = np.pad(paired_mel, ((0, 0), (0, missing)), constant_values=np.nan)[None]
        fake: Tensor = network(self._batch(audio[None], paired_mel)).audio
        return fake[0, : len(real)].cpu().numpy()

    def _write_sample(self, writer: OutputWriter, stem: str, audio: Samples) -> Path:
        with writer.open(f"{stem}.png", one_of_many=True) as file:
            file.write(spectrogram_png(audio))
        with writer.open(f"{stem}.wav", one_of_many=True) as file:
            write_wav(file, [audio], self._dataset.config.sample_rate)
        return Path(writer.locate(f"{stem}.wav"))


def codebook_use(counts: Tensor, frames_a_second: float) -> Row:
    """From how often each code was chosen. The bit rate is the codes' entropy."""
    if not counts.sum():
        return {}
    shares = counts / counts.sum(1, keepdim=True)
    bits = (shares * shares.clamp(min=1e-30).log2()).sum().abs()
    return {"codebook_use": float((counts > 0).double().mean()), "bit_rate": float(bits) * frames_a_second}
