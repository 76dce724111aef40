import json
import shlex
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest
from typer.testing import CliRunner

import curation
from curation.cli import app
from tests.helpers import jobs
from tests.helpers.scripted_server import ScriptedServer, get_text

DENSITY = "citations.min_density"
SCORE_SCRIPT = """
import json, os, pathlib, sys
log = pathlib.Path(sys.argv[1])
with log.open("a") as file:
    print(json.dumps(sys.argv[2:]), file=file)
if len(log.read_text().splitlines()) == 3:
    sys.exit(7)
print("Training is done.")
print(1 if sys.argv[-1].endswith("variant") else int(os.environ["CURATION_SEED"]) / 100)
"""


@pytest.fixture
def arguments(tmp_path):
    """Of 60 reports, the odd ones cite nothing."""
    sources = [{"text": "Corals bleach in warm water."}]
    rows = [
        {"question": f"Why does coral {index} bleach?", "sources": sources}
        | {"report": f"Warm water bleaches this coral{'' if index % 2 else ' [1]'}."}
        for index in range(60)
    ]
    reports = jobs.write_rows(tmp_path / "reports.jsonl", rows)
    return {"recipe": "filter-reports", "input": reports, "out": tmp_path / "store", "skip": "privacy", "ray": "off"}


def read_export(arm, split="train"):
    return pl.read_parquet(Path(arm["export"], f"sft/{split}.parquet"))


def test_variants_and_controls_are_exported_and_compared(arguments, tmp_path):
    own_version = curation.run(**arguments)["version"]
    options = arguments | {"vary": f"{DENSITY}=0,0.25", "to": tmp_path / "to"}
    result = curation.ablate(**options)
    unfiltered, filtered = result["variants"]
    assert (filtered["rows"], filtered["pool_rows"], unfiltered["rows"]) == (30, 60, 60)
    (control,) = filtered["controls"]
    variant_ids, control_ids = set(read_export(filtered)["id"]), set(read_export(control)["id"])
    assert len(variant_ids) == len(control_ids) == 30
    density = filtered["measures"]["citation_density"]
    assert (density["variant"], density["control"]) == (1, len(variant_ids & control_ids) / 30)
    assert density["verdict"] == "higher"
    assert {item["verdict"] for item in unfiltered["measures"].values()} == {"no difference shown"}
    assert f"{DENSITY}=0.25" in "".join(ElementTree.parse(result["chart"]).getroot().itertext())

    listing = curation.versions(out=arguments["out"])
    assert [listing["latest"]] == [item["version"] for item in listing["versions"]] == [own_version]
    assert curation.export("latest", tmp_path / "own", out=arguments["out"])["version"] == own_version
    assert curation.audit("latest", out=arguments["out"])["version"] == own_version

    forgotten_id = min(control_ids - variant_ids)
    copies = curation.forget(row=forgotten_id, out=arguments["out"])["copies"]
    outdated = {copy["target"]: copy["command"] for copy in copies}
    assert control["export"] in outdated and filtered["export"] not in outdated
    assert CliRunner().invoke(app, shlex.split(outdated[control["export"]])[1:]).exit_code == 0
    assert set(read_export(control)["id"]) == control_ids - {forgotten_id}


def test_pool_keeps_other_filters_and_controls_match_each_split(arguments, tmp_path):
    overrides = {"datasets.sft.splits": {"test": 0.3}, "region.uses": "filter", "region.after": "citations"}
    overrides["region.where"] = "query NOT LIKE '%coral 1%'"
    vary = {"citations.min_density_percentile": [60], "region.where": ["citation_density > 1"]}
    result = curation.ablate(**arguments, set=overrides, vary=vary, to=tmp_path / "to")
    percentile, empty = result["variants"]
    assert (percentile["rows"], percentile["pool_rows"], empty["rows"], empty["pool_rows"]) == (25, 49, 0, 30)
    for split in ("train", "test"):
        assert read_export(percentile, split).height == read_export(percentile["controls"][0], split).height


def test_score_command_gets_text_arguments_and_resumes(arguments, tmp_path):
    (script := tmp_path / "score.py").write_text(SCORE_SCRIPT)
    log, directory = tmp_path / "calls.log", tmp_path / "a b; $(c)"
    command = shlex.join([sys.executable, "-S", str(script), str(log)]) + " $HOME"
    options = arguments | {"vary": f"{DENSITY}=0.25", "score_command": command, "to": directory}
    with pytest.raises(curation.Stopped, match="status 7"):
        curation.ablate(**options)
    (variant,) = curation.ablate(**options)["variants"]
    exports = [arm["export"] for arm in [variant, *variant["controls"]]]
    calls = list(map(json.loads, log.read_text().splitlines()))
    assert calls == [["$HOME", exports[index]] for index in (0, 1, 2, 2, 3, 4)]
    assert len({control["version"] for control in variant["controls"]}) == 4
    (score,) = variant["measures"].values()
    assert (score["variant"], score["control"], score["verdict"]) == (1, pytest.approx(0.025), "higher")


def test_calls_are_announced_and_share_one_budget(tmp_path, caplog):
    with ScriptedServer(jobs.answer_request) as server:
        prices = {f"models.{role}.price": {"input": 10, "output": 10} for role in ("screen", "teacher", "judge")}
        overrides = prices | {"split.dpo_share": 0, "teach.max_tokens": 200}
        arguments = jobs.build_arguments(server, tmp_path / "store", set=overrides, ray="off")
        arguments["skip"] = ["traffic", "language", "privacy", "dedup"]
        curation.run(**arguments)
        arguments["to"], request_count = tmp_path / "to", len(server.requests)
        assert curation.ablate(**arguments, vary=f"{DENSITY}=0.5")["needed_calls"] == []
        arguments["vary"] = "teach.temperature=0.3,0.6"
        with pytest.raises(curation.UsageError, match=r"(?s)teach.temperature=0.3: about \d+ calls.*--budget"):
            curation.ablate(**arguments)
        assert len(server.requests) == request_count
        estimate_usd = curation.ablate(**arguments, dry_run=True)["needed_calls"][0]["cost_usd"]
        with pytest.raises(curation.Stopped, match="budget"):
            curation.ablate(**arguments, budget=1.2 * estimate_usd)
        assert "teach.temperature=0.6: about" in caplog.text
        result = curation.ablate(**arguments, budget=5, measure="answer_precision")
    assert {body["model"] for body in server.requests[request_count:]} == {"teacher", "judge-a"}
    assert (
        result["variants"][0]["measures"]["answer_precision"]["variant"] == 0
    )  # The scripted judge picks `irrelevant`.


def test_export_is_refused_for_personal_data(arguments, tmp_path):
    row = {"question": "My SSN is 536-90-4399. Why?", "report": "It is warm [1].", "sources": ["It is warm."]}
    jobs.write_rows(arguments["input"], [row])
    with pytest.raises(curation.UsageError, match="personal data"):
        curation.ablate(**arguments, vary=f"{DENSITY}=0.25", to=tmp_path / "to")
    assert not list(tmp_path.glob("to/**/*.parquet"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": DENSITY}, "STEP.KEY=A,B,C"),
        ({"vary": "citations.min_densty=1"}, "Did you mean min_density"),
        ({"vary": f"{DENSITY}=0.5,2"}, "less than or equal to 1"),
        ({"vary": "privacy.enabled=true"}, "--skip"),
        ({"measure": "densty"}, "--measure"),
        ({"measure": "overall"}, "needs a judge"),
        ({"score_command": "python missing.py"}, "no file missing.py"),
        ({"score_command": ""}, "not an executable"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_run(arguments, options, message):
    with pytest.raises(curation.UsageError, match=message):
        curation.ablate(**arguments, **{"vary": f"{DENSITY}=0.5"} | options)
    assert not arguments["out"].exists()


def test_pool_of_a_frame_holds_first_candidates(tmp_path):
    """The teacher cites nothing in its first draw, so only a pool that redraws would have citations."""
    draw_counts = Counter()

    def write_report(body):
        draw_counts[get_text(body)] += 1
        return f"Warm water bleaches corals{' [1]' * (draw_counts[get_text(body)] > 1)}."

    frame = pl.DataFrame({"query": [f"Why {index}?" for index in range(6)], "passages": '["Heat harms."]'})
    recipe = {"input": {"sources": "passages"}, "datasets": {"sft": {"steps": ["teach", "citations"]}}}
    with ScriptedServer(write_report) as server:
        options = {"model": f"openai:teacher@{server.url}", "set": "teach.candidates=2", "out": tmp_path / "store"}
        result = curation.ablate(recipe, frame, vary=f"{DENSITY}=0.25", to=tmp_path / "to", **options)
    density = result["variants"][0]["measures"]["citation_density"]
    assert (density["variant"], density["control"], len(server.requests)) == (1, 0, 12)


def test_score_has_no_interval_if_controls_cannot_differ(arguments, tmp_path):
    overrides = {"sample.uses": "sample", "sample.after": "citations", "sample.count": 10, "sample.strategy": "random"}
    command = """sh -c 'echo "$CURATION_SEED"'"""
    result = curation.ablate(
        **arguments, set=overrides, vary=f"{DENSITY}=0.25", score_command=command, to=tmp_path / "to"
    )
    (variant,) = result["variants"]
    assert variant["measures"]["score"]["difference"] == {"value": -1, "interval": None}
    assert "--skip sample" in variant["note"]


def test_a_pool_of_pairs_keeps_those_whose_winner_fails_the_filter(tmp_path):
    def answer_request(body):
        """The THOROUGH report wins, and cites nothing for two of the queries."""
        reply = jobs.answer_request(body)
        return "A THOROUGH guess is made." if body["model"] == "teacher" and "reef odd" in get_text(body) else reply

    sources = [{"text": "Corals bleach in warm water."}]
    rows = [{"query": f"Why did reef {('even', 'odd')[n % 2]} {n} bleach?", "passages": sources} for n in range(4)]
    recipe = {
        "input": {"reader": "logs", "sources": "passages"},
        "datasets": {"dpo": {"steps": ["teach", "rival", "citations", "judge"]}},
    }
    log, paths = jobs.write_rows(tmp_path / "log.jsonl", rows), {"out": tmp_path / "store", "to": tmp_path / "to"}
    with ScriptedServer(answer_request) as server:
        models = jobs.build_arguments(server, None)["model"]
        [variant] = curation.ablate(recipe, log, vary=f"{DENSITY}=0.25", model=models, **paths)["variants"]
    assert (variant["rows"], variant["pool_rows"]) == (2, 4)
