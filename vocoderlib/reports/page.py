"""Turning sections into one HTML file that needs nothing else."""

import base64
import hashlib
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup

from vocoderlib.reports.axes import linear_axis

_FOLDER = Path(__file__).parent
_SCRIPTS = ("players.js", "curves.js", "clip_table.js", "blind_test.js", "live.js")


@cache
def _script() -> str:
    return "\n".join((_FOLDER / "assets" / name).read_text("utf-8") for name in _SCRIPTS)


def content_policy(media: str = "data:") -> str:
    """It lets a page load nothing but its media, and run no script but ours."""
    digest = base64.b64encode(hashlib.sha256(_script().encode()).digest()).decode()
    sources = f"default-src 'none'; img-src {media}; media-src {media}; style-src 'unsafe-inline'"
    return f"{sources}; script-src 'sha256-{digest}'"


def _with_code(text: str) -> Markup:
    """Messages put the names of settings in backticks."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return Markup.escape(text)
    return Markup().join(Markup("<code>%s</code>") % part if place % 2 else part for place, part in enumerate(parts))


@cache
def _templates() -> Environment:
    environment = Environment(loader=FileSystemLoader(_FOLDER / "templates"), autoescape=True, trim_blocks=True)
    environment.filters["with_code"] = _with_code
    style = (_FOLDER / "assets/style.css").read_text("utf-8")
    environment.globals |= {"linear_axis": linear_axis, "script": Markup(_script()), "style": Markup(style)}
    return environment


def render(template: str, **values: Any) -> bytes:
    return _templates().get_template(template).render(values).encode(errors="replace")


def render_page(title: str, **sections: Any) -> bytes:
    drawn = datetime.now().astimezone()
    return render("page.html.jinja", title=title, policy=Markup(content_policy()), drawn=drawn, **sections)
