import logging
import os

import pytest
from support import vocoder

from vocoderlib.utils.text import show_table, table_text


def test_columns_are_aligned_by_their_width_on_screen():
    rows = [{"corpus": "日本語", "clips": "12"}, {"corpus": "a", "clips": ""}]
    assert table_text(rows) == "  corpus  clips\n  日本語  12\n  a"


@pytest.mark.parametrize("text", ["[bold]a[/bold]", "[/]", ":smile:", "a\\[b]"])
def test_text_is_never_markup(text):
    assert table_text([{text: text}]) == f"  {text}\n  {text}"


def test_control_characters_are_spelt_out():
    assert table_text([{"name": "a\x1b[2J\r"}]) == "  name\n  a\\x1b[2J\\r"


def test_a_long_value_is_neither_cut_nor_wrapped_nor_coloured(monkeypatch):
    for name, value in {"COLUMNS": "20", "TERM": "dumb", "FORCE_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    long = "word " * 400 + "end"
    assert table_text([{"a": long, "b": "1"}]).splitlines()[1] == f"  {long}  1"


def test_a_logged_table_carries_its_rows(caplog):
    caplog.set_level(logging.INFO, "vocoderlib")
    rows = [{"corpus": "a"}]
    show_table("Shares", rows)
    (record,) = caplog.records
    assert (record.getMessage(), record.table) == ("Shares\n  corpus\n  a", ("Shares", rows))


def test_status_prints_a_line_for_each_field(run):
    workdir = run()
    message = "[red]" + "long " * 40 + "message"
    workdir.set_state("failed", message=message)
    assert vocoder("status", workdir.root, env=os.environ | {"COLUMNS": "40"}).stdout.splitlines() == [
        "state            failed",
        "step             0",
        "examples         a 0",
        "dataset version  1",
        "skipped updates  0",
        "rollbacks        0",
        "last step        10",
        "shares           a 100.0% planned",
        f"message          {message}",
    ]
