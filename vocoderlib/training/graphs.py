"""The GAN step as CUDA graphs, which replace thousands of kernel launches by one."""

from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch import distributed as dist

from vocoderlib.data.batch import Batch
from vocoderlib.training.gan import Gan, StepPlan
from vocoderlib.training.objective import Metrics

_EAGER_STEPS = 2  # they pick the convolution algorithms, and create the optimiser's state
_STEPS_AHEAD = 3  # or the host, and with it stop requests and the time budget, would run far ahead of the GPU


class _Recording(NamedTuple):
    batch: Batch
    """The graphs read their input from these tensors."""
    actions: list[Callable[[], object]]
    metrics: Metrics


class GraphedStep:
    """Stands in for `Gan.step`. Its metrics are overwritten by the next call. Make a new one after a restore."""

    def __init__(self, gan: Gan, parallel: bool = True) -> None:
        self._gan, self._stream, self._pool = gan, torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self._calls, self._recordings = Counter[StepPlan](), dict[StepPlan, _Recording]()
        self._queued = deque[torch.cuda.Event]()
        if parallel:
            gan.objective.run_jobs = _SideBySide()

    def __call__(self, batch: Batch, plan: StepPlan) -> Metrics:
        self._calls[plan] += 1
        if self._calls[plan] <= _EAGER_STEPS and self._recordings:  # an eager step cannot use their memory
            torch.cuda.synchronize()
            self._recordings, self._pool = {}, torch.cuda.graph_pool_handle()
            torch.cuda.empty_cache()
        if plan not in self._recordings:
            self._stream.wait_stream(caller := torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                if self._calls[plan] <= _EAGER_STEPS:
                    metrics = self._gan.step(batch, plan)
                    caller.wait_stream(self._stream)
                    return metrics
                self._recordings[plan] = self._record(batch.map(Tensor.clone), plan)
        recording = self._recordings[plan]
        for recorded, new in zip(recording.batch.tensors(), batch.tensors(), strict=True):
            recorded.copy_(new)
        for action in recording.actions:
            action()
        self._queued.append(torch.cuda.current_stream().record_event())
        if len(self._queued) > _STEPS_AHEAD:
            self._queued.popleft().synchronize()
        return recording.metrics

    def _record(self, batch: Batch, plan: StepPlan) -> _Recording:
        """Ranks exchange gradients between graphs and not inside one, so the exchange stays an ordinary call."""
        actions: list[Callable[[], object]] = []
        graphs: list[torch.cuda.CUDAGraph] = []

        def begin() -> None:
            graphs.append(graph := torch.cuda.CUDAGraph())
            actions.append(graph.replay)
            graph.capture_begin(self._pool, "thread_local")  # the prefetcher's threads pin memory meanwhile

        def exchange(gradients: Tensor) -> None:
            graphs[-1].capture_end()
            actions.append(partial(dist.all_reduce, gradients))
            begin()

        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # a graph cannot use what the eager steps left in the cache
        begin()
        try:
            metrics = self._gan.step(batch, plan, exchange)
        finally:
            graphs[-1].capture_end()
        return _Recording(batch, actions, metrics)


class _SideBySide:
    """Each job on a stream of its own: one discriminator alone leaves most of a large GPU idle."""

    def __init__(self) -> None:
        self._streams: list[torch.cuda.Stream] = []

    def __call__[Result](self, jobs: list[Callable[..., Result]], *signals: Tensor) -> list[Result]:
        self._streams += [torch.cuda.Stream() for _ in jobs[len(self._streams) :]]
        caller, results = torch.cuda.current_stream(), []
        for stream, job in zip(self._streams, jobs, strict=False):
            stream.wait_stream(caller)
            for signal in signals:
                signal.record_stream(stream)
            with torch.cuda.stream(stream):
                results.append(job(*signals))
        for stream in self._streams[: len(jobs)]:
            caller.wait_stream(stream)
        return results
