"""How nearly some filter sums are those behind a mel, whatever increasing function was applied to each band."""

import numpy as np
from numpy.typing import NDArray

from vocoderlib.audio.stream import Samples
from vocoderlib.mels.filters import Floats
from vocoderlib.mels.spectrogram import Frames

# Logarithms that start below a band's lowest value, by these quantiles of its heights, undo an offset in the mel's own.
_KNEES = (0.1, 0.7, 0.02, 0.35, 0.95, 0.0)
_FRAMES_A_CURVE = 8
_EXACT = 1e-10


def unclamped(mel: Samples | Floats) -> NDArray[np.bool_]:
    """A floor or a ceiling can have changed only the lowest and the highest values of a band."""
    margin = 1e-6 * np.abs(mel).max()
    inside = (mel > mel.min(1, keepdims=True) + margin) & (mel < mel.max(1, keepdims=True) - margin)
    return np.asarray(inside)


class Likeness:
    """Each band's log sums are regressed on curves through the mel's values. What is left over is the error."""

    def __init__(self, mel: Samples, frames: Frames) -> None:
        self.frames = frames
        lowest, highest = mel.min(1, keepdims=True), mel.max(1, keepdims=True)
        heights = (mel[:, frames].astype(np.float64) - lowest) / np.maximum(highest - lowest, 1e-30)
        usable = unclamped(mel)[:, frames]
        ordered = np.sort(np.where(usable, heights, 1), 1)
        shares = np.array(_KNEES[: max(len(frames) // _FRAMES_A_CURVE - 2, 0)])
        knees = np.take_along_axis(ordered, (usable.sum(1, keepdims=True) * shares).astype(np.int64), 1)
        logarithms = np.log(heights[..., None] + knees[:, None] * np.where(shares, 1, 0.1))
        curves = np.dstack([np.ones_like(heights), heights, logarithms])

        self.bands = np.flatnonzero(usable.sum(1) >= 2 * curves.shape[-1] + 4)
        """Those that say anything."""
        self._usable = usable[self.bands]
        basis, strengths, _ = np.linalg.svd(curves[self.bands] * self._usable[..., None], full_matrices=False)
        self._basis = basis * (strengths > 1e-9 * strengths[:, :1])[:, None]

    def residuals(self, energies: Samples | Floats) -> Floats:
        """(bands, frames), for the lowest bands if `energies` has only those. A band's squares sum to 1 at most."""
        count = int(np.searchsorted(self.bands, len(energies)))
        usable, basis = self._usable[:count], self._basis[:count]
        logs = np.log(energies[self.bands[:count]] + 1e-30).astype(np.float64) * usable
        logs -= logs.sum(1, keepdims=True) / usable.sum(1, keepdims=True) * usable
        left = logs - (basis @ (logs[:, None] @ basis).mT)[..., 0]
        norms = np.linalg.norm(logs, axis=1, keepdims=True)
        is_empty = norms < 1e-6  # a filter that falls between two bins explains nothing
        return np.asarray(np.where(is_empty, len(self.frames) ** -0.5, left / np.maximum(norms, 1e-6)))

    def error(self, energies: Samples | Floats) -> float:
        return error_of(self.residuals(energies))


def error_of(residuals: Floats) -> float:
    """The mean over bands of the log10 of the variance that is unexplained, so that each exact band counts."""
    return float(np.log10(unexplained(residuals)).mean()) if len(residuals) else 0.0


def unexplained(residuals: Floats) -> Floats:
    return np.asarray(np.square(residuals).sum(1) + _EXACT)
