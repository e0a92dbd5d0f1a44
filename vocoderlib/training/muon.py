"""Muon (Jordan et al., 2024): Nesterov momentum, made nearly orthogonal by Newton-Schulz steps.

torch.optim.Muon does the same one matrix at a time, and cannot skip an update without asking the host.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ_STEPS = 4


class Muon:
    def __init__(self, matrices: Sequence[Tensor], weight_decay: float) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        self._groups = list(by_shape.values())  # matrices of one shape are updated as one batch
        self._weight_decay = weight_decay
        self.momenta = [group[0].new_zeros(len(group), *group[0].shape) for group in self._groups]

    def step(self, lr: Tensor, gradient_scale: Tensor, skipped: Tensor) -> None:
        """Gradients are divided by `gradient_scale`. Where `skipped` is true, nothing changes."""
        for matrices, momentum in zip(self._groups, self.momenta, strict=True):
            gradients = [torch.zeros_like(matrix) if matrix.grad is None else matrix.grad for matrix in matrices]
            gradient = torch.where(skipped, momentum, torch.stack(gradients) / gradient_scale)
            momentum.lerp_(gradient, 1 - MOMENTUM)
            direction = _orthogonalized(gradient.lerp(momentum, MOMENTUM))
            rate = lr * ~skipped
            size = 0.2 * max(direction.shape[1:]) ** 0.5  # as large as AdamW's updates, so that one rate serves both
            for matrix, change in zip(matrices, direction, strict=True):
                matrix.mul_(1 - rate * self._weight_decay)
                matrix.addcmul_(change, -size * rate)


def _orthogonalized(matrices: Tensor) -> Tensor:
    is_tall = matrices.shape[1] > matrices.shape[2]
    wide = matrices.mT if is_tall else matrices  # its Gram matrix is the smaller
    wide = wide / (torch.linalg.matrix_norm(wide, keepdim=True) + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = wide @ wide.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        wide = torch.baddbmm(wide, polynomial, wide, beta=3.4445)
    return wide.mT if is_tall else wide
