"""The `retrieve` step: finds the sources of each query and drops queries without any."""

from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import Field

from curation.engine.executors.executor import Executor, Resources
from curation.engine.hashing import compute_digest
from curation.engine.ledger import conform_to_schema
from curation.engine.step import Context, Rules, Step
from curation.errors import UsageError
from curation.models import encoders
from curation.models.cache.weights_digest import identify_checkpoint
from curation.readers.corpus import Corpus, CorpusSettings
from curation.readers.types import SOURCES
from curation.retrieval import HITS, arrays
from curation.retrieval import corpus_indexing as indexing
from curation.retrieval.dense import Vectors
from curation.retrieval.filters import SEARCH_FILTERS, PassageGroups, SearchFilters
from curation.retrieval.grouping import flag_repeats, group_by_paper
from curation.retrieval.index import Index
from curation.retrieval.rerank import Reranker
from curation.retrieval.semantic_scholar import Scholar, ScholarSettings
from curation.settings import Threshold
from curation.store.paths import StoragePath

_QUERIES_PER_SLICE = 512
_SIGNALS = {"retrieval_score": pl.Float64(), "retrieved_papers": pl.UInt32(), "retrieved_passages": pl.UInt32()}
REWRITTEN = pl.Schema({"search_phrase": pl.String(), "search_keywords": pl.String(), "search_filters": SEARCH_FILTERS})
"""The columns that `rewrite` adds. Where they are absent or null, the query itself is searched."""


class RetrieveSettings(CorpusSettings):
    source: Literal["corpus", "semantic_scholar"] = "corpus"
    """Where to search. `semantic_scholar` sends the queries to that service."""
    passages: int = Field(default=20, ge=1, le=1_000)
    """The maximum number of passages per query."""
    min_score: Threshold[float] = Field(default=0.33, ge=0, le=1)
    """Drop a query as `no_evidence` if its best passage scores below this value."""
    min_share_of_best: float = Field(default=0.6, ge=0, le=1)
    """Omit a passage that scores below this fraction of the query's best score."""
    dense: bool | str | None = None
    """Fuse BM25's matches with those of a sentence encoder: the recipe's `encoder` if true, or else the one named."""
    dense_weight: float = Field(default=0.6, gt=0, le=1)
    """The weight of the `dense` score in the fused score."""
    rerank: str | None = None
    """A cross-encoder that rescores the candidates, such as `cross-encoder/ms-marco-MiniLM-L6-v2`."""
    candidates: int = Field(default=50, ge=1, le=1_000)
    """The number of passages to fetch before the best `passages` are kept. At least `passages` are fetched."""
    scholar: ScholarSettings = ScholarSettings()
    """Connection settings for Semantic Scholar."""


class Retrieve(Step[RetrieveSettings]):
    """A row that already has `sources` keeps them unchanged and gets no `retrieval_score`."""

    version = 3
    reads = pl.Schema({"query": pl.String})
    bulky = ("sources", "found_sources")

    def __init__(self, settings: RetrieveSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        self.online = settings.source == "semantic_scholar"
        self.corpus = Corpus(self.context.corpus, settings) if self.context.corpus and not self.online else None
        column = "sources"
        if "sources" in self.context.columns:  # Input text must not be stored with the signals.
            column, self.derives = "found_sources", pl.Schema({"sources": SOURCES})
            self.reads = pl.Schema({"query": pl.String(), "sources": SOURCES})
        self.is_rewritten = REWRITTEN.keys() <= self.context.columns.keys()
        if self.is_rewritten:
            self.reads = pl.Schema({**self.reads, **REWRITTEN})
        self.writes = pl.Schema({column: SOURCES, **_SIGNALS})
        self._encoder = self.context.encoder if settings.dense is True else settings.dense or None
        if settings.rerank or (self._encoder and not encoders.is_static_encoder(self._encoder)):
            self.resources = Resources(gpus=1, gpus_optional=True)
        self._encoder_digest = self._encoder and compute_digest([self._encoder, identify_checkpoint(self._encoder)])

    @classmethod
    def list_key_variables(cls, settings: RetrieveSettings) -> list[str]:
        return [settings.scholar.key_variable] if settings.source == "semantic_scholar" else []

    def check(self) -> None:
        if self.online:
            self.settings.scholar.build_headers()
        elif self.corpus:
            self.corpus.check()
        elif "sources" not in self.reads:
            raise UsageError(
                "There is no corpus to search. Give --corpus PATH, or --set retrieve.source=semantic_scholar."
            )
        if self.settings.dense and not self.corpus:
            raise UsageError("retrieve.dense needs a corpus to embed. Give --corpus PATH, or use retrieve.rerank.")
        if self._encoder:
            encoders.check_sentence_encoder(self._encoder)
        if self.settings.rerank:
            encoders.check_encoder(self.settings.rerank)

    def get_fingerprint_data(self) -> Any:
        checkpoints = [self._encoder_digest, self.settings.rerank and identify_checkpoint(self.settings.rerank)]
        return [self._corpus_digest, *checkpoints] if any(checkpoints) else self._corpus_digest

    @property
    def _corpus_digest(self) -> str | None:
        return self.corpus.digest if self.corpus else None

    def _get_index_path(self, name: str) -> StoragePath:
        """Return the path of an index file. Its name includes a digest of its inputs, so its content never changes."""
        assert self.context.indexes
        return self.context.indexes / f"{compute_digest([self.version, self._corpus_digest])}-{name}"

    @property
    def _vectors_file(self) -> StoragePath:
        return self._get_index_path(f"{self._encoder_digest}.arrow")

    def list_indexes(self) -> list[StoragePath]:
        return [self._get_index_path("")]

    def build_indexes(self, executor: Executor, scratch: StoragePath) -> None:
        """Build each index that is missing or damaged."""
        if not self.corpus:
            return

        def is_missing(file: StoragePath) -> bool:
            return executor.run([partial(arrays.is_intact, file)]) == [False]

        if is_missing(index_file := self._get_index_path("bm25.arrow")):
            indexing.build_index_file(index_file, self.corpus, executor, scratch)
        executor.run([partial(indexing.write_skipped_files, self._get_index_path("skipped.txt"), index_file)])
        if self.is_rewritten and is_missing(groups_file := self._get_index_path("groups.arrow")):
            executor.run([partial(indexing.build_groups_file, groups_file, index_file, self.corpus)])
        if self._encoder and is_missing(self._vectors_file):
            executor.set_resources(self.resources)
            indexing.build_vectors_file(self._vectors_file, index_file, self._encoder, executor, scratch)

    def create_scholar(self) -> Scholar:
        """Return a client that shares the store's rate limit."""
        return Scholar(self.settings.scholar, self._get_index_path("turns"))

    def setup(self) -> None:
        if self.online:
            self.scholar = self.create_scholar()
        if self.corpus:
            self.index = Index(arrays.load_arrays(self._get_index_path("bm25.arrow")))
        if self.corpus and self.is_rewritten:
            self.groups = PassageGroups(arrays.load_arrays(self._get_index_path("groups.arrow")))
        if self._encoder:
            self.vectors = Vectors(arrays.load_arrays(self._vectors_file), encoders.load_encoder(self._encoder))
        if self.settings.rerank:
            self.reranker = Reranker(self.settings.rerank)

    def measure(self, frame: pl.DataFrame) -> pl.DataFrame:
        return pl.concat(
            list(map(self._measure_slice, frame.iter_slices(_QUERIES_PER_SLICE))) or [self.writes.to_frame()]
        )

    def _measure_slice(self, frame: pl.DataFrame) -> pl.DataFrame:
        frame = conform_to_schema(frame, {"query": pl.String(), "sources": SOURCES, **REWRITTEN})
        has_sources, phrase = pl.col("sources").list.len().fill_null(0) > 0, pl.coalesce("search_phrase", "query")
        queries = frame.select(  # BM25 matches the words of the phrase and the keywords. Models receive the phrase.
            phrase=phrase,
            keywords="search_keywords",
            terms=pl.concat_str(phrase, "search_keywords", separator=" ", ignore_nulls=True),
            filters="search_filters",
            has_sources=has_sources,
            is_searched=~has_sources & pl.col("query").str.contains(r"\w"),
        )
        hits = self._find_candidates(queries, queries["is_searched"].arg_true().to_numpy())
        retrieved = group_by_paper(hits, frame.height, self.settings.passages, self.settings.min_share_of_best)
        signals = pl.DataFrame(dict(zip(self.writes, retrieved, strict=True)))
        if not queries["has_sources"].any():
            return signals
        sources = pl.lit(frame["sources"]).list
        passage_counts = sources.eval(pl.element().struct["passages"].list.len()).list.sum()
        return signals.select(
            pl.when(queries["has_sources"]).then(value).otherwise(name).alias(name)
            for name, value in zip(self.writes, [None, None, sources.len(), passage_counts], strict=True)
        )

    def _find_candidates(self, queries: pl.DataFrame, rows: np.ndarray) -> pl.DataFrame:
        """With BM25 alone, a candidate beyond the first `passages` is needed only to replace a repeated text."""
        count = max(self.settings.candidates, self.settings.passages)
        if self.online or self.settings.dense or self.settings.rerank or count == self.settings.passages:
            return self._search(queries, rows, count)
        hits = self._search(queries, rows, self.settings.passages)
        if not hits["is_repeat"].any():
            return hits
        rows = np.unique(hits["query"].filter(hits["is_repeat"]))
        hits = pl.concat([hits.filter(~np.isin(hits["query"], rows)), self._search(queries, rows, count)])
        return hits.sort("query", maintain_order=True)

    def _search(self, queries: pl.DataFrame, rows: np.ndarray, count: int) -> pl.DataFrame:
        """Return `flag_repeats` of the hits of the `queries` at the indices `rows`."""
        if not (len(rows) and (self.online or self.corpus)):
            return flag_repeats(HITS.to_frame())
        queries = queries[rows]
        if self.online:
            hits = self.scholar.search(queries, count)
        else:
            filters = list(map(SearchFilters.from_struct, queries["filters"])) if queries["filters"].count() else []
            mask = self.groups.build_mask(filters) if any(map(any, filters)) else None
            matches = self.index.search(queries["terms"], count, mask)
            if self.settings.dense:
                matches = self.vectors.fuse(queries["phrase"], matches, count, self.settings.dense_weight, mask)
            hits = self.index.to_hits(matches)
        hits = self.reranker.rerank(queries["phrase"], hits) if self.settings.rerank else hits
        return flag_repeats(hits.replace_column(0, pl.Series("query", rows[hits["query"].to_numpy()])))

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.select(sources=pl.coalesce("found_sources", "sources"))

    def drop_rules(self) -> Rules:
        no_evidence = self.below("retrieval_score", "min_score")
        return {"no_evidence": no_evidence, "no_sources": pl.col("retrieved_papers") == 0}

    def summarize(self, ledger: pl.LazyFrame) -> dict[str, Any]:
        skipped = self.list_skipped_files()
        file = self._get_index_path("skipped.txt")
        more = [f"{len(skipped) - 5} more are listed in {file}."] if len(skipped) > 5 else []
        return {"skipped_files": len(skipped), "notes": [*skipped[:5], *more]}

    def list_skipped_files(self) -> list[str]:
        """Return the corpus files that could not be read, each with the cause."""
        file = self._get_index_path("skipped.txt")
        return file.read().decode().splitlines() if file.get_size() else []
