"""Where a model may be published or exported."""

import pytest
from support import snapshot, untrained, write_config

from vocoderlib.errors import ConfigError
from vocoderlib.release.export import export


@pytest.fixture
def config(tmp_path, clips):
    """It publishes to site/, which holds a README of the user's."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/README.md").write_text("mine")
    return write_config(tmp_path, corpora={"a": {"path": clips}}, publish_to="site")


def test_publishing_over_a_project_is_refused_before_any_work(tmp_path, config, flows):
    with pytest.raises(ConfigError, match=r"site/README\.md.*publish_to"):
        flows.pipeline(config)
    assert (tmp_path / "site/README.md").read_text() == "mine"
    assert not (tmp_path / "run").exists()


def test_publishing_to_the_work_folder_is_refused_even_with_force(tmp_path, config, flows):
    with pytest.raises(ConfigError, match="its own files"):
        flows.pipeline(config, ["publish_to=run"], force=True)
    assert (tmp_path / "site/README.md").read_text() == "mine"
    assert not (tmp_path / "run").exists()


def test_force_replaces_a_projects_files_but_never_a_runs_model(tmp_path, config, flows):
    flows.pipeline(config, force=True)
    assert snapshot(tmp_path / "site") == snapshot(tmp_path / "run/model")
    with pytest.raises(ConfigError, match="belongs to the work folder"):
        export(untrained("tiny"), "safetensors", tmp_path / "run/model", force=True)
