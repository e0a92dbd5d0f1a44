"""The scores that a config can name."""

from importlib.util import find_spec
from typing import Literal, NamedTuple

from vocoderlib.errors import ConfigError, missing_extra

Metric = Literal["mos", "dnsmos", "mel", "stft", "pesq", "stoi", "mcd", "pitch", "periodicity", "voicing", "si_sdr"]


class About(NamedTuple):
    title: str
    meaning: str
    higher_is_better: bool = False
    packages: tuple[str, ...] = ()
    needs_reference: bool = True
    depends_on_rate: bool = False
    """Whether it looks at all frequencies up to Nyquist, so that its scores at two sample rates do not compare."""


METRICS: dict[Metric, About] = {
    "mos": About(
        "MOS",
        "How listeners would rate it from 1 to 5, as Distill-MOS predicts. Compare it with the recordings'.",
        True,
        ("distillmos",),
        needs_reference=False,
    ),
    "dnsmos": About(
        "DNSMOS",
        "The same by DNSMOS, which was made to judge noise removal.",
        True,
        ("speechmos", "onnxruntime"),
        needs_reference=False,
    ),
    "mel": About(
        "mel L1",
        "How far its mel spectrogram is from the recording's. 0 is the same. It is deaf to buzz.",
        depends_on_rate=True,
    ),
    "stft": About(
        "STFT",
        "How far its spectrum is from the recording's, at three resolutions. 0 is the same.",
        depends_on_rate=True,
    ),
    "pesq": About(
        "PESQ", "A telephony measure of how close it sounds to the recording, from 1 to 4.64.", True, ("pesq",)
    ),
    "stoi": About("STOI", "How well its words would be understood, from 0 to 1.", True, ("pystoi",)),
    "mcd": About(
        "MCD dB", "How far its spectral envelope, and so its timbre, is from the recording's.", depends_on_rate=True
    ),
    "pitch": About("pitch cents", "The error in its pitch. 100 cents are a semitone.", packages=("parselmouth",)),
    "periodicity": About(
        "periodicity", "The error in how tonal or breathy it is, from 0 to 1.", packages=("parselmouth",)
    ),
    "voicing": About(
        "voicing",
        "The share of frames that are voiced in it or in the recording, but not in both.",
        packages=("parselmouth",),
    ),
    "si_sdr": About(
        "SI-SDR dB",
        "How closely the waveform itself matches. It suits codecs: good vocoders can score below 0.",
        True,
        depends_on_rate=True,
    ),
}


def promotion_metrics(promote_on: Metric | None) -> list[Metric]:
    return [promote_on] if promote_on else ["stft", "mos"]


def usable_metrics(wanted: list[Metric] | None) -> list[Metric]:
    """Those asked for, which must be installed; by default, all that are."""
    installed = [metric for metric, about in METRICS.items() if all(map(find_spec, about.packages))]
    if lacking := [metric for metric in wanted or () if metric not in installed]:
        raise ConfigError(missing_extra(f"Scoring {', '.join(lacking)}", "eval"))
    return installed if wanted is None else wanted
