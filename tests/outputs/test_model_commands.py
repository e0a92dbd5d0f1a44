"""synth, encode, decode and export lose nothing, and take their inputs as `check` does."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile as sf
from support import RATE, checked, corpus, jsonl, snapshot, sound, untrained, vocoder, write

import vocoderlib
from vocoderlib.config.data import Source
from vocoderlib.config.input_options import parse_input_options
from vocoderlib.corpora import read_corpus
from vocoderlib.errors import ConfigError, DataError
from vocoderlib.inference.files import decode_files, synthesize_files
from vocoderlib.inference.tokenizing import encode_files
from vocoderlib.release.export import export

each_format = pytest.mark.parametrize("format", ["npz", "parquet"])


@pytest.fixture(scope="module")
def codec():
    return untrained("codec-rvq")


@pytest.fixture(scope="module")
def tiny():
    return untrained("tiny")


def read_rows(manifest):
    return [json.loads(line) for line in manifest.read_text().splitlines()]


def assert_refused(directory, cause, function, *arguments, **options):
    before = snapshot(directory)
    with pytest.raises(ConfigError, match=cause):
        function(*arguments, **options)
    assert snapshot(directory) == before


@each_format
def test_encode_refuses_another_corpus_with_the_same_names_and_a_subset(codec, tmp_path, format):
    anna, bob, out = corpus(tmp_path / "anna", 3), corpus(tmp_path / "bob", 3), tmp_path / "out"
    encode_files(codec, [str(anna)], out, format=format)
    for location in (bob, anna / "0000.wav"):
        assert_refused(out, "another input", encode_files, codec, [str(location)], out, format=format)
    encode_files(codec, [str(bob / "0001.wav")], out, force=True, format=format)
    assert len(decode_files(codec, [str(out)], tmp_path / "audio")) == 1


@pytest.mark.parametrize("function", [encode_files, synthesize_files])
def test_segments_of_another_manifest_do_not_replace_those_with_the_same_names(codec, tmp_path, function):
    write(tmp_path / "talk.wav", sound(0, 4))
    train, val = (
        jsonl(tmp_path / name, [{"path": "talk.wav", "offset": first + index, "duration": 1} for index in range(2)])
        for name, first in (("train.json", 0), ("val.json", 2))
    )
    function(codec, [str(train)], tmp_path / "out")
    assert_refused(tmp_path, "talk~1.*another input", function, codec, [str(val)], tmp_path / "out")


@each_format
def test_tokens_that_get_new_names_leave_no_stale_files(codec, tmp_path, format):
    encode_files(codec, [str(corpus(tmp_path / "in/a", 3).parent)], tmp_path / "out")
    encode_files(codec, [str(corpus(tmp_path / "in/b", 1).parent)], tmp_path / "out", format=format)
    assert len(decode_files(codec, [str(tmp_path / "out")], tmp_path / "audio")) == 4


@each_format
def test_a_clip_whose_audio_became_unreadable_loses_its_old_tokens(codec, tmp_path, format):
    encode_files(codec, [str(corpus(tmp_path / "in", 3))], tmp_path / "out", format=format)
    (tmp_path / "in/0001.wav").write_text("no audio")
    with pytest.raises(DataError, match="1 of 3"):
        encode_files(codec, [str(tmp_path / "in")], tmp_path / "out", format=format)
    assert len(decode_files(codec, [str(tmp_path / "out")], tmp_path / "audio")) == 2


def test_the_manifest_of_a_copied_token_directory_reads_the_copy(codec, tmp_path):
    encode_files(codec, [str(corpus(tmp_path / "in", 2))], tmp_path / "out")
    shutil.copytree(tmp_path / "out", tmp_path / "copy")
    (tmp_path / "out/0000.npz").write_text("damaged")
    assert len(decode_files(codec, [str(tmp_path / "copy/manifest.json")], tmp_path / "audio")) == 2
    assert np.load(tmp_path / "copy" / read_rows(tmp_path / "copy/manifest.json")[0]["tokens_relpath"])["samples"]


def test_an_edited_output_is_not_replaced(codec, tmp_path):
    inputs = [str(corpus(tmp_path / "in", 1))]
    synthesize_files(codec, inputs, tmp_path / "audio")
    with (tmp_path / "audio/0000.wav").open("r+b") as file:
        file.seek(1000)
        file.write(b"edit")
    assert_refused(tmp_path, "has been changed", synthesize_files, codec, inputs, tmp_path / "audio")
    encode_files(codec, inputs, tmp_path / "tokens", format="parquet")
    shard = tmp_path / "tokens/tokens-00000.parquet"
    pd.read_parquet(shard).assign(text="mine").to_parquet(shard)
    assert_refused(tmp_path, "has been changed", encode_files, codec, inputs, tmp_path / "tokens", format="parquet")


@pytest.mark.parametrize("format", ["hifigan", "safetensors"])
def test_an_export_never_mixes_with_another_models(tmp_path, format):
    for index, name in enumerate("ab"):
        export(untrained("tiny", seed=index), "safetensors", tmp_path / name)
    first, second = (vocoderlib.load(tmp_path / name) for name in "ab")
    for _ in range(2):
        export(first, "safetensors", tmp_path / "out")
    assert_refused(tmp_path, "another input", export, second, format, tmp_path / "out")
    names = {path.name for path in export(second, format, tmp_path / "out", force=True)}
    assert snapshot(tmp_path / "out").keys() == names
    mel = second.mel(sound(0))
    np.testing.assert_allclose(vocoderlib.load(tmp_path / "out")(mel), second(mel), atol=1e-4)


@pytest.mark.parametrize("output", ["data/out", "data/a"])
@pytest.mark.parametrize("pattern", ["data", "data/*", "data/*/*.wav", "**/*.wav"])
def test_generated_audio_is_not_corpus_audio(tiny, tmp_path, output, pattern):
    corpus(tmp_path / "data/a", 2)
    np.save(tmp_path / "mel.npy", tiny.mel(sound(5)))
    synthesize_files(tiny, [str(tmp_path / "mel.npy")], tmp_path / output)
    assert len(read_corpus(Source(path=tmp_path / pattern))) == 2
    assert len(read_corpus(Source(path=tmp_path / output))) == (1 if output == "data/out" else 2)


@pytest.fixture
def faulty_manifest(tmp_path):
    write(tmp_path / "good.wav", sound(0, 1))
    write(tmp_path / "short.wav", sound(1, 1))
    write(tmp_path / "silent.wav", np.zeros(RATE))
    write(tmp_path / "unscaled.wav", 32768 * sound(2, 1), subtype="FLOAT")
    durations = {"good": 1.01, "short": 9.0, "silent": 1.0, "unscaled": 1.0}
    return jsonl(
        tmp_path / "m.json", [{"source": f"{name}.wav", "duration": value} for name, value in durations.items()]
    )


@pytest.mark.parametrize("function", [encode_files, synthesize_files])
def test_clips_that_check_rejects_do_not_reach_the_model(codec, faulty_manifest, tmp_path, function, caplog):
    with pytest.raises(DataError, match="3 of 4"):
        function(codec, [str(faulty_manifest)], tmp_path / "out", parse_input_options(None, ["audio_field=source"]))
    assert {name.partition(".")[0] for name in snapshot(tmp_path / "out", "manifest.json")} == {"good"}
    errors = [
        finding for finding in checked(faulty_manifest, audio_field="source")[1] if finding["severity"] == "error"
    ]
    assert len(errors) == 3
    for error in errors:
        assert f"m.json:{error['line']}: {error['path']}: {error['message']} [{error['code']}]" in caplog.text


@each_format
def test_a_rerun_applies_changed_thresholds_and_keeps_each_duration(codec, faulty_manifest, tmp_path, format):
    def encode(*overrides):
        options = parse_input_options(None, ["audio_field=source", *overrides])
        with pytest.raises(DataError):
            encode_files(codec, [str(faulty_manifest)], tmp_path / "out", options, format=format)
        return read_rows(tmp_path / "out/manifest.json")

    assert [bool(row["tokens_filepath"]) for row in encode("checks.duration_tolerance=10")] == [1, 1, 0, 0]
    assert [(row["duration"], bool(row["tokens_filepath"])) for row in encode()[:2]] == [(1.01, True), (9.0, False)]
    assert len(decode_files(codec, [str(tmp_path / "out")], tmp_path / "audio")) == 1


def test_synth_resynthesizes_each_channel(tiny, tmp_path):
    write(tmp_path / "in/stereo.wav", np.c_[sound(0, 1, 16000), sound(1, 1, 16000) / 4], 16000, subtype="FLOAT")
    (stereo,) = synthesize_files(tiny, [str(tmp_path / "in")], tmp_path / "stereo")
    for channel in range(2):
        options = parse_input_options(None, [f"channel={channel}"])
        (mono,) = synthesize_files(tiny, [str(tmp_path / "in")], tmp_path / f"mono{channel}", options)
        np.testing.assert_allclose(sf.read(stereo)[0][:, channel], sf.read(mono)[0], atol=2e-4)


def test_commands_say_when_they_downmix_and_take_reader_options(codec, tmp_path):
    write(tmp_path / "in/stereo.wav", np.c_[sound(0), sound(1)])
    export(codec, "safetensors", tmp_path / "codec")
    assert "1 clips with several channels are downmixed" in vocoder("check", "in", cwd=tmp_path).stderr
    assert "downmixed" in vocoder("encode", "codec", "in", "-o", "mixed", cwd=tmp_path).stderr
    assert "downmixed" not in vocoder("encode", "codec", "in", "-o", "left", "--set", "channel=0", cwd=tmp_path).stderr
    assert "'channel'" in vocoder("evaluate", "codec", "in", "--set", "chanel=0", status=2, cwd=tmp_path).stderr


def test_encode_stream_requires_a_gain_if_the_model_normalizes(codec):
    assert codec.recipe.normalize != "none"
    with pytest.raises(ConfigError, match="gain="):
        codec.encode_stream([sound(0)])
    streamed = np.concatenate(list(codec.encode_stream([sound(0)], codec.gain(sound(0)))), -1)
    assert (streamed == codec.encode(sound(0))).mean() > 0.99


def test_an_export_without_a_sidecar_is_replaced_only_by_the_same_model(tmp_path, tiny):
    export(tiny, "hifigan", tmp_path)
    (tmp_path / ".vocoderlib-outputs.jsonl").unlink()
    assert_refused(tmp_path, "another input", export, untrained("tiny", seed=1), "hifigan", tmp_path)
    export(tiny, "hifigan", tmp_path)


def test_a_link_to_a_directory_is_the_same_input(tiny, tmp_path):
    (tmp_path / "link").symlink_to(corpus(tmp_path / "in", 1))
    assert [synthesize_files(tiny, [str(tmp_path / name)], tmp_path / "out") for name in ("in", "link")] == 2 * [
        [tmp_path / "out/0000.wav"]
    ]


def test_a_renamed_output_is_not_corpus_audio(tiny, tmp_path):
    (path,) = synthesize_files(tiny, [str(corpus(tmp_path, 1))], tmp_path / "out")
    path.rename(tmp_path / "out/best.wav")
    assert len(read_corpus(Source(path=tmp_path))) == 1


def test_a_silent_channel_stays_silent(tiny, tmp_path):
    (path,) = synthesize_files(tiny, [str(write(tmp_path / "a.wav", np.c_[sound(0), 0 * sound(0)]))], tmp_path / "out")
    left_peak, right_peak = np.abs(sf.read(path)[0]).max(0)
    assert left_peak > 0.01 and right_peak <= 2**-15


@pytest.mark.slow
def test_a_renamed_onnx_file_is_replaced_only_by_the_same_model(tmp_path, tiny):
    export(tiny, "onnx", tmp_path / "a.onnx")[0].rename(path := tmp_path / "best.onnx")
    assert_refused(tmp_path, "another input", export, untrained("tiny", seed=1), "onnx", path)
    export(tiny, "onnx", path)
