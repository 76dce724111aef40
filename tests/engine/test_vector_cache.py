"""Steps with `embeds` share one stored vector for each row."""

import polars as pl
import pytest

import curation
from curation.errors import UsageError
from curation.models import encoders
from curation.similarity.vectors import quantize_vectors, unpack_vectors
from tests.helpers import jobs
from tests.helpers.encoders import write_static_encoder
from tests.helpers.scripted_server import ScriptedServer

QUERIES = [f"how does protein p{index} bind to receptor r{index % 7}" for index in range(600)]
STEPS = """
import polars as pl
from curation import Settings, Step

class First(Step[Settings]):
    embeds = "query"
    compares = pl.Schema({"first": pl.String})

    def compare(self, rows):
        [name] = self.compares
        return rows.map(lambda part: part.select("order", pl.col("vector").bin.encode("hex").alias(name)))

class Second(First):
    compares = pl.Schema({"second": pl.String})
"""


@pytest.fixture
def arguments(tmp_path):
    (tmp_path / "steps.py").write_text(STEPS)
    settings = {
        "encoder": write_static_encoder(tmp_path / "encoder", QUERIES),
        "datasets.queries.steps": ["first"],
        "first.uses": f"{tmp_path}/steps.py:First",
    }
    rows = [{"query": query, "user": f"user{index}"} for index, query in enumerate(QUERIES)]
    log = jobs.write_rows(tmp_path / "log.jsonl", rows)
    return {"recipe": "queries", "input": log, "out": tmp_path / "store", "ray": "off", "set": settings}


@pytest.fixture
def encoded_texts(monkeypatch):
    texts, encode = [], encoders.StaticEncoder.encode
    monkeypatch.setattr(encoders.StaticEncoder, "encode", lambda self, new: texts.extend(new) or encode(self, new))
    return texts


def read_vector_files(store):
    return pl.read_parquet(store / "signals/vector-*/*.parquet")


def test_a_row_is_embedded_once_across_a_model_step_and_runs(arguments, encoded_texts, tmp_path):
    arguments["set"] |= {
        "datasets.queries.steps": ["first", "screen", "second"],
        "second.uses": f"{tmp_path}/steps.py:Second",
    }
    with ScriptedServer(jobs.answer_request) as server:
        model = [f"screen=openai:screen@{server.url}"]
        versions = {curation.run(**arguments, model=model)["version"] for _ in range(2)}
    assert encoded_texts == QUERIES
    [version] = versions
    rows = pl.read_parquet(arguments["out"] / "versions" / version / "**/queries/*.parquet")
    ledger = pl.read_parquet(arguments["out"] / "runs/*/ledger/*.parquet").unique("row_id")
    rows = rows.join(ledger, left_on="id", right_on="row_id")
    assert rows.height == len(QUERIES) and "vector" not in rows.columns
    expected = quantize_vectors(encoders.load_encoder(arguments["set"]["encoder"]).encode(rows["query"].to_list()))
    assert (unpack_vectors(rows["first"].str.decode("hex")) == expected).all()
    assert rows["second"].equals(rows["first"])


def test_forget_erases_the_vector(arguments):
    curation.run(**arguments)
    before = read_vector_files(arguments["out"])
    curation.forget(user=["user5"], out=arguments["out"])
    assert read_vector_files(arguments["out"]).equals(pl.concat([before[:5], before[6:]]))


def test_other_weights_are_measured_again(arguments, encoded_texts):
    curation.run(**arguments)
    write_static_encoder(arguments["set"]["encoder"], QUERIES, width=32)
    curation.run(**arguments)
    assert encoded_texts == QUERIES * 2


def test_a_failing_encoder_stops_the_run(arguments, monkeypatch):
    encode = encoders.StaticEncoder.encode
    monkeypatch.setattr(
        encoders.StaticEncoder, "encode", lambda self, texts: 1 / (QUERIES[3] not in texts) and encode(self, texts)
    )
    with pytest.raises(UsageError, match="failed on 1 rows"):
        curation.run(**arguments)


def test_a_missing_encoder_is_named(arguments, tmp_path):
    arguments["set"]["encoder"] = str(tmp_path / "missing")
    with pytest.raises(UsageError, match=r"Cannot get config\.json of the encoder .*missing"):
        curation.run(**arguments)
