"""A long grouped convolution as products of short spectra. Each phase of the stride becomes a channel."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


class _Spectra(torch.autograd.Function):
    """(time, channels) to (block, basis, channels). Autograd's own way back through overlapping blocks is slow."""

    @staticmethod
    def forward(ctx: Any, signal: Tensor, basis: Tensor, hop: int) -> Tensor:
        ctx.basis, ctx.hop, ctx.length = basis, hop, len(signal)
        blocks = signal.unfold(0, len(basis), hop).mT
        return basis.expand(len(blocks), -1, -1).bmm(blocks)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        blocks = ctx.basis.T.expand(len(gradients[0]), -1, -1).bmm(gradients[0])
        total = F.pad(blocks[:, : ctx.hop], (0, 0, 0, 0, 0, 1))
        total[1:, : len(ctx.basis) - ctx.hop] += blocks[:, ctx.hop :]
        return total.flatten(0, 1)[: ctx.length], None, None


def overlap_save(signal: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int, groups: int) -> Tensor:
    (batch, channels, length), (width, inputs, kernel) = signal.shape, weight.shape
    outputs, taps = (length + 2 * padding - kernel) // stride + 1, -(-kernel // stride)
    size = 1 << (2 * taps).bit_length()
    hop, bins = size - taps + 1, size // 2
    # Frequencies half a bin up, so that none is purely real.
    angles = torch.outer(torch.arange(1, size, 2), torch.arange(size)) % (2 * size) * (torch.pi / size)
    cosines, sines = angles.cos(), angles.sin()
    basis = torch.stack([cosines, sines], 1).flatten(0, 1)

    # The examples lie end to end, each a whole number of hops.
    span = -(-(outputs + taps - 1) // hop) * hop
    padded = F.pad(signal.mT, (0, 0, padding, span * stride - length - padding))
    phases = padded.reshape(-1, stride, groups, inputs).transpose(1, 2).reshape(-1, stride * channels)
    spectra: Tensor = _Spectra.apply(F.pad(phases, (0, 0, 0, taps - 1)), basis, hop)
    count = len(spectra)
    spectra = spectra.view(count, bins, 2, groups, -1).transpose(2, 3).reshape(1, 1, count, -1).permute(0, 3, 1, 2)

    # A complex product is a real 2 x 2 one, and each bin of each group is a group of a pointwise convolution.
    kernels = F.pad(weight, (0, taps * stride - kernel)).view(width, inputs, taps, stride).permute(2, 0, 3, 1)
    rotations = torch.stack([cosines, sines, -sines, cosines], 1).flatten(0, 1)[:, :taps]
    matrices = (rotations @ kernels.flatten(1)).view(bins, 2, 2, groups, width // groups, -1).permute(0, 3, 1, 4, 2, 5)
    products = F.conv2d(spectra, matrices.reshape(size * width, -1, 1, 1), groups=bins * groups).permute(0, 2, 3, 1)

    products = products.reshape(count, bins, groups, 2, -1).transpose(2, 3).reshape(count, size, width)
    result = (basis.T[:hop] / bins).expand(count, -1, -1).bmm(products).view(batch, span, width)[:, :outputs]
    return (result if bias is None else result + bias).mT
