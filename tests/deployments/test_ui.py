"""`vocoder serve` as people use it: in a browser."""

import json
import os
import re
import subprocess

import httpx
import pytest
from support import VOCODER, background, browser_page, corpus, patiently, screenshots, step_of, trainers, write_config

from vocoderlib.workdir import Workdir

pytestmark = pytest.mark.slow
QUICKLY = {"PREFECT_RUNNER_POLL_FREQUENCY": "1", "OMP_NUM_THREADS": "1"}


class Ui:
    def __init__(self, page, address, password):
        self.page = page
        self.api = httpx.Client(base_url=f"{address}/api", auth=tuple(password.split(":")), timeout=60, trust_env=False)
        self.deployment = patiently(lambda: self.api.get("/deployments/name/pipeline/speech").json().get("id"))
        page.set_default_timeout(90_000)
        page.goto(address)
        page.locator("input[type=password]").fill(password)
        page.keyboard.press("Enter")
        page.wait_for_url(re.compile("dashboard"))
        self.base = page.url.partition("/dashboard")[0]

    def open_form(self):
        self.page.goto(f"{self.base}/deployments/deployment/{self.deployment}/run")
        self.page.get_by_text("A change in the fields below lasts one run").wait_for()
        self.page.wait_for_load_state("networkidle")

    def submit(self):
        self.page.wait_for_timeout(1000)  # the form takes a change after a pause
        for _ in range(5):  # while its SQLite is busy Prefect refuses, and its UI does not try again
            with self.page.expect_response(re.compile("create_flow_run")) as created:
                self.page.get_by_role("button", name="Submit").click()
            if created.value.status < 500:
                break
        assert created.value.ok, created.value.text()
        return created.value.json()["id"]

    def open_run(self, run, tab="Logs"):
        self.page.goto(f"{self.base}/runs/flow-run/{run}?tab={tab}")

    def choose(self, run, action, confirmation):
        self.open_run(run)
        self.page.get_by_role("main").get_by_role("button", name="Open menu").first.click()
        self.page.get_by_role("menuitem", name=action).click()
        self.page.get_by_role("button", name=confirmation).click()

    def ending(self, run):
        def ended():
            state = self.api.get(f"/flow_runs/{run}").json()["state"]
            return state["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and state

        return patiently(ended)

    def logged(self, run, words):
        query = {"logs": {"flow_run_id": {"any_": [run]}, "text": {"query": f'"{words}"'}}}
        return patiently(lambda: self.api.post("/logs/filter", json=query).json())[-1]["message"]


def test_a_run_is_started_heard_paused_resumed_and_cancelled_in_the_browser(tmp_path, clips):
    corpora = {"studio": {"path": clips, "weight": 0.3}}
    config = write_config(tmp_path, workdir="speech", corpora=corpora, training={"steps_per_epoch": 30})
    workdir = Workdir(tmp_path / "speech")
    environment = os.environ | QUICKLY | {"PREFECT_HOME": str(tmp_path / "home")}
    with (
        background(
            VOCODER, "serve", config, "--port", 0, env=environment, stdout=subprocess.PIPE, text=True
        ) as serving,
        browser_page(height=1400) as page,
    ):
        address, password = (serving.stdout.readline().split()[-1] for _ in range(2))
        stranger = httpx.post(
            f"{address}/api/flows/filter", headers={"Origin": "http://other.invalid"}, trust_env=False
        )
        assert stranger.status_code == 401 and "access-control-allow-origin" not in stranger.headers
        ui = Ui(page, address, password)
        corpora["field"] = {"path": corpus(tmp_path / "b", 6, first=10), "weight": 0.7}  # since serving began
        write_config(tmp_path, workdir="speech", corpora=corpora, training={"steps_per_epoch": 30})

        ui.open_form()
        page.get_by_role("textbox", name="Run Name").fill("my own name")
        page.get_by_role("spinbutton", name="max_epochs").fill("10000")
        page.get_by_role("button", name="Add item").nth(1).click()
        page.get_by_role("textbox", name="Name", exact=True).fill("studio")
        page.get_by_role("spinbutton", name="Weight").fill("2.1")
        screenshots(page, "form")
        run = ui.submit()
        assert "(planned 75.0%), field" in ui.logged(run, "Epoch 3,")

        ui.open_run(run)
        page.get_by_text("my own name").first.wait_for()
        link = page.get_by_role("link", name=re.compile("report.html")).get_attribute("href")
        screenshots(page, "run-page")
        assert httpx.get(link, trust_env=False).status_code == 401
        page.goto(link)
        assert page.inner_text("#state .badge") == "Running"
        page.goto(link.replace("report.html", "samples/"))
        page.locator(".spectrogram .area").first.click(position={"x": 1, "y": 1})
        patiently(lambda: page.evaluate("document.querySelector('audio').played.length"))

        query = {"artifacts": {"key": {"any_": ["speech-curves"]}}}
        (curves,) = patiently(lambda: ui.api.post("/artifacts/filter", json=query).json())
        page.goto(f"{ui.base}/artifacts/artifact/{curves['id']}")
        page.wait_for_function("[...document.images].some(image => image.naturalWidth == 1000)")

        ui.choose(run, "Pause", "Pause")
        said = ui.logged(run, "was paused")
        assert said == f"The run was paused, and step {workdir.checkpoint_steps()[-1]:,} is saved."
        assert not trainers(serving.pid)
        paused_at = step_of(workdir)
        ui.choose(run, "Resume", "Resume")
        patiently(lambda: step_of(workdir) > paused_at)
        ui.choose(run, "Cancel", "Cancel Flow Run")
        assert ui.ending(run)["name"] == "Cancelled"
        assert f"step {workdir.checkpoint_steps()[-1]:,} is saved" in ui.logged(run, "was stopped")

        ui.open_form()
        page.get_by_role("button", name="Add item").first.click()
        page.get_by_role("textbox").nth(2).fill(f"training.max_epochs={step_of(workdir) // 30 + 1}")
        run = ui.submit()
        assert ui.ending(run)["name"] == "Promoted"
        ui.open_run(run, "Artifacts")
        page.get_by_text("speech-drawn-shares").first.wait_for()
        screenshots(page, "artifacts")


def test_a_schedule_added_in_the_ui_outlives_a_restart_and_the_configs_follows_the_file(tmp_path, clips, server):
    def configure(**settings):
        return write_config(tmp_path, workdir="restarted", corpora={"a": {"path": clips}}, **settings)

    def schedules():
        found = server.client.get("/deployments/name/pipeline/restarted").json()
        return {schedule["schedule"]["cron"] for schedule in found.get("schedules", ())}

    def add(cron, **fields):
        deployment = server.client.get("/deployments/name/pipeline/restarted").json()["id"]
        body = json.dumps([{"schedule": {"cron": cron}, **fields}])
        assert server.client.post(f"/deployments/{deployment}/schedules", content=body).is_success

    with background(VOCODER, "serve", configure(schedule={"cron": "0 1 1 1 *"}), env=server.environment):
        patiently(schedules)
    add("0 2 1 1 *")
    add("0 3 1 1 *", parameters={"corpora": None, "model": None, "max_epochs": None})  # as version 0.1.0 stored its own
    with background(VOCODER, "serve", configure(schedule={"cron": "0 4 1 1 *"}), env=server.environment):
        patiently(lambda: schedules() == {"0 2 1 1 *", "0 4 1 1 *"})
        configure()
        patiently(lambda: schedules() == {"0 2 1 1 *"})
