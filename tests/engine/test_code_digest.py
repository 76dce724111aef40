"""The fingerprint of a step class that a notebook defines."""

import os
import subprocess
import sys

import polars as pl
import pytest

import curation
from curation.engine.recipe.class_loading import compute_source_digest
from tests.helpers.jobs import get_step

CELL = """
import functools, re
import polars as pl
from curation import Settings, Step, Threshold

WORDS = {"coral", "glacier", "comet"}
PATTERN = re.compile("[a-z]+")
TABLE = pl.DataFrame({"weight": [1]})
findall = 1  # Unused, although an attribute has its name.

@functools.cache
def split_words(text, suffix="s"):
    return [word.removesuffix(suffix) for word in PATTERN.findall(text)]

def create_scaler(factor):
    return lambda value: value * factor

scale = create_scaler(1)

class TopicSettings(Settings):
    min_count: Threshold[int] = 1

    @property
    def offset(self):
        return 0

class Base(Step[TopicSettings]):
    @staticmethod
    def count_words(text):
        return sum(word in WORDS for word in split_words(text)) if text not in {"a", "b", "c"} else 0

class Topic(Base):
    reads = pl.Schema({"query": pl.String})
    writes = pl.Schema({"topic_words": pl.Int64})
    bonus = 0

    def measure(self, frame):
        counts = [scale(self.count_words(query)) * TABLE.item() + self.bonus for query in frame["query"]]
        return pl.DataFrame({"topic_words": counts}) + self.settings.offset

    def drop_rules(self):
        return {"off_topic": self.below("topic_words", "min_count")}
"""


def define_step(cell):
    exec(cell, namespace := {"__name__": "__main__"})
    return namespace["Topic"]


def compute_cell_digest(cell):
    return compute_source_digest(step_class := define_step(cell), step_class)


@pytest.mark.parametrize(
    "edit",
    [
        ("+ self.bonus", "- self.bonus"),
        ("bonus = 0", "bonus = 1"),
        ('"comet"', '"star"'),
        ("[a-z]+", "[a-y]+"),
        ('suffix="s"', 'suffix="x"'),
        ("removesuffix", "removeprefix"),
        ("create_scaler(1)", "create_scaler(2)"),
        ("word in WORDS", "word not in WORDS"),
        ("return 0", "return 1"),
        ('"weight": [1]', '"weight": [2]'),
    ],
)
def test_an_edit_changes_the_digest(edit):
    assert compute_cell_digest(CELL.replace(*edit)) != compute_cell_digest(CELL)


def test_layout_unrelated_values_and_the_process_do_not_change_it():
    edited = "\n\n# A comment.\n" + CELL.replace("findall = 1", "findall = 2").replace("[int] = 1", "[int] = 2")
    assert compute_cell_digest(edited) == compute_cell_digest(CELL)
    script = "from curation.engine.recipe.class_loading import compute_source_digest as f; print(f(Topic, Topic))"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    output = subprocess.check_output([sys.executable, "-c", CELL + script], text=True, env=environment)
    assert output.strip() == compute_cell_digest(CELL)


def test_a_run_reuses_signals_until_the_class_changes(tmp_path):
    def run_step(step_class):
        recipe = {"datasets": {"queries": {"steps": ["topic"]}}, "steps": {"topic": {"uses": step_class}}}
        frame = pl.DataFrame({"query": ["why corals bleach", "why stars shine"]})
        step = get_step(curation.run(recipe, frame, out=tmp_path), "topic")
        return step["reused"], step["dropped"]

    assert run_step(step_class := define_step(CELL)) == (False, {"off_topic": 1})
    assert run_step(step_class) == run_step(define_step(CELL)) == (True, {"off_topic": 1})
    assert run_step(define_step(CELL.replace('"comet"', '"star"'))) == (False, {})
    for uses, message in ((dict, "not a subclass"), ("__main__:Missing", "has not defined Missing")):
        with pytest.raises(curation.UsageError, match=message):
            run_step(uses)
