import re
from typing import Any

from curation.api._arguments import DEFAULT_OUT, PathLike
from curation.errors import UsageError
from curation.store.layout import Store


def versions(version: str | None = None, *, tag: str | None = None, out: PathLike = DEFAULT_OUT) -> dict[str, Any]:
    """List the store's versions, newest first, or only `version`. `tag` first tags `version` (default: `latest`).

    Untagged variants and controls of `ablate` are only counted, in `ablation_versions`.
    """
    store = Store(out).open()
    if tag is not None:
        if not re.fullmatch(r"\w[\w.-]{0,63}", tag, re.ASCII) or re.fullmatch(r"latest|[0-9a-f]{16}", tag):
            raise UsageError("A tag is up to 64 letters, digits, dots and hyphens, and is not `latest` or an id.")
        (store.tags / tag).write(store.get_manifest(version or "latest").version.encode())
    records, tags = store.list_runs(), store.read_tags()
    first_runs = {record.version: record for record in reversed(records)}
    stored = [store.get_manifest(version)] if version else store.list_manifests()
    manifests = [item for item in stored if version or not item.is_ablation or item.version in tags.values()]
    run_ids = {version_id: record.id for version_id, record in first_runs.items()}
    manifests.sort(key=lambda manifest: run_ids.get(manifest.version, ""), reverse=True)
    return {
        "latest": next((run.version for run in reversed(records) if not (run.stopped or run.is_ablation)), None),
        **({"ablation_versions": len(stored) - len(manifests)} if len(stored) > len(manifests) else {}),
        "versions": [
            {
                "version": manifest.version,
                "recipe": manifest.name,
                "created": first_runs[manifest.version].started if manifest.version in first_runs else None,
                "datasets": {name: dataset.rows for name, dataset in manifest.datasets.items()},
                "tags": [name for name, version_id in tags.items() if version_id == manifest.version],
                "path": str(store.versions / manifest.version),
            }
            for manifest in manifests
        ],
    }
