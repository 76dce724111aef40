"""The input that providers bill for judging 1,000 pairs, beside an earlier commit.

The server follows the providers' documented caching rules, and replays the verdicts that PaLM2 and then GPT-4 gave on
LLMBar and MT-Bench. `plain` pairs are those pairs. `reports` are two systems' reports on one AstaBench question, with
the passages that either cites. Pairs are repeated up to the count, each with a prefix of its own.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.timing import CURATION
from tests.helpers.caching_server import CachingServer

JUDGES = {"cheap": "PaLM2/Vanilla_NoRules", "strong": "GPT-4/Vanilla_NoRules"}
PROVIDERS = {"anthropic": "Anthropic", "explicit": "OpenAI from GPT-5.6", "automatic": "Earlier OpenAI"}
RECIPE = "{input: {reader: pairs}, datasets: {dpo: {steps: [judge]}}}"
TARGET = 0.25
type Pair = dict[str, Any]


def read_recorded_pairs(shared: Path) -> list[Pair]:
    files = [shared / f"data/preferences/{name}.jsonl" for name in ("llmbar", "mtbench_faireval_llmeval")]
    pairs = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    return [pair for pair in pairs if all(name in pair["judges"] for name in JUDGES.values())]


def read_report_pairs(shared: Path) -> list[Pair]:
    files = [shared / "data/reports/astabench" / name for name in ("scholarqa.json", "qwen3-8b-sft.jsonl")]
    one, other = ({row["question"]: row["response"]["sections"] for row in json.loads(f.read_text())} for f in files)
    pairs = []
    for question in sorted(one.keys() & other.keys()):
        citations = [item for section in one[question] + other[question] for item in section.get("citations") or []]
        passages = {text: item.get("title") for item in citations for text in item.get("snippets") or []}
        a, b = ("\n\n".join(section["text"] or "" for section in side[question]) for side in (one, other))
        sources = [{"title": title, "text": text} for text, title in passages.items()]
        pairs.append({"text": question, "response_a": a, "response_b": b, "sources": sources})
    return pairs


def write_pairs(file: Path, pairs: Sequence[Pair], count: int) -> None:
    with file.open("w") as stream:
        for index, pair in zip(range(count), cycle(pairs)):
            row: Pair = {f"response_{side}": f"{{{index}{side}}} {pair[f'response_{side}']}" for side in "ab"}
            if sources := pair.get("sources"):
                row["sources"] = [sources[0] | {"title": f"{index} {sources[0]['title']}"}, *sources[1:]]
            print(json.dumps({"id": index, "query": f"{index} {pair['text']}"} | row), file=stream)


def create_judge(recorded: Sequence[Pair]) -> Callable[[str, str], dict[str, str]]:
    def answer(model: str, text: str) -> dict[str, str]:
        index, side = re.findall(r"First report:\n<report>\n\{(\d+)([ab])\}", text)[0]
        verdict = recorded[int(index) % len(recorded)]["judges"][JUDGES[model.partition("-")[0]]][side == "b"]
        return {"better": {"1a": "first", "2b": "first", "2a": "second", "1b": "second"}.get(f"{verdict}{side}", "tie")}

    return answer


def run_judges(code: Path, file: Path, rules: str, recorded: Sequence[Pair]) -> tuple[float, int, list[tuple]]:
    """Return the billed tokens, the request count and the kept pairs."""
    with CachingServer(create_judge(recorded), latency_seconds=0.5) as server, tempfile.TemporaryDirectory() as out:
        (recipe := file.with_name("judge.yaml")).write_text(RECIPE)
        command = [CURATION, "run", str(recipe), "--input", str(file), "--out", out, "--ray", "off", "--json"]
        command += [f"--model=judge={server.build_spec(f'{name}-{rules}')}" for name in JUDGES]
        environment = os.environ | {"PYTHONPATH": str(code)}
        summary = json.loads(subprocess.check_output(command, cwd=code, env=environment))
        kept = pl.read_parquet(summary["ledger"]).filter(status="kept").select("source_id", "winner").rows()
    return server.billed_tokens.total(), len(server.requests), sorted(kept)


def main(shared: Path, baseline: Path, count: int, workloads: Sequence[str], providers: Sequence[str]) -> None:
    recorded = read_recorded_pairs(shared)
    print(f"| {count:,} pairs | Provider | Billed tokens | Requests | Saving, target {TARGET:.0%} | Same pairs kept |")
    print("|---|---|--:|--:|--:|---|")
    for workload in workloads:
        with tempfile.TemporaryDirectory() as directory:
            file = Path(directory, "pairs.jsonl")
            write_pairs(file, recorded if workload == "plain" else read_report_pairs(shared), count)
            for rules in providers:
                old, new = (run_judges(code, file, rules, recorded) for code in (baseline, Path(__file__).parents[1]))
                figures = f"{old[0]:,.0f} to {new[0]:,.0f} | {old[1]:,} to {new[1]:,} | {1 - new[0] / old[0]:.1%}"
                print(
                    f"| {workload} | {PROVIDERS[rules]} | {figures} | {old[2] == new[2]}, {len(new[2])} |", flush=True
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--baseline", type=Path, required=True, help="a checkout of the commit to compare with")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--workloads", nargs="+", choices=["reports", "plain"], default=["reports", "plain"])
    parser.add_argument("--providers", nargs="+", choices=PROVIDERS, default=list(PROVIDERS))
    main(**vars(parser.parse_args()))
