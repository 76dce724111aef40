"""`topics` against BERTopic, `sample` against SemHash and chance, and the time and memory of both steps.

    python -m benchmarks.sampling --shared DIR topics --clinc data_full.json --peer PYTHON
    python -m benchmarks.sampling --shared DIR diverse --clinc data_full.json --peer PYTHON
    python -m benchmarks.sampling --shared DIR scale --rows 1000000 10000000

The peer's environment has bertopic and semhash. The intents are CLINC150's (clinc/oos-eval). The steps were tuned on
Banking77 and on the intents with an even alphabetical index, so the odd ones are reported separately.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import normalized_mutual_info_score

import curation
from benchmarks.timing import CURATION, create_parser, make_log, time_command
from curation.engine.step import DEFAULT_ENCODER
from curation.models.encoders import load_encoder

BERTOPIC = """
import json, sys, time
import numpy as np
from bertopic import BERTopic
for stem in sys.argv[1:]:
    texts, vectors = [json.loads(line)["query"] for line in open(stem + ".jsonl")], np.load(stem + ".npy")
    start, model = time.process_time(), BERTopic()
    labels = model.fit_transform(texts, vectors)[0]
    seconds = time.process_time() - start
    reassigned = model.reduce_outliers(texts, labels, strategy="embeddings", embeddings=vectors)
    print(json.dumps([seconds, list(map(int, labels)), list(map(int, reassigned))]))
"""
SEMHASH = """
import json, sys
from model2vec import StaticModel
from semhash import SemHash
encoder = StaticModel.from_pretrained(sys.argv[1])
for path, count in zip(sys.argv[2::2], sys.argv[3::2]):
    queries = [json.loads(line)["query"] for line in open(path)]
    index = SemHash.from_records(queries, model=encoder)
    print(json.dumps(index.self_find_representative(int(count), candidate_limit=len(queries)).selected))
"""


def read_intents(file: Path) -> dict[str, pl.DataFrame]:
    splits = json.loads(file.read_text())
    rows = pl.DataFrame(splits["train"] + splits["val"] + splits["test"], ["query", "intent"], orient="row")
    rows = rows.unique("query", maintain_order=True)
    return {"odd intents": rows.filter(pl.col("intent").rank("dense") % 2 == 0), "all intents": rows}


def run_peer(python: Path, script: str, *arguments: object) -> list:
    output = subprocess.check_output([python, "-I", "-c", script, *map(str, arguments)], text=True)
    return list(map(json.loads, output.splitlines()))


def run_step(log: Path, step: str, **settings: object) -> pl.DataFrame:
    overrides = {"datasets.queries.steps": [step]} | {f"{step}.{key}": value for key, value in settings.items()}
    with tempfile.TemporaryDirectory() as store:
        summary = curation.run("queries", log, out=store, set=overrides, ray="off")
        return pl.read_parquet(summary["datasets"]["queries"]["path"])


def compare_topics(options: argparse.Namespace, directory: Path) -> None:
    """Our time is a whole run, with embedding; BERTopic's is `fit_transform`. A first, small set warms up both."""
    sets, encoder = read_intents(options.clinc), load_encoder(DEFAULT_ENCODER)
    sets = {"warm-up": sets["all intents"].head(5000)} | sets
    for name, rows in sets.items():
        rows.select("query").write_ndjson(directory / f"{name}.jsonl")
        np.save(directory / name, encoder.encode(rows["query"].to_list()))
    peer_results = run_peer(options.peer, BERTOPIC, *(directory / name for name in sets))
    for (name, rows), (peer_seconds, labels, reassigned) in zip(sets.items(), peer_results, strict=True):
        start = time.process_time()
        topic_ids = run_step(directory / f"{name}.jsonl", "topics")["topic_id"].fill_null(2**31)
        seconds = time.process_time() - start
        scores = [normalized_mutual_info_score(rows["intent"], ids) for ids in (topic_ids, labels, reassigned)]
        print(
            f"{name}, {rows.height:,} rows: NMI {scores[0]:.3f} with {topic_ids.n_unique()} topics in {seconds:.1f} "
            f"CPU-s; BERTopic {scores[1]:.3f} ({scores[2]:.3f} with outliers reassigned) with {max(labels) + 1} in "
            f"{peer_seconds:.1f}. Speed ratio {peer_seconds / seconds:.1f} (target: 5, at no lower NMI)."
        )


def cut_long_tail(rows: pl.DataFrame, exponent: float, seed: int) -> pl.DataFrame:
    """Keep 150 / rank ** `exponent` rows of each intent, and at least 2, with ranks in a random order."""
    groups = rows.sample(fraction=1, shuffle=True, seed=seed).partition_by("intent")
    cut = pl.concat(group.head(max(2, int(150 / rank**exponent))) for rank, group in enumerate(groups, 1))
    return cut.sample(fraction=1, shuffle=True, seed=seed)


def compare_samples(options: argparse.Namespace, directory: Path) -> None:
    from huggingface_hub import hf_hub_download

    cases = [
        (f"{name}, exponent {exponent}", cut_long_tail(rows, exponent, seed), rows["intent"].n_unique() * 4 // 3)
        for name, rows in read_intents(options.clinc).items()
        for exponent in (0.5, 0.75, 1.0)
        for seed in range(options.seed, options.seed + 5)
    ]
    arguments: list[object] = [Path(hf_hub_download(DEFAULT_ENCODER, "config.json")).parent]
    for index, (_, rows, count) in enumerate(cases):
        rows.select("query").write_ndjson(log := directory / f"{index}.jsonl")
        arguments += [log, count]
    records = []
    for index, peer_queries in enumerate(run_peer(options.peer, SEMHASH, *arguments)):
        name, rows, count = cases[index]
        samples = {"semhash": peer_queries}
        for strategy in ("diverse", "random"):
            samples[strategy] = list(
                run_step(directory / f"{index}.jsonl", "sample", count=count, strategy=strategy)["query"]
            )
        covered = {
            key: rows.filter(pl.col("query").is_in(sample))["intent"].n_unique() for key, sample in samples.items()
        }
        records.append({"set": name, "rows": rows.height, "count": count} | covered)
    results = pl.DataFrame(records).with_columns(seeds_at_least_semhash=pl.col("diverse") >= pl.col("semhash"))
    means = results.group_by("set", maintain_order=True).mean()
    print("Intents covered, as means of 5 cuts (target: at least SemHash's, and 1.2 times random's).")
    print(means.with_columns(ratio=pl.col("diverse") / pl.col("random")).write_csv(float_precision=2))


def measure_scale(options: argparse.Namespace, directory: Path) -> None:
    """No filter runs, so every row reaches both steps. The time is the whole command's."""
    settings = ["--set=datasets.queries.steps=[topics, sample]", "--set=sample.count=50000", f"--ray={options.ray}"]
    for row_count in options.rows:
        log = make_log(options.shared, options.logs, row_count, options.seed)
        with tempfile.TemporaryDirectory(dir=directory) as store:
            timing = time_command(CURATION, "run", "queries", f"--input={log}", f"--out={store}", "--json", *settings)
        steps = ", ".join(f"{step['name']} {step['seconds']:.0f} s" for step in json.loads(timing.stdout)["steps"])
        print(
            f"{row_count:,} rows: {timing.seconds:.0f} s ({steps}), {timing.cpu_seconds:.0f} CPU-s, {timing.peak_mb:,} "
            "MB (target: 180 s and 4,096 MB at 1M rows; 12 times that time at 10M)."
        )


def main() -> None:
    benchmarks = {"topics": compare_topics, "diverse": compare_samples, "scale": measure_scale}
    parser = create_parser(__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--clinc", type=Path, help="data/data_full.json of clinc/oos-eval")
    parser.add_argument("--peer", type=Path, help="a Python interpreter with bertopic and semhash")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000])
    parser.add_argument("--ray", default="off")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        benchmarks[options.benchmark](options, Path(directory))


if __name__ == "__main__":
    main()
