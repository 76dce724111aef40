"""The `citations` step: measures a report's citations, drops weak reports, and normalizes markers and layout."""

from functools import partial
from itertools import product
from typing import Annotated, Any, Literal, NamedTuple

import polars as pl
from pydantic import Field

from curation.citations import normalize_citations, parse_report
from curation.engine.shuffle import PartitionedFrame
from curation.engine.step import Context, Row, Rules, Step, ThresholdRule, to_expression
from curation.models.tokenizer import load_tokenizer
from curation.readers.types import SOURCES
from curation.settings import Settings, Threshold
from curation.steps.ranks import add_ranks

Share = Annotated[float, Field(ge=0, le=1)]
Percentile = Annotated[float, Field(ge=0, le=100)]


class CitationSettings(Settings):
    min_density: Threshold[Share | None] = 0.25
    """The minimum fraction of statements that cite a source."""
    max_invented: Threshold[Annotated[float, Field(ge=0)] | None] = 0
    """The maximum number of citations that match no source. They are removed from a kept report."""
    min_relevance: Threshold[float | None] = None
    """The minimum mean retrieval score of the cited papers."""
    min_diversity: Threshold[Share | None] = None
    """The minimum fraction of the retrieved papers that are cited."""
    max_token_ratio: Threshold[Annotated[float, Field(gt=0)] | None] = None
    """The maximum ratio of report tokens to query and source tokens."""
    min_density_percentile: Threshold[Percentile | None] = None
    """Replaces `min_density` with a percentile: 10 drops the lowest 10% of the run."""
    max_invented_percentile: Threshold[Percentile | None] = None
    """Replaces `max_invented` with a percentile: 90 drops the highest 10% of the run."""
    min_relevance_percentile: Threshold[Percentile | None] = None
    """Replaces `min_relevance` with a percentile."""
    min_diversity_percentile: Threshold[Percentile | None] = None
    """Replaces `min_diversity` with a percentile."""
    max_token_ratio_percentile: Threshold[Percentile | None] = None
    """Replaces `max_token_ratio` with a percentile."""
    tokenizer: str | None = None
    """A Hub model name or a `tokenizer.json` file for counting tokens. By default a token is four characters."""


class Filter(NamedTuple):
    reason: str
    signal: str
    drops: Literal["below", "above"]
    setting: str


FILTERS = (
    Filter("low_citation_density", "citation_density", "below", "min_density"),
    Filter("invented_citations", "invented_citations", "above", "max_invented"),
    Filter("low_citation_relevance", "citation_relevance", "below", "min_relevance"),
    Filter("low_citation_diversity", "citation_diversity", "below", "min_diversity"),
    Filter("high_token_ratio", "token_ratio", "above", "max_token_ratio"),
)
_SIGNALS: dict[str, Any] = {
    "statements": pl.UInt32,
    "citation_density": pl.Float64,
    "invented_citations": pl.UInt32,
    "citation_relevance": pl.Float64,
    "citation_diversity": pl.Float64,
    "token_ratio": pl.Float64,
}


def _get_field(name: str) -> pl.Expr:
    return pl.col("sources").list.eval(pl.element().struct.field(name))


def _sum_passages(value: pl.Expr) -> pl.Expr:
    """Sum `value` over a row's passages."""
    return _get_field("passages").list.eval(pl.element().list.eval(value).list.sum()).list.sum()


class Citations(Step[CitationSettings]):
    """A row whose `sources` are null skips the filters. A pair is dropped only if both reports fail.

    Normalization is half the work, so a teacher's report is stored as `tidy_report` if it changes. Input text must not
    be stored, so for input reports the signal `untidy` marks the few that `derive` must normalize again.
    """

    version = 2

    def __init__(self, settings: CitationSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        columns = self.context.columns
        self.sides = ["", "rival_"] if "rival_report" in columns else [""]
        self.ranked = [spec for spec in FILTERS if getattr(settings, f"{spec.setting}_percentile") is not None]
        reports: dict[str, Any] = {f"{side}report": pl.String for side in self.sides}
        optional_reads = {"only_cited_sources": pl.Boolean()} if "only_cited_sources" in columns else {}
        verdicts = {f"{side}citations_pass": pl.Boolean for side in self.sides if "rival_report" in columns}
        self.stores_text = "template" in columns
        tidy_signal: dict[str, Any] = {"tidy_report": pl.String} if self.stores_text else {"untidy": pl.Boolean}
        self.reads = pl.Schema({"query": pl.String(), "sources": SOURCES, **reports, **optional_reads})
        signals = _SIGNALS | tidy_signal
        self.writes = pl.Schema({side + name: dtype for side in self.sides for name, dtype in signals.items()})
        self.ranked_signals = [side + spec.signal for side in self.sides for spec in self.ranked]
        self.compares = pl.Schema({f"{signal}_percentile": pl.Float64 for signal in self.ranked_signals})
        self.derives = pl.Schema(reports | verdicts)
        self.bulky = (*reports, *(side + name for side in self.sides for name in tidy_signal))
        self.tokenizer: Any = None

    def check(self) -> None:
        self.setup()

    def setup(self) -> None:
        if self.settings.tokenizer:
            self.tokenizer = load_tokenizer(self.settings.tokenizer, "citations.tokenizer")

    def _count_tokens(self, texts: pl.Expr) -> pl.Expr:
        if self.tokenizer is None:
            return texts.str.len_chars() / 4

        def count_tokens(batch: pl.Series) -> pl.Series:
            encoded = self.tokenizer.encode_batch_fast(batch.fill_null("").to_list(), add_special_tokens=False)
            return pl.Series(map(len, encoded), dtype=pl.Float64)

        return pl.when(texts.is_not_null()).then(texts.map_batches(count_tokens, pl.Float64, is_elementwise=True))

    def measure(self, frame: pl.DataFrame) -> pl.DataFrame:
        tokens = self._count_tokens(pl.element())
        in_sources = _get_field("title").list.eval(tokens).list.sum() + _sum_passages(tokens)
        input_tokens = frame.select(self._count_tokens(pl.col("query")).fill_null(0) + in_sources).to_series()
        only_cited = pl.col("only_cited_sources") if "only_cited_sources" in self.reads else pl.lit(False)
        source_fields = {"ids": _get_field("id"), "scores": _get_field("score"), "only_cited": only_cited}
        measured: list[pl.Series] = []
        for side in self.sides:
            rows = frame.select(f"{side}report", **source_fields).iter_rows()
            signals = pl.from_dicts([_measure_report(*row) for row in rows], {"text": pl.String, **_SIGNALS})
            untidy = pl.col("text") != frame[f"{side}report"]
            ratio = self._count_tokens(pl.col("text")) / input_tokens.replace(0, None)
            signals = signals.with_columns(token_ratio=ratio, tidy_report=pl.when(untidy).then("text"), untidy=untidy)
            measured.extend(signals.select(pl.all().name.prefix(side)))
        return pl.DataFrame(measured).select(*self.writes)

    def compare(self, rows: PartitionedFrame) -> PartitionedFrame:
        ranks, totals = add_ranks(rows.map(partial(_stack_signals, signals=self.ranked_signals)))
        return ranks.map(partial(_compute_percentiles, filters=self.ranked, sides=self.sides, totals=totals))

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        columns = {f"{side}report": self._normalize_reports(frame, side) for side in self.sides}
        if len(self.sides) == 2:
            has_sources = pl.when(pl.col("sources").is_not_null())
            for side in self.sides:
                failures = [to_expression(rule).fill_null(False) for rule in self._build_rules(side).values()]
                columns[f"{side}citations_pass"] = has_sources.then(~pl.any_horizontal(failures))
        return frame.select(**columns)

    def _normalize_reports(self, frame: pl.DataFrame, side: str) -> pl.Expr:
        if self.stores_text:
            return pl.coalesce(f"{side}tidy_report", f"{side}report")
        untidy = pl.when(f"{side}untidy")
        rows = frame.select(untidy.then(f"{side}report"), untidy.then(_get_field("id")))
        texts = [report and normalize_citations(report, ids).text for report, ids in rows.iter_rows()]
        return pl.coalesce(pl.Series(texts, dtype=pl.String), f"{side}report")

    def drop_rules(self) -> Rules:
        rules = self._build_rules("")
        if len(self.sides) == 1:
            return rules
        return {reason: to_expression(rule) & ~pl.col("rival_citations_pass") for reason, rule in rules.items()}

    def _build_rules(self, side: str) -> dict[str, pl.Expr | ThresholdRule]:
        rules: dict[str, pl.Expr | ThresholdRule] = {
            "no_sources": _sum_passages(pl.element().str.len_bytes()) == 0,
            "no_statements": pl.col(f"{side}statements") == 0,
        }
        for spec in FILTERS:
            suffix = "_percentile" if spec in self.ranked else ""
            build_rule = self.below if spec.drops == "below" else self.above
            rules[spec.reason] = build_rule(side + spec.signal + suffix, spec.setting + suffix)
        return rules


def _measure_report(
    report: str | None, ids: list[str | None] | None, scores: list[float | None], only_cited: bool
) -> Row:
    """With `only_cited` sources, invented citations and diversity cannot be measured and are null."""
    if ids is None:
        return {}
    parsed = parse_report(report or "", ids)
    cited_scores = [score for number in sorted(parsed.cited) if (score := scores[number - 1]) is not None]
    return {
        "text": parsed.text,
        "statements": len(parsed.statements),
        "citation_density": parsed.density,
        "invented_citations": None if only_cited else parsed.invented,
        "citation_relevance": sum(cited_scores) / len(cited_scores) if cited_scores else None,
        "citation_diversity": len(parsed.cited) / len(ids) if ids and not only_cited else None,
    }


def _stack_signals(rows: pl.DataFrame, signals: list[str]) -> pl.DataFrame:
    """Both sides' reports share a `group`, so that one threshold applies."""
    values = rows.select("order", pl.col(signals).cast(pl.Float64)).unpivot(index="order", variable_name="signal")
    return values.drop_nulls().with_columns(group=pl.col("signal").str.strip_prefix("rival_"))


def _compute_percentiles(
    ranks: pl.DataFrame, filters: list[Filter], sides: list[str], totals: dict[str, int]
) -> pl.DataFrame:
    """Ties get the rank that keeps them."""
    columns = {}
    for spec, side in product(filters, sides):
        rank = pl.col("lower_count") + (pl.col("equal_count") - 1 if spec.drops == "below" else 0)
        max_rank = totals.get(spec.signal, 0) - 1
        # Polars would round a division by a constant differently in a partition of one row.
        percentile = rank.cast(pl.Float64) * 100 * (1 / max_rank if max_rank else None)
        columns[f"{side}{spec.signal}_percentile"] = pl.when(signal=side + spec.signal).then(percentile)
    return ranks.select("order", **columns).group_by("order").max()
