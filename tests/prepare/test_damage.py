"""Real speech, damaged as benchmarks/curation.py does it, has the right finding."""

import subprocess
import sys

import damage
import numpy as np
import pytest
from curation import DAMAGE
from support import RATE, ROOT, checked, codes, write

from vocoderlib.audio.measure import Meter, finite_extremes
from vocoderlib.config.data import Checks

DEFAULTS = Checks().model_dump()


@pytest.mark.parametrize("code", ["noisy", "no_speech", "clipped", "narrow_band"])
def test_damage_is_found(tmp_path, sentences, code):
    chance = np.random.default_rng(0)
    for kind, make in enumerate(DAMAGE[code].values()):
        for number, audio in enumerate(sentences[kind::4]):
            file = make(audio, RATE, chance)
            (tmp_path / f"{kind}-{number}.{file.suffix}").write_bytes(file.content)
    found = [each for each in codes(tmp_path, checks=DEFAULTS).values() if code in each]
    assert len(found) >= 0.85 * len(list(tmp_path.iterdir()))


def test_a_cliff_under_a_codecs_noise_is_found(real_data):
    clips, findings = checked(real_data / "voices/kerstin")
    assert np.median([clip["bandwidth"] for clip in clips]) == pytest.approx(7300, abs=500)
    assert sum(finding["code"] == "narrow_band" for finding in findings) >= 0.95 * len(clips)


@pytest.mark.parametrize("snr", [0, 10, 20])
def test_the_snr_is_near_the_truth(tmp_path, sentences, snr):
    chance = np.random.default_rng(snr)
    for number, audio in enumerate(sentences[:8]):
        write(tmp_path / f"{number}.wav", damage.mixed(audio, damage.steady(len(audio), RATE, chance), snr) / 2)
    assert np.median([clip["snr"] for clip in checked(tmp_path)[0]]) == pytest.approx(snr, abs=2.5)


def measured(audio, block):
    meter = Meter(RATE)
    for start in range(0, len(audio), block):
        part = audio[start : start + block]
        meter.inspect(part[:, None], *finite_extremes(part))
        meter.add(part)
    return meter.result()


@pytest.mark.parametrize(("gain", "block"), [(1, 777), (1, 65536), (0.05, 10**7)])
def test_neither_the_level_nor_the_decoders_blocks_change_the_measurements(sentences, gain, block):
    audio = np.concatenate([sentences[0], np.zeros(2 * RATE, np.float32), sentences[2]])
    whole, other = measured(audio, 10**7), measured(audio * np.float32(gain), block)
    for name, tolerance in {"snr": 1.5, "speech_share": 0.02, "pause_seconds": 0.1, "sound_seconds": 0.1}.items():
        assert other[name] == pytest.approx(whole[name], abs=tolerance), name
    assert sum((a ^ b).bit_count() for a, b in zip(whole["fingerprint"], other["fingerprint"], strict=True)) < 10


def test_a_clip_of_any_length_and_rate_can_be_measured(tmp_path):
    chance = np.random.default_rng(0)
    for number in range(60):
        rate = chance.choice([1000, 8000, 11025, 22051, 96000, 768000])
        audio = chance.standard_normal((int(10 ** chance.uniform(0.5, 5)), chance.integers(1, 4))) / 8
        write(tmp_path / f"{number}.wav", audio, rate)
    assert not [finding for finding in checked(tmp_path)[1] if finding["severity"] == "error"]


@pytest.mark.slow
@pytest.mark.long
def test_the_benchmark_meets_its_marks(real_data):
    result = subprocess.run([sys.executable, ROOT / "benchmarks/curation.py", "--clips=60"], capture_output=True)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()
