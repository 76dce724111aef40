"""Agreement and bias statistics of judges."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import polars as pl

from curation.steps.preference.votes import SKIPPED

Z = 1.959964
_LABELS = {"follows_order": "follows the order", "longer_wins": "picks the longer", "own_wins": "picks its own report"}


def compute_rate(hits: int, total: int) -> dict[str, Any]:
    """Return the rate `hits / total` with its 95% Wilson interval."""
    if not total:
        return {"count": 0, "of": 0, "value": None, "interval": None}
    centre = (hits + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(hits * (total - hits) / total + Z**2 / 4) / (total + Z**2)
    interval = [max(centre - half, 0), min(centre + half, 1)]
    return {"count": hits, "of": total, "value": hits / total, "interval": interval}


def compute_rates(rows: pl.DataFrame, **conditions: pl.Expr) -> dict[str, Any]:
    """Return the rate of each condition among the rows where it is not null."""
    results = rows.select(**conditions)
    return {column.name: compute_rate(int(column.sum()), column.count()) for column in results}


def format_percent(rate: dict[str, Any]) -> str:
    return f"{rate['value']:.0%} of {rate['of']}"


def compute_judge_statistics(ledger: pl.LazyFrame, judges: Sequence[str]) -> dict[str, Any]:
    """`ledger` needs `votes` and `length_ratio`, and `in_bias_sample` if any second order was skipped.

    It may have `writers`, the models that wrote the reports.
    """
    writers = pl.col("writers") if "writers" in ledger.collect_schema() else pl.lit(None, pl.List(pl.String))
    pairs = ledger.drop_nulls("votes").select("votes", "length_ratio", "^in_bias_sample$", writers=writers)
    votes = pairs.with_row_index("pair").explode("votes").unnest("votes").collect()
    by_judge = {judge: _compute_biases(votes.filter(judge=judge)) for judge in judges}
    between = [_compare_judges(votes, *pair) for pair in combinations(judges, 2)]
    notes = [
        f"{' and '.join(pair['judges'])} agree on {format_percent(pair['agreement'])} pairs where both vote"
        + ("." if pair["kappa"] is None else f" (kappa {pair['kappa']:.2f}).")
        for pair in between
        if pair["agreement"]["of"]
    ]
    for judge, biases in by_judge.items():
        if rates := [f"{text} in {format_percent(biases[key])}" for key, text in _LABELS.items() if biases[key]["of"]]:
            notes.append(f"{judge} {', '.join(rates)}.")
    return {"judges": by_judge, "between_judges": between, "notes": notes}


def _compute_biases(votes: pl.DataFrame) -> dict[str, Any]:
    original, swapped, vote, ratio = map(pl.col, ("as_given", "swapped", "vote", "length_ratio"))
    wrote_1, wrote_2 = (pl.col("writers").list.get(side).eq_missing(pl.col("judge")) for side in (0, 1))
    has_both_orders = original.is_not_null() & swapped.is_not_null()
    order_biases = compute_rates(
        _select_unbiased(votes, original.is_not_null() & swapped.is_null() & pl.col("no_vote").is_in(["tie", SKIPPED])),
        follows_order=original != swapped,
        always_first=pl.when(has_both_orders).then((original == 1) & (swapped == 2)),
    )
    return order_biases | compute_rates(
        _select_unbiased(votes, pl.col("no_vote") == SKIPPED),
        longer_wins=pl.when(ratio != 1).then((vote == 1) == (ratio > 1)),
        own_wins=pl.when(wrote_1 != wrote_2).then((vote == 1) == wrote_1),
    )


def _select_unbiased(votes: pl.DataFrame, is_unknown: pl.Expr) -> pl.DataFrame:
    """Return `votes`, or only the bias sample if any `is_unknown`: which orders are skipped depends on the verdicts."""
    return votes.filter("in_bias_sample") if votes.select(is_unknown.any()).item() else votes


def _compare_judges(votes: pl.DataFrame, one: str, other: str) -> dict[str, Any]:
    """Return the agreement and Cohen's kappa of two judges on the pairs where both voted."""
    votes = _select_unbiased(votes.filter(pl.col("judge").is_in([one, other])), pl.col("no_vote") == SKIPPED)
    cast_votes = votes.drop_nulls("vote").select("pair", "judge", first=pl.col("vote") == 1)
    both = cast_votes.filter(judge=one).join(cast_votes.filter(judge=other), on="pair")
    agreement = compute_rates(both, agreement=pl.col("first") == pl.col("first_right"))["agreement"]
    p, q = both.select(pl.col("first", "first_right").mean().fill_null(1)).row(0)
    chance = p * q + (1 - p) * (1 - q)
    kappa = (agreement["value"] - chance) / (1 - chance) if chance < 1 else None
    return {"judges": [one, other], "agreement": agreement, "kappa": kappa}
