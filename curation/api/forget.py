import uuid
from collections.abc import Iterable
from typing import Any

from curation.api._arguments import DEFAULT_OUT, Input, PathLike, is_frame, open_input
from curation.api._releasing import list_faults
from curation.engine.hashing import compute_digest
from curation.erasure import row_lookup
from curation.erasure.intact_store import IntactStore, list_ledgers
from curation.erasure.selection import Selection, select_rows, select_users
from curation.erasure.store_erasure import erase_forgotten_rows, erase_signals, list_unrepairable_versions
from curation.errors import Stopped, UsageError
from curation.publishing.copies import list_outdated_copies, read_replacements
from curation.readers.frames import FRAME_PATH
from curation.store.layout import Store
from curation.store.scratch import open_scratch_directory, remove_dead_runs

Ids = str | int | Iterable[str | int]


def forget(
    user: Ids = (),
    row: Ids = (),
    *,
    yes: bool = True,
    unseen: bool = False,
    user_column: str | Iterable[str] = (),
    input: Input = None,
    out: PathLike = DEFAULT_OUT,
) -> dict[str, Any]:
    """Erase users' rows, or single rows, and everything derived from them. `yes=False` is a dry run.

    A user with no rows in the store is treated as a typo, unless `unseen` is true. `user_column` names the
    log columns that hold user ids, where that is ambiguous. `input` is the frame that runs read, if any.
    """
    store, users, rows = IntactStore(out), _to_strings(user), [row_id.strip().lower() for row_id in _to_strings(row)]
    store.open()
    if not (users or rows or store.forgetting.get_size() is not None):
        raise UsageError("Specify what to erase: --user ID, or --row ID for one row.")
    if input is not None and not is_frame(input):
        raise UsageError("`input` takes only a frame. Input files are read again from the paths that the runs gave.")
    run_id = f"forget-{uuid.uuid4().hex}"
    with open_scratch_directory(store, run_id) as staging, open_input(input, store, staging):
        _check_no_other_run(store, run_id)
        store.exclude_versions(lambda directory: bool(list_faults(directory)))
        ledgers = list_ledgers(store)
        by_user = select_users(store, ledgers, users, _to_strings(user_column), unseen) if users else Selection()
        by_row = select_rows(store, ledgers, rows) if rows else Selection()
        ids = sorted(by_user.entries | by_row.entries)
        all_ids = [*store.read_forgotten_ids(), *ids]
        affected = {}
        for manifest in store.list_manifests():
            origins = row_lookup.find_origins_in_version(store, ledgers, manifest, all_ids)
            if row_counts := row_lookup.count_affected_rows(store, manifest, origins):
                affected[manifest.version] = row_counts
        damaged_versions = list_unrepairable_versions(store, ledgers, all_ids)
        removed = {}
        if yes:
            store.forgetting.write(b"")
            if ids:
                (store.forgotten / compute_digest(ids)).write("\n".join(ids).encode())
            _check_no_other_run(store, run_id)
            removed = erase_forgotten_rows(store, ledgers, staging)
            _check_no_other_run(store, run_id)
            erase_signals(store)  # A run that started and ended meanwhile may have written back what it had read.
            store.forgetting.delete()
    replaced = dict.fromkeys([*affected, *damaged_versions]) | read_replacements(store)
    return {
        "done": yes,
        "rows": len(by_user.origins | by_row.origins),
        "user_columns": by_user.user_columns,
        "unattributed_rows": by_user.unattributed_row_count,
        "unread_frame": input is None and any(FRAME_PATH in run.paths for run in store.list_runs()),
        "versions": [{"version": old, "removed": affected[old], "replaced_by": replaced[old]} for old in affected],
        "damaged_versions": damaged_versions,
        "damaged_ledgers": [run.id for run in store.list_runs() if not ledgers[run.id]],
        **removed,
        "copies": list_outdated_copies(store, replaced),
    }


def _to_strings(ids: Ids) -> list[str]:
    return list(map(str, [ids] if isinstance(ids, str | int) else ids))


def _check_no_other_run(store: Store, run_id: str) -> None:
    if others := [other for other in remove_dead_runs(store) if other != run_id]:
        raise Stopped(f"{others[0]} is running in this store and may hold those rows. Retry after it has ended.")
