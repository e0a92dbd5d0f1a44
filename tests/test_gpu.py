"""What only a GPU can show."""

import copy
import logging
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from support import (
    CPU,
    NARROW,
    assert_same_update,
    batch,
    flat,
    free_port,
    last_checkpoint,
    metrics,
    narrow,
    opened,
    prepared,
    recipe,
    saved,
    sound,
    train,
    trainers,
    untrained,
)

import vocoderlib
from vocoderlib.config.presets import merge
from vocoderlib.data.batch import Batch
from vocoderlib.errors import DivergedError, StoppedError, VocoderError
from vocoderlib.inference.model import Model
from vocoderlib.models.network import Network
from vocoderlib.release.export import export
from vocoderlib.training.devices import seed_step
from vocoderlib.training.gan import Gan, plan_step
from vocoderlib.training.graphs import GraphedStep
from vocoderlib.training.prefetcher import Prefetcher

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = torch.device("cuda", 0)


def new_gan(shape, device=GPU, **options):
    torch.manual_seed(0)
    return Gan(shape, device, **options)


def take_step(gan, step, number, scale=1.0):
    seed_step(gan.device, number)
    gan.set_learning_rate(gan.recipe.optimizer.lr / (1 + number))
    audio = scale * batch(gan.recipe, number, 4).to(gan.device)
    mel = gan.network.mel(audio) - 0.1 if gan.recipe.takes_mel else None  # as from an acoustic model
    return {name: value.item() for name, value in step(Batch(audio, mel), plan_step(gan.recipe, number)).items()}


@pytest.fixture
def exact():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@pytest.mark.parametrize(("dtype", "accumulate"), [(torch.float32, 2), (torch.bfloat16, 1), (torch.float16, 1)])
@pytest.mark.parametrize("preset", NARROW)
def test_a_replay_is_the_eager_step(preset, dtype, accumulate, exact):
    """With new data, noise and rate at each step. Each starts from the same state, so that rounding cannot build up."""
    shape = recipe(narrow(preset))
    eager, replayed = (new_gan(shape, dtype=dtype, accumulate=accumulate) for _ in range(2))
    for optimizer in replayed.optimizers.values():
        optimizer.loss_scale.clamp_(max=4)
    step = GraphedStep(replayed)
    for number in range(8):
        eager.restore(copy.deepcopy(replayed.saved()))
        start = flat(replayed)
        wanted, got = take_step(eager, eager.step, number), take_step(replayed, step, number)
        assert got == pytest.approx(wanted, rel=1e-3 if dtype == torch.float32 else 1e-2, nan_ok=True)
    assert not got["skipped_generator"]
    assert_same_update(flat(eager), flat(replayed), start)
    before = flat(replayed)
    assert take_step(replayed, step, 8, torch.nan)["skipped_generator"]
    assert torch.equal(flat(replayed), before)
    assert not take_step(replayed, step, 9)["skipped_generator"]


def test_replays_follow_the_step_plan(exact):
    shape = recipe({"preset": "tiny", "adversarial": {"warmup_steps": 5, "every": 4}})
    eager, replayed = new_gan(shape), new_gan(shape)
    step = GraphedStep(replayed)
    for number in range(20):
        eager.restore(copy.deepcopy(replayed.saved()))
        assert take_step(replayed, step, number) == pytest.approx(take_step(eager, eager.step, number), rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("preset", NARROW)
def test_a_compiled_replay_is_the_eager_step(preset, exact, monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr("torch._inductor.config.fallback_random", True)  # so that both draw the same noise
    # Inductor mistakes the layout of a depthwise convolution's gradient at two channels, where narrow would end.
    wider = {"channels": 512} if preset == "bigvgan-v2" else {}
    eager, compiled = (new_gan(recipe(narrow(preset, generator=wider))) for _ in range(2))
    compiled.compile_networks()
    step = GraphedStep(compiled)
    for number in range(7):
        eager.restore(copy.deepcopy(compiled.saved()))
        assert take_step(compiled, step, number) == pytest.approx(take_step(eager, eager.step, number), rel=0.02)


@pytest.mark.parametrize("preset", ["hifigan-v1", "bigvgan-v2", "vocos", "codec-fsq"])  # these draw no noise
def test_a_gpu_takes_the_step_that_a_cpu_takes(preset, exact):
    gans = [new_gan(recipe(narrow(preset)), device) for device in (CPU, GPU)]
    wanted, got = (take_step(gan, gan.step, 0) for gan in gans)
    assert got == pytest.approx(wanted, rel=0.02)


@pytest.mark.parametrize("preset", NARROW)
def test_synthesis_agrees_with_a_cpus_and_exports(preset, tmp_path):
    torch.manual_seed(0)
    shape, audio = recipe(narrow(preset)), sound(0, 15)
    weights = Network(shape).generator.state_dict()
    on_cpu, on_gpu = (Model(shape, weights, preset, device) for device in ("cpu", "cuda"))
    wanted, got = (on_cpu.mel(model.reconstruct(audio)) for model in (on_cpu, on_gpu))
    assert np.abs(wanted - got).mean() < 0.02
    export(on_gpu, "safetensors", tmp_path / "out")
    assert len(vocoderlib.load(tmp_path / "out").reconstruct(audio)) == len(audio)


@pytest.mark.parametrize("preset", NARROW)
def test_batches_and_streams_agree_with_single_clips(preset, exact):
    on_cpu = untrained(preset)
    model = Model(on_cpu.recipe, on_cpu.network.generator.state_dict(), preset, "cuda")
    model.batch_frames = 4096
    clips = [sound(seed, seconds) for seed, seconds in enumerate([0.1, 3, 5.3, 3, 9])]
    if model.recipe.takes_mel:
        inputs, whole, stream = list(map(model.mel, clips)), model, model.stream
    else:
        inputs, whole, stream = model.encode(clips), model.decode, model.decode_stream
        assert (inputs[2] == model.encode(clips[2])).mean() > 0.98
    for given, together in zip(inputs, whole(inputs), strict=True):
        alone, streamed = whole(given), np.concatenate(list(stream(np.array_split(given, 5, 1))))
        for made in (together, streamed):
            np.testing.assert_allclose(made, alone, atol=0.01 * abs(alone).max())


@pytest.fixture
def run(tmp_path, clips, caplog):
    caplog.set_level(logging.INFO, "vocoderlib")
    base = {"corpora": {"a": {"path": clips}}, "training": {"accelerator": "cuda", "steps_per_epoch": 10}}
    return lambda name="a", **settings: prepared(tmp_path / name, **merge(base, settings))


def test_a_run_goes_on_after_a_kill_a_stop_and_a_move_to_the_cpu(run, caplog):
    workdir = run(training={"max_epochs": 10**4, "compile": False})

    def interrupt(message):
        if saved(message) and (found := trainers()):
            if "Resuming" in caplog.text:
                found[0].terminate()
            else:
                found[0].kill()

    with pytest.raises(StoppedError):
        train(workdir, interrupt)
    epochs = last_checkpoint(workdir)["progress"]["step"] // 10 + 1
    assert train(run(training={"max_epochs": epochs, "accelerator": "cpu"})) == 10 * epochs
    rows = metrics(workdir)
    assert [int(row["step"]) for row in rows] == list(range(10 * epochs + 1))
    assert float(rows[-1]["val_loss"]) < float(rows[0]["val_loss"])


def train_until_saved(workdir):
    with pytest.raises(StoppedError):
        train(workdir, lambda message: saved(message) and [trainer.terminate() for trainer in trainers()])
    return metrics(workdir)


@pytest.mark.slow
def test_a_long_run_compiles_and_learns(run, caplog):
    rows = train_until_saved(run(training={"steps_per_epoch": 100, "max_epochs": 1000}))
    assert "Compiling the networks" in caplog.text
    assert float(rows[100]["val_loss"]) < float(rows[0]["val_loss"])


def test_a_long_run_goes_on_without_a_compiler(run, caplog, monkeypatch, tmp_path):
    for name, value in {"CC": "/no/cc", "TORCHINDUCTOR_CACHE_DIR": tmp_path, "TRITON_CACHE_DIR": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    assert len(train_until_saved(run(training={"max_epochs": 10**4}))) > 10
    assert "Compiling the networks failed" in caplog.text


def test_a_rollback_records_the_step_afresh(run, caplog):
    model = {"preset": "tiny", "optimizer": {"lr": 1e30, "weight_decay": 1e30}}
    with pytest.raises(DivergedError, match="2 rollbacks"):
        train(run(model=model, guards={"max_rollbacks": 2}))
    assert caplog.text.count("Rolled back") == 2


def test_running_out_of_gpu_memory_says_what_to_lower(run, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "per_process_memory_fraction:0.005")
    with pytest.raises(VocoderError, match=r"^Training ran out of memory.*accumulate"):
        train(run(training={"batch_size": 4096}))


def test_two_ranks_over_nccl_make_the_update_of_one_with_twice_the_batch(run, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")  # its rounding would grow to 3% in ten steps
    training = {"max_epochs": 1, "precision": "float32"}
    nodes = run("nodes", training=training | {"num_nodes": 2})
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    launch += [f"--master-port={free_port()}"]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    launchers = [
        subprocess.Popen(
            [*launch, f"--node-rank={node}", "-m", "vocoderlib.training", nodes.root],
            env=loopback | {"NCCL_HOSTID": f"node{node}"},  # so that NCCL lets both use the one GPU
        )
        for node in range(2)
    ]
    train(one := run("one", training=training | {"batch_size": 4, "cuda_graph": False}))
    assert [launcher.wait(120) for launcher in launchers] == [0, 0]
    for column in ("g_loss", "d_loss", "val_loss"):
        assert float(metrics(nodes)[10][column]) == pytest.approx(float(metrics(one)[10][column]), rel=5e-3)


def test_the_loaders_threads_pin_memory_on_their_ranks_gpu(run, monkeypatch):
    last = torch.device("cuda", torch.cuda.device_count() - 1)
    chosen, set_device = set(), torch.cuda.set_device
    monkeypatch.setattr(
        torch.cuda, "set_device", lambda device: (chosen.add((threading.get_ident(), device)), set_device(device))
    )
    taken = Prefetcher(opened(run("a")), 0, last).take(0, 0)
    assert taken.batch.audio.is_pinned()
    assert {device for thread, device in chosen if thread != threading.get_ident()} == {last}
