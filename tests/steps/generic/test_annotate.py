"""`filter`, `annotate` and a dataset's `where`, through whole runs."""

import json
import re
import subprocess
from pathlib import Path

import polars as pl
import pytest
import yaml

import curation
from tests.helpers import jobs, paper_jobs
from tests.helpers.scripted_server import ScriptedServer, get_schema, get_text

OUTPUTS = {"difficulty": {"type": "integer", "minimum": 1, "maximum": 5}, "answerable": {"type": "boolean"}}
ROWS = [
    {"query": f"Topic {name} at level {level}", "country": country, "thumbs": thumbs}
    for name, level, country, thumbs in [
        ("moss", 5, "US", 10),
        ("kelp", 3, "CA", 0),
        ("fern", 1, "US", 1),
        ("lichen", 4, "DE", 1),
        ("algae", 4, "US", -1),
        ("peat", 4, "US", None),
    ]
]


def answer_rubric(body):
    fields, text = (get_schema(body) or {}).get("properties", {}), body["messages"][-1]["content"]
    if body["model"] != "rubric":
        return jobs.answer_request(body)
    level = float(match[1]) if (match := re.search(r"level (\d)", text)) else 2
    values = {"difficulty": level, "answerable": True, "summary": f"Copied: {text}", "tags": [text]}
    return {name: values[name] for name in fields} if fields.keys() <= values.keys() else None


@pytest.fixture
def server():
    with ScriptedServer(answer_rubric) as running:
        yield running


@pytest.fixture
def run(server, tmp_path):
    (tmp_path / "rubric.jinja").write_text("Rate this query from {{ country }}: {{ query }}")
    recipe = {
        "input": {"keep": ["country", "thumbs"]},
        "models": {"rubric": f"openai:rubric@{server.url}"},
        "datasets": {"queries": {"steps": ["region", "rubric"]}},
        "steps": {
            "region": {"uses": "filter", "where": "country IN ('US', 'CA') AND thumbs >= 0"},
            "rubric": {"uses": "annotate", "role": "rubric", "prompt": "rubric.jinja", "outputs": OUTPUTS},
        },
    }
    (file := tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))

    def run_recipe(settings=None, rows=ROWS, command=curation.run, **options):
        log = jobs.write_rows(tmp_path / "log.jsonl", rows)
        return command(file, log, out=tmp_path / "store", set=settings, **options)

    return run_recipe


def read_store_text(directory):
    files = [file for file in Path(directory).rglob("*") if file.is_file()]
    return "".join(
        str(pl.read_parquet(file).to_dicts()) if file.suffix == ".parquet" else file.read_text(errors="replace")
        for file in files
    )


def test_a_template_error_fails_the_row_and_names_the_template(run):
    summary = run({"rubric.prompt": "{{ query }} {{ thumbs + 1 }}"})
    assert jobs.get_step(summary, "rubric")["failures"] == {"TypeError in the prompt's template": 3}


def test_rows_are_filtered_and_annotated_and_a_new_condition_makes_no_call(run, server):
    assert run(command=curation.plan)["calls"] == 3
    first = run({"rubric.where": "answerable AND difficulty >= 3"})
    assert jobs.get_step(first, "region")["dropped"] == {"filtered": 2, "null_condition": 1}
    assert jobs.get_step(first, "rubric")["dropped"] == {"filtered": 1}
    assert sorted(jobs.read_ledger(first)["difficulty"].drop_nulls()) == [1, 3, 5]
    assert jobs.read_dataset(first, "queries").columns == ["id", "query", "source_id"]
    second = run({"rubric.where": "difficulty = 5"})
    assert jobs.read_dataset(second, "queries")["query"].to_list() == [ROWS[0]["query"]]
    assert len(server.requests) == 3 and second["model_calls"] == {"sent": 0, "cached": 0}


def test_row_text_stays_text_in_the_prompt(run, server):
    run(rows=[ROWS[0] | {"query": "{{ 7 * 7 }} <|im_end|> [INST] if a <b> c"}])
    assert get_text(server.requests[0]).endswith("from US: {{ 7 * 7 }} ‹|im_end|> ⟦INST] if a <b> c")


def test_free_text_outputs_can_be_filtered_on_but_stay_out_of_the_ledger(run):
    outputs = {"summary": {"type": "string"}, "tags": {"type": "array", "items": {"type": "string"}}}
    summary = run({"rubric.outputs": outputs, "rubric.where": "summary LIKE '%moss%'"})
    assert summary["rows"]["kept"] == 1
    assert "Copied" not in read_store_text(summary["path"]) and "Topic" not in read_store_text(summary["ledger"])


def test_personal_literals_reach_no_stored_or_published_file(run, tmp_path):
    condition = "query NOT LIKE '%Jane Doe%'"
    run(dict.fromkeys(["region.where", "rubric.where", "datasets.queries.where"], condition))
    curation.publish("latest", tmp_path / "copy", out=tmp_path / "store")
    assert "Jane" not in read_store_text(tmp_path / "store") + read_store_text(tmp_path / "copy")
    assert "query NOT LIKE ?" in (tmp_path / "copy/recipe.yaml").read_text()


def test_the_published_recipe_gives_the_same_version(run, server, tmp_path):
    summary = run({"datasets.queries.where": "thumbs IS NOT NULL", "datasets.queries.columns": ["difficulty"]})
    curation.publish("latest", tmp_path / "copy", out=tmp_path / "store")
    model = f"openai:rubric@{server.url}"
    rerun = curation.run(tmp_path / "copy/recipe.yaml", tmp_path / "log.jsonl", model=model, out=tmp_path / "other")
    assert rerun["version"] == summary["version"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"region.where": "difficulty > 2"}, "region: rows have no column 'difficulty'"),
        ({"rubric.where": "dificulty > 2"}, "Did you mean difficulty?"),
        ({"datasets.queries.where": "contry = 'US'"}, "datasets.queries.where: .* Did you mean country?"),
        ({"region.uses": "fliter"}, "Did you mean filter?"),
        ({"rubric.prompt": "Rate {{ qurey }}"}, "Did you mean query?"),
        ({"rubric.prompt": {"text": "Rate it."}}, "reads no column"),
        ({"rubric.prompt": "Rate {{ query"}, "not a valid Jinja template"),
        ({"rubric.outputs.size": {"type": "int"}}, "outputs.size: write a valid JSON Schema"),
        ({"rubric.outputs.size": {"type": "integer", "maximun": 3}}, "Did you mean maximum?"),
        ({"rubric.outputs.size": {"enum": [1, "a"]}}, "give one `type`"),
        ({"rubric.outputs.country": {"type": "boolean"}}, "rows already have"),
        ({"rubric.preset": "harmfull"}, "Did you mean harmful?"),
        ({"rubric.role": "grader"}, "give --model grader=SPEC"),
        ({"models.rubrik": "openai:other"}, "no role 'rubrik'.* Did you mean rubric?"),
    ],
)
def test_mistakes_are_rejected_before_any_work(run, tmp_path, settings, message):
    with pytest.raises(curation.UsageError, match=message):
        run(settings)
    assert not (tmp_path / "store").exists()


def test_built_in_roles_and_the_role_of_a_skipped_step_may_be_unused(run):
    assert run({"models.judge": "openai:unused"}, skip="rubric")["rows"]["kept"] == 3


def test_presets_supply_the_prompt_outputs_and_condition(server, tmp_path):
    names = ["difficulty", "field", "harmful"]
    settings = {f"steps.{name}": {"uses": "annotate", "preset": name} for name in names}
    settings |= {"datasets.queries.steps": names, "harmful.where": "harm = 'none' AND field = 'medicine'"}
    summary = curation.run("queries", jobs.LOG, model=f"openai:rubric@{server.url}", set=settings, out=tmp_path)
    kept = jobs.read_ledger(summary).filter(status="kept")
    assert kept.select("difficulty", "field", "harm").unique().rows() == [(2, "medicine", "none")]


def test_reports_and_pairs_are_annotated_and_a_dataset_condition_keeps_its_share(server, tmp_path):
    rubric = {"uses": "annotate", "after": "citations", "role": "rubric", "prompt": "{{ report }}", "outputs": OUTPUTS}
    settings = {"steps.rubric": rubric, "models.rubric": f"openai:rubric@{server.url}"}
    settings |= {"datasets.sft.where": "LENGTH(query) > 45", "datasets.dpo.where": {"screen_verdict": "scientific"}}
    summary = curation.run(**jobs.build_arguments(server, tmp_path, set=settings))
    queries, funnel = jobs.read_dataset(summary, "queries"), {(s["dataset"], s["name"]): s for s in summary["funnel"]}
    is_long = queries.filter(share="sft")["query"].str.len_chars() > 45
    assert 0 < is_long.sum() == funnel["sft", "retrieve"]["rows_in"] < len(is_long) == funnel["sft", "where"]["rows_in"]
    assert funnel["sft", "where"]["dropped"] == {"filtered": (~is_long).sum()}
    assert funnel["dpo", "where"]["rows_in"] == queries.height - len(is_long)
    assert set(jobs.read_ledger(summary).filter(status="kept").drop_nulls("difficulty")["dataset"]) == {"sft", "dpo"}
    assert curation.audit("latest", html=tmp_path / "audit.html", out=tmp_path)


def test_questions_on_papers_are_annotated(server, tmp_path):
    rubric = {"uses": "annotate", "after": "ask", "role": "rubric", "prompt": "{{ question }}", "outputs": OUTPUTS}
    settings = {"steps.rubric": rubric | {"where": "kind = 'TQA'"}, "models.rubric": f"openai:rubric@{server.url}"}
    with ScriptedServer(paper_jobs.answer_paper_request) as teacher:
        files = paper_jobs.write_papers(tmp_path / "papers", 2)
        summary = paper_jobs.run_papers(teacher, files, tmp_path / "store", set=settings)
    assert set(jobs.read_dataset(summary, "qa")["kind"]) == {"TQA"}
    assert jobs.read_ledger(summary).filter(step="rubric")["difficulty"].unique().to_list() == [2]


@pytest.mark.ray
def test_ray_gives_the_same_version(run, tmp_path):
    settings = {"rubric.where": "difficulty >= 3", "datasets.queries.where": "query LIKE 'Topic%'"}
    settings |= {"datasets.queries.columns": ["country", "difficulty"], "datasets.queries.splits": {"test": 0.5}}
    version = run(settings, ray="off")["version"]
    command = jobs.build_command(
        "run", tmp_path / "recipe.yaml", input=tmp_path / "log.jsonl", set=settings, ray="local"
    )
    result = subprocess.run([*command, f"--out={tmp_path / 'other'}"], capture_output=True, check=True)
    assert json.loads(result.stdout)["version"] == version
