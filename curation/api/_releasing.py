"""Checks and options for the commands that copy rows out of a store."""

from typing import Any

from curation.api._arguments import Overrides, parse_overrides
from curation.auditing.integrity import UNLISTED, verify_version
from curation.errors import UsageError
from curation.steps.papers.training_rows import get_context_settings
from curation.store.layout import Store
from curation.store.paths import StoragePath
from curation.store.records import Manifest


def get_releasable_manifest(store: Store, version: str) -> Manifest:
    if store.forgetting.get_size() is not None:
        raise UsageError(f"A `curation forget` has not finished in {store.root}. Run it again first.")
    manifest = store.get_manifest(version)
    if faults := list_faults(directory := store.versions / manifest.version):
        raise UsageError(f"{directory} is damaged: {', '.join(faults[:3])}. Run its recipe again to repair it.")
    return manifest


def list_faults(directory: StoragePath) -> list[str]:
    """Describe each damaged file of the version in `directory`. Ignore files that its manifest does not list."""
    return [f"{path} ({fault})" for path, fault in verify_version(directory)["faults"].items() if fault != UNLISTED]


def parse_context_overrides(manifest: Manifest, overrides: Overrides) -> dict[str, Any]:
    """Parse and validate the settings for expanding questions, which `run` accepts as `reground.KEY=VALUE`."""
    settings = {key.removeprefix("reground."): value for key, value in parse_overrides(overrides).items()}
    get_context_settings(manifest, settings)
    return settings
