import asyncio
import itertools
import json

import pytest

import curation
from curation.models.request import Reply
from curation.models.spec import Model
from curation.steps.preference import ensemble
from curation.steps.preference.ensemble import EnsembleSettings, JudgeEnsemble
from curation.steps.preference.votes import OPTIONS
from tests.helpers.caching_server import CachingServer
from tests.helpers.judges import answer_judge_request, build_pair, read_ledger, run_judge_pairs, write_lines
from tests.helpers.scripted_server import ScriptedServer

PAIR = {"query": "Why?", "report": "One.", "rival_report": "Other.", "sources": []}


async def collect_votes(verdicts, quorum, **model_settings):
    """Judge N answers `verdicts[N]` in the two orders. Return the count, and the requests in flight at each request."""
    judges = [Model(model=f"openai:{index}", **model_settings) for index in range(len(verdicts))]
    judge_ensemble, in_flight, in_flight_counts = JudgeEnsemble(EnsembleSettings(quorum=quorum), judges), [], []

    async def ask(request, expect=None):
        in_flight.append(request)
        in_flight_counts.append(len(in_flight))
        await asyncio.sleep(0)
        in_flight.pop()
        is_swapped = "First report:\n<report>\nOther." in request.messages[-1].text
        return Reply(data={"better": verdicts[int(request.model.name)][is_swapped]})

    return (await judge_ensemble.collect_votes(judge_ensemble.build_prompt(PAIR), ask))[0], in_flight_counts


@pytest.mark.parametrize("quorum", [1, 2, 3])
def test_skipping_changes_no_winner_and_batch_mode_changes_no_vote(monkeypatch, quorum):
    async def compare_modes():
        saved_count = 0
        for verdicts in itertools.product(itertools.product(OPTIONS, OPTIONS[:2]), repeat=3):
            monkeypatch.setattr(ensemble, "is_in_bias_sample", lambda pair: True)
            full_count, full_requests = await collect_votes(verdicts, quorum)
            monkeypatch.setattr(ensemble, "is_in_bias_sample", lambda pair: False)
            count, requests = await collect_votes(verdicts, quorum)
            batch_count, batch_requests = await collect_votes(verdicts, quorum, batch=True)
            assert count.winner == full_count.winner
            assert batch_count == count
            assert (set(requests), batch_requests) == ({1}, [1, 2] * len(count.votes))
            saved_count += len(full_requests) - len(requests)
        return saved_count

    assert asyncio.run(compare_modes()) > 0


def test_statistics_come_from_the_sample_when_orders_are_skipped(tmp_path):
    with ScriptedServer(answer_judge_request) as server:
        summary = run_judge_pairs(tmp_path, server, map(build_pair, range(100)), "keen", "contrary")
    ledger, step = read_ledger(summary), summary["steps"][-1]
    sample_count = ledger["in_bias_sample"].sum()
    assert 0 < sample_count < 25
    assert len(server.requests) == 300 + sample_count
    assert step["dropped"] == {"disagreement": 100}
    assert {(votes[1]["swapped"], votes[1]["no_vote"]) for votes in ledger.filter(in_bias_sample=False)["votes"]} == {
        (None, "skipped")
    }
    assert [step["between_judges"][0]["agreement"][key] for key in ("count", "of")] == [0, sample_count]
    assert [step["judges"][name]["follows_order"]["of"] for name in ("keen", "contrary")] == [100, sample_count]


def test_second_orders_read_the_cache_as_plan_expects(tmp_path):
    sources = [{"title": "Reefs", "text": "Warm water bleaches corals. " * 400}]
    pairs = write_lines(tmp_path / "pairs.jsonl", [build_pair(2 * index, sources=sources) for index in range(8)])

    def answer(model, text):
        return {"better": "first" if text.find("GOOD") < text.find("POOR") else "second"}

    with CachingServer(answer) as server:
        models = [f"judge={server.build_spec(name)}" for name in ("a-anthropic", "b-anthropic")]
        options = {"out": tmp_path / "store", "model": models, "ray": "off", "skip": ["privacy"]}
        plan, summary = (command("judge-pairs", pairs, **options) for command in (curation.plan, curation.run))
    assert summary["rows"]["kept"] == 8
    assert summary["cached_input_tokens"] == server.cached_tokens > 0.45 * summary["input_tokens"]
    assert plan["cached_input_tokens"] == pytest.approx(server.cached_tokens, rel=0.05)
    assert f"of which {server.cached_tokens:,} cached" in json.dumps(summary.to_table())
