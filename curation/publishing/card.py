"""Renders the dataset card."""

import re
from typing import Any

from curation.publishing.configs import Configs, get_config_schema, get_default_config, render_front_matter, to_list
from curation.publishing.topic_mix import TopicMix
from curation.settings import Prompt
from curation.store.records import Manifest

_TEMPLATE = Prompt.from_package_file(__file__, "card.jinja")
_MARKUP = re.compile(r"[\\`*\[\]<>&|#!~$@]|(?<!\w)[_+=-]|_(?![^\W_])|:(?=/)|(?<=www)\.|(?<=\d)[.)](?!\S)")
_DESCRIPTIONS = {
    "queries": "Users' questions that passed every filter.",
    "sft": "`messages`: a question with its sources, and a report that cites them as [n].",
    "dpo": "`prompt`, with the report that the judges preferred as `chosen` and the other as `rejected`.",
    "qa": "Questions on papers: the paper and a question in; the evidence's location, reasoning and an answer out.",
    "papers": "The papers, each with its own `licence`, which governs its text and figures.",
}
COMPACT_SUFFIX = "_compact"
"""The name suffix of the config that has questions as stored, without their papers."""


def render_card(
    manifest: Manifest,
    configs: Configs,
    title: str,
    license: str,
    source: str,
    earlier_metadata: dict[str, Any],
    topic_mix: TopicMix,
) -> str:
    """`source` is the argument of `load_dataset`. `earlier_metadata` comes from the card that this one replaces."""
    rows, descriptions = [], {name: _DESCRIPTIONS[dataset.shape] for name, dataset in manifest.datasets.items()}
    for name, splits in configs.items():
        sizes = ", ".join(f"{split} {sum(item.file.rows for item in files):,}" for split, files in splits.items())
        about = descriptions.get(name, "The questions alone, with `paper_id`.")
        rows.append({"name": name, "about": about, "sizes": sizes, "columns": get_config_schema(splits).names})
    values = {"title": title, "license": license, "source": source, "default": get_default_config(configs)}
    body = _TEMPLATE.render(manifest=manifest, configs=rows, topic_mix=topic_mix, escape=escape_markdown, **values)
    tags = list(dict.fromkeys(["curation", "synthetic", *to_list(earlier_metadata.get("tags"))]))
    metadata = {"pretty_name": title} | earlier_metadata | {"license": license, "tags": tags}
    return f"{render_front_matter(configs, metadata)}\n{body}\n"


def escape_markdown(value: object) -> str:
    """Return `value` as one line of literal Markdown, which opens no tag, link, cell, list or heading."""
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", " ".join(str(value).split()))
