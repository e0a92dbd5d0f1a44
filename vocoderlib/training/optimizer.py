"""One network's guarded optimiser. Every decision is a tensor on the device, so a step never waits for the host."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist

from vocoderlib.config.recipe import OptimizerSettings
from vocoderlib.training.muon import Muon

Exchange = Callable[[Tensor], object]
"""Sums a tensor over the ranks, in place."""
_FIRST_LOSS_SCALE = 2.0**12
_CLEAN_STEPS_TO_DOUBLE = 2000


class GuardedOptimizer:
    """AdamW, and Muon for some matrices, with clipping, fp16 loss scaling and the skipping of non-finite updates."""

    def __init__(
        self,
        network: nn.Module,
        settings: OptimizerSettings,
        clip: float | None,
        scales_loss: bool,
        muon_matrices: Sequence[Tensor] = (),
    ) -> None:
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._clip = clip
        self._scaled = scales_loss
        device = self.parameters[0].device
        self.lr = torch.zeros((), device=device)
        self.loss_scale = torch.full((), _FIRST_LOSS_SCALE if scales_loss else 1.0, device=device)
        self._clean_steps = torch.zeros((), device=device)
        self._muon = Muon(muon_matrices, settings.weight_decay)
        taken = {id(matrix) for matrix in muon_matrices}
        self.adam = torch.optim.AdamW(
            [parameter for parameter in self.parameters if id(parameter) not in taken],
            self.lr,
            settings.betas,
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=device.type == "cuda",
        )

    def backward(self, loss: Tensor) -> None:
        (loss * self.loss_scale if self._scaled else loss).backward()

    @torch.no_grad()
    def update(self, name: str, exchange: Exchange) -> dict[str, Tensor]:
        """Apply the gradients unless their norm is not finite. Ranks share gradients first, and so always agree."""
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        divisor = self.loss_scale * _sum_over_ranks(gradients, exchange)
        norm = torch.nn.utils.get_total_norm(gradients) / divisor
        skipped = ~norm.isfinite()
        clipped_norm = norm
        if self._clip:
            shrink = (self._clip / (norm + 1e-6)).clamp(max=1)
            divisor = divisor / shrink
            clipped_norm = norm * shrink

        # The fused kernel divides by `grad_scale` and does nothing where `found_inf` is set, as it does for GradScaler.
        self.adam.grad_scale = divisor  # type: ignore[attr-defined]
        self.adam.found_inf = skipped.float()  # type: ignore[attr-defined]
        self.adam.step()
        self._muon.step(self.lr, divisor, skipped)
        for parameter in self.parameters:
            parameter.grad = None

        metrics = {
            f"grad_norm_{name}_pre_clip": norm,
            f"grad_norm_{name}_post_clip": clipped_norm,
            f"skipped_{name}": skipped,
        }
        if self._scaled:
            metrics[f"loss_scale_{name}"] = self.loss_scale.clone()
            self._adapt_loss_scale(skipped)
        return metrics

    def _adapt_loss_scale(self, skipped: Tensor) -> None:
        """Halve it after an overflow, and double it after a long run without one."""
        self._clean_steps.copy_((self._clean_steps + 1) * ~skipped)
        grown = torch.where(self._clean_steps % _CLEAN_STEPS_TO_DOUBLE == 0, 2 * self.loss_scale, self.loss_scale)
        self.loss_scale.copy_(torch.where(skipped, self.loss_scale / 2, grown).clamp(1, 2**24))

    def _state_tensors(self) -> list[Tensor]:
        return [self.loss_scale, self._clean_steps, *self._muon.momenta]

    def state_dict(self) -> dict[str, Any]:
        """State alone: rates and decays come from the config, which may change between attempts."""
        return {
            "adam": self.adam.state_dict()["state"],
            "tensors": self._state_tensors(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.adam.load_state_dict({"state": state["adam"], "param_groups": self.adam.state_dict()["param_groups"]})
        self.adam.param_groups[0]["lr"] = self.lr
        for tensor, saved in zip(self._state_tensors(), state["tensors"], strict=True):
            tensor.copy_(saved)
        if not self._scaled or self.loss_scale == 1:  # the precision may have changed with the GPU
            self.loss_scale.fill_(_FIRST_LOSS_SCALE if self._scaled else 1)


def _sum_over_ranks(gradients: list[Tensor], exchange: Exchange) -> int:
    """One all-reduce, of this network's gradients alone. Gives the number of ranks."""
    if not dist.is_initialized():
        return 1
    flat = torch.cat([gradient.reshape(-1) for gradient in gradients])
    exchange(flat)
    parts = flat.split([gradient.numel() for gradient in gradients])
    sums = [part.view(gradient.shape) for part, gradient in zip(parts, gradients, strict=True)]
    torch._foreach_copy_(gradients, sums)  # one kernel for all; torch 2.11 has no public name for it
    return dist.get_world_size()
