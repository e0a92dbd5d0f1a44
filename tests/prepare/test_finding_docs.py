import re

from support import ROOT

from vocoderlib.prepare.rules import RULES
from vocoderlib.store.measurements import TRANSIENT_CODES


def test_every_finding_code_is_documented():
    source = "".join(path.read_text() for path in ROOT.glob("vocoderlib/**/*.py"))
    of_reading = set(re.findall(r'(?:rejection|DecodeError)\(\s*"(\w+)"', source))
    assert len(of_reading) > 10
    codes = of_reading | {rule.code for rule in RULES} | set(TRANSIENT_CODES) - {"read_fault"}
    page = (ROOT / "docs/data.md").read_text()
    assert not [code for code in codes if f"`{code}`" not in page]


def test_every_rule_is_documented_with_its_severity():
    lines = (ROOT / "docs/data.md").read_text().splitlines()
    for rule in RULES:
        assert any(f"`{rule.code}`" in line and rule.severity in line for line in lines), rule.code
