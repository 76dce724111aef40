"""Renders an ablation's differences and intervals as a self-contained SVG file, with one panel for each measure."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

_HALF_PLOT_WIDTH = 150
_MAX_LABEL_CHARACTERS = 44


def render_chart(result: dict[str, Any]) -> str:
    panels: dict[str, list[dict[str, Any]]] = {}
    for variant in result["variants"]:
        label = f"{variant['setting']}={variant['value']}"
        if len(label) > _MAX_LABEL_CHARACTERS:
            label = f"{label[: _MAX_LABEL_CHARACTERS - 16]}…{label[-15:]}"
        for name, comparison in variant["measures"].items():
            if (difference := comparison["difference"])["value"] is not None:
                row = {"label": label, "rows": variant["rows"], "verdict": comparison["verdict"]}
                panels.setdefault(name, []).append(row | difference)
    for rows in panels.values():
        extent = max(abs(number) for row in rows for number in [row["value"], *(row["interval"] or [])]) or 1
        for row in rows:
            numbers = [row["value"], *(row["interval"] or [])]
            row["offsets"] = [round(number / extent * _HALF_PLOT_WIDTH, 1) for number in numbers]
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("chart.svg.jinja").read_text(encoding="utf-8"))
    return template.render(panels=panels, comparison_count=result["comparisons"])
