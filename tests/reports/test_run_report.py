"""report.html, in a browser."""

from datetime import datetime, timedelta

import pytest
from support import assert_reads_well, browser_page, corpus, prepared, wait_for, write_config

from vocoderlib.errors import DivergedError
from vocoderlib.reports.live import LiveReport
from vocoderlib.workdir import Workdir

pytestmark = pytest.mark.slow
NAMES = ["a", "b", "c", "日本語", "हिन्दी"]


def test_a_run_that_stopped_early_says_so_and_plays_every_corpus(tmp_path, flows):
    config = write_config(
        tmp_path,
        corpora={name: {"path": corpus(tmp_path / name, 2, first=2 * place)} for place, name in enumerate(NAMES)},
        model={"preset": "tiny", "schedule": {"decay_per_step": 1e-9}},
        training={"max_epochs": 1000, "early_stopping_epochs": 1},
        evaluation={"metrics": ["mel"]},
    )
    workdir = Workdir(flows.pipeline(config))
    with browser_page() as page:
        page.goto(workdir.report.as_uri())
        assert "Stopped early at step 10, as the mel error was lowest at step 5" in page.inner_text("#state")
        assert "time left" not in page.inner_text("body") and "Drawn 20" in page.inner_text("#state")
        assert [name.partition("/")[0] for name in page.locator("#samples h3").all_text_contents()] == sorted(NAMES)
        captions = page.locator("#samples figcaption").all_text_contents()
        assert captions == ["recording", "step 5 (epoch 1)", "step 10 (epoch 2)"] * 5
        assert "kept (step 10)" in page.inner_text(".scores") and "mel spectrogram" in page.inner_text(".meanings")

        validation = page.locator(".curve").first
        assert all(name in validation.inner_text() for name in NAMES)
        validation.locator(".area").hover(position={"x": 1, "y": 50})
        first = workdir.train_state().history[0]["val_loss"]
        assert validation.locator(".at").inner_text() == "step 0"
        assert float(validation.locator(".legend b").first.inner_text()) == pytest.approx(first, abs=0.01)
        assert_reads_well(page, "run")


def test_a_live_page_refreshes_tells_when_it_is_stale_and_is_redrawn_at_a_failure(tmp_path, clips):
    workdir = prepared(tmp_path, corpora={"a": {"path": clips}})
    with browser_page() as page:
        page.clock.install()
        with pytest.raises(DivergedError), workdir.locked(), LiveReport(workdir) as report, workdir.running():
            report.start()
            wait_for(workdir.report.exists)
            page.goto(workdir.report.as_uri())
            assert page.inner_text("#state .badge") == "Running"
            page.clock.set_system_time(datetime.now() + timedelta(hours=1))
            page.reload()
            assert page.inner_text("#state .badge") == "No Sign Of Life"
            raise DivergedError("Training diverged.")
        with page.expect_navigation():
            page.clock.run_for(16_000)
        assert page.inner_text("#state").startswith("Failed Training diverged.")
