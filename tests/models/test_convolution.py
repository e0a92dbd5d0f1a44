import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from vocoderlib.models.layers import fold_weight_norm, same_conv, upsample


@pytest.mark.parametrize("seed", range(20))
def test_every_way_of_convolving_gives_torchs_output_and_gradients(seed):
    torch.manual_seed(seed)
    chance = np.random.default_rng(seed)
    channels, kernel, groups = [(512, 5, 1), (8, 41, 4), (6, 4, 1), (512, 41, 16), (6, 33, 1)][seed % 5]
    mode = ["zeros", "reflect"][seed % 2]
    stride = int(chance.integers(1, 5))
    layer = same_conv(channels, 2 * channels, kernel, stride, groups=groups, padding_mode=mode)
    signal = torch.randn(2, channels, chance.integers(21, 300), requires_grad=True)

    def with_gradients(output):
        return output, *torch.autograd.grad(output.square().mean(), (signal, *layer.parameters()))

    ours = with_gradients(layer(signal))
    plain = with_gradients(torch.nn.Conv1d.forward(layer, signal))
    torch.testing.assert_close(ours, plain, atol=1e-5, rtol=1e-4)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    channels=st.sampled_from([(1, 1), (2, 1), (3, 8), (96, 100), (130, 130)]),
    kernel=st.sampled_from([1, 3, 5, 7, 11]),
    stride_and_dilation=st.sampled_from([(1, 1), (1, 3), (1, 5), (2, 1)]),
    mode=st.sampled_from(["zeros", "reflect", "replicate", "causal"]),
    shape=st.tuples(st.integers(1, 3), st.integers(30, 400)),
    has_bias=st.booleans(),
)
def test_a_frozen_convolution_is_the_plain_one(channels, kernel, stride_and_dilation, mode, shape, has_bias):
    assume(mode != "causal" or kernel >= stride_and_dilation[0])
    layer = same_conv(*channels, kernel, *stride_and_dilation, padding_mode=mode, bias=has_bias)
    assert_freezing_changes_nothing(layer, torch.randn(shape[0], channels[0], shape[1]))


@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(2, 1, 1), (8, 4, 4), (12, 6, 2)])
@pytest.mark.parametrize(("rate", "kernel"), [(2, 4), (5, 10), (5, 11), (4, 4), (8, 13)])
@pytest.mark.parametrize("causal", [False, True])
def test_a_frozen_upsampling_is_the_plain_one(inputs, outputs, groups, rate, kernel, causal):
    layer = upsample(inputs, outputs, rate, kernel, causal, groups)
    fold_weight_norm(layer)
    for length in (1, 70_000 // outputs):  # the long one goes to oneDNN
        assert_freezing_changes_nothing(layer, torch.randn(2, inputs, length))


def test_a_frozen_wide_downsampling_is_the_plain_one():
    assert_freezing_changes_nothing(same_conv(256, 512, 16, 8), torch.randn(2, 256, 80))


def assert_freezing_changes_nothing(layer, signal):
    layer.requires_grad_(False).frozen = None
    plain = layer(signal)
    layer.freeze()
    for _ in range(3):  # a shape that repeats gets packed weights
        torch.testing.assert_close(layer(signal), plain, atol=3e-5, rtol=0)
