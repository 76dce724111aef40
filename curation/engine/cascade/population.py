"""The rows of a run as a cascade's `Population`. Text and features stay with the workers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from curation.engine.cascade.classifier import MAX_CHARACTERS, Classifier, hash_terms
from curation.engine.cascade.operators import label_rows, read_stored_labels
from curation.engine.executors.executor import Task
from curation.engine.operators import StageContext
from curation.engine.pipeline import BoundStep
from curation.engine.progress import StageProgress
from curation.engine.shuffle import PartitionedFrame

if TYPE_CHECKING:
    from curation.engine.stage_runner import DatasetResult, StageRunner


class ShardedPopulation:
    """A row's index counts the rows before it in `result.kept`."""

    def __init__(self, runner: StageRunner, bound: BoundStep, result: DatasetResult) -> None:
        assert runner.gateway is not None
        self._runner, self._gateway, self._bound, self._result = runner, runner.gateway, bound, result
        self._context = StageContext(runner.store.signals, runner.gateway, float("inf"), stores_signals=True)
        self._round_numbers = count(1)

    def read_stored_labels(self) -> np.ndarray:
        tasks = [partial(read_stored_labels, shard, self._bound, self._context) for shard in self._result.kept]
        return np.concatenate(self._runner.executor.run(tasks))

    def fetch_labels(self, indices: np.ndarray) -> np.ndarray:
        """Apply the step to the rows, storing their signals. Raise `BudgetExhausted` if the budget stops it."""
        runner, shards = self._runner, self._result.kept
        groups = dict(_group_indices(indices, [shard.row_count for shard in shards]))
        label = f"{self._bound.name}, round {next(self._round_numbers)}"
        row_counts = {f"{label}/{shard_index}": len(group) for shard_index, group in groups.items()}
        task_ids, tasks = list(row_counts), []
        for task_id, (shard_index, group) in zip(task_ids, groups.items(), strict=True):
            context = replace(self._context, gateway=self._gateway.with_task_id(task_id))
            tasks.append(partial(label_rows, shards[shard_index], group, self._bound, context))
        progress = StageProgress(runner.progress, label, row_counts)
        labels = {}
        runner.executor.set_resources(self._bound.step.resources)
        with progress.poll_gateway(self._gateway, shows_cost=True):
            overlap = runner.compute_overlap(len(indices) / len(tasks))
            for task_index, (labels[task_index], has_measured) in runner.executor.iter_completed(tasks, overlap):
                runner.step_stats[self._bound.key].has_measured |= has_measured
                progress.complete_task(task_ids[task_index], [])
        if error := self._gateway.get_budget_error():
            raise error
        return np.concatenate([labels[task_index] for task_index in range(len(tasks))])

    def read_features(self, indices: np.ndarray) -> pl.DataFrame:
        groups = _group_indices(indices, self._part_sizes)
        tasks = [partial(_take_rows, self._features.parts[part_index], group) for part_index, group in groups]
        return pl.concat(self._runner.executor.run(tasks), rechunk=True)

    def compute_logits(self, classifier: Classifier) -> np.ndarray:
        return np.concatenate(self._features.collect(classifier.compute_logits))

    @cached_property
    def _features(self) -> PartitionedFrame:
        columns = [name for name, dtype in self._bound.step.reads.items() if _is_scalar(dtype)]
        rows = self._runner.select_step_input(self._bound, self._result, columns)
        return rows.map(partial(_compute_features, columns=columns)).save()

    @cached_property
    def _part_sizes(self) -> list[int]:
        return self._features.collect(len)


def _is_scalar(dtype: pl.DataType) -> bool:
    return not dtype.is_nested() and dtype not in (pl.Binary, pl.Duration)


def _compute_features(rows: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    texts = pl.col(columns).cast(pl.String).str.head(MAX_CHARACTERS // len(columns))
    terms = hash_terms(rows.select(pl.concat_str(texts, separator="\n", ignore_nulls=True)).to_series())
    return pl.DataFrame([rows["vector"], terms])


def _take_rows(part: Task[pl.DataFrame], indices: np.ndarray) -> pl.DataFrame:
    return part()[indices]


def _group_indices(indices: np.ndarray, sizes: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each part that has any of the sorted `indices`, with those indices relative to its start."""
    starts = np.cumsum([0, *sizes[:-1]])
    for part_index, group in enumerate(np.split(indices, indices.searchsorted(starts[1:]))):
        if len(group):
            yield part_index, group - starts[part_index]
