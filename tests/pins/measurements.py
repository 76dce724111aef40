"""Runs every built-in step on a fixed sample, and records what it measures.

Digests cover values only, never the names of columns, functions or modules, so that a rename changes none of them.
"""

import hashlib
import json
import re
import zlib
from collections import defaultdict
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest

import curation
from curation.api._arguments import load_pipeline
from curation.engine.recipe.class_loading import load_built_in
from curation.models import encoders
from curation.pii import scan
from curation.steps import STEPS
from curation.store.layout import Store
from tests.helpers import jobs, paper_jobs
from tests.helpers.encoders import write_static_encoder
from tests.helpers.scripted_server import ScriptedServer, get_schema, get_text
from tests.steps.queries.personal_samples import IMPERSONAL, PERSONAL

SAMPLES = Path(__file__).with_name("samples")
RECIPE_ARGUMENTS = ("input", "corpus", "model", "set", "skip", "limit", "budget")


def compute_digest(value):
    def normalize(value):
        if isinstance(value, dict | list | tuple):
            return list(map(normalize, value.values() if isinstance(value, dict) else value))
        return round(value, 3) if isinstance(value, float) else value.hex() if isinstance(value, bytes) else value

    return hashlib.sha256(json.dumps(normalize(value), default=str).encode()).hexdigest()[:8]


def list_runs(server, directory):
    """Yield the name and `curation.run` arguments of each sample run."""
    texts = [re.sub("[«»]", "", text) for texts in [*PERSONAL.values(), IMPERSONAL] for text in texts]
    personal_log = jobs.write_rows(directory / "personal.jsonl", [{"query": text} for text in texts])
    yield "personal", {"recipe": "queries", "input": personal_log, "set": {"datasets.queries.steps": ["privacy"]}}
    for name in ("length", "language", "dedup", "paraphrase", "decontaminate"):
        settings = {"datasets.queries.steps": [name]}
        settings |= {"decontaminate.files": str(SAMPLES / "evaluation.jsonl")} if name == "decontaminate" else {}
        if name == "paraphrase":
            settings["encoder"] = write_static_encoder(directory / "encoder", ["query"])
        yield "queries", {"recipe": "queries", "input": SAMPLES / "queries.jsonl", "set": settings}
    settings = {"datasets.queries.steps": ["filter", "annotate"], "annotate.preset": "harmful", "filter.where": "TRUE"}
    yield "rubric", {"recipe": "queries", "input": jobs.LOG, "model": f"openai:rubric@{server.url}", "set": settings}
    settings = {"datasets.queries.steps": ["topics", "sample"], "sample.count": 5}
    settings["encoder"] = write_static_encoder(directory / "sample-encoder", [jobs.LOG.read_text()])
    yield "sampled", {"recipe": "queries", "input": jobs.LOG, "set": settings}
    settings = {"datasets.queries.steps": ["rewrite"]}
    yield "rewritten", {"recipe": "queries", "input": jobs.LOG, "model": f"openai:small@{server.url}", "set": settings}
    settings = {"datasets.sft.steps": ["ai2_layout"], "ai2_layout.prompt": {"text": "{query} {refs_json}"}}
    yield "converted", {"recipe": "filter-reports", "input": SAMPLES / "reports.jsonl", "set": settings}
    for name in ("citations", "faithfulness"):
        settings = {"datasets.sft.steps": [name]}
        yield "reports", {"recipe": "filter-reports", "input": SAMPLES / "reports.jsonl", "set": settings}
    arguments = {"recipe": "queries", "input": SAMPLES / "queries.jsonl", "corpus": SAMPLES / "corpus.md"}
    yield "document", arguments | {"set": {"datasets.queries.steps": ["retrieve"], "retrieve.passage_words": 20}}
    yield "one_pass", jobs.build_arguments(server, None)
    yield (
        "multi_step",
        jobs.build_arguments(server, None, set={"teach.mode": "multi_step", "faithfulness.checker": "judge"}),
    )
    papers = paper_jobs.write_papers(directory / "papers", 2)
    yield "papers", paper_jobs.build_paper_arguments(server, papers, None)


def build_response(body):
    fields = (get_schema(body) or {}).get("properties", {})
    if "quotes" in fields:
        sentences = re.findall(r"[A-Z][^.\n]{30,}\.", get_text(body))
        return {"helps": "yes", "quotes": [*sentences[-2:], "This quote is invented."]}
    if "sections" in fields:
        return {"sections": [{"title": "**Findings** [1]", "form": "synthesis", "sources": [1]}]}
    if fields.keys() & {"claims", "observation", "steps"}:
        return paper_jobs.answer_paper_request(body)
    return jobs.answer_request(body) if len(fields) < 2 else None


def classify_by_checksum(self, *columns):
    entailment = np.array([zlib.crc32("".join(texts).encode()) % 8 / 8 for texts in zip(*columns, strict=True)])
    return np.stack([entailment, (1 - entailment) / 4], axis=1)


def record_calls(patch, step_class, outputs):
    """Add an input's digest and its output's digest to `outputs`, for each row that `step_class` measures."""
    measure, ask_row = step_class.measure, step_class.ask

    def record_measure(step, frame):
        result = measure(step, frame)
        if type(step) is step_class:
            rows = zip(frame.rows(), result.select(list(step.writes)).rows(), strict=True)
            outputs.update({compute_digest(row): compute_digest(signals) for row, signals in rows})
        return result

    async def record_ask(step, row, ask):
        requests, key = [], compute_digest(row)

        async def record_request(request, expect=None):
            messages = [(message.role, message.text, len(message.images)) for message in request.messages]
            sampling = (request.max_tokens, float(request.temperature), float(request.top_p), request.sample)
            requests.append(compute_digest([request.model.model, messages, json.dumps(request.schema), sampling]))
            return await ask(request, expect)

        try:
            signals = await ask_row(step, row, record_request)
        except curation.RowError as error:
            outputs[key] = compute_digest([error.status, error.reason, sorted(requests)])
            raise
        if type(step) is step_class:
            outputs[key] = compute_digest([[signals.get(name) for name in step.writes], sorted(requests)])
        return signals

    patch.setattr(step_class, "measure", record_measure)
    patch.setattr(step_class, "ask", record_ask)


def measure_steps(directory):
    """Return the pins: the `one_pass` run's version id, and each step's version, fingerprints and output digests."""
    step_classes = {name: load_built_in(path) for name, path in STEPS.items()}
    steps = {name: {"version": cls.version, "fingerprints": {}, "outputs": {}} for name, cls in step_classes.items()}
    outputs, version_ids = defaultdict(dict), {}
    with pytest.MonkeyPatch.context() as patch, ScriptedServer(build_response) as server:
        patch.setattr(encoders, "check_encoder", lambda name: None)
        patch.setattr(encoders.Classifier, "__init__", lambda self, *_: None)
        patch.setattr(encoders.Classifier, "labels", ["entailment", "contradiction"], raising=False)
        patch.setattr(encoders.Classifier, "classify", classify_by_checksum)
        for name, step_class in step_classes.items():
            record_calls(patch, step_class, outputs[name])
        for number, (run_name, arguments) in enumerate(list_runs(server, directory)):
            out = directory / f"store-{number}"
            summary = curation.run(**arguments | {"out": out, "ray": "off"})
            assert not any(step["failed"] for step in summary["steps"]), f"Rows failed in {run_name}."
            version_ids[run_name] = summary["version"]
            options = {name: arguments.get(name) for name in RECIPE_ARGUMENTS}
            for node in load_pipeline(arguments["recipe"], Store(out), **options).bound_steps:
                steps[node.name]["fingerprints"][f"{run_name}.{node.dataset}"] = node.fingerprint
                steps[node.name]["outputs"] |= {f"{run_name}.{key}": value for key, value in outputs[node.name].items()}
                outputs[node.name].clear()
    # A new or changed privacy rule may match nothing in the sample, so the patterns themselves are pinned too.
    steps["privacy"]["outputs"]["rules"] = compute_digest(sorted(compute_digest(astuple(rule)) for rule in scan._RULES))
    return {"version_id": version_ids["one_pass"], "steps": steps}
