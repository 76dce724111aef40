"""Bundles the audit page's scripts and styles with a run's data into one HTML file."""

import base64
import hashlib
import html
from pathlib import Path
from string import Template
from typing import Any

from curation.auditing.examples import encode_script_json

_SCRIPTS = "dom navigation funnel voronoi topics breakdowns thresholds tables row_dialog row_browser main"


def render_page(data: dict[str, Any]) -> bytes:
    """The Content Security Policy allows only the page's own script and style, and no network request."""
    style, script = _read_asset("style.css"), "\n".join(_read_asset(f"{name}.js") for name in _SCRIPTS.split())
    policy = f"default-src 'none'; script-src {_hash_source(script)}; style-src {_hash_source(style)}; img-src data:"
    page = Template(_read_asset("index.html"))
    return page.substitute(policy=policy, style=style, script=script, data=encode_script_json(data).decode()).encode()


def wrap_in_iframe(page: bytes) -> str:
    """The sandbox gives `page` an opaque origin, so it cannot reach the notebook that embeds it."""
    attributes = (
        'title="Audit" sandbox="allow-scripts" allow="clipboard-write" style="width:100%;height:720px;border:0"'
    )
    return f'<iframe {attributes} srcdoc="{html.escape(page.decode())}"></iframe>'


def _read_asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _hash_source(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
