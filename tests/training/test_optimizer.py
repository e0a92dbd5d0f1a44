import copy

import pytest
import torch

from vocoderlib.config.recipe import OptimizerSettings
from vocoderlib.training.muon import MOMENTUM, NEWTON_SCHULZ_STEPS
from vocoderlib.training.optimizer import GuardedOptimizer


def test_muon_makes_torchs_update():
    torch.manual_seed(0)
    shapes = [(24, 72), (72, 24), (24, 72), (32, 32)]
    ours = torch.nn.Sequential(*(torch.nn.Linear(*shape) for shape in shapes))
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    optimizer = GuardedOptimizer(ours, OptimizerSettings(weight_decay=0.5), None, False, [each.weight for each in ours])
    optimizer.lr.fill_(0.01)
    reference = torch.optim.Muon(
        [each.weight for each in theirs],
        lr=0.01,
        weight_decay=0.5,
        momentum=MOMENTUM,
        ns_steps=NEWTON_SCHULZ_STEPS,
        adjust_lr_fn="match_rms_adamw",
    )
    for _ in range(5):
        for layer, twin in zip(ours, theirs, strict=True):
            twin.weight.grad = torch.randn_like(twin.weight)
            layer.weight.grad = twin.weight.grad.clone()
        optimizer.update("generator", exchange=None)
        reference.step()
    for layer, twin, first in zip(ours, theirs, start, strict=True):
        # torch orthogonalises in bfloat16.
        assert (layer.weight - twin.weight).norm() < 0.03 * (twin.weight - first.weight).norm()


@pytest.mark.parametrize("clip", [None, 0.1])
def test_adamw_with_clipping_and_a_loss_scale_makes_torchs_update(clip):
    torch.manual_seed(0)
    ours = torch.nn.Linear(4, 4)
    theirs = copy.deepcopy(ours)
    optimizer = GuardedOptimizer(ours, settings := OptimizerSettings(), clip, scales_loss=True)
    optimizer.lr.fill_(0.01)
    reference = torch.optim.AdamW(theirs.parameters(), 0.01, settings.betas, weight_decay=settings.weight_decay)
    for step in range(3):
        inputs = 10**step * torch.randn(8, 4)
        optimizer.backward(ours(inputs).square().mean())
        optimizer.update("generator", exchange=None)
        reference.zero_grad()
        theirs(inputs).square().mean().backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(theirs.parameters(), clip)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
