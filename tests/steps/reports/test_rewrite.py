import json

import pytest

import curation
from curation.steps.reports.rewrite import _parse_filters
from tests.helpers.jobs import get_step, read_dataset, read_ledger, write_rows
from tests.helpers.retrieval import write_corpus
from tests.helpers.scripted_server import ScriptedServer, get_schema, get_text

CORALS = "Why do corals bleach in warm water?"
FOLLOW_UP = "And how quickly do they recover from that?"
STANDALONE = "How quickly do corals recover from bleaching?"
CORPUS = [
    {"paper_id": "old", "year": 1999, "text": "Bleached corals regain their zooxanthellae within a month."},
    {"paper_id": "new", "year": 2024, "text": "Bleached corals regain zooxanthellae within a year."},
]
CUSTOM_CHECK = """
from curation import Settings, Step

class QueryCheck(Step[Settings]):
    checks = ("query",)
"""


def answer_request(body):
    text, fields = body["messages"][-1]["content"], (get_schema(body) or {}).get("properties", {})
    if "phrase" in fields:
        request = text.rpartition("The request:")[2]
        years = "2020-" if "since 2020" in request else ""
        answer = {"phrase": "bleached corals", "keywords": "zooxanthellae", "years": years, "venues": [], "fields": []}
        follow_up = {"question": STANDALONE, "kind": "other" if "poem" in request else "research"}
        return answer | (follow_up if "question" in fields else {})
    if "kind" in fields:
        return {"kind": "personal" if "my divorce" in text else "scientific"}
    return "Corals recover [1]."


@pytest.fixture
def server():
    with ScriptedServer(answer_request) as server:
        yield server


def build_arguments(directory, server, **settings):
    return {
        "corpus": write_corpus(directory / "corpus", CORPUS),
        "out": directory / "store",
        "model": [f"{role}=openai:{role}@{server.url}" for role in ("screen", "teacher")],
        "set": {"teach.mode": "one_pass", "rewrite.enabled": True} | settings,
        "ray": "off",
    }


def run_recipe(directory, server, rows, recipe="astabrief", **settings):
    arguments = build_arguments(directory, server, **settings, **{"split.dpo_share": 0})
    log = write_rows(directory / "log.jsonl", rows)
    arguments["model"] += [
        f"{role}=openai:{name}@{server.url}" for role, name in zip(["rival", "judge", "judge"], "abc", strict=True)
    ]
    return curation.run(recipe, log, **arguments, skip=["traffic", "language", "dedup"])


def to_conversation(*turns):
    return {"messages": [{"role": "user", "content": turn} for turn in turns]}


def test_the_phrase_and_filters_are_searched_and_the_request_stays_the_query(tmp_path, server):
    queries = ["Hello! Tell me what whitens reefs.", "Hello! Tell me what whitens reefs, in papers since 2020."]
    summary = run_recipe(tmp_path, server, [{"query": query, "time": "2026-02-01"} for query in queries])
    rows = read_dataset(summary, "sft")
    assert rows["query"].to_list() == queries
    assert [{source["id"] for source in sources} for sources in rows["sources"]] == [{"old", "new"}, {"new"}]
    assert rows["search_filters"].struct["min_year"].to_list() == [None, 2020]
    assert "zooxanthellae" not in str(read_ledger(summary).rows())
    assert sum("was made in 2026" in get_text(body) for body in server.requests) == 2


def test_report_rewrites_its_question(tmp_path, server):
    result = curation.report("What whitens reefs since 2020?", **build_arguments(tmp_path, server))
    assert [source["id"] for source in result["sources"]] == ["new"]


def test_a_follow_up_stands_alone_unless_an_earlier_turn_fails_a_check(tmp_path, server):
    evaluation_question = "Which enzymes repair ultraviolet damage in desert lichens?"
    first_turns = [
        CORALS,
        "Mail me at ann.doe@gmail.com about reefs.",
        "Since my divorce I study reefs.",
        evaluation_question,
    ]
    rows = [*(to_conversation(turn, FOLLOW_UP) for turn in first_turns), to_conversation(CORALS, "Now a poem on it.")]
    evaluation = write_rows(tmp_path / "evaluation.jsonl", [{"question": evaluation_question}])
    settings = {"input.turn": "last", "input.earlier_turns": 2, "decontaminate.files": str(evaluation)}
    summary = run_recipe(tmp_path, server, rows, **settings)
    assert read_dataset(summary, "sft")["query"].to_list() == [STANDALONE]
    assert get_step(summary, "privacy")["dropped"] == get_step(summary, "screen")["dropped"] == {"personal_info": 1}
    assert get_step(summary, "decontaminate")["dropped"] == {"contaminated": 1}
    assert get_step(summary, "rewrite")["dropped"] == {"not_scientific": 1}
    prompts = list(map(get_text, server.requests))
    assert not any("ann.doe" in prompt for prompt in prompts)
    assert sum("my divorce" in prompt for prompt in prompts) == 1  # Only the screen's.
    (teacher_prompt,) = [get_text(body) for body in server.requests if body["model"] == "teacher"]
    assert STANDALONE in teacher_prompt


def test_masking_applies_to_earlier_turns(tmp_path, server):
    rows = [to_conversation("Mail ann.doe@gmail.com about corals.", FOLLOW_UP)]
    run_recipe(tmp_path, server, rows, **{"input.turn": "last", "input.earlier_turns": 1, "privacy.action": "mask"})
    prompts = list(map(get_text, server.requests))
    assert sum("Mail [EMAIL] about" in prompt for prompt in prompts) == 2
    assert not any("ann.doe" in prompt for prompt in prompts)


def test_a_check_that_ignores_earlier_turns_is_refused(tmp_path, server):
    (tmp_path / "check.py").write_text(CUSTOM_CHECK)
    recipe = {"extends": "astabrief", "steps": {"check": {"uses": "check.py:QueryCheck", "after": "privacy"}}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    with pytest.raises(curation.UsageError, match="QueryCheck checks `query`"):
        run_recipe(tmp_path, server, [], tmp_path / "recipe.yaml", **{"input.turn": "all", "input.earlier_turns": 1})


@pytest.mark.parametrize(
    "rows",
    [
        [to_conversation("a a", "b b", "c c", "d d")],
        [to_conversation(*["a a", "b b", "c c", "d d"][:count]) | {"user": "u"} for count in (1, 2, 3, 4)],
        [{"query": turn, "conversation_id": "c"} for turn in ("a a", "b b", "c c", "d d")],
    ],
    ids=["conversation", "requests", "messages"],
)
def test_each_turn_has_its_preceding_turns(tmp_path, rows):
    settings = {"input.turn": "all", "input.earlier_turns": 2, "datasets.queries.steps": []}
    settings["datasets.queries.columns"] = ["earlier_turns"]
    summary = curation.run("queries", write_rows(tmp_path / "log.jsonl", rows), out=tmp_path / "store", set=settings)
    expected = [[], ["a a"], ["a a", "b b"], ["b b", "c c"]]
    assert read_dataset(summary, "queries")["earlier_turns"].to_list() == expected


@pytest.mark.parametrize(
    ("years", "expected"),
    [
        ("2019-2022", (2019, 2022)),
        ("2019-", (2019, None)),
        ("-2022", (None, 2022)),
        ("2021", (2021, 2021)),
        ("2022 – 2019", (2019, 2022)),
        ("", (None, None)),
        ("recent", (None, None)),
        ("0-9999", (None, None)),
    ],
)
def test_years_are_parsed_and_an_unmentioned_venue_is_ignored(years, expected):
    filters = _parse_filters({"years": years, "venues": ["The Lancet", "The Cell"], "fields": []}, "in the lancet")
    assert (filters["min_year"], filters["max_year"], filters["venues"]) == (*expected, ["The Lancet"])
