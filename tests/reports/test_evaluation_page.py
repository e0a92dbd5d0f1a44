"""The page of `vocoder evaluate`, in a browser."""

import csv

import numpy as np
import pytest
from support import RATE, assert_reads_well, browser_page, sound, wait_for, write

from vocoderlib.audio.players import listenable
from vocoderlib.cli.demo import babble
from vocoderlib.evaluation.comparison import evaluate
from vocoderlib.evaluation.contenders import open_contenders
from vocoderlib.evaluation.selection import clips_at
from vocoderlib.reports.evaluation import evaluation_section
from vocoderlib.reports.page import render_page

CLEAN = '=1+1,"<img src=x onerror=document.title=1>'
NOISY = "runs/" + "a_long_name_" * 15


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scores")
    for seed in range(2):
        voice = babble(np.random.default_rng(seed), 1, RATE)
        for name, noise in (("corpus", 0), ("clean", 0), ("noisy", 0.01)):
            write(folder / name / f"{seed}.wav", voice + noise * np.random.default_rng(0).normal(size=len(voice)))
    contenders = open_contenders({NOISY: str(folder / "noisy"), CLEAN: str(folder / "clean")})
    result = evaluate(contenders.models, clips_at(str(folder / "corpus"), None, 9, contenders), ["mel"], played=9)
    (folder / "scores.html").write_bytes(render_page("Scores", evaluation=evaluation_section(result)))
    with browser_page() as page:
        yield page, (folder / "scores.html").as_uri()


@pytest.fixture
def page(opened):
    page, address = opened
    page.goto(address)
    return page


def test_each_clip_plays_from_every_model_under_its_name(page):
    captions = page.locator(".clip figcaption b:not(.place)").all_text_contents()
    assert captions == ["original", NOISY, CLEAN, "griffin-lim"] * 2 and page.title() == "Scores"
    page.evaluate("document.querySelectorAll('audio').forEach(audio => { audio.preload = 'auto'; audio.load() })")
    wait_for(lambda: page.evaluate("[...document.querySelectorAll('audio')].every(audio => audio.duration > 0.9)"), 20)


def test_the_best_value_is_marked_and_a_long_name_fits(page):
    assert page.eval_on_selector_all("td.best", "cells => cells.map(cell => cell.cellIndex)") == [3]
    assert page.eval_on_selector_all("html, .scroll", "all => all.every(box => box.scrollWidth <= box.clientWidth)")


def test_it_explains_its_metrics_and_reads_well_narrow_and_dark(page):
    assert page.locator(".meanings dt").all_text_contents() == ["mel L1", "x real time"]
    assert_reads_well(page, "scores")


def test_blind_mode_hides_the_names_and_saves_each_rating_under_its_model(page):
    page.check("#blind-mode")
    page.locator(".clip").first.scroll_into_view_if_needed()
    shown = page.inner_text("body")
    assert "Take 3" in shown and not any(name in shown for name in (NOISY, CLEAN, "griffin-lim"))
    ratings = {NOISY: "2", CLEAN: "5", "griffin-lim": ""}
    for take in page.locator(".clip").first.locator(".take").all():
        take.locator("select").select_option(ratings[take.get_attribute("data-model")])
    with page.expect_download() as download:
        page.click("#save-ratings")
    with download.value.path().open(newline="") as file:
        assert {row["model"]: row["rating"] for row in csv.DictReader(file)} == {NOISY: "2", f"'{CLEAN}": "5"}


def test_scores_that_the_first_release_stored_are_still_shown(tmp_path):
    player = listenable(sound(0), RATE)
    metrics = {"mel": {"mean": 0.25, "margin": None, "unscored": 0}}
    stored = {
        "scores": [{"model": "model", "corpus": "a", "clips": 1, "times_real_time": 9.0, "metrics": metrics}],
        "unreadable": 0,
        "worst": [{"name": "old.wav", "mel": 0.25, "reference": player, "generated": player}],
    }
    (tmp_path / "report.html").write_bytes(render_page("Old", evaluation=evaluation_section(stored)))
    text = (tmp_path / "report.html").read_text()
    assert "0.250" in text and "old.wav" in text and text.count("<audio") == 2
