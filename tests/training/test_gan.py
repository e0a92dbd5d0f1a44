import copy
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from support import NARROW, ROOT, assert_same_update, batch, flat, narrow, new_gan, recipe
from textbook import Textbook
from torch.utils._python_dispatch import TorchDispatchMode

from vocoderlib.data.batch import Batch
from vocoderlib.training.gan import StepPlan, plan_step

CLIP_NORM = 5.0


@pytest.fixture(scope="module", params=[name for name in NARROW if not name.startswith("fast")])
def beside_the_textbook(request):
    """Our step and the textbook's, after the same few batches from the same weights."""
    clipping = {"clip_generator": CLIP_NORM, "clip_discriminator": 0.5}
    shape = recipe(narrow(request.param, segment_samples=2560, optimizer=clipping))
    gan = new_gan(shape)
    torch.manual_seed(0)
    textbook = Textbook(shape)
    starts = {"network": flat(gan.network), "discriminators": flat(gan.discriminators)}
    for discriminators in (gan.discriminators, textbook.discriminators):
        discriminators.eval()  # stops spectral norm's power iteration, which counts calls
    for optimizer in (*textbook.optimizers.values(), *(optimizer.adam for optimizer in gan.optimizers.values())):
        optimizer.param_groups[0]["eps"] = 1e-3  # or Adam makes a whole step of a gradient that is only rounding
    metrics = []
    textbook_losses = []
    # Untrained, UnivNet's log-magnitude loss makes rounding errors grow tenfold a step, between two textbooks too.
    for step in range(1 if request.param == "univnet" else 3):
        torch.manual_seed(step)
        metrics.append(gan.step(Batch(batch(shape, step)), plan_step(shape, step)))
        torch.manual_seed(step)
        textbook_losses.append(textbook.step(batch(shape, step), step))
    return SimpleNamespace(gan=gan, textbook=textbook, starts=starts, metrics=metrics, textbook_losses=textbook_losses)


def test_the_tuned_step_gives_the_textbook_loss(beside_the_textbook):
    losses = [metrics["g_loss"] for metrics in beside_the_textbook.metrics]
    torch.testing.assert_close(losses, beside_the_textbook.textbook_losses, rtol=1e-3, atol=0)


def test_the_tuned_step_gives_the_textbook_update(beside_the_textbook):
    gan, textbook, starts = beside_the_textbook.gan, beside_the_textbook.textbook, beside_the_textbook.starts
    assert_same_update(flat(gan.network), flat(textbook.network), starts["network"])
    assert_same_update(flat(gan.discriminators), flat(textbook.discriminators), starts["discriminators"])


def test_the_gradient_norm_is_reported_before_and_after_clipping(beside_the_textbook):
    metrics = beside_the_textbook.metrics[-1]
    clipped = metrics["grad_norm_generator_pre_clip"].clamp(max=CLIP_NORM)
    torch.testing.assert_close(metrics["grad_norm_generator_post_clip"], clipped)


def test_accumulation_keeps_the_update():
    shape = recipe("tiny")
    whole, halves = new_gan(shape), new_gan(shape, accumulate=2)
    start = flat(whole)
    for step in range(2):
        first, second = (gan.step(Batch(batch(shape, step, 4)), plan_step(shape, step)) for gan in (whole, halves))
    assert_same_update(flat(whole), flat(halves), start)
    torch.testing.assert_close(first, second, rtol=1e-3, atol=1e-4)


@pytest.fixture(
    scope="module",
    params=[(kind, dtype) for kind in ("adamw", "muon") for dtype in ("float32", "bfloat16", "float16")],
    ids="-".join,
)
def nan_step(request):
    """A good step, one on NaN audio and another good one, with what was saved before and after the second."""
    kind, precision = request.param
    dtype = getattr(torch, precision)
    shape = recipe("tiny" if kind == "adamw" else narrow("vocos", optimizer={"kind": "muon"}))
    plan = plan_step(shape, 0)
    audio = batch(shape, size=1)[:, :2048]
    gan = new_gan(shape, dtype=dtype)
    for optimizer in gan.optimizers.values():
        optimizer.loss_scale.clamp_(max=16)

    steps = SimpleNamespace(dtype=dtype, first_in_float32=new_gan(shape).step(Batch(audio), plan))
    steps.first = gan.step(Batch(audio), plan)
    steps.before, steps.scales_before = state_and_loss_scales(gan)
    steps.metrics = gan.step(Batch(audio * torch.nan), plan)
    steps.after, steps.scales_after = state_and_loss_scales(gan)
    steps.weights = flat(gan.network)
    steps.next_metrics = gan.step(Batch(audio), plan)
    steps.next_weights = flat(gan.network)
    return steps


def state_and_loss_scales(gan):
    """A copy of the saved state with the loss scales' bookkeeping taken out, and each optimiser's loss scale."""
    state = copy.deepcopy(gan.saved())
    scales = {}
    for name, optimizer in state["optimizers"].items():
        scales[name], _, *optimizer["tensors"] = optimizer["tensors"]
    return state, scales


def test_the_gradient_norm_does_not_depend_on_the_precision(nan_step):
    norm = "grad_norm_discriminator_pre_clip"
    assert abs(nan_step.first[norm] / nan_step.first_in_float32[norm] - 1) < 0.1


def test_a_nonfinite_gradient_is_reported_as_skipped(nan_step):
    assert nan_step.metrics["skipped_generator"]
    assert nan_step.metrics["skipped_discriminator"]


def test_a_nonfinite_gradient_changes_no_weight_and_no_momentum(nan_step):
    torch.testing.assert_close(nan_step.after, nan_step.before, rtol=0, atol=0)


def test_a_nonfinite_gradient_halves_the_loss_scale_only_in_float16(nan_step):
    for name, scale in nan_step.scales_before.items():
        assert nan_step.scales_after[name] == (scale / 2 if nan_step.dtype == torch.float16 else 1)


def test_the_step_after_a_nonfinite_gradient_updates_again(nan_step):
    assert not nan_step.next_metrics["skipped_generator"]
    assert not torch.equal(nan_step.next_weights, nan_step.weights)


@pytest.mark.parametrize("preset", NARROW)
def test_mixed_precision_does_not_round_the_samples(preset):
    shape = recipe(narrow(preset))
    gan = new_gan(shape, dtype=torch.bfloat16)
    with gan.autocast():
        audio = gan.network(Batch(batch(shape))).audio
    assert (audio != audio.bfloat16()).float().mean() > 0.9


class HostReads(TorchDispatchMode):
    """Notes the operations that would make the host wait for a GPU."""

    WAITING = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero", "lift_fresh")

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        indices = args[1] if name.startswith("index") and isinstance(args[1], list) else []
        by_mask = any(getattr(index, "dtype", None) == torch.bool for index in indices)
        if name in self.WAITING or by_mask:
            self.found.append(operation)
        return operation(*args, **kwargs or {})


@pytest.fixture(scope="module", params=NARROW)
def silent_step(request):
    """All that the loop asks of the networks for one batch, on silence."""
    shape = recipe(narrow(request.param, ema_decay=0.9))
    gan = new_gan(shape)
    silence = torch.zeros(2, shape.segment_samples)
    gan.step(Batch(batch(shape)), plan_step(shape, 0))
    with HostReads() as host_reads:
        gan.set_learning_rate(1e-4)
        metrics = gan.step(Batch(silence), plan_step(shape, 0))
        gan.update_average(1)
    return SimpleNamespace(metrics=metrics, host_reads=host_reads.found)


def test_a_step_never_makes_the_host_wait(silent_step):
    assert silent_step.host_reads == []


def test_a_step_on_silence_is_finite(silent_step):
    assert all(value.isfinite() for value in silent_step.metrics.values())
    assert not silent_step.metrics["skipped_generator"]


@pytest.mark.slow
@pytest.mark.parametrize("preset", NARROW)
def test_the_networks_compile_with_no_graph_break(preset):
    torch.compiler.reset()
    shape = recipe(narrow(preset))
    eager, compiled = new_gan(shape), new_gan(shape)
    compiled.compile_networks(backend="eager", fullgraph=True)
    results = []
    for gan in (eager, compiled):
        gan.discriminators.eval()
        torch.manual_seed(1)
        results.append(gan.step(Batch(batch(shape)), plan_step(shape, 0))["g_loss"].item())
    assert results[0] == pytest.approx(results[1], rel=1e-3)


def test_the_plan_warms_up_then_catches_up_and_updates_discriminators_every_second_step():
    shape = recipe({"preset": "tiny", "adversarial": {"warmup_steps": 2, "every": 2}})
    assert [plan_step(shape, step, catch_up_steps=2) for step in range(6)] == [
        StepPlan(update_discriminators=False, use_adversarial_loss=False),
        StepPlan(update_discriminators=False, use_adversarial_loss=False),
        StepPlan(update_discriminators=True, use_adversarial_loss=False),
        StepPlan(update_discriminators=False, use_adversarial_loss=False),
        StepPlan(update_discriminators=True, use_adversarial_loss=True),
        StepPlan(update_discriminators=False, use_adversarial_loss=True),
    ]


def test_a_warm_up_step_leaves_the_discriminators_out():
    shape = recipe({"preset": "tiny", "adversarial": {"warmup_steps": 2, "every": 2}})
    gan = new_gan(shape)
    before = flat(gan.discriminators)
    metrics = gan.step(Batch(batch(shape)), plan_step(shape, 0))
    assert "g_loss_adversarial" not in metrics
    assert torch.equal(flat(gan.discriminators), before)


def test_the_average_trails_the_weights():
    shape = recipe({"preset": "tiny", "ema_decay": 0.9})
    gan = new_gan(shape)
    start = flat(gan.network)
    gan.step(Batch(batch(shape)), plan_step(shape, 0))
    gan.update_average(1000)
    torch.testing.assert_close(flat(gan.evaluated), 0.9 * start + 0.1 * flat(gan.network))


@pytest.mark.slow
def test_the_gpu_benchmark_runs_without_a_gpu_too():
    command = [sys.executable, ROOT / "benchmarks/gpu.py", "--compile", "tiny"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "compile: the losses, a NaN skip and a resume are right" in result.stdout, result.stderr
