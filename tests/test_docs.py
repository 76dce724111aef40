"""The examples in README.md and docs/*.md, run against a scripted server."""

import json
import re
import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path

import jinja2
import polars as pl
import pytest
import typer
import yaml
from typer.testing import CliRunner

import curation
from curation.api._arguments import load_pipeline
from curation.cli import app
from curation.models.prices import get_price
from curation.models.spec import Model
from curation.store.layout import Store
from tests.helpers import jobs, judges, paper_jobs
from tests.helpers.jobs import CORPUS, LOG, ROOT
from tests.helpers.scripted_server import ScriptedServer, get_schema
from tests.helpers.tiny_models import save_tiny_model

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MODEL_SPEC = re.compile(r"\bSPEC\b|\b(?:openai|anthropic|local|vllm):[^\s,\]}\"'`]+")
EXTERNAL = re.compile(
    r"\b(submit|demo)\b|(hf|s3)://|--tokenizer|--score-command|ai2_layout"
    r"|(paraphrase|faithfulness)\.enabled|sample\.count|topics\."
)
"""A command that needs a cluster, a bucket, the Hub or model weights. Its arguments are only parsed."""
ROLES = ["screen=SPEC", "teacher=SPEC", "rival=SPEC", "vision=SPEC", "judge=SPEC", "judge=SPEC"]


def find_blocks(page, languages):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", PAGES[page], re.S | re.M)


def list_blocks(languages):
    return [pytest.param(block, id=page) for page in PAGES for block in find_blocks(page, languages)]


def find_commands(page):
    lines = "".join(find_blocks(page, "sh|bash")).replace("\\\n", " ").splitlines()
    return [shlex.split(line.partition(" > ")[0], comments=True)[1:] for line in lines if line.startswith("curation ")]


def answer_request(body):
    properties = (get_schema(body) or {}).get("properties", {})
    if "better" in properties:
        text = json.dumps(body["messages"]).replace("GOOD", "THOROUGH").replace("POOR", "HASTY")
        return {"better": "second" if text.find("THOROUGH") > text.find("HASTY") else "first"}
    return paper_jobs.answer_paper_request(body) if properties else jobs.answer_request(body)


def run_command(arguments, server):
    """Run a command in this process, with every model on `server`."""
    if arguments[0] in ("run", "plan"):
        missing_roles = [role for role in ROLES if f"--model {role.partition('=')[0]}=" not in " ".join(arguments)]
        arguments = [*arguments, *(f"--model={role}" for role in missing_roles), "--ray=off"]
        if "--budget" in arguments or arguments[1].endswith(".yaml"):
            arguments += [f"--set=models.{role.partition('=')[0]}.price={{input: 0, output: 0}}" for role in ROLES]
    names = []

    def replace_spec(match):
        names.append(role := "rival" if "rival=" in match.string else "judge" if "judge=" in match.string else "model")
        return f"openai:{role}{'2' if names.count(role) > 1 else ''}@{server.url}"

    arguments = [MODEL_SPEC.sub(replace_spec, argument) for argument in arguments]
    result = CliRunner().invoke(app, arguments, input="y\n", catch_exceptions=False)
    assert result.exit_code == 0, f"curation {shlex.join(arguments)}\n{result.output}"


@pytest.fixture(scope="module")
def server():
    with ScriptedServer(answer_request) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """The files that the examples name."""
    directory = tmp_path_factory.mktemp("examples")
    rows = [json.loads(line) | {"country": "US"} for line in LOG.read_text().splitlines()]
    rows[0] |= {"id": "q000001795", "user_id": "4711"}
    rows[1] |= {"user_id": "4712"}
    jobs.write_rows(directory / "logs/log.jsonl", rows)
    jobs.write_rows(directory / "exam.jsonl", [{"question": "Which enzyme unwinds DNA during replication?"}])
    shutil.copy(CORPUS, directory / "passages.jsonl")
    source = {"id": 1, "title": "Corals", "text": "Corals bleach in warm water."}
    report = {"question": "Why do corals bleach?", "report": "Corals bleach in warm water [1].", "sources": [source]}
    for name in ("reports.jsonl", "ours.jsonl"):
        jobs.write_rows(directory / name, [report])
    rubric = {"question": report["question"], "ingredients": [{"criterion": "Names heat", "weight": 1, "examples": []}]}
    for name, record in {"reports.json": report, "theirs.json": report, "rubrics.json": rubric}.items():
        (directory / name).write_text(json.dumps([record]))
    verdicts = {"judges": {"GPT-4/Vanilla": [1, 1], "PaLM2/Vanilla": [1, 2]}}
    for name in ("pairs.jsonl", "labelled.jsonl", "llmbar.jsonl"):
        jobs.write_rows(directory / name, [pair | verdicts for pair in judges.build_labelled_pairs(4)])
    return directory


@pytest.fixture
def workspace(template_directory, tmp_path, monkeypatch):
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def prepare_command(arguments, server):
    """Create what `arguments` assume the reader has already, and substitute this store's ids for the page's."""
    verb, store = arguments[0], Path("curation-store")
    if "scimdr" in arguments:
        paper_jobs.write_papers(Path("papers"), 2)
    elif not Path("papers").exists():
        Path("papers").mkdir()
        shutil.copy(CORPUS, "papers")
    if "recipe.yaml" in arguments:
        Path("recipe.yaml").write_text(
            next(block for block in find_blocks("tutorial.md", "yaml") if "corpus:" in block)
        )
        pl.read_ndjson(LOG).write_parquet("logs/2026-01.parquet")
        # Over 5% of the sample log is personal, and the scripted teacher writes in one pass.
        arguments = [*arguments, "--set=limits.max_dropped.privacy=0.5", "--set=teach.mode=one_pass"]
    if "--answers" in arguments:
        question_id = pl.read_parquet(next(store.glob("versions/*/qa")))["id"][0]
        jobs.write_rows(Path("answers.jsonl"), [{"id": question_id, "response": "It rose."}])
    if arguments == ["calibrate", "sheet.csv"]:
        pl.read_csv("sheet.csv").with_columns(label=pl.lit("A")).write_csv("sheet.csv")
    needs_version = "latest" in arguments or verb in ("why", "verify", "versions", "forget")
    if needs_version and not list(store.glob("versions/*")):
        run_command(["run", "astabrief", "--input=logs", "--corpus=papers", "--set=teach.mode=one_pass"], server)
    if "--row" in arguments:
        arguments[arguments.index("--row") + 1] = pl.read_parquet(next(store.glob("runs/*/ledger")))["row_id"][-1]
    if verb == "diff":
        run_command(["versions", "latest", "--tag", arguments[1]], server)
    return arguments


@pytest.mark.parametrize("page", [page for page in PAGES if find_commands(page)])
def test_commands_run(page, workspace, server):
    for arguments in find_commands(page):
        typer.main.get_command(app).commands[arguments[0]].make_context(arguments[0], arguments[1:])
        if not EXTERNAL.search(" ".join(arguments)):
            run_command(prepare_command(arguments, server), server)


@pytest.mark.parametrize("block", list_blocks("yaml"))
def test_recipes_are_valid(block, workspace):
    (workspace / "my_steps.py").write_text(find_blocks("steps.md", "python")[0])
    recipe = {"extends": "astabrief"} | yaml.safe_load(block)
    (workspace / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    arguments = dict.fromkeys(["model", "set", "skip", "limit", "budget"], None)
    pipeline = load_pipeline("recipe.yaml", Store("store"), input="logs", corpus="passages.jsonl", **arguments)
    assert recipe.get("steps", {}).keys() <= {node.name for node in pipeline.bound_steps}


@pytest.mark.parametrize("block", list_blocks("python"))
def test_python_examples_run(block, workspace):
    exec(block, {"__name__": __name__, "frame": pl.DataFrame({"query": ["Write to ann@example.org about corals."]})})


@pytest.mark.parametrize("block", list_blocks("jinja"))
def test_templates_render(block):
    template = jinja2.Template(block, undefined=jinja2.StrictUndefined)
    assert "Why?" in template.render(query="Why?", sources=[{"number": 1, "text": "Because."}])


def test_benchmarks_exist():
    modules = {module for text in PAGES.values() for module in re.findall(r"python -m (benchmarks\.[a-z_]+)", text)}
    assert modules and not [module for module in modules if not find_spec(module)]


@pytest.mark.parametrize("backend", ["local", "openai"])
def test_the_model_step_fills_its_column_on_any_backend(backend, workspace, server):
    (workspace / "my_steps.py").write_text(find_blocks("steps.md", "python")[1])
    (workspace / "recipe.yaml").write_text(
        "extends: queries\nsteps:\n  field: {uses: my_steps.py:Field, after: length}"
    )
    spec = save_tiny_model(workspace / "model") if backend == "local" else f"openai:model@{server.url}"
    summary = curation.run("recipe.yaml", "logs", model=f"screen={spec}", skip="screen", limit=12, ray="off")
    fields = jobs.read_ledger(summary).filter(status="kept")["field"]
    assert len(fields) and set(fields) <= {"biology", "physics", "other"}
    assert not jobs.get_step(summary, "field")["dropped"] and not summary["rows"]["failed"]


def test_the_sampling_and_comparing_steps_work(workspace, server):
    namespace = {"__name__": "__main__"}
    exec("".join(find_blocks("steps.md", "python")[2:4]), namespace)
    steps = {name.lower(): {"uses": namespace[name]} for name in ("Opening", "Agreement")}
    recipe = {"datasets": {"queries": {"steps": list(steps)}}, "steps": steps}
    frame = pl.DataFrame({"query": ["Why do cats purr?", "How do bees fly?", "why do dogs bark?", "Why do owls hoot?"]})
    summary = curation.run(recipe, frame, model=f"screen=openai:model@{server.url}")
    assert curation.load().collect()["query"].equals(frame["query"].head(3))
    assert summary["model_calls"] == {"sent": 15, "cached": 0}


def test_hosted_models_are_current_and_priced():
    from anthropic.resources.messages.messages import DEPRECATED_MODELS
    from openai.types.shared import chat_model

    deprecated = {*DEPRECATED_MODELS, *re.findall(r'"(.+?)"', Path(chat_model.__file__).read_text().split('"""')[1])}
    texts = [*PAGES.values(), *(path.read_text() for path in ROOT.glob("pipelines/*.yaml"))]
    specs = {
        spec for text in texts for spec in re.findall(r"(?:openai|anthropic):(?:gpt|claude|deepseek)[\w.-]+", text)
    }
    models = [Model(model=spec) for spec in specs]
    assert models and not [model.name for model in models if model.name in deprecated or not get_price(model)]
