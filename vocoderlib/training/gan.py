"""The one GAN step: the discriminators' update, then the generator's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.optim.swa_utils import get_ema_multi_avg_fn

from vocoderlib.config.recipe import Recipe
from vocoderlib.data.batch import Batch
from vocoderlib.models.discriminators.multi import build_discriminators
from vocoderlib.models.generator import Output
from vocoderlib.models.network import Network
from vocoderlib.models.patches import block_matrices
from vocoderlib.training.objective import Metrics, Objective
from vocoderlib.training.optimizer import Exchange, GuardedOptimizer


class StepPlan(NamedTuple):
    """What the discriminators do in a step."""

    update_discriminators: bool
    use_adversarial_loss: bool
    """Whether the generator's loss has its adversarial and feature-matching terms."""


def plan_step(recipe: Recipe, step: int, catch_up_steps: int = 0) -> StepPlan:
    """For `catch_up_steps`, new discriminators are trained before a trained generator has to follow them."""
    since_warmup = step - recipe.adversarial.warmup_steps
    if not recipe.families or since_warmup < 0:
        return StepPlan(update_discriminators=False, use_adversarial_loss=False)
    return StepPlan(
        update_discriminators=since_warmup % recipe.adversarial.every == 0,
        use_adversarial_loss=since_warmup >= catch_up_steps,
    )


class Gan(nn.Module):
    """A recipe's generator and discriminators, with their optimisers.

    `network` is the generator with its mel transform. `average` is an exponential moving average (EMA) of it.
    """

    code_counts: Tensor
    """How often a codec chose each code."""

    def __init__(
        self, recipe: Recipe, device: torch.device, dtype: torch.dtype = torch.float32, accumulate: int = 1
    ) -> None:
        super().__init__()
        self.recipe = recipe
        self.device = device
        self._dtype = dtype
        self._accumulate = accumulate
        self.network = Network(recipe)
        self.discriminators = build_discriminators(recipe)
        self.objective = Objective(recipe, self.discriminators, self.autocast, device)
        self.average = Network(recipe).requires_grad_(False) if recipe.ema_decay else None
        self.restart_average()
        self.register_buffer("code_counts", torch.zeros(self.network.generator.codebook_shape()), persistent=False)
        self.to(device)
        self._forward: Callable[[Batch], Output] = self.network.forward
        self.optimizers = self._build_optimizers()

    def _build_optimizers(self) -> dict[str, GuardedOptimizer]:
        settings = self.recipe.optimizer
        scaled = self._dtype == torch.float16
        matrices = self.network.generator.muon_matrices() if settings.kind == "muon" else []
        optimizers = {"generator": GuardedOptimizer(self.network, settings, settings.clip_generator, scaled, matrices)}
        if self.discriminators:
            clip = settings.clip_discriminator
            matrices = block_matrices(self.discriminators) if settings.kind == "muon" else []
            optimizers["discriminator"] = GuardedOptimizer(self.discriminators, settings, clip, scaled, matrices)
        return optimizers

    @property
    def evaluated(self) -> Network:
        """What is validated and exported: the moving average if there is one, else the network being trained."""
        return self.average or self.network

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self._dtype, self._dtype != torch.float32, cache_enabled=False)

    def compile_networks(self, **options: Any) -> None:
        """For training shapes only: validation and samples, whose shapes vary, stay eager."""
        self._forward = torch.compile(self.network.forward, dynamic=False, **options)
        self.objective.compile(**options)

    def set_learning_rate(self, rate: float) -> None:
        for optimizer in self.optimizers.values():
            optimizer.lr.fill_(rate)

    def step(self, batch: Batch, plan: StepPlan, exchange: Exchange = dist.all_reduce) -> Metrics:
        """The metrics stay on the device. `exchange` sums gradients over the ranks."""
        parts = [batch.part(index, self._accumulate) for index in range(self._accumulate)]
        # One pass of the generator serves both updates. With accumulation that would keep every part's graph in
        # memory, so each part is generated once for each update.
        shared_output = self._generate(batch) if len(parts) == 1 else None
        metrics: Metrics = {}

        # The discriminators' update. `update` clips the gradients, applies them and clears them.
        if plan.update_discriminators:
            for part in parts:
                fake = shared_output.audio.detach() if shared_output else self._generate_without_graph(part)
                losses = self.objective.discriminator_losses(part.audio, fake)
                self._backward("discriminator", losses["d_loss"])
                self._add_share(metrics, losses)
            metrics |= self.optimizers["discriminator"].update("discriminator", exchange)

        # The generator's update, against the discriminators as they are after theirs.
        self.discriminators.requires_grad_(False)
        for part in parts:
            output = shared_output or self._generate(part)
            losses = self.objective.generator_losses(part.audio, output, plan.use_adversarial_loss)
            self._count_codes(output.codes)
            self._backward("generator", losses["g_loss"])
            self._add_share(metrics, losses)
        self.discriminators.requires_grad_(True)
        return metrics | self.optimizers["generator"].update("generator", exchange)

    def _generate(self, batch: Batch) -> Output:
        with self.autocast():
            return self._forward(batch)

    @torch.no_grad()
    def _generate_without_graph(self, batch: Batch) -> Tensor:
        return self._generate(batch).audio

    def _backward(self, optimizer: str, loss: Tensor) -> None:
        self.optimizers[optimizer].backward(loss / self._accumulate)

    def _add_share(self, metrics: Metrics, losses: Metrics) -> None:
        """With accumulation, each metric is the mean over the parts."""
        for name, loss in losses.items():
            share = loss.detach() / self._accumulate
            metrics[name] = metrics[name] + share if name in metrics else share

    def _count_codes(self, codes: Tensor | None) -> None:
        if codes is None:
            return
        by_codebook = codes.transpose(0, 1).flatten(1)
        in_range = by_codebook.clamp(0, self.code_counts.shape[1] - 1)  # a NaN latent gives any code
        self.code_counts.scatter_add_(1, in_range, torch.ones_like(in_range, dtype=torch.float32))

    def restart_average(self) -> None:
        if self.average:
            self.average.generator.load_state_dict(self.network.generator.state_dict())

    @torch.no_grad()
    def update_average(self, step: int) -> None:
        if not (self.average and self.recipe.ema_decay):
            return
        decay = min(self.recipe.ema_decay, (1 + step) / (10 + step))  # so that the first weights soon fade
        move_towards = get_ema_multi_avg_fn(decay)
        move_towards(list(self.average.parameters()), list(self.network.parameters()), None)
        for averaged, buffer in zip(self.average.buffers(), self.network.buffers(), strict=True):
            averaged.copy_(buffer)

    def weights_are_finite(self) -> bool:
        sums = torch.stack([parameter.detach().sum() for parameter in self.parameters()])
        return bool(sums.isfinite().all())

    def saved(self) -> dict[str, Any]:
        """Only tensors and plain values."""
        return {
            "generator": self.network.generator.state_dict(),
            "average": self.average.generator.state_dict() if self.average else None,
            "discriminators": self.discriminators.state_dict(),
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.network.generator.load_state_dict(saved["generator"])
        if self.average:
            self.average.generator.load_state_dict(saved["average"] or saved["generator"])
        self.discriminators.load_state_dict(saved["discriminators"])
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(saved["optimizers"][name])
