"""Runs the whole loop with real models: `ablate` on citation density, TRL on each export, `evaluate --questions`.

Each report is the first sentence of a PubMedQA conclusion. It cites the retrieved passage of its own paper, except for
a planted share that cites nothing. A student's score is the share of held-out questions for which it cites the
question's own paper. The benchmark resumes if it is interrupted.
"""

import json
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl

import curation
from benchmarks.timing import CURATION, create_parser
from curation.api._arguments import RunArguments
from curation.api._questions import retrieve_sources
from curation.store.layout import Store

UNCITED_SHARE = 0.5
TRAINING_ROWS, QUESTION_COUNT, SOURCE_COUNT, PASSAGE_WORDS, MAX_REPORT_WORDS = 240, 32, 3, 18, 24
PROMPT = """{% for source in sources %}
[{{ source.number }}] {{ source.text }}
{% endfor %}
Question: {{ query }}
"""
TRAINING_SCRIPT = Path(__file__).parents[1] / "examples/train_and_score.py"


class ShortPrompt(curation.Step):
    """Gives the dataset `PROMPT`, which has a third of the default prompt's tokens."""

    derives = pl.Schema({"template": pl.String})
    bulky = ("template",)

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(template=pl.lit(PROMPT)).select("template")


def read_lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.open()]


def write_lines(path: Path, rows: list[dict]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_inputs(data: Path, directory: Path, seed: int) -> None:
    """Write a corpus with one short passage for each paper, training reports, and held-out questions."""
    passages = {row["paper_id"]: row["text"] for row in reversed(read_lines(data / "passages.jsonl"))}
    corpus = [{"paper_id": key, "text": " ".join(text.split()[:PASSAGE_WORDS])} for key, text in passages.items()]
    write_lines(directory / "corpus.jsonl", corpus)
    prompt_step = {"uses": f"{__file__}:ShortPrompt", "after": "citations"}
    (directory / "reports.yaml").write_text(json.dumps({"extends": "filter-reports", "steps": {"prompt": prompt_step}}))
    (directory / "prompt.txt").write_text(PROMPT)
    steps = {"retrieve": {"passages": SOURCE_COUNT, "min_share_of_best": 0}}
    steps["teach"] = {"prompt": "prompt.txt", "max_tokens": 64}
    (directory / "student.yaml").write_text(
        json.dumps({"extends": "astabrief", "corpus": "corpus.jsonl", "steps": steps})
    )
    answers = {row["query"]: row for row in read_lines(data / "queries.jsonl")}
    retrieval = retrieve_sources(
        Store(directory / "store"), RunArguments(directory / "student.yaml", data / "queries.jsonl")
    )
    generator, reports, held_out = random.Random(seed), [], []
    for row in generator.sample(retrieval.questions, len(retrieval.questions)):
        answer, sources = answers[row["query"]], row["sources"] or []
        ids = [source["id"] for source in sources]
        sentence = re.split(r"(?<=\.)\s+(?=[A-Z])", answer["long_answer"])[0].rstrip(".")
        if len(held_out) < QUESTION_COUNT:
            held_out.append({"question": row["query"], "references": [{"id": answer["paper_id"]}]})
        elif answer["paper_id"] in ids and len(sentence.split()) <= MAX_REPORT_WORDS:
            marker = "" if generator.random() < UNCITED_SHARE else f" [{ids.index(answer['paper_id']) + 1}]"
            texts = [{"text": source["passages"][0]} for source in sources]
            reports.append({"question": row["query"], "report": f"{sentence}{marker}.", "sources": texts})
    write_lines(directory / "reports.jsonl", reports[:TRAINING_ROWS])
    write_lines(directory / "questions.jsonl", held_out)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--directory", type=Path, required=True, help="for the inputs, the store and the exports")
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--repeats", type=int, default=4)
    options = parser.parse_args()
    directory = options.directory.absolute()
    if not (directory / "questions.jsonl").exists():
        directory.mkdir(parents=True, exist_ok=True)
        write_inputs(options.shared / "data/corpus/pubmedqa", directory, options.seed)
    score_command = [sys.executable, str(TRAINING_SCRIPT), f"--steps={options.steps}", "--recipe=student.yaml"]
    score_command += ["--trained-layers=10", "--learning-rate=1e-3"]
    score_command += ["--questions=questions.jsonl", "--references=questions.jsonl", "--measure=reference_coverage"]
    command = [CURATION, "ablate", "reports.yaml", "--input=reports.jsonl", "--out=store"]
    command += ["--vary=citations.min_density=0.25", f"--repeats={options.repeats}"]
    subprocess.run([*command, "--score-command", shlex.join(score_command)], cwd=directory, check=True)


if __name__ == "__main__":
    main()
