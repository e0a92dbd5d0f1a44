"""Audio and pictures that a page carries within itself."""

import base64
import io
from typing import Any

import numpy as np
import soundfile as sf
from numpy.typing import NDArray

SECONDS = 4


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def listenable(audio: NDArray[np.float32], sample_rate: int) -> dict[str, Any]:
    """The first seconds, losslessly, with their spectrogram and the ends of its axes."""
    from PIL import Image

    audio = audio[: SECONDS * sample_rate]
    audio = audio / max(1.0, float(np.abs(audio).max(initial=0)))
    sound = io.BytesIO()
    sf.write(sound, audio, sample_rate, format="FLAC")
    picture = io.BytesIO()
    Image.open(io.BytesIO(spectrogram_png(audio))).convert("RGB").save(picture, "JPEG", quality=70)
    return {
        "audio": data_uri("audio/flac", sound.getvalue()),
        "image": data_uri("image/jpeg", picture.getvalue()),
        "seconds": len(audio) / sample_rate,
        "nyquist": sample_rate / 2,
    }


def spectrogram_png(audio: NDArray[np.float32]) -> bytes:
    """Linear frequency up to Nyquist, over a fixed 90 dB, so that two pictures compare."""
    from matplotlib.image import imsave

    hop = max(128, len(audio) // 900)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(audio, 256), 512)[::hop]
    decibels = 20 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(512))) / 128 + 1e-9)
    image = io.BytesIO()
    imsave(image, decibels.T, vmin=-100, vmax=-10, cmap="magma", origin="lower", format="png")
    return image.getvalue()
