"""The `paraphrase` step: drops queries whose embedding is close to that of an earlier query."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from pydantic import Field

from curation.engine.hashing import hash_columns
from curation.engine.shuffle import PartitionedFrame
from curation.engine.step import Context, Rules, Step
from curation.settings import Settings, Threshold
from curation.similarity import neighbours
from curation.similarity.contrasts import extract_contrasts, have_conflict
from curation.similarity.resolution import MATCHES, compute_sort_key, get_query_time_schema
from curation.similarity.stopwords import remove_stopwords
from curation.similarity.vectors import unpack_vectors
from curation.steps.queries.pair_resolution import resolve_partitioned_matches

if TYPE_CHECKING:
    from curation.similarity.cell_search import Features

# Tokens that must match exactly, as they barely affect an embedding: numbers, symbols, single letters, negations.
_EXACT_TOKEN = r"^(?:\d+|[^i]|ii+|iv|not|no|non|never|without)$"
_NO_PAIRS = pl.DataFrame(schema={"later": pl.Int64, "earlier": pl.Int64, "similarity": pl.Float64})


class ParaphraseSettings(Settings):
    encoder: str | None = None
    """A sentence encoder for this step only, in place of the recipe's `encoder`."""
    max_similarity: Threshold[float] = Field(default=0.95, ge=0.5, lt=1)
    """Drop a query whose cosine similarity to an earlier kept query is above this value."""


class Paraphrase(Step[ParaphraseSettings]):
    """Shuffles rows into overlapping cells of similar vectors, and compares the rows of each cell."""

    version = 4
    embeds = "query"
    compares = pl.Schema(MATCHES | {"paraphrase_similarity": pl.Float64})

    def __init__(self, settings: ParaphraseSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        self.context = replace(self.context, encoder=settings.encoder or self.context.encoder)
        self.reads = get_query_time_schema(self.context.columns)

    def compare(self, rows: PartitionedFrame) -> PartitionedFrame:
        threshold, row_count = self.settings.max_similarity, rows.row_count or 0
        sample = rows.map(partial(_sample_rows, stride=neighbours.get_sample_stride(row_count)))
        [centroids] = sample.gather().collect(partial(_fit_cells, row_count=row_count))
        cells = rows.map(partial(_copy_to_cells, centroids=centroids, threshold=threshold))
        pairs = cells.route(pl.col("cell"), 2 * rows.partitions).map(partial(_find_pairs, threshold=threshold))
        return resolve_partitioned_matches(pairs).map(
            lambda part: part.with_columns(paraphrase_similarity="similarity")
        )

    def drop_rules(self) -> Rules:
        return {"paraphrase": self.above("paraphrase_similarity", "max_similarity")}


def _sample_rows(rows: pl.DataFrame, stride: int) -> pl.DataFrame:
    return rows.select("vector", key=hash_columns("row_id")).filter(pl.col("key") % stride == 0)


def _fit_cells(sample: pl.DataFrame, row_count: int) -> np.ndarray:
    return neighbours.fit_cells(unpack_vectors(sample.sort("key")["vector"]), row_count)


def _copy_to_cells(rows: pl.DataFrame, centroids: np.ndarray, threshold: float) -> pl.DataFrame:
    indices, cells = neighbours.assign_cells(unpack_vectors(rows["vector"]), centroids, threshold)
    rows = rows.select("order", "row_id", "query", "vector", rank=compute_sort_key(rows.schema))
    return rows[indices].with_columns(cell=cells)


def _find_pairs(rows: pl.DataFrame, threshold: float) -> pl.DataFrame:
    """Return the verified pairs of one partition's cells."""
    rows = rows.sort("cell", "rank")
    pairs = _match_rows(rows, threshold) if rows.height else _NO_PAIRS
    later = rows.select("order", later="rank")[pairs["later"]]
    earlier = rows.select(earlier_order="order", earlier="rank", duplicate_of="row_id")[pairs["earlier"]]
    return later.hstack(earlier).with_columns(pairs["similarity"]).unique(["order", "earlier_order"])


def _match_rows(rows: pl.DataFrame, threshold: float) -> pl.DataFrame:
    """Search by vector alone first, so that only the rows with a match need their words analysed."""
    from curation.similarity.cell_search import CellSearch

    search = CellSearch(unpack_vectors(rows["vector"]), threshold)
    indices, cells = neighbours.divide_cells(search.vectors, rows["cell"].to_numpy(), threshold)
    members = pl.DataFrame({"row": indices, "cell": cells})
    matched = search.find_pairs(members).select(row=pl.col("later").append(pl.col("earlier")).unique())
    matched = matched.with_columns(rows["query"][matched["row"]])
    texts = _analyse_texts(matched["query"].unique())
    matched = matched.join(texts.with_row_index("text"), on="query").select("row", "text", "group")
    text_indices = np.zeros(rows.height, np.int64)
    text_indices[matched["row"].to_numpy()] = matched["text"].to_numpy()
    members = members.join(matched, on="row").select("row", cell=pl.struct("cell", "group").rank("dense"))
    pairs = search.find_pairs(members, _build_features(texts, text_indices))
    return _drop_conflicts(pairs, texts, text_indices)


def _analyse_texts(queries: pl.Series) -> pl.DataFrame:
    """Queries of one `group` have the same exact-match tokens. Those of one `variant` have no conflict."""
    from curation.similarity.normalization import normalize_words

    texts = queries.to_frame().with_columns(normalize_words(queries)).filter(pl.col("words") != "")
    texts = texts.select("query", words=remove_stopwords(pl.col("words")).str.split(" "))
    exact_tokens = pl.col("words").list.filter(pl.element().str.contains(_EXACT_TOKEN))
    texts = texts.with_columns(
        group=exact_tokens.list.sort().list.join(" "), contrasts=extract_contrasts(pl.col("query"))
    )
    features = pl.col("contrasts").struct.field("symbols", "auxiliaries").list.join(" ")
    return texts.with_columns(variant=pl.concat_str(features, separator=",").rank("dense").cast(pl.Int64))


def _build_features(texts: pl.DataFrame, text_indices: np.ndarray) -> Features:
    words = texts["words"].list.unique(maintain_order=True)
    word_ids = words.explode().rank("dense").cast(pl.Int64).to_numpy(writable=True)
    offsets = np.r_[0, words.list.len().to_numpy().cumsum(dtype=np.int64)]
    return text_indices, word_ids, offsets, texts["variant"].to_numpy(writable=True)


def _drop_conflicts(pairs: pl.DataFrame, texts: pl.DataFrame, text_indices: np.ndarray) -> pl.DataFrame:
    sides = (
        texts.select("variant", "contrasts")[text_indices[pairs[side].to_numpy()]] for side in ("later", "earlier")
    )
    later, earlier = sides
    suspects = (later["variant"] != earlier["variant"]).arg_true()
    conflicts = list(map(have_conflict, later["contrasts"][suspects], earlier["contrasts"][suspects], strict=True))
    return pairs.filter(
        ~pl.int_range(pl.len()).is_in(suspects.filter(pl.Series(conflicts, dtype=pl.Boolean)).implode())
    )
