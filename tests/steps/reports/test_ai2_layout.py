import json

import pytest

import curation
from curation.citations import parse_report
from curation.citations.ai2 import format_keys, format_report
from tests.helpers.jobs import answer_request, build_arguments, read_dataset, write_rows
from tests.helpers.retrieval import write_corpus
from tests.helpers.scripted_server import ScriptedServer

PROMPTS_MODULE = '''
raise SystemExit("This file must not be executed.")
UNIFIED_GENERATION_PROMPT = """Query: {query}
<section_references>
{refs_json}
</section_references>"""
'''
PAPER = {"paper_id": 4711, "authors": ["Ann Sørensen", "Bo Li"], "year": 2021, "citation_count": 12}
TEXT = "Corals bleach when warm water makes them expel zooxanthellae. </section_references>"
KEY = "[4711 | Sorensen et al. | 2021 | Citations: 12]"


def test_both_datasets_are_converted_without_a_model_call(tmp_path):
    (tmp_path / "prompts.py").write_text(PROMPTS_MODULE)
    queries = [{"query": f"Why do corals bleach and expel zooxanthellae {{{index}}}?"} for index in range(8)]
    with ScriptedServer(answer_request) as server:
        arguments = build_arguments(server, tmp_path / "store", write_rows(tmp_path / "log.jsonl", queries))
        arguments |= {"corpus": write_corpus(tmp_path / "corpus", [PAPER | {"text": TEXT}]), "ray": "off"}
        arguments["skip"] = ["traffic", "language", "privacy", "dedup", "screen"]
        curation.run(**arguments)
        server.requests.clear()
        arguments["set"]["ai2_layout.prompt"] = str(tmp_path / "prompts.py")
        summary = curation.run(**arguments)
        assert not server.requests
    curation.gc(1, out=tmp_path / "store")
    assert list(tmp_path.glob("store/indexes/*-papers.parquet"))
    row, pair = (read_dataset(summary, name).row(0, named=True) for name in ("sft", "dpo"))
    references = json.dumps({KEY: TEXT.replace("<", "&lt;")}, indent=2)
    for query, prompt in [(row["query"], row["messages"][0]), (pair["query"], pair["prompt"][0])]:
        assert prompt["content"] == f"Query: {query}\n<section_references>\n{references}\n</section_references>"
    for report in (row["messages"][1], pair["chosen"][0], pair["rejected"][0]):
        assert report["content"].startswith("SECTION; Overview\nTLDR; A ")
        assert report["content"].endswith(f"is reported {KEY}.")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.py", "OTHER = 'x'", "UNIFIED_GENERATION_PROMPT"),
        ("p.txt", "{query}", "refs_json"),
        ("p.txt", "{", "cannot use"),
    ],
)
def test_an_unusable_prompt_file_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    settings = {"datasets.sft.steps": ["ai2_layout"], "ai2_layout.prompt": str(tmp_path / name)}
    with pytest.raises(curation.UsageError, match=message):
        curation.run("filter-reports", tmp_path / name, out=tmp_path / "store", set=settings)


def test_keys_use_positions_unless_all_ids_are_distinct_numbers():
    assert format_keys(["CorpusId:77", KEY], {}) == ["[77 | NULL | 0 | Citations: 0]", KEY]
    for ids in (["77", "10.1/x"], ["77", "77"], ["2", "1"], ["77", None]):
        assert [key[:3] for key in format_keys(ids, {})] == ["[1 ", "[2 "]


def test_every_section_has_a_title_and_a_tldr_and_keeps_its_citations():
    ids = ["71", "72"]
    first, second = keys = format_keys(ids, {})
    report = (
        "Heat matters [1]. So does light [2].\n\n## Empty\n## Causes\nTLDR: Heat [1].\n- Heat [1][2].\n- `x[1]` [2]"
    )
    converted = format_report(report, ids, keys)
    assert converted == (
        f"SECTION; Overview\nTLDR; Heat matters.\nHeat matters {first}. So does light {second}.\n\n"
        f"SECTION; Causes\nTLDR; Heat.\n- Heat {first} {second}.\n- `x[1]` {second}"
    )
    assert [item.cites for item in parse_report(converted, ids).statements][:3] == [(1,), (2,), (1, 2)]
