import json
import random
import re
from collections import Counter

import polars as pl
import pytest

import curation
from tests.helpers.jobs import get_step, read_dataset, read_ledger, write_rows
from tests.helpers.scripted_server import Answer, ScriptedServer, get_schema, get_text

CUSTOM_STEP = """
import polars as pl
from curation import Settings, Step

class Draw(Step[Settings]):
    reads = pl.Schema({"report": pl.String})
    writes = pl.Schema({"draw": pl.Int64})

    def measure(self, frame):
        return frame.select(draw=pl.col("report").str.extract(r"Draw (\\d+)"))

    def drop_rules(self):
        return {"early_draw": pl.col("draw") < 1}
"""


class Job:
    """Runs `teach` and its filters. `reply(model, query_number, draw)` gives each model's nth report for a query."""

    def __init__(self, directory, server):
        self.directory, self.server, self.draws = directory, server, Counter()
        self.reply = cite_half
        server.reply = self.answer_request

    def answer_request(self, body):
        if schema := get_schema(body):
            if "sections" in schema["properties"]:
                return {"sections": [{"title": "Heat", "form": "synthesis", "sources": [1]}]}
            return None
        key = body["model"], int(re.search(r"reef (\d+)", get_text(body))[1])
        self.draws[key] += 1
        return self.reply(*key, self.draws[key] - 1)

    def build_arguments(self, query_count, steps=("teach", "citations"), datasets=None, **settings):
        sources = [{"text": "Corals bleach in warm water."}]
        rows = [{"query": f"Why did reef {number} bleach?", "passages": sources} for number in range(query_count)]
        recipe = {
            "input": {"reader": "logs", "sources": "passages"},
            "datasets": {"queries": {"steps": []}, "sft": {"from": "queries", "steps": list(steps)}} | (datasets or {}),
            "steps": settings,
        }
        (self.directory / "recipe.yaml").write_text(json.dumps(recipe))
        return {
            "recipe": self.directory / "recipe.yaml",
            "input": write_rows(self.directory / "log.jsonl", rows),
            "out": self.directory / "store",
            "model": [f"{role}=openai:{role}@{self.server.url}" for role in ("teacher", "rival", "judge")],
            "ray": "off",
        }

    def run(self, *arguments, **settings):
        return curation.run(**self.build_arguments(*arguments, **settings))

    def plan_calls(self, *arguments, **settings):
        return curation.plan(**self.build_arguments(*arguments, **settings))["calls"]


def write_report(model, draw, cited_count):
    """Four statements, of which `cited_count` have a citation."""
    return " ".join(f"Draw {draw} of the {model} finds heat{' [1]' * (index < cited_count)}." for index in range(4))


def cite_half(model, number, draw):
    return write_report(model, draw, 4 * (random.Random(f"{model} {number} {draw}").random() < 0.5))


def list_field(ledger, name, column="candidates"):
    return ledger[column].drop_nulls().list.eval(pl.element().struct[name]).to_list()


@pytest.fixture
def job(tmp_path):
    with ScriptedServer() as server:
        yield Job(tmp_path, server)


def test_four_candidates_keep_over_90_percent_at_about_two_calls_each(job):
    summary = job.run(300, teach={"candidates": 4})
    rows, ledger = read_dataset(summary, "sft"), read_ledger(summary).filter(dataset="sft")
    assert rows.height > 270
    assert len(job.server.requests) / 300 == pytest.approx(1 + 1 / 2 + 1 / 4 + 1 / 8, abs=0.2)
    assert ledger.height == get_step(summary, "teach")["rows_in"] == get_step(summary, "citations")["rows_in"] == 300
    assert get_step(summary, "citations")["dropped"] == {"low_citation_density": 300 - rows.height}
    numbers = rows["query"].str.extract(r"(\d+)").cast(int)
    assert numbers.is_sorted()
    expected = [cite_half("teacher", number, draw) for number, draw in zip(numbers, rows["candidate"], strict=True)]
    assert [messages[-1]["content"] for messages in rows["messages"]] == expected
    densities = list_field(ledger, "citation_density")
    assert sum(map(len, densities)) == len(job.server.requests)
    assert {tuple(values) for values in densities} == {(1,), (0, 1), (0, 0, 1), (0, 0, 0, 1), (0, 0, 0, 0)}
    assert "candidates" not in rows.columns


def test_raising_the_count_or_a_threshold_pays_only_for_new_draws(job):
    job.reply = lambda model, number, draw: write_report(model, draw, min(4, number % 2 + draw))
    assert job.plan_calls(10, teach={"candidates": 3}) == 30
    job.run(10)
    assert job.plan_calls(10, teach={"candidates": 3}) == 10  # Up to two more for each of the five failures.
    job.run(10, teach={"candidates": 3})
    assert len(job.server.requests) == 15
    assert job.plan_calls(10, teach={"candidates": 3}) == 0
    summary = job.run(10, teach={"candidates": 3}, citations={"min_density": 0.5})
    assert len(job.server.requests) == 25
    assert read_dataset(summary, "sft")["candidate"].to_list() == [2, 1] * 5
    assert Counter(body["temperature"] for body in job.server.requests) == {0: 10, 0.8: 15}


@pytest.mark.parametrize(("prefer", "expected"), [("citation_density", 2), ("-citation_density", 1)])
def test_prefer_draws_all_and_selects_among_the_passing_candidates(job, prefer, expected):
    job.reply = lambda model, number, draw: write_report(model, draw, [0, 1, 3, 3, 4][draw]) + " No [9]." * (draw == 4)
    summary = job.run(2, teach={"candidates": 5, "prefer": prefer})
    assert read_dataset(summary, "sft")["candidate"].to_list() == [expected] * 2
    reasons = ["low_citation_density", None, None, None, "invented_citations"]
    assert list_field(read_ledger(summary), "reason") == [reasons] * 2


def test_plan_counts_a_judged_filter_for_each_candidate(job):
    settings = {"faithfulness": {"checker": "judge"}, "teach": {"candidates": 3, "prefer": "support_score"}}
    assert job.plan_calls(1, ["teach", "faithfulness"], **settings) == 3 + 3


def test_prefer_must_name_a_signal(job):
    with pytest.raises(curation.UsageError, match=r"teach\.prefer.*'support_rate'.*citation_density"):
        job.run(1, teach={"candidates": 2, "prefer": "support_rate"})


def test_custom_steps_and_filters_cause_redraws_only_if_they_depend_on_the_report(job):
    (job.directory / "draw.py").write_text(CUSTOM_STEP)
    job.reply = lambda model, number, draw: write_report(model, draw, 4) if draw else Answer("Cut", finish="length")
    steps = {
        "reef": {"uses": "filter", "where": "query NOT LIKE '%reef 0%'"},
        "custom": {"uses": "draw.py:Draw"},
        "late": {"uses": "filter", "where": "draw >= 2"},
    }
    summary = job.run(2, ["teach", *steps], teach={"candidates": 5}, **steps)
    assert sorted(list_field(read_ledger(summary), "step"), key=len) == [["teach", "reef"], ["teach", "late", None]]
    assert read_dataset(summary, "sft")["draw"].to_list() == [2]


def test_a_percentile_ranks_the_selected_candidates_and_causes_no_redraw(job):
    job.reply = lambda model, number, draw: write_report(model, draw, 1 + number) + " No [9]." * (draw == 0)
    summary = job.run(4, teach={"candidates": 3}, citations={"min_density_percentile": 50})
    assert len(job.server.requests) == 8
    assert read_dataset(summary, "sft")["citation_density"].to_list() == [0.75, 1]


def test_multi_step_candidates_share_quotes_and_outline(job):
    job.reply = lambda model, number, draw: write_report(model, draw, 4 * (draw == 2))
    summary = job.run(1, teach={"candidates": 4, "mode": "multi_step"})
    assert read_dataset(summary, "sft")["candidate"].to_list() == [2]
    assert [bool(get_schema(body)) for body in job.server.requests] == [True, True, False, False, False]


def test_teacher_and_rival_are_redrawn_separately_and_only_the_selected_pair_is_judged(job):
    first_cited = {"teacher": [0, 1, 0, 9], "rival": [0, 0, 2, 1]}
    job.reply = lambda model, number, draw: write_report(model, draw, 4 * (draw >= first_cited[model][number]))
    dpo = {"from": "queries", "steps": ["teach", "rival", "citations", "judge"]}
    settings = {"teach": {"candidates": 3}, "judge": {"allow_same_model": True}}
    summary = job.run(4, ["teach"], {"dpo": dpo}, **settings)
    ledger = read_ledger(summary).filter(dataset="dpo").sort("candidate", "rival_candidate")
    assert ledger.select("candidate", "rival_candidate").rows() == [(0, 0), (0, 1), (0, 2), (1, 0)]
    assert list_field(ledger, "citation_density") == [[1], [0, 0, 0], [1], [0, 1]]
    assert list_field(ledger, "citation_density", "rival_candidates") == [[1], [0, 1], [0, 0, 1], [1]]
    assert Counter(body["model"] for body in job.server.requests) == {"teacher": 7, "rival": 7, "judge": 8}
    (row,) = curation.why(ledger["row_id"][2], out=job.directory / "store", prompts=True)["rows"][-1:]
    responses = [(prompt["step"], prompt["responses"][0]["text"]) for prompt in row["prompts"]]
    assert [(step, text[:6]) for step, text in responses[:4]] == [
        ("teach", "Draw 0"),
        *(("rival", f"Draw {n}") for n in range(3)),
    ]
    assert [(step, bool(text)) for step, text in responses[4:]] == [("judge", True)] * 2


def test_a_budget_stop_resumes_without_repeating_a_draw(job):
    job.reply = lambda model, number, draw: write_report(model, draw, 4 * (draw == 2))
    arguments = job.build_arguments(5, teach={"candidates": 4, "max_tokens": 64})
    arguments["set"] = {"models.teacher.price": {"input": 0, "output": 1000}, "models.teacher.reasoning_tokens": 0}
    with pytest.raises(curation.Stopped):
        curation.run(**arguments, budget=0.4)
    assert 5 <= len(job.server.requests) < 15
    assert read_dataset(curation.run(**arguments), "sft")["candidate"].to_list() == [2] * 5
    assert len(job.server.requests) == 15


def test_forget_erases_every_candidate(job):
    job.reply = lambda model, number, draw: write_report(f"writer{number}", draw, 4 * (draw == 2))
    row_id = read_dataset(job.run(2, teach={"candidates": 3}), "sft")["parent_id"][0]
    curation.forget(row=row_id, out=job.directory / "store")
    stored = [str(pl.read_parquet(file).rows()) for file in (job.directory / "store").rglob("*.parquet")]
    assert any("Draw 0 of the writer1" in text for text in stored)
    assert not any("writer0" in text for text in stored)
