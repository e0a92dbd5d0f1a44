"""Matrix products on a CPU through oneDNN. torch's default is MKL, which runs at under half speed on AMD."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.models.ops.frozen import PackedWeights, suits_onednn

_USUAL_ROWS = 256


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return result


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        needs_rows, needs_weight, _ = ctx.needs_input_grad
        ctx.save_for_backward(rows if needs_weight else None, weight if needs_rows else None)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), gradient = ctx.saved_tensors, gradients[0].contiguous()
        return (
            None if weight is None else _product(gradient, weight.T),
            None if rows is None else _product(gradient.T, rows.T),
            gradient.sum(0) if ctx.needs_input_grad[2] else None,
        )


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not suits_onednn(input):
        return F.linear(input, weight, bias)
    result: Tensor = _Linear.apply(input.reshape(-1, input.shape[-1]).contiguous(), weight, bias)
    return result.view(*input.shape[:-1], -1)


class Int8Product:
    """Each output channel and each row has a scale of its own, so that no row affects another."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._bias = bias
        # With seven bits, the 16-bit sums of a processor without VNNI cannot overflow.
        self._scales = weight.abs().amax(1).clamp(min=1e-20) / 63
        self._zero_points = torch.zeros(len(weight), dtype=torch.long)
        rounded = (weight / self._scales[:, None]).round().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(rounded, [_USUAL_ROWS, weight.shape[1]])

    def __call__(self, rows: Tensor) -> Tensor:
        scales = torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True)).clamp(min=1e-20) / 127
        rounded = torch.addcmul(torch.tensor(128.5), rows, 1 / scales).to(torch.uint8)
        weights = self._packed, self._scales, self._zero_points
        sums = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, 128, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self._bias, sums, scales, out=sums)


class Linear(nn.Linear):
    frozen: Callable[[Tensor], Tensor] | None = None

    def freeze(self) -> None:
        packed = PackedWeights(self.weight, self._pack)
        self.frozen = lambda rows: _product(rows, packed.for_input(rows.shape), self.bias)

    def _pack(self, rows: torch.Size) -> Tensor:
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(self.weight, rows[:-1].numel())
        return packed

    def forward(self, input: Tensor) -> Tensor:
        if self.frozen and suits_onednn(input):
            return self.frozen(input.contiguous())
        return linear(input, self.weight, self.bias)
