"""Computes the audit's statistics from a run's record and ledger. They hold no row text."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import polars as pl

from curation.auditing.breakdowns import compute_breakdowns
from curation.auditing.finished_run import FinishedRun
from curation.auditing.histograms import compute_histograms
from curation.auditing.topics import build_topic_map

_WRITER_PREFIXES = {"teacher": "", "rival": "rival_"}
"""Maps the signal that names a report's model to the prefix of that report's signals."""
_AVERAGED = ["citation_density", "citation_diversity", "invented_citations", "support_rate", "overstatement_rate"]


def compute_statistics(finished: FinishedRun) -> dict[str, Any]:
    writers = [summary for dataset in finished.run.kept for summary in _summarize_writers(finished, dataset)]
    return {
        "histograms": compute_histograms(finished),
        "overlaps": list(_count_overlaps(finished)),
        "writers": writers,
        "breakdowns": compute_breakdowns(finished),
        "topics": build_topic_map(finished),
    }


def _count_overlaps(finished: FinishedRun) -> Iterator[dict[str, Any]]:
    """For each step with several drop reasons, count the rows that match each reason, pair and set of reasons."""
    groups = finished.ledger.filter(pl.col("rules") > 0).group_by("dataset", "step", "rules").len()
    counts = groups.sort("len", "rules", descending=[True, False]).collect()
    for step in finished.run.steps:
        exact = Counter[tuple[str, ...]]()
        for bits, count in counts.filter(dataset=step.dataset, step=step.name).select("rules", "len").rows():
            exact[tuple(dict.fromkeys(rule.reason for bit, rule in enumerate(step.rules) if bits >> bit & 1))] += count
        reasons = list(dict.fromkeys(rule.reason for rule in step.rules))
        if exact and len(reasons) > 1:
            rules = {reason: {"rows": _count_matches(exact, reason), "alone": exact[reason,]} for reason in reasons}
            pair_counts = {pair: _count_matches(exact, *pair) for pair in combinations(reasons, 2)}
            pairs = [{"reasons": list(pair), "rows": count} for pair, count in pair_counts.items() if count]
            sets = [{"reasons": list(names), "rows": count} for names, count in exact.most_common()]
            yield {"dataset": step.dataset, "step": step.name, "rules": rules, "pairs": pairs, "sets": sets}


def _count_matches(set_counts: Counter[tuple[str, ...]], *reasons: str) -> int:
    return sum(count for names, count in set_counts.items() if set(reasons) <= set(names))


def _summarize_writers(finished: FinishedRun, dataset: str) -> Iterator[dict[str, Any]]:
    """Yield the outcomes and mean signals of each teacher's and rival's reports."""
    signals, is_kept = finished.list_signals(dataset), pl.col("status") == "kept"
    for side, (role, prefix) in enumerate(_WRITER_PREFIXES.items(), 1):
        if role in signals:
            rows = finished.ledger.filter(pl.col("dataset") == dataset, pl.col(role).is_not_null())
            means = {name: pl.col(prefix + name).mean() for name in _AVERAGED if prefix + name in signals}
            chosen = {"chosen": (is_kept & (pl.col("winner") == side)).sum()} if "winner" in signals else {}
            reasons = pl.col("reason").drop_nulls().value_counts(sort=True)
            table = rows.group_by(model=role).agg(rows=pl.len(), kept=is_kept.sum(), ends=reasons, **chosen, **means)
            for row in table.sort("model").collect().to_dicts():
                ends = {item["reason"]: item["count"] for item in row["ends"]}
                yield {"dataset": dataset, "role": role} | row | {"ends": ends}
