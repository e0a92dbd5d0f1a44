"""Joined streams, tags, and formats that only FFmpeg reads. Each is told by its bytes, whatever the file's name."""

import io
import struct
import sys
import tarfile
from functools import cache

import av
import numpy as np
import pytest
import soundfile as sf
from support import checked, flaky_server, sound

from vocoderlib.audio.decode import decode_clips, with_stream
from vocoderlib.audio.embedded import Containers
from vocoderlib.audio.stream import BLOCK_SAMPLES, DecodeError

RATE = 48000
BY_SNDFILE = {
    **{name: {"format": name} for name in ("wav", "flac", "ogg", "mp3", "aiff", "au", "w64", "rf64", "caf", "nist")},
    "opus": {"format": "ogg", "subtype": "OPUS"},
}
BY_FFMPEG = {
    "m4a": ("ipod", "aac"),
    "adts": ("adts", "aac"),
    "matroska": ("matroska", "flac"),
    "alac in caf": ("caf", "alac"),
    "flac in ogg": ("ogg", "flac"),
    "ac3 in wav": ("wav", "ac3"),
    "wma": ("asf", "wmav2"),
    "wavpack": ("wv", "wavpack"),
    "tta": ("tta", "tta"),
    "ac3": ("ac3", "ac3"),
    "eac3": ("eac3", "eac3"),
    "flv": ("flv", "aac"),
    "mpegts": ("mpegts", "aac"),
    "mpeg": ("mpeg", "mp2"),
}
KINDS = [*BY_SNDFILE, *BY_FFMPEG]
WITH_A_LENGTH = [*BY_SNDFILE, "m4a", "matroska", "alac in caf", "flac in ogg", "ac3 in wav", "wma", "wavpack", "tta"]
CODEC_DELAY = 0.08  # seconds that a stream may gain or lose


def with_ffmpeg(muxer, codec, audio, rate=RATE, title="", **options):
    content = io.BytesIO()
    layout = {1: "mono", 2: "stereo"}[audio.shape[1]]
    with av.open(content, "w", format=muxer, options=options) as container:
        stream = container.add_stream(codec, rate, layout=layout, bit_rate=96000)
        if codec in ("wavpack", "tta"):  # they would take 8 bits
            stream.cctx.format = {"wavpack": "s16p", "tta": "s16"}[codec]
        if title:
            container.metadata["title"] = stream.metadata["title"] = title
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(audio.T), "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return content.getvalue()


def with_sndfile(audio, rate=RATE, **options):
    content = io.BytesIO()
    sf.write(content, audio, rate, **options)
    return content.getvalue()


@cache
def encoded(kind, seconds=1.0, rate=RATE, channels=1):
    audio = np.repeat(sound(round(10 * seconds), seconds, rate)[:, None], channels, axis=1)
    if kind in BY_FFMPEG:
        return with_ffmpeg(*BY_FFMPEG[kind], audio, rate)
    if kind == "bare mp3":
        return with_ffmpeg("mp3", "libmp3lame", audio, rate, write_xing="0", id3v2_version="0")
    return with_sndfile(audio, rate, **BY_SNDFILE[kind])


def ape_tag(has_header):
    item = struct.pack("<II", 3000, 2) + b"Cover Art (Front)\0" + np.random.default_rng(0).bytes(3000)

    def frame(flags):
        return b"APETAGEX" + struct.pack("<4I8x", 2000, len(item) + 32, 1, flags)

    return frame(0xA0000000) + item + frame(0x80000000) if has_header else item + frame(0)


ID3V1 = b"TAG" + "Café".encode("latin-1").ljust(125, b"\0")
ID3V2 = b"ID3\3\0\0\0\0\x10\0" + bytes(2048)
LYRICS = b"LYRICSBEGINLYR03000" + b"la " * 1000
TAGS = {
    "ID3v1": (b"", ID3V1),
    "ID3v1 extended": (b"", b"TAG+" + bytes(223) + ID3V1),
    "APE": (b"", ape_tag(has_header=True)),
    "APE with no header, and ID3v1": (b"", ape_tag(has_header=False) + ID3V1),
    "Lyrics3": (b"", LYRICS + b"LYRICSEND" + ID3V1),
    "Lyrics3v2": (b"", LYRICS + b"%06dLYRICS200" % len(LYRICS) + ID3V1),
    "ID3v2": (ID3V2, b""),
    "ID3v2 twice, and ID3v1": (ID3V2 * 2, ID3V1),
}


@pytest.fixture
def decoded(tmp_path):
    """Gives the samples, as (frames, channels), of a file with this content."""

    def decode(content, name="a.mp3"):
        (tmp_path / name).write_bytes(content)
        return with_stream({"path": str(tmp_path / name)}, Containers(), lambda stream: np.vstack([*stream.blocks]))

    return decode


@pytest.fixture
def code_of(decoded):
    def code(content, name="a.mp3"):
        with pytest.raises(DecodeError) as error:
            decoded(content, name)
        return error.value.code

    return code


@pytest.fixture
def without_av(monkeypatch):
    return lambda: monkeypatch.setitem(sys.modules, "av", None)


@pytest.mark.parametrize("kind", WITH_A_LENGTH)
def test_joined_files_give_the_samples_of_each_in_turn(decoded, kind):
    first, second = encoded(kind, 0.5), encoded(kind)
    expected = np.vstack([decoded(first), decoded(second), decoded(first)])
    assert np.array_equal(decoded(first + second + first), expected)
    for before, after in TAGS.values():
        assert np.array_equal(decoded(b"".join(before + part + after for part in (first, second, first))), expected)


@pytest.mark.parametrize("kind", [*KINDS, "bare mp3"])
def test_joined_files_may_differ_in_rate_and_channels(tmp_path, kind):
    other_rate = 24000 if kind == "opus" else 32000
    (path := tmp_path / "a.mp3").write_bytes(encoded(kind, 0.5) + encoded(kind, 1.0, other_rate, channels=2))
    (clip,) = decode_clips([{"path": str(path)}], Containers(), lambda rate: None, lambda: None)
    assert clip["seconds"] == pytest.approx(1.5, abs=2 * CODEC_DELAY)
    assert clip["level"] == pytest.approx(0.218, rel=0.1)


def test_a_later_stream_in_opposite_phase_does_not_cancel(decoded):
    opposed = with_sndfile(np.stack([sound(1), -sound(1)], axis=1), format="flac")
    assert np.array_equal(decoded(encoded("flac") + opposed)[RATE:, 0], sound(1))


def test_files_of_different_formats_are_joined_too(decoded):
    assert len(decoded(encoded("wav") + encoded("ogg") + encoded("mp3") + encoded("flac"))) == 4 * RATE


def test_a_flac_that_ends_with_a_block_does_not_hide_the_next(decoded):
    first = with_sndfile(np.zeros(BLOCK_SAMPLES), format="flac")
    assert len(decoded(first + encoded("flac"))) == BLOCK_SAMPLES + RATE


@pytest.mark.parametrize("between", [b"", ID3V1 + ID3V2])
def test_an_mp3_is_read_past_the_length_that_its_first_part_states(decoded, between):
    audio = decoded(encoded("mp3") + between + encoded("bare mp3"))
    assert len(audio) / RATE == pytest.approx(2, abs=CODEC_DELAY)


@pytest.mark.parametrize("kind", WITH_A_LENGTH)
def test_a_cut_stream_is_found_wherever_it_was_joined(code_of, kind):
    whole = encoded(kind)
    cut = whole[: len(whole) // 2]
    assert code_of(cut + whole) == code_of(whole + cut) == code_of(cut)
    assert code_of(cut) in ("truncated", "unreadable")


@pytest.mark.parametrize("kind", ["ogg", "opus"])
def test_an_ogg_that_lacks_a_page_is_damaged(code_of, kind):
    pages = encoded(kind, 3.0).split(b"OggS")
    del pages[-2]
    assert code_of(b"OggS".join(pages)) == "truncated"


def test_a_segment_may_span_joined_streams_and_outlives_later_damage(tmp_path):
    (path := tmp_path / "a.ogg").write_bytes(encoded("ogg") * 2 + encoded("ogg")[:-1000])
    rows = [{"path": str(path), "offset": offset, "duration": 1.0} for offset in (0.5, 2.0)]
    spanning, damaged = decode_clips(rows, Containers(), lambda rate: None, lambda: None)
    assert (spanning["seconds"], damaged["code"]) == (1, "truncated")


def test_members_of_a_tar_are_read_alike(tmp_path):
    contents = {"a.ogg": encoded("ogg") * 2, "b.flac": encoded("flac") + ID3V1, "c.caf": encoded("alac in caf")}
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, content in contents.items():
            (tmp_path / name).write_bytes(content)
            tar.add(tmp_path / name, name)
    assert [clip["seconds"] for clip in checked(tmp_path / "a.tar")[0]] == [2, 1, 1]


@pytest.mark.parametrize("kind", [*KINDS, "bare mp3"])
def test_tags_change_no_sample(decoded, kind):
    expected = decoded(encoded(kind))
    for name, (before, after) in TAGS.items():
        assert np.array_equal(decoded(before + encoded(kind) + after), expected), name


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3"])
def test_id3v2_may_follow_the_audio_or_have_uncounted_padding(decoded, kind):
    expected = decoded(encoded(kind))
    assert np.array_equal(decoded(encoded(kind) + ID3V2), expected)
    assert np.array_equal(decoded(ID3V2 + bytes(500) + encoded(kind)), expected)


@pytest.mark.parametrize("kind", ["wav", "flac", "ogg", "aiff", "nist"])
def test_a_tag_does_not_stand_in_for_missing_audio(code_of, kind):
    for before, after in TAGS.values():
        assert code_of(before + encoded(kind)[:-100] + after) == "truncated"


def test_a_tag_after_a_wav_from_a_pipe_is_not_audio(decoded):
    content = bytearray(encoded("wav"))
    content[4:8] = content[40:44] = b"\xff" * 4
    assert np.array_equal(decoded(content + ID3V1), decoded(encoded("wav")))


def test_samples_that_look_like_a_tag_or_a_frame_are_kept(decoded):
    like_a_tag = encoded("wav")[:-128] + ID3V1
    with_short_riff_length = bytearray(encoded("wav")[:-36] + b"\xff\xf1" * 18)
    with_short_riff_length[4:8] = with_short_riff_length[40:44]
    assert len(decoded(like_a_tag)) == len(decoded(with_short_riff_length)) == RATE


@pytest.mark.parametrize("kind", ["m4a", "matroska", "flac in ogg", "wavpack"])
def test_a_title_need_not_be_utf_8(decoded, kind):
    content = with_ffmpeg(
        *BY_FFMPEG[kind], sound(0, 1, RATE)[:, None], title="Café".encode("latin-1").decode(errors="surrogateescape")
    )
    assert b"Caf\xe9" in content
    assert len(decoded(content)) / RATE == pytest.approx(1, abs=CODEC_DELAY)


@pytest.mark.parametrize("kind", KINDS)
def test_a_format_is_read_under_any_suffix(decoded, kind):
    for name in ("a.mp3", "a.wav", "a.m4a"):
        audio = decoded(encoded(kind), name)
        assert len(audio) / RATE == pytest.approx(1, abs=CODEC_DELAY)
        assert audio.std() == pytest.approx(0.218, rel=0.1)


@pytest.mark.parametrize("kind", ["alac in caf", "flac in ogg", "wavpack", "tta"])
def test_a_lossless_format_gives_every_sample(decoded, kind):
    assert np.array_equal(decoded(encoded(kind))[:, 0], sound(10, 1.0, RATE))


def test_amr_is_read_under_any_suffix(decoded):
    frames_of_a_second = (b"\x3c" + bytes(31)) * 50
    assert len(decoded(b"#!AMR\n" + frames_of_a_second)) == 8000


@pytest.mark.parametrize("kind", BY_FFMPEG)
def test_without_pyav_its_formats_ask_for_the_extra(code_of, without_av, kind):
    content = encoded(kind)
    without_av()
    assert code_of(content) == code_of(ID3V2 + content) == "needs_extra"


@pytest.mark.parametrize("kind", BY_SNDFILE)
def test_without_pyav_the_other_formats_are_read_joined_tagged_and_misnamed(decoded, without_av, kind):
    without_av()
    assert len(decoded((ID3V2 + encoded(kind) + ID3V1) * 2, "a.m4a")) == 2 * RATE


@pytest.mark.parametrize("has_av", [True, False])
def test_what_is_no_audio_is_unreadable(code_of, without_av, has_av):
    noise = np.random.default_rng(0).bytes(20000)
    starts = [b"", ID3V2, b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff\xe0", b"GIF89a", b"\0\0\0\x18ftypheic", b"PK\3\4"]
    contents = [start + noise for start in starts]
    contents += [b"<!DOCTYPE html><title>404</title>", b"G" * 2000, bytes(5000), ID3V2, ID3V1]
    contents += [encoded(kind)[:30] for kind in ("wav", "caf", "ogg")]
    if not has_av:
        without_av()
    assert {code_of(content, name) for content in contents for name in ("a.mp3", "a.wav")} == {"unreadable"}


@pytest.mark.parametrize("kind", BY_FFMPEG)
def test_noise_after_a_formats_first_bytes_is_rejected(code_of, kind):
    for seed in range(3):
        assert code_of(encoded(kind)[:12] + np.random.default_rng(seed).bytes(20000)) in ("unreadable", "truncated")


def test_an_absurd_length_is_damage_and_no_fault_of_the_disk(code_of):
    content = bytearray(encoded("alac in caf"))
    content[content.index(b"data") + 4] = 0x7F
    assert code_of(content) in ("unreadable", "truncated")


def test_playlists_are_not_followed(tmp_path, code_of):
    (tmp_path / "part.aac").write_bytes(encoded("adts"))
    with flaky_server(tmp_path) as server:
        server.failures = 100  # each request would take one
        for place in ("part.aac", tmp_path / "part.aac", f"{server.url}/part.aac"):
            concat = f"ffconcat version 1.0\nfile '{place}'\n"
            hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{place}\n#EXT-X-ENDLIST\n"
            for content in (concat.encode(), hls.encode(), ID3V2 + hls.encode()):
                assert {code_of(content, name) for name in ("a.m4a", "a.mp3", "a.m3u8")} == {"unreadable"}
        assert server.failures == 100
