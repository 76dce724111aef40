"""Semantic Scholar's snippet search, keyword search and paper metadata."""

import math
import os
import time
from collections.abc import Sequence
from functools import lru_cache
from itertools import batched
from typing import Any
from urllib.parse import urlencode, urlsplit

import polars as pl
import urllib3
from pydantic import Field

from curation.errors import RowError, Stopped, UsageError
from curation.readers.corpus import PASSAGES
from curation.readers.paper_metadata import format_authors
from curation.retrieval import HITS
from curation.retrieval.filters import SearchFilters
from curation.retrieval.index import MAX_QUERY_LENGTH, Index
from curation.retrieval.index_building import build_index
from curation.settings import Local, Settings
from curation.store.paths import StoragePath

_DEFAULT_URL = "https://api.semanticscholar.org/graph/v1"
_ABSTRACT_COUNT = 20
_MAX_BATCH_IDS = 500


class ScholarSettings(Settings):
    url: Local[str] = Field(default=_DEFAULT_URL, pattern="^https?://")
    """The service, or a proxy for it."""
    key_env: Local[str | None] = None
    """The environment variable that holds the key. The default, `S2_API_KEY`, is for the service's own host only."""
    requests_per_second: Local[float] = Field(default=1, gt=0, le=1_000)
    """The key's rate limit, for all workers together."""
    patience: Local[float] = Field(default=600, ge=0)
    """The seconds for which a failing request is tried again before the run stops."""

    @property
    def key_variable(self) -> str:
        """Empty for a proxy without `key_env`."""
        return self.key_env or ("S2_API_KEY" if urlsplit(self.url)[:2] == urlsplit(_DEFAULT_URL)[:2] else "")

    def build_headers(self) -> dict[str, str]:
        variable = self.key_variable
        key = os.environ.get(variable, "").strip()
        if (self.key_env and not key) or not (key.isascii() and key.isprintable()):
            raise UsageError(f"Set {variable} to your Semantic Scholar key.")
        return {"x-api-key": key} if key else {}


class SharedRateLimiter:
    """A rate limit for all processes that share `directory`. A request claims a time slot by creating a file."""

    def __init__(self, directory: StoragePath, per_second: float) -> None:
        self.directory = directory
        self.per_second = per_second

    def wait(self) -> None:
        slot = self._get_next_slot()
        while not (claim := self.directory / str(slot)).create(b""):
            slot = max(slot + 1, self._get_next_slot())
        time.sleep(max(0, slot / self.per_second - time.time()))
        # Other workers may still attempt a recent slot, so only claims older than 60 s are deleted.
        for old_claim in self.directory.list_children():
            if int(old_claim.name) < int(claim.name) - 60 * self.per_second:
                old_claim.delete()

    def pause(self, seconds: float) -> None:
        """Sleep for `seconds`, and claim the slots of up to 60 s so that other workers pause too."""
        end = time.time() + seconds
        for slot in range(self._get_next_slot(), math.ceil((time.time() + min(seconds, 60)) * self.per_second)):
            (self.directory / str(slot)).create(b"")
        time.sleep(max(0, end - time.time()))

    def _get_next_slot(self) -> int:
        return math.ceil(time.time() * self.per_second)


class Scholar:
    def __init__(self, settings: ScholarSettings, directory: StoragePath) -> None:
        self.settings = settings
        rate = settings.requests_per_second
        self.rate_limiter = SharedRateLimiter(directory / f"{rate:g}", rate)
        # Without retries there are no redirects either, so the key cannot be sent to another host.
        self.http = urllib3.PoolManager(headers=settings.build_headers(), retries=False, timeout=60)
        # When one query fails, the caller retries the others, which must not repeat their requests.
        self._get_snippets = lru_cache(512)(self._fetch_snippets)

    def search(self, queries: pl.DataFrame, count: int) -> pl.DataFrame:
        """Return `HITS` for `queries`, which has `phrase`, `keywords`, `terms` and `filters`.

        The service always returns snippets, so they are rescored against `terms`, like a corpus's passages.
        """
        hits = [HITS.to_frame()]
        for row, query in enumerate(queries.iter_rows(named=True)):
            filters = SearchFilters.from_struct(query["filters"])
            snippets = self._get_snippets(query["phrase"], query["keywords"], filters, count).with_row_index("passage")
            scores = Index(build_index([snippets])).search(pl.Series([query["terms"]]), count + _ABSTRACT_COUNT)
            scored = snippets.join(scores.cast({"passage": pl.UInt32}), on="passage", how="left", maintain_order="left")
            scored = scored.with_columns(pl.col("score").fill_null(0), query=pl.lit(row, pl.UInt32))
            hits.append(scored.sort("score", descending=True, maintain_order=True).select(*HITS))
        return pl.concat(hits)

    def fetch_metadata(self, paper_ids: Sequence[str]) -> dict[str, dict[str, Any]]:
        """Return the `authors`, `year` and `citation_count` of each of `paper_ids` that the service knows."""
        return {
            paper_id: {
                "authors": format_authors(paper.get("authors") or []),
                "year": paper.get("year"),
                "citation_count": paper.get("citationCount"),
            }
            for ids in batched(paper_ids, _MAX_BATCH_IDS, strict=False)
            for paper_id, paper in zip(
                ids,
                self._send_request("paper/batch", {"fields": "authors,year,citationCount"}, {"ids": ids}),
                strict=True,
            )
            if paper
        }

    def _fetch_snippets(self, phrase: str, keywords: str | None, filters: SearchFilters, count: int) -> pl.DataFrame:
        """Return the snippets that match `phrase`, then the abstracts that match `keywords`."""
        parameters = _format_filters(filters) | {"query": phrase[:MAX_QUERY_LENGTH], "limit": count}
        rows = [
            (f"CorpusId:{hit['paper']['corpusId']}", hit["paper"].get("title"), text)
            for hit in self._send_request("snippet/search", parameters).get("data") or []
            if (text := hit["snippet"].get("text"))
        ]
        if keywords:  # The keyword search finds nothing for a hyphenated term.
            parameters |= {"query": keywords[:MAX_QUERY_LENGTH].replace("-", " "), "limit": _ABSTRACT_COUNT}
            papers = self._send_request("paper/search", parameters | {"fields": "corpusId,title,abstract"})
            rows += [
                (f"CorpusId:{paper['corpusId']}", paper.get("title"), text)
                for paper in papers.get("data") or []
                if (text := paper.get("abstract"))
            ]
        return pl.DataFrame(rows, PASSAGES, orient="row")

    def _send_request(self, path: str, parameters: dict[str, Any], body: Any = None) -> Any:
        url = f"{self.settings.url.rstrip('/')}/{path}?{urlencode(parameters)}"
        deadline, delay = time.monotonic() + self.settings.patience, 1 / self.settings.requests_per_second
        while True:
            self.rate_limiter.wait()
            try:
                response = self.http.request("POST" if body else "GET", url, json=body, redirect=False)
                if response.status == 200:
                    return response.json()
                _raise_unless_retryable(response.status)
                failure, retry_after = f"answers {response.status}", urllib3.Retry().get_retry_after(response)
            except (urllib3.exceptions.HTTPError, ValueError) as error:  # whose message would quote the query
                failure, retry_after = f"fails with {type(error).__name__}", None
            if time.monotonic() + (retry_after or delay) > deadline:
                raise Stopped(f"Semantic Scholar {failure}. Run again later to resume.")
            self.rate_limiter.pause(retry_after or delay)
            delay = min(2 * delay, 30)


def _format_filters(filters: SearchFilters) -> dict[str, Any]:
    years = f"{filters.min_year or ''}-{filters.max_year or ''}" if filters.min_year or filters.max_year else ""
    parameters = {"year": years, "venue": ",".join(filters.venues), "fieldsOfStudy": ",".join(filters.fields)}
    return {name: value for name, value in parameters.items() if value}


def _raise_unless_retryable(status: int) -> None:
    if status in (400, 413, 414, 422):
        raise RowError("search_refused")
    if status in (401, 403):
        raise UsageError("Semantic Scholar refuses the key. Check S2_API_KEY, or retrieve.scholar.key_env.")
    if status < 500 and status not in (408, 429):
        raise UsageError(f"Semantic Scholar answers {status}. Check retrieve.scholar.url.")
