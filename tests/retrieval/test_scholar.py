"""Against a mock on loopback. The real service has never been called."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import polars as pl
import pytest

from curation.engine.step import Context
from curation.errors import RowError, Stopped, UsageError
from curation.retrieval.semantic_scholar import ScholarSettings
from curation.steps.reports.ai2_layout import Ai2Layout, Ai2LayoutSettings
from curation.steps.reports.retrieve import REWRITTEN
from tests.helpers.retrieval import PASSAGES, create_retriever, get_drop_reasons, search_queries

CORALS = "Why do corals bleach & die in warm water?"
DATA = [
    {
        "score": 0.5,
        "snippet": {"text": passage["text"]},
        "paper": {"corpusId": passage["paper_id"], "title": passage["title"]},
    }
    for passage in reversed(PASSAGES)
]
ABSTRACTS = [
    {"corpusId": 7, "title": "Bleaching", "abstract": "Corals bleach and expel zooxanthellae in warm water."},
    {"corpusId": 8, "title": "Corals bleach", "abstract": None},
]
PAPERS = {"CorpusId:7": {"authors": [{"name": "Ann Doe"}, {"name": "Bo Li"}], "year": 2021, "citationCount": 3}}


@pytest.fixture
def service():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((time.time(), urlsplit(self.path), self.headers.get("x-api-key")))
            status, headers = server.script.pop(0) if server.script else (200, {})
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps({"data": ABSTRACTS if "/paper/" in self.path else server.data}).encode())

        def do_POST(self):
            server.requests.append((time.time(), urlsplit(self.path), self.headers.get("x-api-key")))
            ids = json.loads(self.rfile.read(int(self.headers["content-length"])))["ids"]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps([PAPERS.get(paper_id) for paper_id in ids]).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.script, server.data = [], [], DATA
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def create_step(service, directory, columns=None, **scholar):
    url = f"http://127.0.0.1:{service.server_port}/graph/v1"
    return create_retriever(
        directory, None, columns, source="semantic_scholar", scholar={"url": url, "requests_per_second": 200} | scholar
    )


def test_snippets_become_scored_sources(service, tmp_path):
    step = create_step(service, tmp_path)
    rows = search_queries(step, CORALS, "Who won the cup?", "")
    assert [source["id"] for source in rows["sources"][0]] == ["CorpusId:reef"]
    assert get_drop_reasons(step, rows) == [None, "no_evidence", "no_evidence"]
    (_, url, _), _ = service.requests
    assert (url.path, parse_qs(url.query)) == ("/graph/v1/snippet/search", {"query": [CORALS], "limit": ["50"]})


def test_a_rewritten_query_sends_its_phrase_keywords_and_filters(service, tmp_path):
    filters = {"min_year": 2020, "max_year": None, "venues": ["Nature", "Cell"], "fields": ["Biology"]}
    row = {"search_phrase": "why corals bleach", "search_keywords": "warm-water corals", "search_filters": filters}
    step = create_step(service, tmp_path, REWRITTEN)
    rows = step.measure(pl.DataFrame([row | {"query": CORALS}], step.reads))
    assert {source["id"] for source in rows["sources"][0]} == {"CorpusId:reef", "CorpusId:7"}
    expected = {"year": ["2020-"], "venue": ["Nature,Cell"], "fieldsOfStudy": ["Biology"]}
    assert {url.path: parse_qs(url.query) for _, url, _ in service.requests} == {
        "/graph/v1/snippet/search": expected | {"query": ["why corals bleach"], "limit": ["50"]},
        "/graph/v1/paper/search": expected
        | {"query": ["warm water corals"], "limit": ["20"], "fields": ["corpusId,title,abstract"]},
    }


def test_citation_key_metadata_is_fetched_in_batches_of_500(service, tmp_path, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", "key")
    step = Ai2Layout(Ai2LayoutSettings(), Context(earlier_steps=[create_step(service, tmp_path, key_env="MOCK_KEY")]))
    step.setup()
    rows = pl.DataFrame([{"sources": [{"id": f"CorpusId:{number}"}]} for number in range(7, 508)], step.reads)
    keys = step.measure(rows)["citation_keys"].head(2).to_list()
    assert keys == [["[7 | Doe et al. | 2021 | Citations: 3]"], ["[8 | NULL | 0 | Citations: 0]"]]
    assert [(url.path, key) for _, url, key in service.requests] == [("/graph/v1/paper/batch", "key")] * 2


def test_an_empty_reply_is_no_evidence(service, tmp_path):
    service.data = []
    step = create_step(service, tmp_path)
    assert get_drop_reasons(step, search_queries(step, CORALS)) == ["no_evidence"]


def test_the_default_key_is_sent_only_to_the_default_host(service, tmp_path, monkeypatch):
    monkeypatch.setenv("S2_API_KEY", "usual")
    monkeypatch.setenv("PROXY_KEY", "named")
    assert ScholarSettings().build_headers() == {"x-api-key": "usual"}
    search_queries(create_step(service, tmp_path), CORALS)
    search_queries(create_step(service, tmp_path, key_env="PROXY_KEY"), CORALS)
    assert [key for _, _, key in service.requests] == [None, "named"]
    with pytest.raises(UsageError, match="Set UNSET_KEY"):
        create_step(service, tmp_path, key_env="UNSET_KEY")


def test_workers_share_one_rate_limit(service, tmp_path):
    steps = [create_step(service, tmp_path, requests_per_second=10) for _ in range(4)]
    start = time.time()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda step: search_queries(step, "corals", "bees"), steps))
    timestamps = sorted(timestamp for timestamp, _, _ in service.requests)
    assert len(timestamps) == 8 and all(timestamp >= start + slot / 10 for slot, timestamp in enumerate(timestamps))


def test_retry_after_is_respected(service, tmp_path):
    service.script = [(503, {}), (429, {"Retry-After": "1"})]
    assert search_queries(create_step(service, tmp_path), CORALS)["retrieved_papers"][0] == 1
    assert service.requests[2][0] - service.requests[1][0] >= 1


@pytest.mark.parametrize(
    ("status", "error"), [(400, RowError), (403, UsageError), (302, UsageError), (404, UsageError), (429, Stopped)]
)
def test_each_status_raises_its_error_without_the_query(service, tmp_path, status, error):
    service.script = [(status, {"Location": "/elsewhere"})]
    with pytest.raises(error) as raised:
        search_queries(create_step(service, tmp_path, patience=0), CORALS)
    assert "corals" not in str(raised.value) and len(service.requests) == 1
