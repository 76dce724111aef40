"""Simulates cascades with public labels in place of the model: calls against BARGAIN's, and the guarantee's miss rate.

python -m benchmarks.cascades --shared DIR --clinc DIR calls --peer PYTHON     # or: guarantee, million
`--clinc` is the data directory of clinc/oos-eval.
"""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.timing import create_parser
from curation.engine.cascade.classifier import Classifier, hash_terms
from curation.engine.cascade.method import Cascade, NotCertifiedError
from curation.engine.cascade.settings import CascadeSettings, Decision, Label
from curation.engine.step import DEFAULT_ENCODER
from curation.models.encoders import load_encoder
from curation.similarity.vectors import pack_vectors, quantize_vectors

TARGET = 0.95
PEER_RUNNER = """
import pathlib, runpy, sys, huggingface_hub
# Download by file name, since not every Hub mirror lists a repository's files.
def download_model(name, **_):
    files = ("config.json", "tokenizer.json", "model.safetensors")
    return pathlib.Path([huggingface_hub.hf_hub_download(name, file) for file in files][0]).parent
huggingface_hub.snapshot_download = download_model
script, rows, seed_count = sys.argv[1:]
for seed in range(int(seed_count)):
    sys.argv = [script, rows, "1000", str(seed)]
    runpy.run_path(script)
"""


@dataclass
class LabelledRows:
    features: pl.DataFrame
    labels: np.ndarray

    def fetch_labels(self, indices: np.ndarray) -> np.ndarray:
        return self.labels[indices]

    def read_features(self, indices: np.ndarray) -> pl.DataFrame:
        return self.features[indices]

    def compute_logits(self, classifier: Classifier) -> np.ndarray:
        return classifier.compute_logits(self.features)


def compute_features(texts: pl.Series) -> pl.DataFrame:
    encoder = load_encoder(DEFAULT_ENCODER)
    blocks = (encoder.encode(rows.to_series().to_list()) for rows in texts.to_frame().iter_slices(50_000))
    return pl.DataFrame([pl.concat(pack_vectors(quantize_vectors(block)) for block in blocks), hash_terms(texts)])


def simulate_cascade(features: pl.DataFrame, labels: np.ndarray, seed: int, precision: float = TARGET) -> dict:
    unanswered = np.full(len(labels), Label.UNANSWERED, np.int8)
    cascade = Cascade(LabelledRows(features, labels), unanswered, CascadeSettings(precision=precision), seed)
    try:
        decisions = cascade.decide_rows()
    except NotCertifiedError:
        decisions = np.full(len(labels), Decision.MODEL)
    is_kept = np.where(decisions == Decision.MODEL, labels, decisions == Decision.ACCEPT).astype(bool)
    hit_count, call_count = (is_kept & labels).sum(), (decisions == Decision.MODEL).sum()
    return {"calls": call_count, "precision": hit_count / is_kept.sum(), "recall": hit_count / labels.sum()}


def load_tasks(shared: Path, clinc: Path) -> dict[str, pl.DataFrame]:
    """Return `query` and `label` by task. The method's constants were chosen on the tasks marked `tuned`."""
    files = {name: shared / f"data/queries/{name}.jsonl" for name in ("scientific", "other", "bulk")}
    scientific, other, bulk = (pl.read_ndjson(file).rename({"text": "query"}) for file in files.values())
    splits, domains = (json.loads((clinc / f"{name}.json").read_text()) for name in ("data_full", "domains"))
    intents = pl.DataFrame([row for rows in splits.values() for row in rows], ["query", "intent"], orient="row")

    def mix_rows(positives: pl.DataFrame, negatives: pl.DataFrame, row_count: int, share: float) -> pl.DataFrame:
        count = round(row_count * share)
        positives = positives.sample(count, seed=1).select("query", label=True)
        return pl.concat([positives, negatives.sample(row_count - count, seed=1).select("query", label=False)])

    def select_source(source: str, share: float) -> pl.DataFrame:
        return mix_rows(other.filter(source=source), other.filter(pl.col("source") != source), 20_000, share)

    return {
        "scientific in other (tuned)": mix_rows(scientific, other, 20_000, 0.08),
        "scientific in bulk (tuned)": mix_rows(scientific, bulk, 20_000, 0.05),
        "Banking77 in other (tuned)": select_source("banking77", 0.07),
        "scientific in both": mix_rows(scientific, pl.concat([other, bulk]), 50_000, 0.08),
        "WebQuestions in other": select_source("webquestions", 0.1),
    } | {
        f"CLINC150 {name}": intents.select("query", label=pl.col("intent").is_in(domains[name]))
        for name in ("banking", "home", "travel", "work")
    }


def compare_calls(tasks: dict[str, pl.DataFrame], peer_command: list, seed_count: int) -> None:
    print("task | rows | positive | calls | if it only rejects | BARGAIN | ratio (target 0.5) | min precision, recall")
    for name, rows in tasks.items():
        features, labels = compute_features(rows["query"]), rows["label"].to_numpy()
        ours = pl.DataFrame([simulate_cascade(features, labels, seed) for seed in range(seed_count)])
        rejecting = pl.DataFrame([simulate_cascade(features, labels, seed, 1) for seed in range(seed_count)])
        with tempfile.NamedTemporaryFile() as file:
            rows.write_ndjson(file.name)
            output = subprocess.run([*peer_command, file.name, str(seed_count)], capture_output=True, check=True).stdout
        calls, rejecting_calls, peer_calls = (
            np.mean(runs["calls"].to_numpy()) for runs in (ours, rejecting, pl.read_ndjson(output))
        )
        print(
            f"{name} | {rows.height} | {labels.mean():.1%} | {calls:.0f} | {rejecting_calls:.0f} | {peer_calls:.0f} | "
            f"{calls / peer_calls:.2f} | {ours['precision'].min():.3f}, {ours['recall'].min():.3f}",
            flush=True,
        )


def check_guarantee(rows: pl.DataFrame, seed_count: int) -> None:
    features, truth = compute_features(rows["query"]), rows["label"].to_numpy()
    variants = {
        "clean": lambda rng: truth,
        "5% noise": lambda rng: truth ^ (rng.random(len(truth)) < 0.05),
        "unrelated": lambda rng: rng.permutation(truth),
    }
    for name, draw_labels in variants.items():
        label_sets = (draw_labels(np.random.default_rng([1, seed])) for seed in range(seed_count))
        runs = pl.DataFrame([simulate_cascade(features, labels, seed) for seed, labels in enumerate(label_sets)])
        miss_count = runs.filter(pl.min_horizontal("precision", "recall") < TARGET).height
        fallback_count = runs.filter(calls=rows.height).height
        print(f"{name}: missed in {miss_count} of {seed_count} (target 5%), {fallback_count} fell back,", end=" ")
        print("means", runs.mean().row(0, named=True), flush=True)


def measure_million(rows: pl.DataFrame, seed_count: int) -> None:
    """No labelled set is this large, so each row is a labelled query followed by a random negative one."""
    suffixes = rows.filter(~pl.col("label"))["query"].sample(10**6, with_replacement=True, seed=2)
    rows = rows.sample(10**6, with_replacement=True, seed=1)
    features, labels = compute_features(rows["query"] + " " + suffixes), rows["label"].to_numpy()
    for seed in range(seed_count):
        print(f"1M rows, {labels.mean():.1%} positive (target 50,000 calls):", simulate_cascade(features, labels, seed))


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("check", choices=["calls", "guarantee", "million"])
    parser.add_argument("--clinc", type=Path, required=True)
    parser.add_argument("--peer", help="an interpreter that has bargain, model2vec and scikit-learn")
    parser.add_argument("--seeds", type=int)
    options = parser.parse_args()
    tasks = load_tasks(options.shared, options.clinc)
    if options.check == "calls":
        command = [options.peer, "-c", PEER_RUNNER, options.shared / "peers/bargain_cascade.py"]
        compare_calls(tasks, command, options.seeds or 3)
    elif options.check == "guarantee":
        check_guarantee(tasks["CLINC150 travel"].sample(10_000, seed=1), options.seeds or 200)
    else:
        measure_million(tasks["scientific in both"], options.seeds or 1)
