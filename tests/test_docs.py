"""The reference pages keep up with the code."""

import re

from support import ROOT

from vocoderlib.config.plugins import GENERATOR_SETTINGS
from vocoderlib.config.settings import Config


def test_every_setting_is_in_the_reference_with_its_description():
    schema, page = Config.model_json_schema(), (ROOT / "docs/settings.md").read_text()
    built_in = [kind for kind in GENERATOR_SETTINGS.entries() if not GENERATOR_SETTINGS.origin(kind)]
    generators = [GENERATOR_SETTINGS.get(kind).model_json_schema() for kind in built_in]
    for section in (schema, *schema["$defs"].values(), *generators):
        for name, field in section.get("properties", {}).items():
            description = " ".join(field.get("description", "").split())
            assert not description or re.search(rf"`{name}` .*{re.escape(description)}", page), name


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            assert (path := page.parent / target if target else page).exists(), (page, target)
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings]
