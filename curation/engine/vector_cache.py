"""Reads rows with their vectors. Vectors stay in the signal cache, so no shard carries them from stage to stage.

They are stored by input frame, also after shards were split for a model step, so every step finds the same files.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from curation.engine.embed_step import VECTOR
from curation.engine.ledger import ORIGIN_NUMBER
from curation.engine.pipeline import BoundStep
from curation.engine.shard import Shard, get_frame_ranges
from curation.engine.signal_cache import load_or_measure
from curation.engine.step_invocation import measure_rows
from curation.errors import UsageError
from curation.store.paths import StoragePath


@dataclass(frozen=True)
class VectorCache:
    embedding: BoundStep
    signals_directory: StoragePath
    is_split: bool
    stores_signals: bool

    def group_shards(self, shards: Sequence[Shard]) -> list[dict[int, Shard]]:
        """Group the shards, by index, so that each input frame, and thus each cache file, belongs to one group."""
        groups: list[dict[int, Shard]] = []
        last_frame = None
        for index, shard in enumerate(shards):
            frames = [self._get_input_frame(name) for name in shard.names.values()]
            if frames[0] != last_frame:
                groups.append({})
            groups[-1][index], last_frame = shard, frames[-1]
        return groups

    def fill(self, shards: Mapping[int, Shard]) -> None:
        """Embed the rows of one group that have no stored vector."""
        self.read_rows(shards, [])

    def read_rows(self, shards: Mapping[int, Shard], columns: Sequence[str]) -> pl.DataFrame:
        """Return `columns`, `order` and `vector` of one group's rows."""
        required = ["row_id", ORIGIN_NUMBER, "user_key", "position", *self.embedding.step.reads]
        frames, ranges, offset = [], dict[StoragePath, range](), 0
        for index, shard in shards.items():
            rows = add_order(shard.read(list(dict.fromkeys([*columns, *required]))), index)
            for start, span in get_frame_ranges(shard.names, rows).items():
                file = self.embedding.get_signals_file(
                    self.signals_directory, self._get_input_frame(shard.names[start])
                )
                ranges[file] = range(ranges[file].start if file in ranges else offset + span.start, offset + span.stop)
            frames.append(rows)
            offset += rows.height
        rows, measure = pl.concat(frames), partial(measure_rows, self.embedding, None)
        result, _ = load_or_measure(self.embedding, rows, ranges, measure, self.stores_signals, 0)
        if (reasons := result["reason"].drop_nulls()).len():
            encoder = self.embedding.step.context.encoder
            raise UsageError(f"The encoder {encoder} failed on {reasons.len()} rows: {reasons[0]}. Rerun to resume.")
        return rows.select(*columns, "order", result[VECTOR])

    def _get_input_frame(self, name: str) -> str:
        """Remove the suffix that `Shard.split_for_models` appends."""
        return name.rpartition("-")[0] if self.is_split else name


def add_order(rows: pl.DataFrame, shard_index: int) -> pl.DataFrame:
    """`order` has `shard_index` in its high 32 bits and the row's index in its low 32 bits."""
    return rows.with_columns(order=pl.int_range(pl.len(), dtype=pl.UInt64) + (shard_index << 32))
