"""Trains the network of vocoderlib/audio/speech.py on what material.py made, and replaces its weights.

    python tools/speech_detector/train.py FOLDER [STEPS]

Then raise the versions of `snr`, `speech_share`, `pauses` and `pause_seconds` in vocoderlib/store/measurements.py.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from vocoderlib.audio.spectrogram import BAND_CENTRES, WINDOW_SECONDS
from vocoderlib.audio.speech import DILATIONS, FLOOR, PERCENTILES, WEIGHTS

BANDS = len(BAND_CENTRES)
CHANNELS = 64
BATCH_FRAMES = 4000
BINS_A_BAND = torch.tensor(np.gradient(BAND_CENTRES) * WINDOW_SECONDS, dtype=torch.float32)
chance = np.random.default_rng(0)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.input = nn.Linear(2 * BANDS, CHANNELS)
        self.spread = nn.Linear(BANDS * len(PERCENTILES), CHANNELS)
        self.convolutions = nn.ModuleList(nn.Linear(3 * CHANNELS, CHANNELS) for _ in DILATIONS)
        self.context = nn.Linear(CHANNELS, CHANNELS)
        self.mix = nn.Linear(CHANNELS, CHANNELS)
        self.mix_context = nn.Linear(CHANNELS, CHANNELS)
        self.output = nn.Linear(CHANNELS, 4)

    def forward(self, powers):
        """From (clips, frames, bands) to two logits for each frame."""
        clips, frames, _ = powers.shape
        pairs = (frames + 1) // 2
        features = torch.log(functional.pad(at_unit_level(powers), (0, 0, 0, frames % 2)) + FLOOR) / 4 + 2
        ranks = [int(percentile * frames) for percentile in PERCENTILES]
        spread = torch.from_numpy(np.sort(features[:, :frames].numpy().transpose(0, 2, 1))[:, :, ranks]).flatten(1)

        hidden = functional.relu(self.input(features.view(clips, pairs, -1)) + self.spread(spread)[:, None])
        for convolution, dilation in zip(self.convolutions, DILATIONS, strict=True):
            padded = functional.pad(hidden, (0, 0, dilation, dilation))
            neighbours = torch.cat([padded[:, :pairs], hidden, padded[:, 2 * dilation :]], dim=2)
            hidden = hidden + functional.relu(convolution(neighbours))
        context = functional.relu(self.context(hidden.mean(1, keepdim=True)))
        hidden = functional.relu(self.mix(hidden) + self.mix_context(context))
        return self.output(hidden).view(clips, -1, 2)[:, :frames].unbind(2)


def uniform(low, high, count):
    return torch.empty(count, 1, 1).uniform_(low, high)


def sometimes(share, count):
    return uniform(0, 1, count) < share


def audible(powers):
    return powers[..., 1:].sum(2)


def level_of(powers):
    return audible(powers).mean(1)[:, None, None] + 1e-20


def at_unit_level(powers):
    return powers / level_of(powers)


def equaliser(count, decibels):
    knots = torch.randn(count, 1, 7) * uniform(0, decibels, count)
    return 10 ** (functional.interpolate(knots, BANDS, mode="linear", align_corners=True) / 10)


def low_pass(count, share):
    """As a lower sample rate leaves it."""
    edges = torch.tensor(chance.choice([3600, 4000, 5500, 7700, 8000, 11000, 11000, 12000, 12000], (count, 1, 1)))
    return 1.0 * ((torch.tensor(BAND_CENTRES) < edges) | ~sometimes(share, count))


class Mixtures:
    """Mixes in the spectrogram, which is many times quicker than mixing samples."""

    def __init__(self, material):
        self.speech, self.lengths, self.noise, self.music = (
            material[name] for name in ("speech", "lengths", "noise", "music")
        )
        self.starts = np.cumsum(self.lengths) - self.lengths

    def speech_crops(self, count, frames):
        fitting = np.flatnonzero(self.lengths >= frames)
        clips = chance.choice(fitting, count)
        starts = self.starts[clips] + chance.integers(self.lengths[clips] - frames + 1)
        crops = torch.from_numpy(self.speech[starts[:, None] + np.arange(frames)])
        return crops[..., :BANDS], crops[..., BANDS:-1], crops[..., -1]

    def sound_crops(self, sounds, count, frames):
        times = chance.integers(sounds.shape[1] - frames + 1, size=(count, 1)) + np.arange(frames)
        return at_unit_level(torch.from_numpy(sounds[chance.integers(len(sounds), size=(count, 1)), times]))

    def background(self, count, frames, is_alone):
        noise = self.sound_crops(self.noise, count, frames)
        is_music = uniform(0, 1, count) < torch.where(is_alone, 0.55, 0.15)
        noise = torch.where(is_music, self.sound_crops(self.music, count, frames), noise)
        if frames > 40:  # one example has a crowd behind it
            talkers = at_unit_level(self.speech_crops(chance.integers(5, 12), frames)[0])
            noise[0] = talkers.mean(0)
        noise = noise + noise.roll(1, 0) * sometimes(0.4, count) * 10 ** uniform(-2.5, 0.3, count)
        return at_unit_level(noise * equaliser(count, 6) * low_pass(count, 0.2))

    def batch(self):
        frames = int(chance.choice([chance.integers(4, 25), *chance.integers(25, 160, 4)]))
        count = min(BATCH_FRAMES // frames, 128)
        speech, own_noise, is_speech = self.speech_crops(count, frames)
        colour = equaliser(count, 5) * low_pass(count, 0.15)
        level = level_of((speech + own_noise) * colour)
        is_alone = sometimes(0.2, count)
        speech = speech * colour / level * ~is_alone
        own_noise = own_noise * colour / level * ~is_alone
        is_speech = is_speech * ~is_alone[:, 0]

        is_clean = sometimes(0.25, count) & ~is_alone
        added = self.background(count, frames, is_alone) * 10 ** uniform(-2.6, 0.3, count) * ~is_clean
        # Two sounds add or cancel by their phases, the more so in a band of few bins.
        agreement = torch.cos(torch.rand_like(added) * torch.pi) / (BINS_A_BAND / 1.2).clamp(min=1).sqrt()
        mixed = speech + own_noise + added + 2 * ((speech + own_noise) * added).sqrt() * agreement
        mixed[..., :1] *= 10 ** uniform(-1, 1, count)
        band = low_pass(count, 0.6)
        noise = own_noise + added
        return mixed.clamp(min=0) * band, audible(speech * band), audible(noise * band), is_speech


def decibels(speech, noise):
    """Softly bounded, as nothing hangs on an SNR far below 0 or above 35 dB."""
    return 10 * torch.log10((speech + 0.1 * noise + 1e-12) / (noise + 3e-4 * speech + 1e-12))


def losses(network, mixed, speech, noise, is_speech):
    speech_logit, energy_logit = network(mixed)
    energy = audible(mixed)
    found_speech = energy * torch.sigmoid(energy_logit)
    found_noise = energy * torch.sigmoid(-energy_logit)
    found_snr = decibels(found_speech.sum(1), found_noise.sum(1))
    snr = decibels(speech.sum(1), noise.sum(1))
    frame_error = decibels(found_speech, found_noise) - decibels(speech, noise)
    is_missed = functional.binary_cross_entropy_with_logits(speech_logit, is_speech)
    # What matters most is on which side of the threshold for `noisy` a clip falls.
    wrong_side = (snr < 12) * functional.relu(found_snr - 12.5) + (snr > 19) * functional.relu(17 - found_snr)
    clip_error = (found_snr - snr).abs() + 4 * wrong_side
    return torch.stack([is_missed, clip_error.mean() / 12, frame_error.abs().mean() / 12])


def main():
    torch.manual_seed(0)
    steps = int(sys.argv[2]) if len(sys.argv) > 2 else 80_000
    mixtures = Mixtures(np.load(Path(sys.argv[1]) / "material.npz"))
    network = Network()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.03, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps, pct_start=0.05)
    recent = torch.zeros(3)
    for step in range(1, steps + 1):
        parts = losses(network, *mixtures.batch())
        optimizer.zero_grad()
        parts.sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        schedule.step()
        recent += parts.detach() / 1000
        if step % 1000 == 0:
            print(f"step {step}: speech {recent[0]:.3f}, clip {12 * recent[1]:.2f} dB, frame {12 * recent[2]:.2f} dB")
            recent.zero_()
    np.savez(WEIGHTS, **{name: weight.half().numpy() for name, weight in network.state_dict().items()})


if __name__ == "__main__":
    main()
