"""A synthetic job that fills every section of the audit page: weak reports, borderline queries and split votes."""

import itertools
import json
import random
import re
import zlib

import curation
from tests.helpers import jobs
from tests.helpers.encoders import write_static_encoder
from tests.helpers.scripted_server import Answer, ScriptedServer, get_schema, get_text

TOPICS = [
    "corals bleach in warm water", "students lose memory after sleep loss", "bacteria become resistant to antibiotics",
    "bleached corals recover",
]  # fmt: skip
CONTEXTS = """lagoons winter summer cities spring autumn Europe Asia Africa Australia laboratories hospitals drought
    floods valleys islands highlands deserts villages Canada Brazil Norway India Japan Kenya Peru Chile Spain"""
OPENINGS = ["Why do", "How often do", "How quickly do", "To what extent do", "Under which conditions do"]
NOISE_TEMPLATES = [
    "{}", "hi", "please {}", "{} Write to me at ada.byron@example.org", "Warum bleichen Korallen in warmem Wasser aus?",
    "corals", "Which volcano erupted most often in the last century?", "thanks",
]  # fmt: skip


def generate_queries(count, seed=0):
    rng = random.Random(seed)
    noise = itertools.cycle(NOISE_TEMPLATES)
    for _ in range(count):
        text = f"{rng.choice(OPENINGS)} {rng.choice(TOPICS)} in {' and '.join(rng.sample(CONTEXTS.split(), 2))}?"
        yield text
        if rng.random() < 0.25:
            yield next(noise).format(text)


def write_log(directory, count=60):
    rows = [
        {"id": f"q{index}", "user_id": f"user-{index}", "query": text}
        for index, text in enumerate(generate_queries(count))
    ]
    return jobs.write_rows(directory / "log.jsonl", rows)


def answer_request(body):
    text, schema = get_text(body), get_schema(body)
    rng = random.Random(zlib.crc32(f"{body['model']}{text}".encode()))
    if schema is None:
        return _write_report(text, rng)
    if body["model"] == "screen":
        scientific, personal = 1 - rng.random() ** 8, rng.random() ** 30 / 2
        other_kind = rng.choice(["other", "foreign"])
        probabilities = {
            "scientific": scientific * (1 - personal),
            other_kind: (1 - scientific) * (1 - personal),
            "personal": personal,
        }
        return Answer({"kind": max(probabilities, key=probabilities.get)}, probabilities=probabilities)
    if "better" in schema["properties"]:
        first, second = (
            zlib.crc32(item.encode()) for item in re.findall(r"<report[^>]*>(.*?)</report", text, re.S)[-2:]
        )
        return {"better": "first" if first > second or rng.random() < 0.1 else "second"}
    return None


def _write_report(prompt, rng):
    numbers = list(dict.fromkeys(re.findall(r"^\[(\d+)\]", prompt, re.MULTILINE)))
    citation_rate, lines = rng.betavariate(2.5, 1.8), []
    for index in range(rng.randrange(4, 24)):
        number = 99 if rng.random() < 0.005 else rng.choice(numbers)
        lines.append(
            f"Finding number {index} holds in most of the studies{f' [{number}]' * (rng.random() < citation_rate)}."
        )
    return "## Findings\n\n" + " ".join(lines)


def run_job(server, out, input, **options):
    return curation.run(**jobs.build_arguments(server, out, input, ray="off", **options))


def generate_country_rows():
    """Yield 120 rows from three countries, of which half of BR's are too short, and then a near-duplicate."""
    places = itertools.combinations(CONTEXTS.split(), 2)
    for index, (first, second) in zip(range(120), places, strict=False):
        query = "hi" if index % 6 == 0 else f"Why do {TOPICS[index % 5 % 3]} in {first} and {second}?"
        yield {"query": query, "user": f"user-{index}", "country": ["BR", "US", "<b>"][index % 3]}
    query = "Which mechanisms let deep corals recover from repeated marine heatwaves along the northern coast"
    yield {"query": f"{query} of Australia?", "user": "first", "country": "US"}
    yield {"query": f"{query} of Austrlaia?", "user": "second", "country": "US"}


def answer_rubric(body):
    text = get_text(body)
    return {"difficulty": 4 if "bacteria" in text else 2, "field": "zoology" if "heatwaves" in text else "other"}


def run_shaped_job(directory):
    log = jobs.write_rows(directory / "log.jsonl", generate_country_rows())
    (prompt := directory / "rubric.jinja").write_text("Rate {{ query }}")
    outputs = {"difficulty": {"type": "integer"}, "field": {"type": "string", "enum": ["zoology", "other"]}}
    rubric = {"uses": "annotate", "after": "dedup", "role": "rubric", "prompt": str(prompt), "outputs": outputs}
    settings = {"input.keep": ["country"], "split.dpo_share": 0.3}
    steps = {"rubric": rubric | {"where": "difficulty < 5"}}
    steps |= {"topics": {"count": 3}, "sample": {"count": 80, "strategy": "random"}}
    settings["encoder"] = write_static_encoder(directory / "encoder", TOPICS)
    (recipe := directory / "shaped.yaml").write_text(json.dumps({"extends": "queries", "steps": steps}))
    with ScriptedServer(answer_rubric) as server:
        options = {"model": f"rubric=openai:rubric@{server.url}", "skip": ["screen", "language"], "set": settings}
        return curation.run(recipe, log, out=directory / "store", ray="off", **options)


def count_passed_rows(summary, step, dataset):
    (counts,) = (item for item in summary["funnel"] if (item["name"], item["dataset"]) == (step, dataset))
    return counts["rows_in"] - sum(counts["dropped"].values()) - counts["failed"]
