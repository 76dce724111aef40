"""Computes each step's drop rate for each value of a kept input column or a categorical signal."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from curation.auditing import categories
from curation.auditing.finished_run import FinishedRun
from curation.engine import ledger
from curation.store.layout import list_visible_files, scan_parquet
from curation.store.records import StepRecord

_CATEGORICAL_TYPES = pl.Boolean | pl.String | pl.Categorical | pl.Enum


def compute_breakdowns(finished: FinishedRun) -> list[dict[str, Any]]:
    """Return a breakdown for each kept column, `annotate` output and other categorical signal with several values."""
    breakdowns = []
    for name, step, rows in [*_iter_kept_columns(finished), *_iter_signals(finished)]:
        if rows.collect_schema()[name] == pl.Boolean:
            shared_values = ["true", "false"]
        elif options := step.figures.get("categories", {}).get(name):  # The recipe lists them, so no user wrote them.
            shared_values = options
        else:  # `forget` may have left a stored value with too few rows.
            shared_values = categories.select_shared_values(categories.count_values(rows, pl.col(name)).collect())
        if shared_values:
            rows = rows.with_columns(categories.replace_unshared_values(pl.col(name), shared_values))
            breakdowns.append(build_breakdown(finished, rows, name, step))
    return [
        breakdown
        for breakdown in breakdowns
        if sum(item["value"] != categories.OTHER for item in breakdown["values"]) > 1
    ]


def _iter_kept_columns(finished: FinishedRun) -> Iterator[tuple[str, StepRecord, pl.LazyFrame]]:
    if files := list_visible_files(categories.get_categories_directory(finished.store, finished.run.id)):
        stored, first_step = scan_parquet(files), finished.run.steps[0]
        entries = finished.ledger.select(*ledger.COLUMNS).filter(dataset=first_step.dataset)
        for name in stored.drop("row_id").collect_schema():
            yield name, first_step, entries.join(stored.select("row_id", name), on="row_id")


def _iter_signals(finished: FinishedRun) -> Iterator[tuple[str, StepRecord, pl.LazyFrame]]:
    schema = finished.ledger.collect_schema()
    settings = finished.run.recipe["steps"]
    for step in sorted(finished.run.steps, key=lambda step: "outputs" not in settings.get(step.name, {})):
        for name in step.signals:
            is_on_topic_map = name == "topic" and "topic_x" in step.signals
            if isinstance(schema[name], _CATEGORICAL_TYPES) and not (name in ledger.COLUMNS or is_on_topic_map):
                yield name, step, finished.scan_step_input(step)


def build_breakdown(finished: FinishedRun, rows: pl.LazyFrame, name: str, first_step: StepRecord) -> dict[str, Any]:
    """Count, for each value of column `name`, the rows that reached and were removed by each step from `first_step` on.

    `rows` are the ledger entries that reached `first_step`. Derived datasets inherit the first dataset's values.
    """
    run, dataset, value = finished.run, first_step.dataset, pl.col(name).alias("value")
    entries = rows.select(value, "dataset", "step", "status")
    steps = run.list_steps(dataset)
    steps = steps[steps.index(first_step) :]
    if dataset == run.steps[0].dataset and len(run.kept) > 1:
        children = finished.ledger.join(rows.select(value, _origin="row_id"), left_on="parent_id", right_on="_origin")
        entries = pl.concat([entries, children.select("value", "dataset", "step", "status")])
        steps = run.steps[run.steps.index(first_step) :]
    counts = entries.group_by("value", "dataset", "step", "status").len().collect()
    is_removed = pl.col("status").is_in(["dropped", "failed"])
    aggregations = {
        "rows": _sum_rows(pl.col("dataset") == dataset),
        "kept": _sum_rows((pl.col("dataset") == dataset) & (pl.col("status") == "kept")),
    }
    values = counts.group_by("value").agg(**aggregations).sort("rows", "value", descending=[True, False]).to_dicts()
    for item in values:
        item["steps"] = {}
    for step in (step for step in steps if step.dropped or step.failures):
        names = [record.name for record in run.list_steps(step.dataset)]
        step_input = ledger.filter_step_input(counts.lazy(), step.dataset, names, step.name).group_by("value")
        totals = step_input.agg(
            reached=_sum_rows(is_removed | pl.col("step").ne_missing(step.name)),
            removed=_sum_rows(is_removed & (pl.col("step") == step.name)),
        )
        by_value = totals.collect().rows_by_key("value", named=True, unique=True)
        for item in values:
            item["steps"][f"{step.dataset}.{step.name}"] = by_value.get(item["value"], {"reached": 0, "removed": 0})
    return {"name": name, "dataset": dataset, "step": first_step.name, "values": values}


def _sum_rows(condition: pl.Expr) -> pl.Expr:
    return pl.col("len").filter(condition).sum()
