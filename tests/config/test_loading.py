import pytest
from support import ONE, ROOT, vocoder, write_config

from vocoderlib import load_config
from vocoderlib.errors import ConfigError


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"training": {"batchsize": 1}}, "unknown setting 'batchsize': did you mean 'batch_size'"),
        ({"model": "hifgan-v1"}, "did you mean 'hifigan-v1'"),
        (
            {"model": {"mel": {"hop": 512}, "generator": {"rates": [8, 8, 4]}}},
            "upsamples by 256, but the mel's hop is 512",
        ),
        ({"model": {"mel": {"fmax": 12000}}}, "above the Nyquist"),
        ({"model": {"mel": {"hop": 160}, "segment_samples": 8192}}, "use 8320"),
        ({"model": {"losses": {"mell": 1}}}, "did you mean 'mel'"),
        ({"corpora": {"a": {"path": "x", "weight": 1}, "b": {"path": "y"}}}, "but not b"),
        (
            {"corpora": {"a": {"path": "x", "weight": 1}}, "training": {"sampling": "shuffle"}},
            "would ignore the weights",
        ),
        ({"corpora": {"../a": {"path": "x"}}}, "cannot name a folder"),
        ({"corpora": {"a": {"val": "x"}}}, "no corpus has a `path`"),
        ({"corpora": {"a": {"path": "s3://me:secret@bucket/x"}}}, "holds a secret"),
        ({"schedule": {"cron": "every night"}}, "no cron line"),
        ({"sample_rate": 22.05}, "in Hz"),
    ],
)
def test_bad_settings_are_told(tmp_path, settings, words):
    with pytest.raises(ConfigError, match=words) as error:
        load_config(write_config(tmp_path, **{"corpora": ONE} | settings))
    assert "secret@" not in str(error.value)


def test_a_misspelt_setting_is_told_by_its_line_even_in_utf_16(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text("corpora:\n  a:\n    path: x\n    wieght: 1\n", "utf-16")
    assert "c.yaml:4: corpora.a: unknown setting 'wieght'" in vocoder("run", path, status=2).stderr
    assert list(tmp_path.iterdir()) == [path]


def test_broken_yaml_is_told_by_its_line(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text("corpora:\n\ta: x\n")
    assert "c.yaml:2" in vocoder("prepare", path, status=2).stderr
    assert list(tmp_path.iterdir()) == [path]


def test_yaml_runs_no_code(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text(f"corpora: !!python/object/apply:os.mkdir [{tmp_path}/ran]")
    with pytest.raises(ConfigError):
        load_config(path)
    assert not (tmp_path / "ran").exists()


def multiplying_aliases():
    """Twelve lines, each of which repeats the one before nine times."""
    lines = ["a0: &a0 [x, x]"]
    for level in range(1, 12):
        aliases = ", ".join([f"*a{level - 1}"] * 9)
        lines.append(f"a{level}: &a{level} [{aliases}]")
    return "\n".join(lines)


@pytest.mark.parametrize("text", [multiplying_aliases(), "a: " + "[" * 5000], ids=["aliases", "nesting"])
def test_yaml_that_would_blow_up_is_refused(tmp_path, text):
    path = tmp_path / "c.yaml"
    path.write_text(text)
    with pytest.raises(ConfigError):
        load_config(path)


@pytest.fixture
def overridden(tmp_path):
    path = write_config(tmp_path, corpora={"a": {"path": "x", "audio_dir": "wavs", "val": "v.json"}})
    overrides = [
        "model.optimizer.lr=1e-4",
        "model.mel=vocos",
        "model.discriminators.period=null",
        "model.losses.adversarial=0",
    ]
    return load_config(path, overrides)


def test_overrides_apply_on_top_of_the_preset(overridden):
    assert overridden.model.preset == "tiny"
    assert overridden.model.optimizer.lr == 1e-4
    assert overridden.model.mel.bands == 100
    assert overridden.model.families == {}


def test_relative_paths_start_at_the_configs_folder(tmp_path, overridden):
    assert overridden.workdir == tmp_path / "run"
    assert overridden.corpora["a"].sources()["val"].audio_dir == str(tmp_path / "wavs")


def test_a_config_is_the_same_after_a_round_trip_through_json(overridden):
    assert type(overridden).model_validate(overridden.model_dump(mode="json")) == overridden


@pytest.mark.parametrize("name", ["007", "1.10", "1e3", "0x1F", "1_000", "2024-01-02", "12"])
def test_a_name_that_looks_like_a_number_keeps_its_spelling(tmp_path, name):
    path = tmp_path / "c.yaml"
    path.write_text(f"workdir: {name}\nseed: 007\ncorpora:\n  {name}:\n    path: {name}\n    val: [{name}]\n")
    config = load_config(path, [f"publish_to={name}"])
    place = str(tmp_path / name)
    assert list(config.corpora) == [name]
    assert config.corpora[name].path == [place]
    assert config.corpora[name].val.path == [place]
    assert str(config.workdir) == place
    assert config.publish_to == place
    assert config.seed == 7  # a setting that is a number is still read as one


@pytest.mark.parametrize("path", sorted(ROOT.glob("deployments/examples/*.yaml")), ids=lambda path: path.name)
def test_every_example_loads(path):
    assert load_config(path).corpora


@pytest.mark.parametrize(("overrides", "batch_size"), [([], 4), (["training.batch_size=2"], 2), (["model=vocos"], 16)])
def test_a_preset_too_large_for_the_usual_batch_has_its_own_default(tmp_path, overrides, batch_size):
    path = tmp_path / "c.yaml"
    path.write_text("model: bigvgan-v2\ncorpora: {a: {path: x}}")
    assert load_config(path, overrides).training.batch_size == batch_size
