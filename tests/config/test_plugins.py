"""Plug-ins, as an installed package brings them."""

import json
import os
import subprocess
import sys
import tomllib

import pytest
import soundfile as sf
from ruamel.yaml import YAML
from support import ONE, code_blocks, free_port, metrics, recipe, vocoder, write_config

import vocoderlib
from vocoderlib.errors import ConfigError
from vocoderlib.launch.supervisor import check_launchable
from vocoderlib.workdir import Workdir


def install(folder, environment, **modules):
    """What pip leaves of a package with these modules as its entry points. Gives an environment that finds it."""
    (group,) = tomllib.loads(code_blocks("plugins.md", "toml")[0])["project"]["entry-points"]
    info = folder / "site/my_extras-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-extras\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{name} = {name}\n" for name in modules))
    for name, code in modules.items():
        (info.parent / f"{name}.py").write_text(code)
    search_path = filter(None, [str(info.parent), environment.get("PYTHONPATH")])
    return environment | {"PYTHONPATH": os.pathsep.join(search_path), "OMP_NUM_THREADS": "1"}


@pytest.fixture
def with_plugins(tmp_path, server):
    buzz, extras = code_blocks("own-model.md", "python")[1], code_blocks("plugins.md", "python")[0]
    return install(tmp_path, server.environment, buzz=buzz, extras=extras)


@pytest.mark.slow
def test_the_command_trains_and_runs_a_plugins_generator(tmp_path, clips, with_plugins):
    training = {"steps_per_epoch": 20, "accumulate": 2}
    settings = {"model": "buzz", "training": training, "evaluation": {"metrics": ["mel"]}}
    vocoder("run", write_config(tmp_path, corpora={"a": {"path": clips}}, **settings), env=with_plugins)
    rows = metrics(Workdir(tmp_path / "run"))
    assert float(rows[-1]["val_loss"]) < float(rows[0]["val_loss"])
    vocoder("synth", tmp_path / "run", clips / "0000.wav", "-o", tmp_path / "out", env=with_plugins)
    assert sf.info(tmp_path / "out/0000.wav").frames == 11025
    assert "Install the plug-in" in vocoder("synth", tmp_path / "run", clips, "-o", tmp_path / "x", status=2).stderr


@pytest.mark.slow
def test_torchrun_uses_a_plugins_loss_and_logger_and_the_model_loads_without_them(tmp_path, clips, with_plugins):
    settings = YAML(typ="safe").load(code_blocks("plugins.md", "yaml")[0])
    vocoder("prepare", write_config(tmp_path, corpora={"a": {"path": clips}}, **settings), env=with_plugins)
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    subprocess.run([*torchrun, "-m", "vocoderlib.training", "run"], cwd=tmp_path, env=with_plugins, check=True)
    assert float(metrics(Workdir(tmp_path / "run"))[-1]["g_loss_energy"]) > 0
    assert "g_loss_energy" in next(tmp_path.rglob("csv-logs/**/metrics.csv")).read_text()
    assert vocoderlib.load(tmp_path / "run").recipe.losses["energy"] == 10
    assert Workdir(tmp_path / "run").config().logging.loggers == {"csv": {"save_dir": "csv-logs"}}


def test_a_broken_plugin_is_named_and_spares_the_others(tmp_path):
    preset = code_blocks("own-model.md", "python")[1]
    environment = install(tmp_path, dict(os.environ), broken="import no_such_module", sound=preset)
    config = write_config(tmp_path, corpora=ONE, model="buzz")
    program = f"import vocoderlib; print(vocoderlib.load_config({str(config)!r}).model.generator.kind)"
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert result.stdout == "buzz\n"
    assert "The plug-in 'broken' (broken) failed to load: ModuleNotFoundError" in result.stderr


@pytest.mark.parametrize("name", ["payload", "payload:Thing", "payload.Thing"])
@pytest.mark.parametrize(
    "settings",
    [
        {"model": "NAME"},
        {"model": {"generator": {"kind": "NAME"}}},
        {"model": {"generator": {"kind": "custom", "name": "NAME"}}},
        {"model": {"losses": {"NAME": 1}}},
        {"training": {"callbacks": {"NAME": {}}}},
        {"logging": {"loggers": ["NAME"]}},
    ],
)
def test_a_config_never_causes_an_import(tmp_path, monkeypatch, settings, name):
    (tmp_path / "payload.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    settings = json.loads(json.dumps(settings).replace("NAME", name))
    with pytest.raises(ConfigError, match=r"(registered as|unknown \w+) 'payload"):
        check_launchable(vocoderlib.load_config(write_config(tmp_path, corpora=ONE, **settings)))
    assert "payload" not in sys.modules


def test_a_model_from_a_plugins_preset_needs_no_plugin_to_load():
    stored = recipe("tiny").model_dump(mode="json") | {"preset": "uninstalled"}
    assert recipe(stored).generator == recipe("tiny").generator


def test_a_built_in_name_cannot_be_taken_over():
    with pytest.raises(ConfigError, match="built-in preset"):
        vocoderlib.register_preset("tiny", "Mine")(lambda rate: {})
    with pytest.raises(ConfigError, match="no built-in's name"):
        vocoderlib.register_loss("mel")
    with pytest.raises(ConfigError, match="built-in generator kind"):

        class Mine(vocoderlib.GeneratorSettings):
            kind: str = "hifigan"


def test_a_generators_settings_are_checked_with_their_line(tmp_path):
    (path := tmp_path / "c.yaml").write_text("corpora: {a: x}\nmodel:\n  generator:\n    channels: -1\n")
    with pytest.raises(ConfigError, match=r"c\.yaml:4: model\.generator\.channels: Input should be greater than 0"):
        vocoderlib.load_config(path)


def test_a_loss_of_another_generator_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="a hifigan generator has no 'pitch' loss"):
        vocoderlib.load_config(write_config(tmp_path, corpora=ONE, model={"losses": {"pitch": 1}}))
