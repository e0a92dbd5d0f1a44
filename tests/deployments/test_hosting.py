"""What `serve` hosts of a work folder, and to whom."""

import pytest
from prefect.settings import PREFECT_HOME, temporary_settings
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient
from support import sound, write

from vocoderlib.deployments.hosting import WithReports
from vocoderlib.reports.page import render_page
from vocoderlib.tasks.links import HOST_VARIABLE, hosted_address
from vocoderlib.workdir import Workdir

PASSWORD = ("admin", "secret")


@pytest.fixture
def workdir(tmp_path):
    (workdir := Workdir(tmp_path / "run")).set_state("finished")
    (workdir.report).write_bytes(render_page("run"))
    write(workdir.samples / "epoch_0001/日本語/a #1.wav", sound(0))
    (workdir.samples / "epoch_0001/日本語/link.wav").symlink_to(write(tmp_path / "private.wav", sound(1)))
    return workdir


@pytest.fixture
def client(workdir, tmp_path, monkeypatch):
    monkeypatch.setenv(HOST_VARIABLE, "http://testserver")
    with temporary_settings({PREFECT_HOME: tmp_path / "home"}):
        yield TestClient(
            WithReports(PlainTextResponse("Prefect"), ":".join(PASSWORD), 1), f"{hosted_address(workdir)}/"
        )


def test_the_password_or_a_signed_in_ui_opens_the_report(client):
    client.get("http://testserver/api/flows", auth=("admin", "wrong"))
    assert [client.get("report.html", auth=auth).status_code for auth in (None, ("a", "b"), PASSWORD)] == [
        401,
        401,
        200,
    ]
    client.get("http://testserver/api/flows", auth=PASSWORD)
    assert "script-src 'sha256-" in client.get("report.html").headers["Content-Security-Policy"]


def test_the_page_of_samples_links_to_their_audio(client, workdir):
    link = "epoch_0001/%E6%97%A5%E6%9C%AC%E8%AA%9E/a%20%231.wav"
    assert f'src="{link}"' in client.get("samples/", auth=PASSWORD).text
    assert client.get(f"samples/{link}", auth=PASSWORD).content.startswith(b"RIFF")


@pytest.mark.parametrize(
    "path",
    [
        "status.json",
        "samples/epoch_0001/日本語/link.wav",
        "samples/%2e%2e/status.json",
        "samples/reference/%2e%2e/x.wav",
        "../x/report.html",
    ],
)
def test_nothing_else_is_hosted(client, workdir, path):
    write(workdir.samples / "x.wav", sound(0))
    workdir.samples.joinpath("reference").mkdir()
    assert client.get(path, auth=PASSWORD).status_code == 404


def test_a_users_own_page_is_not_hosted(client, workdir):
    workdir.report.write_text("<p>Mine</p>")
    assert client.get("report.html", auth=PASSWORD).status_code == 404
