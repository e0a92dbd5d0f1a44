import struct

import av
import numpy as np
import pytest
import soundfile as sf
import soxr
from support import RATE, checked, codes, sound, write

from vocoderlib.audio.decode import read_audio

FORMATS = {
    "u8.wav": {"subtype": "PCM_U8"},
    "16.wav": {},
    "24.wav": {"subtype": "PCM_24"},
    "32.wav": {"subtype": "PCM_32"},
    "float.wav": {"subtype": "FLOAT"},
    "double.wav": {"subtype": "DOUBLE"},
    "ulaw.wav": {"subtype": "ULAW"},
    "a.flac": {},
    "a.mp3": {},
    "a.ogg": {},
    "a.opus": {"format": "OGG", "subtype": "OPUS"},
    "a.sph": {"format": "NIST"},
    "a.aiff": {},
    "a.au": {},
    "a.w64": {},
    "a.rf64": {},
    "a.caf": {},
}


@pytest.mark.parametrize("rate", [16000, 48000])
def test_every_format_gives_the_same_level_and_is_caught_when_cut(tmp_path, rate):
    audio = sound(0, 3, rate)
    for name, options in FORMATS.items():
        content = write(tmp_path / "whole" / name, audio, rate, **options).read_bytes()
        write(tmp_path / "cut" / name, audio, rate, **options).write_bytes(content[: len(content) * 6 // 10])
    for clip in checked(tmp_path / "whole")[0]:
        assert (clip["code"], clip["seconds"]) == (None, 3), clip
        assert clip["level"] == pytest.approx(audio.std(), rel=0.05)
    assert {name: found - {"unreadable"} or {"truncated"} for name, found in codes(tmp_path / "cut").items()} == {
        name: {"truncated"} for name in FORMATS
    }


def encode_with_ffmpeg(path, audio, codec, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, 48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(audio[None], "fltp", "mono")
        frame.sample_rate, frame.pts = 48000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])


def test_m4a_aac_and_video_containers(tmp_path):
    for name, codec in (("a.m4a", "aac"), ("a.aac", "aac"), ("a.webm", "libopus"), ("a.mkv", "flac")):
        encode_with_ffmpeg(tmp_path / name, sound(0, 3, 48000), codec, movflags="faststart")
    (tmp_path / "misnamed.wav").write_bytes((tmp_path / "a.webm").read_bytes())
    for clip in checked(tmp_path)[0]:
        assert clip["seconds"] == pytest.approx(3, abs=0.06) and clip["level"] == pytest.approx(0.218, rel=0.1)
    for name in ("a.m4a", "a.mkv"):
        (path := tmp_path / name).write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        assert codes(path) == {name: {"truncated"}}


@pytest.mark.parametrize("loud_first", [True, False])
def test_an_mp3_with_no_length_tag_is_read_whole(tmp_path, loud_first):
    parts = [sound(0, 2), 0.01 * np.sin(np.arange(4 * RATE) / 20)]
    path = write(
        tmp_path / "a.mp3",
        np.concatenate(parts if loud_first else parts[::-1]),
        bitrate_mode="VARIABLE",
        compression_level=0.1,
    )
    path.write_bytes(path.read_bytes().replace(b"Xing", b"\0\0\0\0", 1))
    assert checked(path)[0][0]["seconds"] == pytest.approx(6, abs=0.15)


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000])
def test_a_wav_from_a_pipe_is_a_good_file(tmp_path, size):
    content = bytearray(write(path := tmp_path / "a.wav", sound(0)).read_bytes())
    content[4:8], content[40:44] = struct.pack("<I", min(size + 36, 2**32 - 1)), struct.pack("<I", size)
    path.write_bytes(content)
    assert np.array_equal(read_audio({"path": str(path)}, RATE), sound(0))


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg"])
def test_segments_are_slices_of_one_whole_decode(tmp_path, suffix):
    with sf.SoundFile(path := tmp_path / f"a.{suffix}", "w", RATE, 1) as file:
        for seed in range(50):
            file.write(sound(seed, 1))
    whole = sf.read(path, dtype="float32")[0]
    for start in (0, 123_457, 2**20 - 1000):  # the last one spans two of the decoder's blocks
        clip = {"path": str(path), "offset": start / RATE, "duration": 4000 / RATE}
        np.testing.assert_allclose(read_audio(clip, RATE), whole[start : start + 4000], atol=1e-6)
    np.testing.assert_allclose(read_audio({"path": str(path)}, 16000), soxr.resample(whole, RATE, 16000), atol=1e-5)
