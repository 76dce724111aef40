"""`evaluate --questions`, DeepScholarBench's measures, and the comparison of two whole versions."""

import json

import polars as pl
import pytest
from typer.testing import CliRunner

import curation
from curation.cli import app
from tests.helpers import jobs
from tests.helpers.scripted_server import Answer, ScriptedServer, get_schema, get_text

CORPUS = [{"id": name, "title": f"On {name}", "text": f"Warm water harms {name}."} for name in ("corals", "kelp")]
QUESTIONS = [{"question": text} for text in ("What harms corals?", "What harms kelp?", "Who built Stonehenge?")]


def answer_request(body):
    if not (schema := get_schema(body)):
        reports = {"citing": "A GOOD finding is known [1].", "silent": "A POOR finding is known."}
        return reports.get(body["model"], Answer("A finding", finish="length"))
    text = get_text(body)
    if "fact_1" in schema["properties"]:
        return {name: "yes" if f"{name}: Stated" in text else "partly" for name in schema["properties"]}
    if "better" in schema["properties"]:
        return {"better": "first" if text.find("GOOD") < text.find("POOR") else "second"}
    return None


@pytest.fixture
def server():
    with ScriptedServer(answer_request) as scripted:
        yield scripted


@pytest.fixture
def options(tmp_path):
    files = {"questions": QUESTIONS, "corpus": CORPUS}
    return {name: jobs.write_rows(tmp_path / f"{name}.jsonl", rows) for name, rows in files.items()} | {
        "out": tmp_path / "store"
    }


def test_two_models_are_compared_with_seconds_and_cost(server, options):
    models = [f"teacher=openai:{name}@{server.url}" for name in ("citing", "silent")]
    options |= {"model": [*models, f"judge=openai:judge@{server.url}"]}
    options |= {"set": {"models.teacher.price": {"input": 10, "output": 10}}}
    result = curation.evaluate(**options)
    citing, silent = result["systems"]
    assert (citing["name"], silent["name"], citing["no_reply"]) == ("citing", "silent", {"no_sources": 1})
    assert result["difference"]["citation_recall"]["value"] == pytest.approx(2 / 3)
    assert result["win_rate"]["value"] == pytest.approx((1 + 1 + 0.5) / 3)
    assert citing["scores"][0]["seconds"] > 0 < citing["scores"][0]["cost_usd"]
    total_usd = sum(row["cost_usd"] or 0 for system in result["systems"] for row in system["scores"])
    assert total_usd == pytest.approx(result["cost_usd"])
    cached = curation.evaluate(**options)
    assert (cached["model_calls"]["sent"], cached["systems"]) == (0, result["systems"])


def test_prompt_is_the_datasets_and_no_judge_is_needed_for_density(server, options):
    """The demo's template has few-shot turns, which the teacher gets and a student does not."""
    model = f"openai:citing@{server.url}"
    overrides = {"split.dpo_share": 0}
    run_options = {"corpus": options["corpus"], "out": options["out"], "set": overrides, "model": model}
    summary = curation.run("demo", options["questions"], skip=["language", "privacy", "screen"], **run_options)
    training_prompts = [messages[:-1] for messages in jobs.read_dataset(summary, "sft")["messages"].to_list()]
    server.requests.clear()
    arguments = [f"--{name}={value}" for name, value in options.items()]
    arguments += ["--recipe=demo", f"--model=teacher=openai:verbose@{server.url}", "--measure=citation_density"]
    output = CliRunner().invoke(app, ["evaluate", *arguments], catch_exceptions=False).stdout
    assert "truncated: 2" in output and "Graded" not in output
    assert sorted((body["messages"] for body in server.requests), key=str) == sorted(training_prompts, key=str)


def test_ai2_layout_gives_the_prompt_and_its_citation_keys_resolve(options, tmp_path):
    (tmp_path / "ai2.txt").write_text("{query} {refs_json}")
    options["set"] = {"ai2_layout.prompt": tmp_path / "ai2.txt"}

    def write_report(body):
        (key,) = json.loads(get_text(body).partition("? ")[2])
        return f"SECTION; Heat\nWarm water is harmful {key}."

    with ScriptedServer(write_report) as server:
        result = curation.evaluate(**options, model=f"openai:student@{server.url}", measure="citation_density", limit=2)
    assert result["systems"][0]["measures"]["citation_density"]["value"] == 1


def test_deepscholar_files_are_matched_by_abstract(server, tmp_path):
    abstract, directory = "We study\ntaxes.", tmp_path / "gt_nuggets_outputs/0"
    nuggets = [{"text": f"{'Stated' if index % 4 else 'Omitted'} fact {index}"} for index in range(12)]
    record = {"query": f"Write. Here is the paper abstract:\n{abstract}", "nuggets": [], "supported_nuggets": nuggets}
    jobs.write_rows(directory / "res.json", [record])
    (directory / "res.csv").write_text("qid,nuggets\n1,unused\n")
    links = [f"http://arxiv.org/abs/2101.0000{index}v2" for index in range(4)]
    titles = ["Matched by id", "Optimal taxation of the rich", "Retrieved, not cited", "Absent", "Not on arXiv"]
    citations = {"abstract": abstract, "cited_paper_title": titles, "cited_paper_arxiv_link": [*links, None]}
    pl.DataFrame(citations).write_csv(tmp_path / "citations.csv")
    sources = [
        {"id": "arXiv:2101.00000", "title": "Other"},
        {"title": "Optimal Taxation of Rich."},
        {"title": titles[2]},
    ]
    row = {"query": "Your task differs. Here is the paper abstract: We study taxes.", "sources": sources}
    reports = jobs.write_rows(tmp_path / "reports.jsonl", [row | {"report": "Taxes have been studied [1][2]."}])
    options = {"model": f"openai:judge@{server.url}", "out": tmp_path / "store", "nuggets": directory.parent}
    options |= {"references": tmp_path / "citations.csv", "measure": ["nugget_coverage", "reference_coverage"]}
    (scores,) = curation.evaluate(reports, **options)["systems"][0]["scores"]
    assert (scores["nugget_coverage"], scores["reference_coverage"], len(server.requests)) == (0.75, 0.5, 2)
    (directory / "res.json").write_text(json.dumps({"query": "Another?", "nuggets": ["A fact"]}))
    with pytest.raises(curation.UsageError, match="No report's question has a nugget"):
        curation.evaluate(reports, **options)


def test_two_versions_are_compared_on_their_whole_contents(server, tmp_path):
    reports = ["Corals bleach in warm water [1].", "Corals bleach in warm water."]
    rows = [{"query": f"Why {index}?", "report": reports[index % 2], "sources": ["Heat harms."]} for index in range(40)]
    options = {"out": tmp_path / "store", "ray": "off"}
    file = jobs.write_rows(tmp_path / "reports.jsonl", rows)
    versions = [
        curation.run("filter-reports", file, set={"citations.min_density": value}, skip="privacy", **options)["version"]
        for value in (0.25, 0)
    ]
    result = curation.evaluate(*versions, model=f"openai:judge@{server.url}", **options)
    difference = result["difference"]["citation_recall"]
    assert [system["reports"] for system in result["systems"]] == [20, 40]
    assert 0 < difference["interval"][0] < difference["value"] == 0.5
    sampled = curation.evaluate(*versions, measure="citation_density", limit=10, **options)
    assert [system["reports"] for system in sampled["systems"]] == [10, 10]
