import pytest
import torch
from support import sound

from vocoderlib.models.ops.spectral import Stft


@pytest.mark.parametrize(
    ("n_fft", "hop", "padding"), [(1024, 256, "centered"), (1024, 200, "reflect"), (1280, 275, "zeros")]
)
def test_the_inverse_stft_inverts(n_fft, hop, padding):
    stft = Stft(n_fft, hop, padding)
    audio = torch.from_numpy(sound(0)[None, : 20 * hop])
    torch.testing.assert_close(stft.inverse(*stft.parts(audio)), audio, atol=1e-5, rtol=0)


@pytest.mark.parametrize("n_fft", [64, 75])
def test_the_magnitudes_gradient_is_autograds(n_fft):
    stft = Stft(n_fft, 16)
    audio = torch.from_numpy(sound(0)[None, :999]).requires_grad_()
    weights = torch.randn(stft(audio).shape, generator=torch.Generator().manual_seed(0))
    ours = torch.autograd.grad((stft.magnitude(audio) * weights).sum(), audio)
    plain = torch.autograd.grad((stft(audio).abs() * weights).sum(), audio)
    torch.testing.assert_close(ours, plain, atol=1e-3, rtol=1e-3)
