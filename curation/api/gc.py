import uuid
from typing import Any

from curation.api._arguments import DEFAULT_OUT, PathLike
from curation.erasure.garbage import find_garbage, list_protected_versions
from curation.errors import Stopped, UsageError
from curation.store.layout import MANIFEST, RECORD, Store
from curation.store.references import GC_PREFIX
from curation.store.scratch import open_scratch_directory, remove_dead_runs


def gc(keep: int, *, dry_run: bool = False, out: PathLike = DEFAULT_OUT) -> dict[str, Any]:
    """Delete all but the last `keep` runs and tagged or published versions, and the derived files that those lack.

    Paid responses and the record of forgotten users always stay.
    """
    if isinstance(keep, bool) or not isinstance(keep, int) or keep < 1:
        raise UsageError(f"--keep is {keep!r}. Give the number of runs to keep, at least 1.")
    store, own_id = Store(out).open(), f"{GC_PREFIX}{uuid.uuid4().hex}"
    with open_scratch_directory(store, own_id):
        live_ids = [run_id for run_id in remove_dead_runs(store) if run_id != own_id]
        if other_id := next((run_id for run_id in live_ids if run_id.startswith(("forget-", GC_PREFIX))), None):
            raise Stopped(f"{other_id} is running in this store. Retry after it has ended.")
        if store.forgetting.get_size() is not None:
            raise UsageError(
                "A `forget` was interrupted, and needs the old runs' ledgers. Run `curation forget` first."
            )
        garbage = find_garbage(store, keep, live_ids)
        size = garbage.compute_size()
        if not dry_run:
            if list_protected_versions(store) & {path.name for path in garbage.versions}:
                raise Stopped("A version was tagged or copied meanwhile, so nothing was deleted. Run `gc` again.")
            # After a kill, no run names a partial version, and every version still has its ledger for `forget`.
            records = [*(path / RECORD for path in garbage.runs), *(path / MANIFEST for path in garbage.versions)]
            for path in [*records, *garbage.versions, *garbage.runs, *garbage.derived]:
                path.delete()
    return {
        "done": not dry_run,
        "runs": [path.name for path in garbage.runs],
        "versions": [path.name for path in garbage.versions],
        "derived_paths": len(garbage.derived),
        "bytes": size,
    }
