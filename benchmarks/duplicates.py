"""What `dedup` and `paraphrase` merge and miss: on PAWS, on short questions with a typo, and on a generated log."""

import argparse
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from string import ascii_lowercase

import polars as pl

from curation.models.encoders import load_encoder
from curation.similarity.vectors import pack_vectors, quantize_vectors
from curation.steps.queries.paraphrase import Paraphrase, ParaphraseSettings
from curation.steps.queries.split import Split, SplitSettings
from tests.helpers.comparison import run_compare
from tests.steps.queries.copies import run_dedup

Measurement = tuple[str, pl.Series]
_KEPT = pl.coalesce("duplicate_of", "row_id")


def _is_merged(rows: pl.DataFrame) -> pl.Series:
    """For the first texts of all pairs followed by the second texts, whether one row stands for both."""
    kept = rows.select(_KEPT).to_series()
    return kept[: len(kept) // 2] == kept[len(kept) // 2 :]


def _run_paraphrase(texts: pl.Series, scratch: Path) -> pl.DataFrame:
    step = Paraphrase(ParaphraseSettings())
    vectors = pack_vectors(quantize_vectors(load_encoder(step.context.encoder).encode(texts.to_list())))
    return run_compare(step, texts.to_frame("query").with_columns(vectors), scratch)


def _score_paws(shared: Path, scratch: Path, embeddings: bool) -> Iterator[Measurement]:
    unseen = pl.read_ndjson(shared / "data/queries/paraphrase_pairs.jsonl").gather_every(2, offset=1)
    steps = [("dedup", run_dedup, unseen), ("paraphrase", _run_paraphrase, unseen)]
    for name, step, pairs in steps if embeddings else steps[:1]:
        merged = _is_merged(step(pl.concat([pairs["text"], pairs["text_b"]]), scratch))
        yield f"PAWS pairs of different meaning merged by `{name}`", merged.filter(pairs["label"] == 0)
        yield f"PAWS pairs of the same meaning merged by `{name}`", merged.filter(pairs["label"] == 1)


def _add_typo(question: str, rng: random.Random) -> str:
    """Swaps, drops, doubles or replaces a letter of the longest word, other than its first."""
    word = max(filter(str.isalpha, question.split()), key=len, default="")
    if len(word) < 5:
        return question
    index = rng.randrange(1, len(word) - 1)
    first, second = word[index : index + 2]
    typo = rng.choice([second + first, second, first * 2 + second, rng.choice(ascii_lowercase) + second])
    return question.replace(word, word[:index] + typo + word[index + 2 :], 1)


def _score_typos(shared: Path, scratch: Path, seed: int) -> Iterator[Measurement]:
    rng, questions = random.Random(seed), pl.read_ndjson(shared / "data/queries/bulk.jsonl")["text"]
    short = questions.filter(questions.str.count_matches(r"\w+") <= 5).unique(maintain_order=True)
    pairs = [(question, typo) for question in short if (typo := _add_typo(question, rng)) != question]
    texts = [pair[side] for side in (0, 1) for pair in pairs]
    yield "Questions of up to five words, merged with a copy that has a typo", _is_merged(run_dedup(texts, scratch))


def _score_planted_copies(shared: Path, scratch: Path, seed: int, size: int) -> Iterator[Measurement]:
    subprocess.run(
        [sys.executable, shared / "tools/make-log", scratch / "log", str(size), f"--seed={seed}"], check=True
    )
    log = pl.read_parquet(scratch / "log").filter(pl.col("planted").is_in(["plain", "exact", "near"]))
    rows = run_dedup(log["query"], scratch, time=log["timestamp"])
    dropped = rows["reason"].is_not_null()
    yield "Plain rows of the log dropped", dropped.filter(log["planted"] == "plain")
    yield "Exact copies left", ~dropped.filter(log["planted"] == "exact")
    yield "Retyped copies left", ~dropped.filter(log["planted"] == "near")
    shares = rows.hstack(Split(SplitSettings()).derive(rows.select("query")))
    has_other_share = shares.select(pl.col("share") != pl.col("share").first().over(_KEPT)).to_series()
    yield "Copies that `split` would give another share than their original", has_other_share.filter(dropped)


def main(shared: Path, seed: int = 1, rows: int = 500_000, embeddings: bool = False) -> None:
    print("| Check | Count | Share |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        checks = (
            _score_paws(shared, scratch, embeddings),
            _score_typos(shared, scratch, seed),
            _score_planted_copies(shared, scratch, seed, rows),
        )
        for name, outcomes in (measurement for check in checks for measurement in check):
            print(f"| {name} | {outcomes.sum():,} of {len(outcomes):,} | {outcomes.mean():.2%} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--embeddings", action="store_true", help="also run `paraphrase`, with a real encoder")
    main(**vars(parser.parse_args()))
