"""Builds the files that `retrieve` searches, on every worker. The driver holds only the names of scratch files."""

from functools import partial

import numpy as np

from curation.engine.executors.executor import Executor
from curation.engine.scratch_file import ScratchFile
from curation.errors import UsageError
from curation.readers.corpus import Corpus, FrameReader
from curation.retrieval import arrays, dense
from curation.retrieval.filters import build_groups
from curation.retrieval.index import Index
from curation.retrieval.index_building import Segment, iter_segments, merge_segments
from curation.store.paths import StoragePath


def build_index_file(file: StoragePath, corpus: Corpus, executor: Executor, scratch: StoragePath) -> None:
    readers, skipped = corpus.list_readers(executor, scratch)
    results = executor.run([partial(_write_segments, reader, scratch) for reader in readers])
    if not (segments := [segment for result in results for segment in result]):
        raise UsageError(" ".join([f"The corpus {corpus.path} holds no text.", *skipped[:5]]))
    executor.run([partial(_save_index, file, segments, skipped)])


def _write_segments(read_frames: FrameReader, scratch: StoragePath) -> list[list[ScratchFile]]:
    return [[ScratchFile.write(frame, scratch) for frame in segment] for segment in iter_segments(read_frames())]


def _save_index(file: StoragePath, segments: list[list[ScratchFile]], skipped: list[str]) -> None:
    index = merge_segments(Segment(*map(ScratchFile.read, files)) for files in segments)
    messages = np.frombuffer("\n".join(skipped).encode(errors="replace"), np.uint8)
    arrays.save_arrays(file, {**index, "skipped": messages})


def write_skipped_files(file: StoragePath, index_file: StoragePath) -> None:
    file.write(arrays.load_arrays(index_file)["skipped"].tobytes())


def build_groups_file(file: StoragePath, index_file: StoragePath, corpus: Corpus) -> None:
    arrays.save_arrays(file, build_groups(corpus.iter_metadata(), _count_passages(index_file)))


def build_vectors_file(
    file: StoragePath, index_file: StoragePath, encoder: str, executor: Executor, scratch: StoragePath
) -> None:
    [passage_count] = executor.run([partial(_count_passages, index_file)])
    starts = range(0, passage_count, dense.PASSAGES_PER_TASK)
    try:
        parts = executor.run([partial(dense.embed_passages, index_file, start, encoder, scratch) for start in starts])
    finally:
        dense.unload_encoder()
    executor.run([partial(dense.save_vectors, file, parts)])


def _count_passages(index_file: StoragePath) -> int:
    return Index(arrays.load_arrays(index_file)).size
