"""The discriminators' loss and the generator's, put together as a recipe weighs them."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.compiler.config
from torch import Tensor, nn
from torch.nn.utils import parametrize

from vocoderlib.config.recipe import Recipe
from vocoderlib.errors import ConfigError
from vocoderlib.models.discriminators.multi import MultiDiscriminator
from vocoderlib.models.discriminators.stack import FeatureMaps
from vocoderlib.models.generator import Output
from vocoderlib.models.losses import adversarial_loss, discriminator_loss, feature_matching_loss, signal_loss

Metrics = dict[str, Tensor]
Context = Callable[[], AbstractContextManager[Any]]


class _SubDiscriminator(NamedTuple):
    family_name: str
    family: MultiDiscriminator
    module: nn.Module


def _one_after_another(jobs: list[Callable[..., Any]], *signals: Tensor) -> list[Any]:
    return [job(*signals) for job in jobs]


def _sum(parts: Metrics) -> Tensor:
    return torch.stack(list(parts.values())).sum()


class Objective:
    """Each sub-discriminator and each signal loss is a job of its own, so that a GPU can run them side by side."""

    def __init__(self, recipe: Recipe, discriminators: nn.ModuleDict, autocast: Context, device: torch.device) -> None:
        self._recipe = recipe
        self._autocast = autocast
        self.signal_losses = {
            name: signal_loss(name, recipe.mel).requires_grad_(False).to(device) for name in recipe.signal_losses
        }
        self._subs = [
            _SubDiscriminator(name, family, module)
            for name, family in discriminators.items()
            if isinstance(family, MultiDiscriminator)
            for module in family.discriminators
        ]
        self._matches_features = "feature_matching" in recipe.active_losses
        self.run_jobs: Callable[..., list[Any]] = _one_after_another
        self._discriminator_job = self._discriminator_terms
        self._generator_job = self._generator_terms
        self._cached_weights: Context = parametrize.cached  # one weight norm serves real and generated audio

    def compile(self, **options: Any) -> None:
        config = torch.compiler.config
        config.recompile_limit = max(config.recompile_limit, 2 * len(self._subs))  # each sub-discriminator has its own
        self._discriminator_job = torch.compile(self._discriminator_terms, dynamic=False, **options)
        self._generator_job = torch.compile(self._generator_terms, dynamic=False, **options)
        self._cached_weights = nullcontext

    def discriminator_losses(self, real: Tensor, fake: Tensor) -> Metrics:
        """`d_loss`, and each family's part of it."""
        jobs = [partial(self._discriminator_job, sub.family, sub.module) for sub in self._subs]
        by_family = self._by_family(self.run_jobs(jobs, torch.cat([real, fake])))
        return {"d_loss": _sum(by_family)} | {f"d_loss_{name}": part for name, part in by_family.items()}

    def generator_losses(self, real: Tensor, output: Output, use_adversarial_loss: bool) -> Metrics:
        """`g_loss`, and each loss in it before its weight."""
        subs = self._subs if use_adversarial_loss else []
        jobs = [partial(self._generator_job, sub.family, sub.module) for sub in subs]
        results = self.run_jobs([*jobs, *self.signal_losses.values()], real, output.audio)
        gan_terms, distances = results[: len(jobs)], results[len(jobs) :]

        losses = dict(zip(self.signal_losses, distances, strict=True))
        losses.update(output.losses)
        if gan_terms:
            for name in gan_terms[0]:
                losses[name] = _sum(self._by_family([terms[name] for terms in gan_terms]))

        weights = self._recipe.active_losses
        used = {name: loss for name, loss in losses.items() if name in weights}
        for name, loss in used.items():
            if not isinstance(loss, Tensor) or loss.ndim:
                raise ConfigError(f"The loss '{name}' must be a tensor of one number, with no axes. Take its mean.")
        total = _sum({name: weights[name] * loss for name, loss in used.items()})
        return {"g_loss": total} | {f"g_loss_{name}": loss for name, loss in used.items()}

    def _discriminator_terms(self, family: MultiDiscriminator, module: nn.Module, both: Tensor) -> list[Tensor]:
        """`both` is the real audio followed by the generated, which share one call."""
        with self._autocast():
            scores = [maps[-1].chunk(2) for maps in module(family.prepare(both))]
        return [discriminator_loss(real, fake, self._recipe.adversarial) for real, fake in scores]

    def _generator_terms(
        self, family: MultiDiscriminator, module: nn.Module, real: Tensor, fake: Tensor
    ) -> dict[str, list[Tensor]]:
        settings = self._recipe.adversarial
        with self._autocast(), self._cached_weights():
            fake_maps: list[FeatureMaps] = module(family.prepare(fake))
            # The discriminators are frozen here, so real audio builds no graph.
            real_maps: list[FeatureMaps] = module(family.prepare(real)) if self._matches_features else []
        terms = {"adversarial": [adversarial_loss(maps[-1], settings) for maps in fake_maps]}
        if self._matches_features:
            end = None if settings.match_scores and family.matches_score else -1
            terms["feature_matching"] = [
                feature_matching_loss(of_real[:end], of_fake[:end], settings)
                for of_real, of_fake in zip(real_maps, fake_maps, strict=True)
            ]
        return terms

    def _by_family(self, terms_by_sub: list[list[Tensor]]) -> Metrics:
        """Weigh and reduce each family's terms to one."""
        grouped: dict[str, list[Tensor]] = defaultdict(list)
        for sub, terms in zip(self._subs, terms_by_sub, strict=True):
            grouped[sub.family_name] += terms
        count = sum(map(len, terms_by_sub))
        reduced = {}
        for name, terms in grouped.items():
            divisors = {"sum": 1, "family_mean": len(terms), "mean": count}
            weight = self._recipe.families[name].weight / divisors[self._recipe.adversarial.reduction]
            reduced[name] = torch.stack(terms).sum() * weight
        return reduced
