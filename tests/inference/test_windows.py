import pytest
import torch

from vocoderlib.inference.windows import in_windows


def blurred(signal):
    return torch.conv1d(signal, torch.ones(1, 1, 13), padding=6)


def in_grained_windows(signal, transform):
    """With two samples a frame, in windows of 64 frames, with three of context and a grain of 16."""
    return torch.cat(list(in_windows([signal], transform, (2, 2), 64, lambda: 3, 16)), 1)


@pytest.fixture(scope="module")
def signals():
    return [torch.randn(1, count, generator=torch.Generator().manual_seed(count)) for count in range(1, 300)]


def test_a_grain_leaves_the_result_as_it_is(signals):
    for signal in signals:
        torch.testing.assert_close(in_grained_windows(signal, lambda window, state: blurred(window)), blurred(signal))


def test_a_grain_makes_windows_of_few_lengths(signals):
    frame_counts = set()

    def count_frames(window, state):
        frame_counts.add((window.shape[1] + 1) // 2)
        return blurred(window)

    for signal in signals:
        in_grained_windows(signal, count_frames)
    assert {frames for frames in frame_counts if frames > 22} == {32, 48, 64, 67, 70}
