"""The data report, as `vocoder check` writes it, in a browser."""

import base64
import io

import numpy as np
import pyarrow as pa
import pytest
import soundfile as sf
from support import RATE, TONES_ARE_FINE, assert_reads_well, browser_page, corpus, sound, vocoder, wait_for, write

from vocoderlib.config.data import Checks, Source
from vocoderlib.prepare.standalone_check import check_corpora
from vocoderlib.prepare.summary import summarise
from vocoderlib.reports.data import data_section
from vocoderlib.store.decoder_pool import started_pool
from vocoderlib.utils.columns import with_columns

MARKUP_NAME = '<img src=x onerror="document.title=1">.wav'


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    first = corpus(folder / "日本語", 30)
    write(first / MARKUP_NAME, (sound(90) * 5).clip(-1, 1))
    late = sound(91, 12)
    late[6 * RATE : 6 * RATE + RATE // 4] *= 5
    late[RATE : 3 * RATE] *= 2  # louder on the whole, and not clipped
    write(first / "late.wav", late.clip(-1, 1))
    write(first / "silent.wav", np.zeros(RATE))
    for rate in (44100, 48000):
        write(folder / "हिन्दी" / f"{rate}.wav", sound(rate, 1, rate), rate)
    thresholds = [f"--set=checks.{name}={value}" for name, value in TONES_ARE_FINE.items()]
    vocoder("check", first, folder / "हिन्दी", "--report", folder / "report.html", *thresholds, status=1)
    with browser_page() as page:
        yield page, (folder / "report.html").as_uri()


@pytest.fixture
def page(opened):
    page, address = opened
    page.goto(address)
    return page


def names(page):
    return page.locator(".clips td > b").all_text_contents()


def test_names_stay_text_and_keep_their_letters(page):
    assert page.title() == "Check of 日本語, हिन्दी"
    assert MARKUP_NAME in names(page)


def test_the_worst_clips_come_first_and_the_rest_on_request(page):
    assert names(page)[:3] == ["silent.wav", MARKUP_NAME, "late.wav"] and len(names(page)) == 25
    page.click(".more")
    assert len(names(page)) == 35


def test_clips_are_sorted_by_a_measurement(page):
    for _ in range(2):
        page.get_by_role("button", name="rate (kHz)").click()
    assert names(page)[:2] == ["48000.wav", "44100.wav"]


def test_clips_are_filtered_by_finding_and_by_measurement(page):
    page.click("[data-finding=clipped]")
    assert names(page) == [MARKUP_NAME, "late.wav"]
    page.fill("[name=least]", "10")
    assert names(page) == ["late.wav"]


def test_a_finding_has_its_remedy_and_the_setting_that_drops_it(page):
    text = page.locator(".finding", has_text="unclipped copy").inner_text()
    assert "audio.drop: [clipped]" in text and "--drop clipped" in text


def test_a_player_plays_the_fault_and_its_axis_says_where(page):
    figure = page.locator("figure", has_text="late.wav")
    content = base64.b64decode(figure.locator("audio").get_attribute("src").partition(",")[2])
    audio, _ = sf.read(io.BytesIO(content))
    assert np.flatnonzero(abs(audio) > 0.999).mean() / RATE == pytest.approx(2, abs=0.2)
    assert figure.locator(".x span").all_text_contents() == ["5 s", "6 s", "7 s", "8 s"]
    assert figure.locator(".y span").all_text_contents() == ["0", "5", "10 kHz"]


def test_one_player_stops_another(page):
    page.evaluate("document.querySelectorAll('audio').forEach(audio => audio.loop = true)")
    for place, playing in enumerate([[True, False], [False, True]]):
        page.locator("[data-plays]").nth(place).click()
        wait_for(lambda: page.eval_on_selector_all("audio", "all => all.map(audio => !audio.paused)") == playing, 10)


def test_each_sample_rate_has_its_own_bar(page):
    bars = page.locator(".histogram", has_text="rate (kHz)").locator(".strip i")
    assert [bar.get_attribute("title") for bar in bars.all()] == [
        "22.05 kHz: 33 clips",
        "44.1 kHz: 1 clip",
        "48 kHz: 1 clip",
    ]


def test_it_reads_well_narrow_and_dark(page):
    assert_reads_well(page, "data")


def test_its_size_is_bounded_and_a_lone_outlier_still_shows(tmp_path):
    write(tmp_path / "clipped.wav", (sound(0) * 5).clip(-1, 1))
    one = check_corpora({"a": Source(path=tmp_path)}, Checks(**TONES_ARE_FINE), None, started_pool())
    count = 50_000
    seconds = np.append(np.linspace(0.4, 0.5, count - 1), 7200)
    clips = with_columns(one.clips.take(np.zeros(count, int)), seconds=pa.array(seconds))
    findings = with_columns(one.findings.take(np.zeros(count - 1, int)), row=np.arange(count - 1))
    section = data_section(clips, findings, summarise(clips, findings, ["a"]))
    assert 800 < len(section["clips"]) <= 1000 and section["clips"][-1]["cells"][0] == "7200.00"
    assert section["histograms"][0]["strips"][0]["bars"][-1]["text"].endswith("7200.00 s: 1 clip")
