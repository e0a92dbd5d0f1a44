"""Quantisers: (batch, dimensions, frames) to the same shape, with the codes and any losses of their own."""

from math import prod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.models.layers import conv

Quantized = tuple[Tensor, Tensor, dict[str, Tensor]]


class FiniteScalarQuantizer(nn.Module):
    """Rounds each bounded dimension to a few levels (Mentzer et al., 2024). Each group of dimensions gives a code."""

    levels: Tensor
    places: Tensor

    def __init__(self, codebooks: int, levels: list[int]) -> None:
        super().__init__()
        self.codebooks, self.codebook_size, self.dimensions = codebooks, prod(levels), codebooks * len(levels)
        self.fewest_codebooks = codebooks
        self.register_buffer("levels", torch.tensor(levels)[:, None], persistent=False)
        self.register_buffer("places", torch.tensor([1, *levels[:-1]]).cumprod(0)[:, None], persistent=False)

    def forward(self, latent: Tensor) -> Quantized:
        reach, offset, half = (self.levels - 1) / 2 * 0.999, (1 - self.levels % 2) / 2, self.levels // 2
        bounded = reach * (latent.unflatten(1, (self.codebooks, -1)) + (offset / reach).tan()).tanh() - offset
        rounded = bounded.detach().round()
        codes = ((rounded.long() + half) * self.places).sum(2)
        return ((bounded + (rounded - bounded.detach())) / half).flatten(1, 2), codes, {}

    def decode(self, codes: Tensor) -> Tensor:
        half = self.levels // 2
        return ((codes[:, :, None] // self.places % self.levels - half) / half).flatten(1, 2)


class _Stage(nn.Module):
    def __init__(self, dimensions: int, size: int, code_dimensions: int) -> None:
        super().__init__()
        self.in_proj, self.out_proj = conv(dimensions, code_dimensions, 1), conv(code_dimensions, dimensions, 1)
        self.codebook = nn.Embedding(size, code_dimensions)


class ResidualVectorQuantizer(nn.Module):
    """Each stage codes what the others left, by cosine in a narrow space (Kumar et al., 2023)."""

    def __init__(
        self, dimensions: int, codebooks: int, codebook_size: int, code_dimensions: int, dropout_share: float
    ) -> None:
        super().__init__()
        self.codebooks, self.codebook_size, self.dropout_share = codebooks, codebook_size, dropout_share
        self.fewest_codebooks = 1
        self.quantizers = nn.ModuleList(_Stage(dimensions, codebook_size, code_dimensions) for _ in range(codebooks))

    def _stages(self) -> list[_Stage]:
        return [stage for stage in self.quantizers if isinstance(stage, _Stage)]

    def forward(self, latent: Tensor) -> Quantized:
        batch = len(latent)
        kept = torch.full((batch, 1, 1), self.codebooks, device=latent.device)
        if self.training:
            dropped = int(batch * self.dropout_share)
            kept[:dropped] = torch.randint(1, self.codebooks + 1, (batch, 1, 1), device=latent.device)[:dropped]
        total, codes = torch.zeros_like(latent), []
        losses = dict.fromkeys(("commitment", "codebook"), latent.new_zeros(()))
        for index, stage in enumerate(self._stages()):
            projected, active = stage.in_proj(latent), kept > index
            codes.append((projected.detach().mT @ F.normalize(stage.codebook.weight.detach()).T).argmax(-1))
            chosen = stage.codebook(codes[-1]).mT
            losses["commitment"] = losses["commitment"] + ((projected - chosen.detach()).square() * active).mean()
            losses["codebook"] = losses["codebook"] + ((projected.detach() - chosen).square() * active).mean()
            part = stage.out_proj(projected + (chosen - projected).detach())
            total, latent = total + part * active, latent - part
        return total, torch.stack(codes, 1), losses

    def decode(self, codes: Tensor) -> Tensor:
        """The first codebooks alone give a lower bit rate."""
        parts = [
            stage.out_proj(stage.codebook(row).mT) for stage, row in zip(self._stages(), codes.unbind(1), strict=False)
        ]
        total: Tensor = sum(parts[1:], parts[0])
        return total
