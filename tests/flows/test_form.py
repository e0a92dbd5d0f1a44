"""The config file is the truth, and the form changes only what it names."""

import pytest
from support import write_config

from vocoderlib.errors import ConfigError
from vocoderlib.flows.form import CorpusChoice, Form


@pytest.fixture
def configured(tmp_path):
    path = write_config(tmp_path, corpora={name: {"path": name, "weight": 1} for name in "ab"})

    def config(overrides=(), corpora=(), model=None, max_epochs=None):
        return Form(list(overrides), [CorpusChoice(**row) for row in corpora], model, max_epochs).config(
            path, "the form"
        )

    config.path = path
    return config


def test_an_untouched_field_leaves_the_file_and_the_overrides_in_force(configured):
    assert configured().training.max_epochs == 2
    assert configured(["training.max_epochs=6"]).training.max_epochs == 6
    assert configured(["training.max_epochs=6"], max_epochs=6).training.max_epochs == 6


def test_a_row_changes_adds_or_leaves_out_one_corpus(configured):
    def weights(*rows):
        return {name: corpus.weight for name, corpus in configured(corpora=rows).corpora.items()}

    assert weights({"name": "a", "weight": 9}) == {"a": 9, "b": 1}
    assert weights({"name": "c", "path": "c", "weight": 2}, {"name": "a", "leave_out": True}) == {"b": 1, "c": 2}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"overrides": ["training.max_epochs=6"], "max_epochs": 5}, "5 in its own field, and 6 in the overrides"),
        ({"overrides": ["training={max_epochs: 6}"], "max_epochs": 5}, "5 in its own field, and 6"),
        ({"overrides": ["model=fast"], "model": "vocos"}, "vocos in its own field, and fast"),
        ({"overrides": ["corpora.a.weight=2"], "corpora": [{"name": "a", "weight": 3}]}, "in its own field"),
        ({"corpora": [{"name": "c", "path": "x"}, {"name": "c", "path": "y"}]}, "Two corpora are named 'c'"),
        ({"corpora": [{"name": "A", "weight": 2}]}, "no corpus 'A'. Give its path, or name one of: a, b"),
        ({"corpora": [{"name": "a", "weight": 2, "leave_out": True}]}, "both changed and left out"),
        ({"corpora": [{"name": "c", "path": "c"}]}, "but not c"),
        ({"overrides": ["training.batch_size=big"]}, "training.batch_size: "),
        ({"overrides": ["max_epochs 6"]}, "max_epochs 6: write it as key=value"),
    ],
)
def test_a_mistake_in_the_form_names_the_form_and_not_the_file(configured, fields, words):
    with pytest.raises(ConfigError, match=f"^In the form: .*{words}") as caught:
        configured(**fields)
    assert "config.yaml" not in str(caught.value) and "--set" not in str(caught.value)


def test_a_mistake_in_the_file_names_the_file(configured):
    configured.path.write_text("corpora: {a: x}\nmodel: tiny\nsed: 1\n")
    with pytest.raises(ConfigError, match=r"^/.*config\.yaml:3: "):
        configured(max_epochs=3)
