"""What `vocoder check` prints."""

import json
from dataclasses import asdict

from vocoderlib.cli.console import say
from vocoderlib.prepare.findings import as_line, described
from vocoderlib.prepare.standalone_check import Checked
from vocoderlib.prepare.summary import code_rows, summary_rows
from vocoderlib.utils.columns import labelled
from vocoderlib.utils.text import table_text

_LINES_PER_CODE = 10


def print_json(result: Checked) -> None:
    corpora = {name: asdict(entry) for name, entry in result.summary.items()}
    totals = {
        key: sum(entry[key] for entry in corpora.values()) for key in ("accepted", "filtered", "rejected", "seconds")
    }
    findings = described(result.findings, result.clips).to_pylist()
    print(json.dumps(totals | {"findings": findings, "corpora": corpora, "hints": result.hints}))


def print_text(result: Checked, show_all: bool) -> None:
    """The findings, a line each and grouped by code; then their counts, and a summary of each corpus."""
    counts = code_rows(result.summary)
    for code in dict.fromkeys(row["finding"] for row in counts):
        found = result.findings.filter(labelled(result.findings, "code", code))
        shown = found if show_all else found.slice(0, _LINES_PER_CODE)
        for finding in described(shown, result.clips).to_pylist():
            say(f"{finding['severity']}: {as_line(finding)}")
        if len(shown) < len(found):
            say(f"... and {len(found) - len(shown):,} more [{code}]; --all lists them")
    if counts:
        say(table_text(counts) + "\n")
    say(table_text(summary_rows(result.summary)))
