"""A small network on spectrograms, which takes neighbouring bins as one patch, so that all bands share its weights."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.models.ops.products import Linear

_KERNEL = (5, 3)  # frames and patches. oneDNN's gradient for a kernel wider than 3 is ten times as slow


class Region(NamedTuple):
    """A stretch of the spectrum."""

    patches: int
    width: int
    """Bins in each patch."""

    @property
    def bins(self) -> int:
        return self.patches * self.width


class PatchBlock(nn.Module):
    """A ConvNeXt block on (batch, frames, patches, channels). On a CPU, GELU takes six times as long as hardswish."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.dwconv = nn.Conv2d(channels, channels, _KERNEL, padding="same", groups=channels)
        self.norm = nn.LayerNorm(channels)
        self.pwconv1 = Linear(channels, 2 * channels)
        self.pwconv2 = Linear(2 * channels, channels)

    def forward(self, patches: Tensor) -> Tensor:
        mixed = self.norm(self.dwconv(patches.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))
        change: Tensor = self.pwconv2(F.hardswish(self.pwconv1(mixed), inplace=not mixed.requires_grad))
        return patches + change


class PatchEncoder(nn.Module):
    """Features, each (batch, frames, bins), to the output of each block, (batch, frames, patches, channels)."""

    def __init__(self, features: int, regions: Sequence[Region], channels: int, layers: int) -> None:
        super().__init__()
        self.regions = regions
        self.reach = layers * (_KERNEL[0] // 2)
        self.embeddings = nn.ModuleList(Linear(features * region.width, channels) for region in regions)
        self.positions = nn.Parameter(0.1 * torch.randn(sum(region.patches for region in regions), channels))
        self.blocks = nn.ModuleList(PatchBlock(channels) for _ in range(layers))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Bins beyond the regions are dropped, and missing ones are zeros."""
        sizes = [region.bins for region in self.regions]
        fitted = [_with_bins(feature, sum(sizes)).split(sizes, -1) for feature in features]
        embedded = []
        for index, (region, embedding) in enumerate(zip(self.regions, self.embeddings, strict=True)):
            in_patches = [parts[index].unflatten(-1, region) for parts in fitted]
            embedded.append(embedding(torch.cat(in_patches, -1)))
        patches = torch.cat(embedded, 2)
        patches = patches + self.positions.to(patches.dtype)
        outputs = []
        for block in self.blocks:
            patches = block(patches)
            outputs.append(patches)
        return outputs


class PatchDecoder(nn.Module):
    """Patches back to so many outputs, each (batch, frames, bins) in float32. They start as zeros."""

    def __init__(self, outputs: int, regions: Sequence[Region], channels: int, bins: int) -> None:
        super().__init__()
        self.regions = regions
        self.bins = bins
        self.norm = nn.LayerNorm(channels)
        self.heads = nn.ModuleList(Linear(channels, outputs * region.width) for region in regions)
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)

    def forward(self, patches: Tensor) -> list[Tensor]:
        parts = self.norm(patches).split([region.patches for region in self.regions], 2)
        by_region = []
        for region, head, part in zip(self.regions, self.heads, parts, strict=True):
            outputs_first = head(part).unflatten(-1, (-1, region.width)).permute(3, 0, 1, 2, 4)
            by_region.append(outputs_first.flatten(3))
        return list(_with_bins(torch.cat(by_region, -1).float(), self.bins).unbind())


def _with_bins(values: Tensor, bins: int) -> Tensor:
    return values[..., :bins] if values.shape[-1] >= bins else F.pad(values, (0, bins - values.shape[-1]))


def block_matrices(network: nn.Module) -> list[Tensor]:
    """The weights in its `PatchBlock`s that suit Muon."""
    blocks = [module for module in network.modules() if isinstance(module, PatchBlock)]
    return [layer.weight for block in blocks for layer in (block.pwconv1, block.pwconv2)]
