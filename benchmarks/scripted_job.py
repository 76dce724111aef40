"""Scripted models and a corpus of lifelike size, for timing whole jobs. They show cost, not quality."""

import re
import zlib
from collections import deque
from pathlib import Path

import numpy as np
import polars as pl

from tests.helpers import paper_jobs
from tests.helpers.scripted_server import ScriptedServer, get_schema, get_text

ROLES = ("screen", "teacher", "rival", "judge-a", "judge-b", "vision")
EVERY_PASSAGE = {"retrieve.min_score": 0, "retrieve.min_share_of_best": 0}
_SENTENCE = "One {} study found that the measured effect held in most of the {} settings that it examined [{}]."


def create_scripted_server(scientific_share: float = 1) -> ScriptedServer:
    """Reports have 80 sentences, about 8 kB. Judges prefer the teacher's."""

    def answer(body: dict) -> object:
        text, schema = get_text(body), get_schema(body)
        draw = zlib.crc32(text.encode())
        if schema is None:
            numbers = re.findall(r"^\[(\d+)\]", text, re.MULTILINE) or ["1"]
            word = "POOR" if body["model"] == "rival" else "GOOD"
            return " ".join(_SENTENCE.format(word, draw % (n + 999), numbers[n % len(numbers)]) for n in range(80))
        name, field = next(iter(schema["properties"].items()))
        if body["model"] == "screen":
            return {name: field["enum"][draw / 2**32 >= scientific_share]}
        if name == "better":
            return {name: field["enum"][text.find("GOOD") > text.find("POOR")]}
        return paper_jobs.answer_paper_request(body)

    server = ScriptedServer(answer)
    server.requests = server.headers = deque(maxlen=0)
    return server


def build_model_specs(server: ScriptedServer) -> list[str]:
    return [f"{name.partition('-')[0]}=openai:{name}@{server.url}" for name in ROLES]


def write_corpus(shared: Path, file: Path, passages: int) -> Path:
    """Passages of 200 words, drawn from the words of real questions and abstracts, four to a paper."""
    sources = [
        "queries/scientific.jsonl",
        "queries/other.jsonl",
        "queries/bulk.jsonl",
        "corpus/pubmedqa/passages.jsonl",
    ]
    texts = pl.concat([pl.read_ndjson(shared / "data" / name)["text"] for name in sources])
    words = texts.str.extract_all(r"[A-Za-z]+").explode().drop_nulls()
    words = words.filter(~words.str.contains("(?i)^pass(word|code|phrase)"))  # `export` would refuse it as a secret.
    drawn = words[np.random.default_rng(0).integers(len(words), size=passages * 200)]
    text = drawn.reshape((passages, 200)).arr.join(" ").alias("text")
    text.to_frame().with_columns(paper_id=pl.int_range(passages) // 4).write_parquet(file)
    return file
