"""Scores `faithfulness` against MTRAG's and ExpertQA's human labels, and a model-labelled set of overstatements.

Models, formulas and thresholds were chosen on the even rows of each set (in MTRAG, the even conversations). Every
figure is from the odd ones. `--mtrag` is mtrag-human/evaluations/reference_subset_with_human_evaluations.json of
github.com/IBM/mt-rag-benchmark.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import yaml

from curation.citations import parse_report
from curation.citations.markers import strip_markers
from curation.readers.sources import to_sources
from curation.steps.reports.evidence import compute_bigram_overlap, find_evidence
from curation.steps.reports.faithfulness import Faithfulness, FaithfulnessSettings
from curation.steps.reports.overstatement import Entailment
from curation.steps.reports.overstatement_rules import classify_overstatement

CLAIMS = 500
OVERSTATEMENTS_FILE = Path(__file__).with_name("overstatements.yaml")


class Claim(NamedTuple):
    text: str
    passages: list[str]
    supported: bool


def read_expert_claims(shared: Path, half: int) -> list[Claim]:
    """The labelled claims of every other answer. Partial and incomplete support count as none."""
    lines = (shared / "data/reports/expertqa_support.jsonl").read_bytes().splitlines()[half::2]
    return [
        Claim(
            strip_markers(claim["claim_string"]).strip(),
            [item.partition("\n\n")[2] for item in claim["evidence"]],
            claim["support"] == "Complete",
        )
        for line in lines
        for claim in json.loads(line)["claims"]
        if claim["support"] in ("Complete", "Partial", "Incomplete")
    ]


def compute_overlaps(claims: Sequence[Claim]) -> np.ndarray:
    return np.array([find_evidence(item.text, item.passages).compute_coverage() for item in claims])


def compute_auc(scores: np.ndarray, supported: np.ndarray) -> float:
    return float((np.sign(scores[supported][:, None] - scores[~supported]).mean() + 1) / 2)


def compute_balanced_accuracy(passed: np.ndarray, supported: np.ndarray) -> float:
    return float((passed[supported].mean() + (~passed[~supported]).mean()) / 2)


def score_support(shared: Path, settings: FaithfulnessSettings) -> None:
    tuning, claims = read_expert_claims(shared, 0), read_expert_claims(shared, 1)[:CLAIMS]
    known, overlap = np.array([item.supported for item in tuning]), compute_overlaps(tuning)
    cut = max(np.unique(overlap), key=lambda item: compute_balanced_accuracy(overlap >= item, known))
    truth, baseline = np.array([item.supported for item in claims]), compute_overlaps(claims)
    checked = Entailment(settings.nli_model).score([(item.text, item.passages) for item in claims])
    ours = np.array([score for score, _ in checked])
    print(f"{len(claims)} claims, {(~truth).sum()} of them not fully supported. Precision and recall are of those.\n")
    print("| Checker | AUC | Balanced accuracy | Precision | Recall |\n|---|---|---|---|---|")
    for name, scores, threshold in [("`nli`", ours, settings.nli_support), ("Word overlap", baseline, cut)]:
        passed = scores >= threshold
        statistics = (
            compute_auc(scores, truth),
            compute_balanced_accuracy(passed, truth),
            (~truth[~passed]).mean(),
            (~passed[~truth]).mean(),
        )
        print(f"| {name} | {' | '.join(f'{item:.3f}' for item in statistics)} |")
    draws = np.random.default_rng(0).integers(len(claims), size=(500, len(claims)))
    low, high = np.percentile(
        [compute_auc(ours[item], truth[item]) - compute_auc(baseline[item], truth[item]) for item in draws], [2.5, 97.5]
    )
    print(f"\nThe 95% bootstrap interval of the gain in AUC is {low:+.3f} to {high:+.3f}.")
    flagged = np.array([bool(kind) for _, kind in checked])
    print(f"Overstated: {flagged[truth].mean():.1%} of supported claims, {flagged[~truth].mean():.1%} of the rest.")


def read_mtrag_responses(file: Path, half: int) -> list[dict]:
    """Return the responses of every other conversation, as reports in which each statement cites all passages.

    A response is faithful if the median of its human ratings is 4 of 4. On the whole file, that definition gives the
    recorded RL-F and Bert-KPrec scores an AUC of 0.82 and 0.80.
    """
    data = json.loads(file.read_bytes())
    texts = {document["document_id"]: document["text"] for document in data["documents"]}
    passages = {task["task_id"]: [texts[item["document_id"]] for item in task["contexts"]] for task in data["tasks"]}
    conversations = sorted({task_id.partition("<::>")[0] for task_id in passages})[half::2]
    responses = []
    for item in data["evaluations"]:
        if item["task_id"].partition("<::>")[0] in conversations:
            parsed, labels, cited = (
                parse_report(item["model_response"], []),
                item["annotations"],
                passages[item["task_id"]],
            )
            claims = [" ".join(parsed.get_claim_text(statement).split()) for statement in parsed.statements]
            markers = "".join(f"[{number}]" for number in range(1, len(cited) + 1))
            responses.append(
                {
                    "task": item["task_id"],
                    "report": "\n".join(f"- {claim} {markers}" for claim in claims),
                    "sources": to_sources(cited),
                    "is_faithful": np.median([int(rating["value"]) for rating in labels["faithfulness"].values()]) == 4,
                    "Bigram overlap": np.mean([compute_bigram_overlap(claim, cited) for claim in claims] or [0]),
                    "RL-F (recorded)": labels["rl_f"]["composite"]["value"],
                    "Bert-KPrec (recorded)": labels["Bert-KPrec"]["system"]["value"],
                }
            )
    return responses


def score_mtrag(file: Path, settings: FaithfulnessSettings, half: int = 1) -> None:
    """A response without passages has null signals, which count as 0. Intervals resample tasks."""
    responses, step = read_mtrag_responses(file, half), Faithfulness(settings)
    step.setup()
    signals = step.measure(pl.from_dicts(responses, step.reads))
    scores = {f"`{name}`": signals[name].fill_null(0).to_numpy() for name in ("support_score", "support_rate")}
    scores |= {name: np.array([item[name] for item in responses], float) for name in list(responses[0])[-3:]}
    truth, tasks = (np.array([item[name] for item in responses]) for name in ("is_faithful", "task"))
    groups = [np.flatnonzero(tasks == task) for task in np.unique(tasks)]
    picks = np.random.default_rng(0).integers(len(groups), size=(1000, len(groups)))
    draws = [np.concatenate([groups[index] for index in pick]) for pick in picks]
    print(f"MTRAG: {len(truth)} responses to {len(groups)} tasks, {(~truth).sum()} not faithful. Target: AUC 0.82.\n")
    print("| Score | AUC | 95% interval |\n|---|---|---|")
    for name, values in scores.items():
        low, high = np.percentile([compute_auc(values[draw], truth[draw]) for draw in draws], [2.5, 97.5])
        print(f"| {name} | {compute_auc(values, truth):.3f} | {low:.3f} to {high:.3f} |")
    print(flush=True)


def score_overstatements(half: int = 1) -> None:
    named = [
        (truth, classify_overstatement(claim, find_evidence(claim, [passage])))
        for kind, entries in yaml.safe_load(OVERSTATEMENTS_FILE.read_bytes()).items()
        for passage, *twins in entries[half::2]
        for claim, truth in zip(twins, (None, kind), strict=True)
    ]
    print("\n| Kind | Sentences | Precision | Recall |\n|---|---|---|---|")
    kinds = list(dict.fromkeys(truth for truth, _ in named if truth))
    for name, group in [*((f"`{kind}`", [kind]) for kind in kinds), ("Any", kinds)]:
        real, predicted = (np.array([item in group for item in column]) for column in zip(*named, strict=True))
        print(f"| {name} | {real.sum()} | {real[predicted].mean():.2f} | {predicted[real].mean():.2f} |")


def main(shared: Path, mtrag: Path | None, nli_model: str = FaithfulnessSettings().nli_model) -> None:
    if mtrag:
        score_mtrag(mtrag, FaithfulnessSettings(nli_model=nli_model))
    score_support(shared, FaithfulnessSettings(nli_model=nli_model))
    score_overstatements()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--mtrag", type=Path)
    parser.add_argument("--nli-model", default=argparse.SUPPRESS)
    main(**vars(parser.parse_args()))
