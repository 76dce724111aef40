"""Lists the files in the store that a job uses, so that `gc` keeps them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from curation.engine.ingest import IngestResult
from curation.engine.operators import bind_models
from curation.engine.pipeline import BoundStep, Pipeline
from curation.store.layout import Store
from curation.store.paths import StoragePath
from curation.store.references import References

if TYPE_CHECKING:
    from curation.models.client import GatewayClient


def list_references(
    pipeline: Pipeline,
    store: Store,
    gateway: GatewayClient | None,
    ingested: IngestResult | None = None,
    decision_files: Sequence[StoragePath] = (),
) -> References:
    paths = [path for bound in pipeline.bound_steps for path in _iter_step_paths(bound, store, gateway)]
    paths += decision_files
    paths += [store.parsed / name for name in ingested.cache_names] if ingested else []
    frames = [name for shard in ingested.shards for name in shard.names.values()] if ingested else None
    return References(prefixes=sorted({path.relative_to(store.root) for path in paths}), frames=frames)


def _iter_step_paths(bound: BoundStep, store: Store, gateway: GatewayClient | None) -> Iterator[StoragePath]:
    yield bind_models(bound, gateway).get_signals_file(store.signals, "").parent
    yield bound.get_comparison_directory(store.comparisons)
    yield from bound.step.list_indexes()
    for other in filter(None, [bound.embedding, *(bound.trial.filters if bound.trial else ())]):
        yield from _iter_step_paths(other, store, gateway)
