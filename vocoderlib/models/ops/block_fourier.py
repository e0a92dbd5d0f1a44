"""Convolution with a short kernel in a third of the multiplications, through Fourier transforms of small blocks.

A block of 2 (kernel + 1) samples gives kernel + 3 outputs. Its transform is a real matrix, with three rows for each
complex bin (Gauss's way to multiply complex numbers), so every step is a real matrix product.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_TILE_VALUES = 2**19  # of the spectra in hand, which then stay in the cache
_FEWEST_BLOCKS = 128  # in a tile, to repay reading the weights


def _transforms(size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Those of the signal, of the kernel and of the result. Each is (products, size)."""
    angles = 2 * math.pi / size * torch.outer(torch.arange(size // 2 + 1), torch.arange(size)).double()
    cos, sin = angles[1:-1].cos(), angles[1:-1].sin()
    real_bins = angles[[0, -1]].cos()
    signal = torch.cat([real_bins, cos - sin, cos, -sin])
    kernel = torch.cat([real_bins, cos, sin - cos, cos + sin])
    result = torch.cat([real_bins, 2 * (cos - sin), -2 * sin, -2 * cos]) / size
    return signal.float(), kernel.float(), result.float()


class BlockFourierConvolution:
    """Of stride 1, on (batch, time, channels). It holds the weights transformed, which makes them 3.3 times larger."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dilation: int) -> None:
        outputs, _, self._kernel = weight.shape
        self._size = 2 * (self._kernel + 1)
        self._step = self._size - self._kernel + 1
        self._dilation = dilation
        self._bias = weight.new_zeros(outputs) if bias is None else bias
        self._analysis, of_kernel, of_result = _transforms(self._size)
        self._synthesis = of_result[:, : self._step].T.contiguous()
        self._weights = (of_kernel[:, : self._kernel] @ weight.permute(2, 1, 0).flatten(1)).unflatten(1, (-1, outputs))

    def __call__(self, signal: Tensor, padding: int) -> Tensor:
        batch, length, channels = signal.shape
        dilation, padded_length = self._dilation, length + 2 * padding

        # Each phase of the dilation is a signal of its own. They are laid end to end, each in whole steps.
        slot = math.ceil(padded_length / dilation / self._step) * self._step
        padded = F.pad(signal, (0, 0, padding, slot * dilation - length - padding))
        rows = signal.new_empty(batch * dilation * slot + self._kernel - 1, channels)
        rows[1 - self._kernel :] = 0
        rows[: 1 - self._kernel].view(batch, dilation, slot, channels).copy_(_by_phase(padded, dilation))

        convolved = self._convolve(rows).view(batch, dilation, slot, -1)
        result = signal.new_empty(batch, slot * dilation, convolved.shape[-1])
        torch.add(convolved, self._bias, out=_by_phase(result, dilation))
        return result[:, : padded_length - (self._kernel - 1) * dilation]

    def _convolve(self, rows: Tensor) -> Tensor:
        blocks = rows.unfold(0, self._size, self._step).mT
        products, inputs, outputs = self._weights.shape
        result = rows.new_empty(len(blocks), self._step, outputs)
        tiles = max(len(blocks) // max(_TILE_VALUES // (products * inputs), _FEWEST_BLOCKS), 1)
        for tile, place in zip(blocks.tensor_split(tiles), result.tensor_split(tiles), strict=True):
            spectra = torch.bmm(self._analysis.expand(len(tile), -1, -1), tile)
            mixed = torch.bmm(spectra.transpose(0, 1), self._weights)
            torch.bmm(self._synthesis.expand(len(tile), -1, -1), mixed.transpose(0, 1), out=place)
        return result


def _by_phase(signal: Tensor, dilation: int) -> Tensor:
    return signal.view(len(signal), -1, dilation, signal.shape[2]).transpose(1, 2)
