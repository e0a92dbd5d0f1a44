"""What the ranks of a run tell each other. With one rank it all costs nothing."""

import math
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

PATIENCE = timedelta(days=1)  # stalls are the watchdog's business, and it dumps the stacks


class Ranks:
    """Every rank must make the same calls here, in the same order."""

    def __init__(self) -> None:
        distributed = dist.is_initialized()
        self.rank = dist.get_rank() if distributed else 0
        self.count = dist.get_world_size() if distributed else 1
        # Messages between hosts take a group of their own, so that they never wait for a GPU.
        self._hosts: Any = dist.new_group(backend="gloo", timeout=PATIENCE) if distributed else None

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def all_reduce_max(self, *values: float) -> list[float]:
        if not self._hosts:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, self._hosts)
        return tensor.tolist()

    def all_reduce_sum(self, tensor: Tensor) -> Tensor:
        """The sum comes back on the CPU."""
        tensor = tensor.to("cpu", torch.float64, copy=True)
        if self._hosts:
            dist.all_reduce(tensor, group=self._hosts)
        return tensor

    def any(self, flag: bool) -> bool:
        return bool(self.all_reduce_max(flag)[0])

    def barrier(self) -> None:
        self.all_reduce_max(0)

    def broadcast(self, number: int) -> int:
        """The first rank's number."""
        return int(self.all_reduce_max(number if self.is_first else -math.inf)[0])
