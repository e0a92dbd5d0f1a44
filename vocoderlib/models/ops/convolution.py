"""One 1-D convolution, computed in whichever way is quickest for its shape. All give the same result, to rounding."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.models.ops.frozen import FrozenConvolution, FrozenUpsampling
from vocoderlib.models.ops.overlap_save import overlap_save
from vocoderlib.models.ops.products import linear

_WIDE = 2**18  # input channels x output channels, from which a matrix product beats a convolution
_LONG = 512  # frames, from which it no longer does
_LONG_KERNELS = range(32, 49)
_MANY_KERNELS = 1024  # output channels, from which transforming the kernels costs more than it saves


def _as_image(signal: Tensor) -> Tensor:
    """One row high with channels last: the layout that oneDNN and cuDNN convolve without reordering."""
    return signal.mT.contiguous().unsqueeze(1).permute(0, 3, 1, 2)


def _as_product(signal: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    windows = F.pad(signal.mT, (0, 0, padding, padding)).unfold(1, weight.shape[2], stride)
    return linear(windows.flatten(2), weight.flatten(1), bias).mT


class Conv1d(nn.Conv1d):
    """It also knows the `padding_mode` "causal", which puts all its zeros before the signal."""

    frozen: FrozenConvolution | None = None

    def __init__(self, *shape: Any, padding_mode: str = "zeros", **options: Any) -> None:
        is_causal = padding_mode == "causal"
        options["padding_mode"] = "zeros" if is_causal else padding_mode
        super().__init__(*shape, **options)
        self.causal_padding = 0
        if is_causal:
            self.causal_padding = self.dilation[0] * (self.kernel_size[0] - 1) + 1 - self.stride[0]
            self.padding = (0,)

    def freeze(self) -> None:
        self.frozen = FrozenConvolution(self.weight, self.bias, self.stride[0], self.dilation[0], self.groups)

    def forward(self, input: Tensor) -> Tensor:
        if self.causal_padding:
            input = F.pad(input.mT, (0, 0, self.causal_padding, 0)).mT
        if torch.onnx.is_in_onnx_export():
            return super().forward(input)
        (stride,), (dilation,), padding, weight = self.stride, self.dilation, int(self.padding[0]), self.weight
        if self.padding_mode != "zeros" and padding:
            input, padding = F.pad(_as_image(input), (padding, padding, 0, 0), self.padding_mode).squeeze(2), 0
        if self.frozen:
            return self.frozen(input.mT, padding).mT
        if input.is_cpu and dilation == 1 and not torch.is_autocast_enabled("cpu"):
            if self.groups == 1 and self.in_channels * self.out_channels >= _WIDE and input.shape[2] < _LONG:
                return _as_product(input, weight, self.bias, stride, padding)
            if self.kernel_size[0] in _LONG_KERNELS and self.out_channels >= _MANY_KERNELS:
                return F.conv1d(input.contiguous(), weight, self.bias, stride, padding, 1, self.groups)
            if self.kernel_size[0] in _LONG_KERNELS:
                return overlap_save(input, weight, self.bias, stride, padding, self.groups)
        shape = (1, stride), (0, padding), (1, dilation)
        return F.conv2d(_as_image(input), weight.unsqueeze(2), self.bias, *shape, self.groups).squeeze(2)


class ConvTranspose1d(nn.ConvTranspose1d):
    """It multiplies the length by its stride. With no padding that cuts off the end, which makes it causal."""

    frozen: FrozenUpsampling | None = None

    def freeze(self) -> None:
        self.frozen = FrozenUpsampling(self.weight, self.bias, self.stride[0], self.groups)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        padding, length = int(self.padding[0]), input.shape[2] * self.stride[0]
        if torch.onnx.is_in_onnx_export():
            output = super().forward(input)
        elif self.frozen and input.is_cpu:
            return self.frozen(input.mT)[:, padding : padding + length].mT
        else:
            shape = (1, self.stride[0]), (0, padding), (0, self.output_padding[0]), self.groups
            output = F.conv_transpose2d(_as_image(input), self.weight.unsqueeze(2), self.bias, *shape).squeeze(2)
        return output if padding else output[..., :length]
