"""Builds the audit page's example rows: each sampled row's text, joined with its ledger entry."""

import base64
from collections import Counter
from operator import itemgetter
from typing import Any

import orjson
import polars as pl

from curation.auditing.categories import MAX_LABEL_CHARS
from curation.auditing.finished_run import FinishedRun
from curation.auditing.report_markup import build_report_tree
from curation.auditing.topics import TOPIC_ID, TOPIC_POSITION, scan_topic_estimates

MAX_BYTES = 4_000_000
_FIELDS = ["row_id", "dataset", "status", "step", "reason", "duplicate_of", "similarity", "votes", "winner"]
_FIELDS += ["estimated_topic_id"]


def build_examples(finished: FinishedRun) -> list[dict[str, Any]]:
    """Return as many examples as fit in `MAX_BYTES`, taken round-robin from the drop reasons and topics."""
    texts = {row["row_id"]: row for sample in finished.scan_samples() for row in sample.collect().to_dicts()}
    ids = pl.Series(list(texts), dtype=pl.String).implode()
    duplicates = finished.ledger.filter(pl.col("duplicate_of").is_in(ids)).group_by("dataset", "duplicate_of").len()
    sampled = finished.ledger.filter(pl.col("row_id").is_in(ids)).join(scan_topic_estimates(finished), "row_id", "left")
    entries, groups = pl.collect_all([sampled.sort("row_id"), duplicates])
    copy_counts = {(dataset, original): count for dataset, original, count in groups.rows()}
    ranked, reason_counts = [], Counter[tuple]()
    for dataset in finished.run.kept:
        thresholds = [item for step in finished.run.list_steps(dataset) for item in finished.list_thresholds(step)]
        rows = entries.filter(dataset=dataset)
        values = rows.select("row_id", **{threshold.key: threshold.unblocked_signal for threshold in thresholds})
        for entry, deciding in zip(rows.to_dicts(), values.to_dicts(), strict=True):
            reason_counts[reason := (dataset, entry["step"], entry["reason"], entry.get(TOPIC_ID))] += 1
            example = _build_example(entry, texts[entry["row_id"]], finished.list_signals(dataset))
            example |= {"deciding": deciding, "copies": copy_counts.get((dataset, entry["row_id"]), 0)}
            ranked.append((reason_counts[reason], example))
    ranked.sort(key=itemgetter(0))
    size = 0
    return [example for _, example in ranked if (size := size + len(encode_script_json(example))) <= MAX_BYTES]


def encode_script_json(data: Any) -> bytes:
    """Return JSON that is safe inside a script element."""
    return orjson.dumps(data, default=str).replace(b"<", rb"\u003c")


def _build_example(entry: dict[str, Any], text: dict[str, Any], signals: list[str]) -> dict[str, Any]:
    example = {name: entry.get(name) for name in _FIELDS} | text
    example["signals"] = {
        name: entry[name] for name in signals if name not in (*_FIELDS, *TOPIC_POSITION) and _is_label(entry[name])
    }
    for name, findings in (("report", entry.get("unfaithful_sentences")), ("rival_report", None)):
        example[name] = build_report_tree(text[name], text.get("sources"), findings or []) if text.get(name) else None
    if (figure := text.get("figure")) and figure["image"]:
        example["figure"] = figure | {"image": base64.b64encode(figure["image"]).decode()}
    return {name: value for name, value in example.items() if value is not None}


def _is_label(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and 0 < len(value) <= MAX_LABEL_CHARS)
