"""Layers whose weights no longer change. A CPU rearranges such weights once, where torch does so in every call."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from vocoderlib.models.ops.block_fourier import BlockFourierConvolution

_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_FOURIER_KERNELS = range(5, 16)
_FOURIER_TAPS = 650  # channels x kernel, from which the transforms cost less than they save
_FEW_WEIGHTS, _FEW_INPUTS = 2**18, 2**18  # up to which a plain product is done before oneDNN has begun
_MANY_WEIGHTS = 2**21  # from which oneDNN takes longer to rearrange them than to convolve
_FOURIER_SAMPLES = 256  # below this, reading the larger weights takes longer than the products


def suits_onednn(input: Tensor) -> bool:
    is_plain = input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_plain and _HAS_ONEDNN and not torch.compiler.is_compiling()


class PackedWeights:
    """Weights in oneDNN's layout, which depends on the input's shape. They are packed once a shape repeats."""

    def __init__(self, plain: Tensor, pack: Callable[[torch.Size], Tensor]) -> None:
        self._plain, self._pack = plain, pack
        self._last_shape: torch.Size | None = None
        self._packed: tuple[torch.Size | None, Tensor] = (None, plain)

    def for_input(self, shape: torch.Size) -> Tensor:
        packed_for, weights = self._packed
        if shape == packed_for:
            return weights
        if shape != self._last_shape:
            self._last_shape = shape
            return self._plain
        weights = self._pack(shape)
        self._packed = shape, weights
        return weights


class FrozenConvolution:
    """On (batch, time, channels)."""

    def __init__(self, weight: Tensor, bias: Tensor | None, stride: int = 1, dilation: int = 1, groups: int = 1):
        self._weight, self._bias, self._dilation, self._groups = weight, bias, dilation, groups
        outputs, inputs, kernel = weight.shape
        self._kernel = kernel
        self.stride, self.span = stride, dilation * (kernel - 1) + 1
        is_dense = stride == groups == 1 and min(inputs, outputs) * kernel >= _FOURIER_TAPS
        self._suits_fourier = is_dense and kernel in _FOURIER_KERNELS
        can_be_product = groups == 1 and bias is not None
        self._is_small = can_be_product and weight.numel() <= _FEW_WEIGHTS
        self._is_wide_downsampling = can_be_product and stride > 1 and weight.numel() >= _MANY_WEIGHTS

    @cached_property
    def _by_fourier(self) -> BlockFourierConvolution:
        return BlockFourierConvolution(self._weight, self._bias, self._dilation)

    @cached_property
    def _image_weight(self) -> Tensor:
        return self._weight.unsqueeze(2).contiguous(memory_format=torch.channels_last)

    @cached_property
    def _packed(self) -> PackedWeights:
        return PackedWeights(self._image_weight, self._pack)

    @cached_property
    def _matrix(self) -> Tensor:
        return self._weight.permute(2, 1, 0).flatten(0, 1).contiguous()

    def _by_product(self, signal: Tensor) -> Tensor:
        batch, length, channels = signal.shape
        outputs = (length - self.span) // self.stride + 1
        strides = length * channels, self.stride * channels, self._dilation * channels, 1
        taps = signal.as_strided((batch, outputs, self._kernel, channels), strides).contiguous()
        assert self._bias is not None
        return torch.addmm(self._bias, taps.view(batch * outputs, -1), self._matrix).view(batch, outputs, -1)

    def _pack(self, image: torch.Size) -> Tensor:
        shape = [0, 0], [1, self.stride], [1, self._dilation], self._groups
        packed: Tensor = torch.ops.mkldnn._reorder_convolution_weight(self._weight.unsqueeze(2), *shape, image)
        return packed

    def __call__(self, signal: Tensor, padding: int = 0) -> Tensor:
        is_tuned = suits_onednn(signal)
        batch, length, channels = signal.shape
        if is_tuned:
            if self._suits_fourier and batch * length >= _FOURIER_SAMPLES:
                return self._by_fourier(signal, padding)
            if self._is_small and not padding and batch * length * channels * self._kernel <= _FEW_INPUTS:
                return self._by_product(signal.contiguous())
            if self._is_wide_downsampling:
                return self._by_product(F.pad(signal, (0, 0, padding, padding)).contiguous())
        elif torch.compiler.is_compiling():
            return F.conv1d(signal.mT, self._weight, self._bias, self.stride, padding, self._dilation, self._groups).mT

        image = signal.contiguous().unsqueeze(1).permute(0, 3, 1, 2)
        strides, paddings, dilations = [1, self.stride], [0, padding], [1, self._dilation]
        if is_tuned:  # torch's own choice for a short input is several times slower
            weights = self._image_weight if padding else self._packed.for_input(image.shape)
            output: Tensor = torch.ops.mkldnn._convolution_pointwise.default(
                image, weights, self._bias, paddings, strides, dilations, self._groups, "none", [], ""
            )
            return output.squeeze(2).mT.contiguous()  # from one input channel it comes with its channels first
        image = F.conv2d(image, self._weight.unsqueeze(2), self._bias, strides, paddings, dilations, self._groups)
        return image.squeeze(2).mT


class FrozenUpsampling:
    """A transposed convolution, as a plain one with an output channel for each phase of its stride."""

    def __init__(self, weight: Tensor, bias: Tensor | None, stride: int, groups: int) -> None:
        self.rate, self._groups = stride, groups
        padded = F.pad(weight, (0, -weight.shape[2] % stride))
        # (group, input, output, tap, phase) to (group, phase, output, input, tap)
        taps = padded.unflatten(0, (groups, -1)).unflatten(3, (-1, stride)).permute(0, 4, 2, 1, 3).flip(-1)
        biases = None if bias is None else bias.view(groups, 1, -1).repeat(1, stride, 1).flatten()
        self.convolution = FrozenConvolution(taps.flatten(0, 2).contiguous(), biases, groups=groups)

    def interleaved(self, phases: Tensor) -> Tensor:
        """What `convolution` gave, in the order of time."""
        by_phase: Tensor = phases.unflatten(2, (self._groups, self.rate, -1)).transpose(2, 3)
        return by_phase.flatten(3).flatten(1, 2)

    def __call__(self, signal: Tensor) -> Tensor:
        """Before any padding is cut off."""
        return self.interleaved(self.convolution(signal, self.convolution.span - 1))
