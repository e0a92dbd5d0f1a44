"""Mel definitions drawn at random, and computed by librosa or torchaudio."""

from dataclasses import dataclass

import librosa
import numpy as np
import soundfile as sf
import soxr
import torch
import torchaudio

from vocoderlib.config.mel import MelSpec
from vocoderlib.config.presets import expand
from vocoderlib.models.ops.spectral import MelSpectrogram


@dataclass
class Definition:
    library: str
    rate: int
    n_fft: int
    window: int
    hop: int
    periodic: bool
    padding: str
    preemphasis: float
    power: int
    bands: int
    fmin: float
    fmax: float
    htk: bool
    equal_area: bool
    compression: str
    guard: float
    top_db: float | None
    scaling: str
    mean: object = 0.0
    deviation: object = 1.0
    clip: tuple | None = None

    def energies(self, audio):
        if self.preemphasis:
            audio = np.append(audio[0], audio[1:] - self.preemphasis * audio[:-1]).astype(np.float32)
        mode = "constant" if self.padding.endswith("zeros") else "reflect"
        centred = self.padding.startswith("centered")
        if not centred:
            audio = np.pad(audio, (self.n_fft - self.hop) // 2, mode)
        window = torch.hann_window(self.window, self.periodic)
        norm = "slaney" if self.equal_area else None
        if self.library == "librosa":
            return librosa.feature.melspectrogram(
                y=audio, sr=self.rate, n_fft=self.n_fft, hop_length=self.hop, win_length=self.window,
                window=window.numpy(), center=centred, pad_mode=mode, power=self.power, n_mels=self.bands,
                fmin=self.fmin, fmax=self.fmax, htk=self.htk, norm=norm,
            )  # fmt: skip
        transform = torchaudio.transforms.MelSpectrogram(
            self.rate, self.n_fft, self.window, self.hop, self.fmin, self.fmax, n_mels=self.bands,
            window_fn=lambda length: window, power=self.power, center=centred, pad_mode=mode, norm=norm,
            mel_scale="htk" if self.htk else "slaney",
        )  # fmt: skip
        return transform(torch.from_numpy(audio)).numpy()

    def logarithm(self, audio):
        energies = self.energies(audio)
        if self.compression == "db":
            to_db = librosa.power_to_db if self.power == 2 else librosa.amplitude_to_db
            return to_db(energies, amin=self.guard, top_db=self.top_db)
        if self.compression == "offset":
            return np.log(energies + self.guard)
        if self.compression == "log1p":
            return np.log1p(energies)
        return (np.log if self.compression == "ln" else np.log10)(np.maximum(energies, self.guard))

    def mel(self, audio):
        mel = (self.logarithm(audio) - self.mean) / self.deviation
        return (mel.clip(*self.clip) if self.clip else mel).astype(np.float32)


def _pick(random, *choices):
    return choices[random.integers(len(choices))]


def draw(random, real_data):
    """A definition, and two clips of one voice at its rate. The statistics come from two others."""
    rate = _pick(random, 16000, 22050, 22050, 24000, 24000, 32000, 44100, 48000)
    voices = ["ljspeech/wavs/*.wav", "voices/kathleen/**/*.flac", "voices/flemishguy/**/*.flac", "libritts/reference/*"]
    paths = sorted(real_data.glob("voices/kerstin/**/*.flac" if rate > 24000 else _pick(random, *voices)))
    clips = [read(paths[number], rate) for number in random.choice(len(paths), 4, replace=False)]

    usual_hop = _pick(random, 160, 200, 240, 256, 275, 300, 320) * (2 if rate > 24000 else 1)
    hop = _pick(random, usual_hop, usual_hop, int(random.integers(rate // 160, rate // 45)))
    window = _pick(random, 4 * hop, 4 * hop, int(hop * random.uniform(2, 6)), 2 ** round(np.log2(4 * hop)))
    next_power = 2 ** int(np.ceil(np.log2(window)))
    n_fft = _pick(random, window, next_power, next_power, 2 * next_power, int(window * random.uniform(1, 2)))
    power = _pick(random, 1, 1, 2)
    compression = _pick(random, "ln", "ln", "log10", "db", "db", "offset", "log1p")
    top = min(rate / 2, _pick(random, rate / 2, rate / 2, 7600, 8000, 11025, int(random.uniform(0.25, 0.5) * rate)))
    definition = Definition(
        library=_pick(random, "librosa", "torchaudio"),
        rate=rate,
        n_fft=n_fft,
        window=window,
        hop=hop,
        periodic=_pick(random, True, True, False),
        padding=_pick(random, "centered", "centered-zeros", "reflect", "zeros"),
        preemphasis=_pick(random, 0, 0, 0, 0.97, round(random.uniform(0.8, 0.99), 2)),
        power=power,
        bands=_pick(random, 80, 80, 100, 128, int(random.integers(40, 161))),
        fmin=_pick(random, 0, 0, 40, 80, int(random.integers(1, 200))),
        fmax=top,
        htk=_pick(random, False, True),
        equal_area=_pick(random, False, True),
        compression=compression,
        guard=_pick(random, 1e-5, 1e-5, 1e-6, 1e-7, 1e-10),
        top_db=_pick(random, None, 80, 100) if compression == "db" else None,
        scaling=_pick(random, "none", "none", "one", "bands", "clipped"),
    )
    if definition.scaling == "clipped":  # of two floors, one clip shows only the higher
        definition.top_db = None
    others = np.concatenate([definition.logarithm(clip) for clip in clips[2:]], 1)
    if definition.scaling == "one":
        definition.mean, definition.deviation = others.mean(), others.std()
    elif definition.scaling == "bands":
        definition.mean = others.mean(1, keepdims=True)
        definition.deviation = others.std(1, keepdims=True) + 0.1 * others.std()
    elif definition.scaling == "clipped":  # as in Coqui, with the lowest tenth or so cut off
        low, high = np.quantile(others, 0.1), others.max() + others.std()
        definition.mean, definition.deviation, definition.clip = (low + high) / 2, (high - low) / 8, (-4, 4)
    return definition, clips[0], clips[1]


def read(path, rate):
    """As a 16-bit file at this rate would hold it."""
    audio, own_rate = sf.read(path, dtype="float32")
    return (np.round(soxr.resample(audio, own_rate, rate) * 32767) / 32768).clip(-1, 1).astype(np.float32)


def disagreement(config, audio, wanted):
    """The mean difference between a config's mel and the wanted one, as a share of that one's deviation."""
    spec = MelSpec(**expand(config["model"], config["sample_rate"])["mel"])
    made = MelSpectrogram(spec)(torch.from_numpy(audio)[None])[0].numpy()
    assert abs(made.shape[1] - wanted.shape[1]) <= 1  # where n_fft - hop is odd
    frames = min(made.shape[1], wanted.shape[1])
    return float(np.abs(made[:, :frames] - wanted[:, :frames]).mean() / wanted.std())
