"""The `dedup` step: drops exact and near duplicates of earlier queries."""

from collections import defaultdict
from functools import partial

import polars as pl
from pydantic import Field

from curation.engine.group_cache import map_groups
from curation.engine.shuffle import PartitionedFrame
from curation.engine.step import Context, Rules, Step
from curation.settings import Settings, Threshold
from curation.similarity.contrasts import extract_contrasts, have_conflict
from curation.similarity.resolution import MATCHES, compute_sort_key, get_query_time_schema, resolve_matches
from curation.similarity.spelling import is_spelling_variant
from curation.similarity.stopwords import remove_stopwords

_KNOWN_BANDS = {0.3: (32, 2)}  # `choose_bands` for the default threshold; avoids importing datasketch (1 s)
_MAX_VARIANTS = 16
"""The maximum number of conflicting variants of a query that a row is compared with, to keep the work linear."""
_NO_MATCHES = pl.DataFrame(schema={"position": pl.UInt32, "kept": pl.UInt32, "similarity": pl.Float64})


class DedupSettings(Settings):
    near: Threshold[bool] = True
    """Drop near duplicates as well as exact ones."""
    min_similarity: Threshold[float] = Field(default=0.3, ge=0.1, le=0.95)
    """The minimum Jaccard similarity of character trigrams at which two queries' words are compared."""


class Dedup(Step[DedupSettings]):
    """Keeps the earliest of the queries with the same words in the same order, ignoring stopwords and one typo."""

    version = 2
    writes = pl.Schema({"outline": pl.UInt64})
    bulky = ("outline",)
    compares = pl.Schema(MATCHES | {"exact_copy": pl.Boolean})

    def __init__(self, settings: DedupSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        self.reads = get_query_time_schema(self.context.columns)

    def measure(self, frame: pl.DataFrame) -> pl.DataFrame:
        from curation.similarity.normalization import compute_outlines

        return compute_outlines(frame["query"]).to_frame()

    def compare(self, rows: PartitionedFrame) -> PartitionedFrame:
        queries = rows.map(lambda part: part.drop("parent_id").drop_nulls("query"))
        return map_groups(queries, "outline", partial(_find_duplicates, settings=self.settings))

    def drop_rules(self) -> Rules:
        return {"exact_duplicate": pl.col("exact_copy"), "near_duplicate": pl.col("duplicate_of").is_not_null()}


def _find_duplicates(rows: pl.DataFrame, settings: DedupSettings) -> pl.DataFrame:
    """Return the duplicates in `rows`. Only rows with the same `outline` match."""
    rows = rows.sort(compute_sort_key(rows.schema)).with_row_index("position")
    rows = rows.with_columns(first=_get_first_position("query"))
    texts = rows.filter(pl.col("position") == pl.col("first")).filter(pl.col("outline").is_duplicated())
    matches = _match_near_duplicates(texts, settings.min_similarity) if settings.near and texts.height else _NO_MATCHES
    kept = pl.coalesce("kept", "first")
    rows = rows.join(matches, left_on="first", right_on="position", how="left", maintain_order="left")
    original = pl.when(kept != pl.col("position")).then(pl.col("row_id").gather(kept))
    similarity, is_exact = pl.col("similarity").fill_null(1.0), kept == pl.col("first")
    rows = rows.select("order", duplicate_of=original, similarity=similarity, exact_copy=is_exact)
    return rows.drop_nulls("duplicate_of")


def _match_near_duplicates(texts: pl.DataFrame, threshold: float) -> pl.DataFrame:
    """Map the `position` of each distinct text, sorted earliest first, to the `kept` position and `similarity`."""
    from curation.similarity.lsh import find_candidates
    from curation.similarity.minhash import choose_bands
    from curation.similarity.normalization import normalize_words

    texts = texts.with_columns(normalize_words(texts["query"])).filter(pl.col("words") != "")
    # Group case-insensitively; min() selects the capitalized spelling.
    text_groups = (
        texts.group_by("outline", pl.col("words").str.to_lowercase().alias("lower"), maintain_order=True)
        .agg(pl.col("words").min(), pl.col("position").first(), members="position")
        .with_columns(normalized=remove_stopwords(pl.when(pl.col("outline").is_duplicated()).then("words")))
        .with_columns(first=_get_first_position("outline", "normalized"))
    )
    distinct = text_groups.filter(pl.col("position") == pl.col("first")).filter(pl.col("outline").is_duplicated())
    banding = _KNOWN_BANDS.get(threshold) or choose_bands(threshold)
    strings = distinct["normalized"].to_list()
    pairs = find_candidates(distinct["normalized"], distinct["outline"], threshold, banding)
    pairs = resolve_matches(
        pairs, lambda later, earlier: is_spelling_variant(strings[later].split(), strings[earlier].split())
    )
    positions = distinct["position"]
    matches = pairs.select("similarity", first=positions[pairs["later"]], kept=positions[pairs["earlier"]])
    groups = text_groups.join(matches, on="first", how="left")
    groups = groups.select("similarity", "words", position="members", kept=pl.coalesce("kept", "first"))
    groups = groups.explode("position").filter(pl.col("kept").is_duplicated())
    return _split_conflicting_groups(groups.join(texts.select("position", "query"), on="position"))


def _split_conflicting_groups(groups: pl.DataFrame) -> pl.DataFrame:
    """Reassign `kept` so that no rows with the same `kept` conflict in symbol case, tense or modality."""
    groups = groups.with_columns(conflict_features=extract_contrasts(pl.col("query")))
    groups = groups.with_columns(pl.col("conflict_features").struct.field("symbols", "auxiliaries").list.join(" "))
    features = pl.col("symbols", "auxiliaries").replace("", None)
    groups = groups.with_columns(may_conflict=pl.any_horizontal(features.drop_nulls().n_unique().over("kept") > 1))
    candidates = groups.filter("may_conflict").sort("position")
    candidates = candidates.with_columns(tokens=remove_stopwords(pl.col("words")).str.split(" "))

    variants_by_group: dict[int, list[tuple[int, list[str], list[dict]]]] = defaultdict(list)
    kept_positions = []
    rows = candidates.select("kept", "position", "tokens", "conflict_features").iter_rows()
    for group, position, tokens, conflict_features in rows:
        for kept, kept_tokens, members in variants_by_group[group][:_MAX_VARIANTS]:
            if not any(have_conflict(conflict_features, member) for member in members) and is_spelling_variant(
                tokens, kept_tokens
            ):
                if len(members) < _MAX_VARIANTS and conflict_features not in members:
                    members.append(conflict_features)
                kept_positions.append(kept)
                break
        else:
            variants_by_group[group].append((position, tokens, [conflict_features]))
            kept_positions.append(position)
    reassigned = candidates.with_columns(kept=pl.Series(kept_positions, dtype=pl.UInt32))
    return pl.concat(part.select(*_NO_MATCHES.schema) for part in (groups.remove("may_conflict"), reassigned))


def _get_first_position(*columns: str) -> pl.Expr:
    return pl.col("position").first().over(columns)
