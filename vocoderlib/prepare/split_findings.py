"""The findings that only the split can make: clips that the user's own lists put in two splits."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vocoderlib.prepare.findings import LOCATION_COLUMNS, finding_rows, write_findings_csv
from vocoderlib.prepare.rules import RULES, rule_for
from vocoderlib.utils.columns import repeated
from vocoderlib.utils.parquet import read_table, write_table
from vocoderlib.workdir import Workdir


def report_overlaps(workdir: Workdir, rows_by_code: dict[str, NDArray[np.int64]]) -> list[str]:
    """Put this split's findings in place of the last one's, and give a line about each kind for the log."""
    added, lines = [], []
    for code, rows in rows_by_code.items():
        if len(rows):
            rule = rule_for(code)
            text = f"{rule.message}. {rule.remedy}"
            added.append(finding_rows(rule, rows, repeated(text, len(rows))))
            lines.append(f"For each of {len(rows):,} clips, {text} [{code}].")

    findings = read_table(workdir.findings_table).replace_schema_metadata()
    split_codes = pa.array([rule.code for rule in RULES if rule.needs == "split"])
    others = findings.filter(pc.invert(pc.is_in(findings["code"].cast(pa.string()), split_codes)))
    if added or len(others) < len(findings):
        findings = pa.concat_tables([others, *added])
        write_table(workdir.findings_table, findings)
        write_findings_csv(workdir, findings, read_table(workdir.validated, LOCATION_COLUMNS))
    return lines
