"""`paraphrase` beside SemHash, and its time on larger and on skewed logs. Both run as commands, from a cold store."""

import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.timing import CURATION, Timing, create_parser, make_log, time_command

_OUTCOMES = ("right", "wrong", "unlabelled")


def build_labelled_rows(shared: Path, logs: Path, size: int, seed: int) -> tuple[pl.Series, pl.DataFrame]:
    """Return a generated log's queries mixed with half of PAWS, and those pairs. Even seeds were used for tuning."""
    paws = pl.read_ndjson(shared / "data/queries/paraphrase_pairs.jsonl").gather_every(2, offset=seed % 2)
    log = pl.read_parquet(make_log(shared, logs, size, seed)).filter(pl.col("planted") != "short")["query"]
    return pl.concat([paws["text"], paws["text_b"], log]).head(size).rename("query"), paws


def label_merges(merges: pl.DataFrame, paws: pl.DataFrame, shared: Path) -> pl.DataFrame:
    """Add `outcome` and `source` to pairs of `query` and `original`.

    A retyped copy has its original's letters. A generated query joins real questions, so it repeats no other query.
    Two different real questions have no label, unless PAWS gives one.
    """
    names = ("scientific", "other", "bulk", "languages")
    real = [pl.read_ndjson(shared / f"data/queries/{name}.jsonl", schema={"text": pl.String})["text"] for name in names]

    def get_letters(text: pl.Expr) -> pl.Expr:
        letters = text.str.strip_suffix(" please").str.to_lowercase().str.extract_all(r"\w")
        return letters.list.sort().list.join("")

    real_keys = pl.select(get_letters(pl.lit(pl.concat([*real, paws["text"], paws["text_b"]])))).to_series().implode()
    sides = (("text", "text_b"), ("text_b", "text"))
    labels = pl.concat(paws.select("label", query=first, original=second) for first, second in sides)
    merges = merges.join(labels.unique(["query", "original"], keep="first"), on=["query", "original"], how="left")
    first, second = get_letters(pl.col("query")), get_letters(pl.col("original"))
    is_paws = pl.col("query").is_in(labels["query"].implode())
    is_right = (
        pl.when(pl.col("query") == pl.col("original"))
        .then(True)
        .when(is_paws)
        .then(pl.col("label") == 1)
        .when(first == second)
        .then(True)
        .when(~(first.is_in(real_keys) & second.is_in(real_keys)))
        .then(False)
    )
    outcome = is_right.replace_strict([True, False, None], _OUTCOMES, return_dtype=pl.String)
    return merges.with_columns(outcome=outcome, source=pl.when(is_paws).then(pl.lit("PAWS")).otherwise(pl.lit("log")))


def run_paraphrase(queries: pl.Series, *options: str) -> tuple[Timing, pl.DataFrame]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        queries.to_frame("query").with_row_index("id").write_ndjson(directory / "rows.jsonl")
        steps = "--set=datasets.queries.steps=[paraphrase]"
        arguments = ["queries", f"--input={directory}/rows.jsonl", f"--out={directory}/store", steps, "--ray=off"]
        timing = time_command(CURATION, "run", *arguments, *options)
        ledger = pl.read_parquet(directory / "store/runs/*/ledger/*.parquet")
    ledger = ledger.select("row_id", "duplicate_of", query=pl.lit(queries).gather(pl.col("source_id").cast(pl.Int64)))
    originals = ledger.select(duplicate_of="row_id", original="query")
    return timing, ledger.join(originals, on="duplicate_of").select("query", "original")


def run_semhash(queries: pl.Series, shared: Path, python: Path) -> tuple[Timing, pl.DataFrame]:
    with tempfile.NamedTemporaryFile(suffix=".jsonl") as file:
        queries.to_frame("query").write_ndjson(file.name)
        timing = time_command(python, shared / "peers/semhash_queries.py", file.name, "dedup", 0.95)
    return timing, pl.DataFrame(json.loads(timing.stdout), ["query", "original"], orient="row")


def compare_with_semhash(shared: Path, logs: Path, seed: int, python: Path, size: int) -> None:
    queries, paws = build_labelled_rows(shared, logs, size + size // 20, seed)
    queries = queries.head(size)
    results = {"paraphrase": run_paraphrase(queries), "SemHash": run_semhash(queries, shared, python)}
    print(f"| {size:,} rows | Seconds (CPU) | Source | Right | Wrong | Unlabelled | Precision |\n{'|---' * 7}|")
    for name, (timing, merges) in results.items():
        merges = label_merges(merges, paws, shared)
        for source, rows in {"all": merges, **{key: merges.filter(source=key) for key in ("log", "PAWS")}}.items():
            right, wrong, unlabelled = ((rows["outcome"] == outcome).sum() for outcome in _OUTCOMES)
            counts = f"{right:,} | {wrong:,} | {unlabelled:,} | {right / (right + wrong):.1%}"
            print(f"| {name} | {timing.seconds:.1f} ({timing.cpu_seconds:.1f}) | {source} | {counts} |")
    print()
    for name, (_, merges) in results.items():
        kept = dict(merges.iter_rows())
        is_merged = paws.select(pl.col("text").replace(kept) == pl.col("text_b").replace(kept)).to_series()
        same, different = (f"{is_merged.filter(paws['label'] == label).mean():.1%}" for label in (1, 0))
        print(f"{name} leaves one row of {same} of PAWS pairs with the same meaning, and of {different} of the others.")
    ours, theirs = (timing for timing, _ in results.values())
    ratios = f"{theirs.seconds / ours.seconds:.1f} times ({theirs.cpu_seconds / ours.cpu_seconds:.1f} by CPU time)"
    print(f"\nSpeed: {ratios}. Target: 2 times, with as many right merges at no lower precision.\n")


def build_skewed_logs(plain: pl.Series) -> dict[str, pl.Series]:
    generator, size = np.random.default_rng(0), len(plain)
    words = plain.head(50_000).str.extract_all(r"[a-z]{4,}").explode().drop_nulls().unique().sort()
    first, second = (words.gather(generator.integers(len(words), size=size)) for _ in range(2))
    template = "Write a detailed literature review on the clinical management of {} and {} in older hospital patients"
    nouns = ["sleep", "stress", "diet", "memory", "exercise", "income", "weight", "mood", "age", "pain"]
    return {
        "One query": pl.repeat(plain[0], size, eager=True),
        "A template with a number": pl.select(pl.format("What is the status of order {}?", pl.int_range(size))),
        "A template with two words": pl.select(pl.format(template, first, second)),
        "Ten words in any order": pl.Series([" ".join(generator.permutation(nouns)) for _ in range(size)]),
    }  # type: ignore[dict-item]


def measure_scaling(shared: Path, logs: Path, seed: int, sizes: list[int], skewed: bool) -> None:
    queries = pl.read_parquet(make_log(shared, logs, max(sizes), seed))["query"]
    cases = {f"Generated log of {size:,}": queries.head(size) for size in sizes}
    cases |= build_skewed_logs(queries.head(min(sizes))) if skewed else {}
    print("| Log | Rows | Seconds (CPU) | Peak MB | Dropped |\n|---|---|---|---|---|")
    for name, rows in cases.items():
        timing, merges = run_paraphrase(pl.DataFrame(rows).to_series())
        seconds = f"{timing.seconds:.1f} ({timing.cpu_seconds:.1f})"
        print(f"| {name} | {len(rows):,} | {seconds} | {timing.peak_mb:,} | {merges.height:,} |", flush=True)


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--semhash", type=Path, help="a Python interpreter that has SemHash")
    parser.add_argument("--rows", type=int, default=200_000, help="for the comparison with SemHash")
    parser.add_argument("--sizes", type=int, nargs="*", default=[250_000, 1_000_000])
    parser.add_argument("--skewed", action="store_true", help="also time skewed logs of the smallest size")
    options = parser.parse_args()
    run_paraphrase(pl.Series(["Why is the sky blue?"] * 2))  # Compiles the kernels.
    if options.semhash:
        compare_with_semhash(options.shared, options.logs, options.seed, options.semhash, options.rows)
    if options.sizes:
        measure_scaling(options.shared, options.logs, options.seed, options.sizes, options.skewed)
