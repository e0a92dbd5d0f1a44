"""The GAN step as the papers' code writes it: the yardstick for our step's result, and for its speed."""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import nn

from vocoderlib.data.batch import Batch
from vocoderlib.models.discriminators.multi import build_discriminators
from vocoderlib.models.losses import adversarial_loss, discriminator_loss, feature_matching_loss, signal_loss
from vocoderlib.models.network import Network
from vocoderlib.models.ops import convolution


@contextmanager
def plain_convolutions():
    with (
        patch.object(convolution.Conv1d, "forward", nn.Conv1d.forward),
        patch.object(convolution.ConvTranspose1d, "forward", nn.ConvTranspose1d.forward),
    ):
        yield


class Textbook:
    """Real and generated audio in separate calls, nothing frozen, torch's own layers, clipping and AdamW."""

    def __init__(self, recipe, device="cpu", dtype=torch.float32):
        self.recipe, self.autocast = (
            recipe,
            lambda: torch.autocast(torch.device(device).type, dtype, dtype != torch.float32),
        )
        self.network, self.discriminators = Network(recipe).to(device), build_discriminators(recipe).to(device)
        self.losses = {name: signal_loss(name, recipe.mel).to(device) for name in recipe.signal_losses}
        settings = recipe.optimizer
        self.optimizers = {
            part: torch.optim.AdamW(part.parameters(), settings.lr, settings.betas, weight_decay=settings.weight_decay)
            for part in (self.network, self.discriminators)
            if list(part.parameters())
        }

    def discriminate(self, real, fake):
        """For each sub-discriminator: its weight, whether its score is matched, and its maps of both signals."""
        settings = self.recipe.adversarial
        with self.autocast():
            families = [(name, family(real), family(fake)) for name, family in self.discriminators.items()]
        everyone = sum(len(maps) for _, maps, _ in families)
        for name, reals, fakes in families:
            family = self.discriminators[name]
            weight = (
                self.recipe.families[name].weight
                / {"sum": 1, "family_mean": len(reals), "mean": everyone}[settings.reduction]
            )
            yield from (
                (weight, None if settings.match_scores and family.matches_score else -1, *pair)
                for pair in zip(reals, fakes, strict=True)
            )

    def update(self, part, loss, clip):
        self.optimizers[part].zero_grad()
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(part.parameters(), clip)
        self.optimizers[part].step()

    @plain_convolutions()
    def step(self, real, number=0):
        settings, weights, clips = self.recipe.adversarial, self.recipe.active_losses, self.recipe.optimizer
        with self.autocast():
            fake, own_losses, _ = self.network(Batch(real))
        if self.discriminators and number % settings.every == 0:
            loss = sum(
                weight * discriminator_loss(a[-1], b[-1], settings)
                for weight, _, a, b in self.discriminate(real, fake.detach())
            )
            self.update(self.discriminators, loss, clips.clip_discriminator)
        scored = list(self.discriminate(real, fake))
        losses = {name: loss(real, fake) for name, loss in self.losses.items()} | dict(own_losses)
        losses["adversarial"] = sum(weight * adversarial_loss(b[-1], settings) for weight, _, _, b in scored)
        if "feature_matching" in weights:
            losses["feature_matching"] = sum(
                weight * feature_matching_loss(a[:end], b[:end], settings) for weight, end, a, b in scored
            )
        total = sum(weight * losses[name] for name, weight in weights.items())
        self.update(self.network, total, clips.clip_generator)
        return total.detach()
