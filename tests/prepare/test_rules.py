import csv
import logging

import numpy as np
import pytest
import soundfile as sf
import soxr
from support import (
    RATE,
    TONES_ARE_FINE,
    checked,
    codes,
    corpus,
    finding_counts,
    jsonl,
    prepared,
    snapshot,
    sound,
    train,
    write,
)

from vocoderlib.audio.decode import read_audio
from vocoderlib.config.data import Checks, Source
from vocoderlib.errors import DataError
from vocoderlib.prepare.findings import as_line
from vocoderlib.prepare.rule import Rule, Worst
from vocoderlib.prepare.rules import RULES
from vocoderlib.prepare.standalone_check import check_corpora
from vocoderlib.reports.data import data_section
from vocoderlib.store.decoder_pool import started_pool
from vocoderlib.training.saved_run import is_finished

CORPORA = {"a": {"path": "a"}}
QUIET = "its level is 0.002. Record it again, closer to the microphone"


def tone(seed):
    return sound(seed, 2)


def test_what_is_rejected_and_what_is_only_warned_of(tmp_path):
    with_nan = np.where(np.arange(2 * RATE) == 9, np.nan, tone(1))
    cases = {
        "nan": (with_nan, "non_finite"),
        "inf": (np.nan_to_num(with_nan, nan=np.inf), "non_finite"),
        "none": (np.zeros(0), "empty"),
        "zeros": (np.zeros(RATE), "silent"),
        "constant": (np.full(RATE, 0.2), "silent"),
        "unscaled": (tone(2) * 32768, "unscaled"),
        "huge": (tone(2) * 1e37, "unscaled"),
        "hot": (tone(3) * 5, "high_peak"),
        "clipped": ((tone(4) * 5).clip(-1, 1), "clipped"),
        "offset": (tone(5) + 0.1, "dc_offset"),
        "pause": (np.r_[sound(6, 0.2), np.zeros(2 * RATE)], "mostly_silent"),
        "phone": (soxr.resample(sound(7, 2, 8000), 8000, RATE), "narrow_band"),
        "opposed": (np.stack([tone(8), -tone(8)], 1), "opposite_phase"),
        "gap": (np.r_[tone(9), np.zeros(RATE), tone(10)], None),
        "stereo": (np.stack([tone(11), tone(12)], 1), None),
        "short": (tone(13)[:220] / 9, None),
        "z_copy": (tone(13)[:220] / 9, "duplicate"),
    }
    for name, (audio, _) in cases.items():
        write(tmp_path / f"{name}.wav", audio, subtype="FLOAT")
    (tmp_path / "text.wav").write_text("not audio")
    (tmp_path / "nothing.wav").touch()
    expected = {f"{name}.wav": {code} for name, (_, code) in cases.items() if code}
    assert codes(tmp_path) == expected | {"text.wav": {"unreadable"}, "nothing.wav": {"empty"}}


def test_of_channels_that_cancel_the_loudest_is_taken(tmp_path):
    path = write(tmp_path / "opposed.wav", np.stack([tone(8), -tone(8)], 1), subtype="FLOAT")
    assert np.array_equal(read_audio({"path": str(path)}, RATE), tone(8))


def test_a_channel_can_be_chosen(tmp_path):
    path = write(tmp_path / "stereo.wav", np.stack([tone(11), tone(12)], 1), subtype="FLOAT")
    assert np.array_equal(read_audio({"path": str(path), "channel": 1}, RATE), tone(12))


def test_a_channel_that_is_not_there_is_an_error(tmp_path):
    path = write(tmp_path / "stereo.wav", np.stack([tone(11), tone(12)], 1))
    assert codes(path, channel=2) == {"stereo.wav": {"no_such_channel"}}


def test_a_rate_below_the_models_is_warned_of(tmp_path):
    assert codes(write(tmp_path / "a.wav", tone(9)), sample_rate=44100) == {"a.wav": {"low_sample_rate"}}


def test_a_threshold_can_be_changed(tmp_path):
    assert codes(write(tmp_path / "offset.wav", tone(5) + 0.1), checks={"dc_offset": 0.2}) == {}


def test_real_speech_is_clean_until_it_is_upsampled(real_data, tmp_path):
    # That clip has flat tops below full scale.
    assert codes(real_data / "ljspeech/wavs", checks=Checks().model_dump()) == {"LJ001-0017.wav": {"clipped"}}
    for path in sorted((real_data / "ljspeech/wavs").iterdir())[:4]:
        write(tmp_path / path.name, soxr.resample(sf.read(path)[0], RATE, 48000), 48000)
    assert list(codes(tmp_path).values()) == [{"narrow_band"}] * 4


def test_lengths_against_the_manifest(tmp_path):
    write(tmp_path / "a.mp3", sound(0, 2))
    write(tmp_path / "b.wav", sound(1, 2))
    whole = [{"audio_filepath": "a.mp3", "duration": seconds} for seconds in (2.06, 1, 2000)]
    segments = [
        {"audio_filepath": "b.wav", "duration": 1} | place
        for place in ({}, {"offset": 1.05}, {"offset": 1.5}, {"offset": 3})
    ]
    findings = checked(jsonl(tmp_path / "m.json", whole + segments))[1]
    assert [(found["line"], found["code"]) for found in findings] == [
        (line, "length_mismatch") for line in (2, 3, 6, 7)
    ]


def test_every_rule_has_its_own_code_and_a_remedy():
    assert len({rule.code for rule in RULES}) == len(RULES)
    assert all(rule.remedy[0].isupper() and not rule.remedy.endswith(".") for rule in RULES)


@pytest.fixture
def add_rule():
    """Adds a row to the table, for the length of a test."""
    before = list(RULES)

    def add(severity="warning", **options):
        row = {
            "test": lambda clips: clips["level"] < 0.01,
            "message": lambda clips, row: f"its level is {clips['level'][row]:.3f}",
            "remedy": "Record it again, closer to the microphone",
        }
        RULES.append(Rule("quiet", severity, **row | options))

    yield add
    RULES[:] = before


@pytest.fixture
def with_a_quiet_clip(tmp_path):
    write(corpus(tmp_path / "a", 5) / "quiet.wav", sound(9) / 100)
    return tmp_path / "a"


def test_check_gives_an_added_finding_with_its_remedy(with_a_quiet_clip, add_rule):
    add_rule()
    (finding,) = checked(with_a_quiet_clip)[1]
    assert as_line(finding) == f"{with_a_quiet_clip}/quiet.wav: {QUIET} [quiet]"


def test_check_passes_over_a_rule_that_needs_a_model(with_a_quiet_clip, add_rule):
    add_rule(test=lambda clips: clips["samples"] > clips.config.model.hop, needs="model")
    assert codes(with_a_quiet_clip) == {}


@pytest.mark.parametrize(("severity", "kept"), [("warning", 6), ("filtered", 5), ("error", 5)])
def test_a_prepared_folder_is_judged_by_an_added_rule(tmp_path, with_a_quiet_clip, add_rule, caplog, severity, kept):
    caplog.set_level(logging.INFO, "vocoderlib")
    assert not finding_counts(prepared(tmp_path, corpora=CORPORA))
    add_rule(severity)
    workdir = prepared(tmp_path, corpora=CORPORA)
    (finding,) = csv.DictReader(workdir.findings.read_text().splitlines())
    assert (finding["code"], finding["severity"], finding["message"]) == ("quiet", severity, QUIET)
    assert f"quiet.wav: {QUIET} [quiet]" in caplog.text
    assert workdir.validation_record().summary["a"].accepted == kept


@pytest.mark.slow
def test_an_added_warning_leaves_a_finished_run_finished(tmp_path, with_a_quiet_clip, add_rule):
    workdir = prepared(tmp_path, corpora=CORPORA)
    train(workdir)
    before = workdir.dataset_record().history, snapshot(workdir.manifests)
    add_rule()
    assert finding_counts(prepared(tmp_path, corpora=CORPORA)) == {"quiet": 1}
    assert is_finished(workdir) and (workdir.dataset_record().history, snapshot(workdir.manifests)) == before


def test_a_corpus_that_an_added_filter_empties_is_given_its_remedy(tmp_path, clips, add_rule):
    add_rule("filtered", test=lambda clips: clips["level"] < 1)
    with pytest.raises(DataError, match="to filters: record it again"):
        prepared(tmp_path, corpora={"a": {"path": clips}})


def test_the_report_plays_the_worst_clips_of_an_added_rule(with_a_quiet_clip, add_rule):
    add_rule(test=lambda clips: clips["level"] < 1, play=Worst("level", smallest=True))
    result = check_corpora({"a": Source(path=with_a_quiet_clip)}, Checks(**TONES_ARE_FINE), None, started_pool())
    players = data_section(result.clips, result.findings, result.summary)["players"]
    assert len(players) == 3 and players[0]["name"] == "quiet.wav"


def test_a_finding_of_the_split_has_its_remedy(tmp_path, clips):
    workdir = prepared(tmp_path, corpora={"a": {"path": clips, "val": clips / "0000.wav"}})
    assert "so it is not trained on. List each recording once" in workdir.findings.read_text()
