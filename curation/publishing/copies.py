"""Records where versions were copied, so that `forget` can list the copies that still hold forgotten rows."""

import json
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import polars as pl
from pydantic import Field

from curation.engine.hashing import compute_digest
from curation.errors import UsageError
from curation.store.layout import MANIFEST, Store, list_visible_files
from curation.store.paths import StoragePath, resolve_path
from curation.store.records import Record

Replacements = Mapping[str, str | None]
"""Maps each withdrawn version to its replacement, or to None if no row was left."""


class Copy(Record):
    target: str
    verb: str
    options: list[str] = Field(default_factory=list)
    """With `verb`, the command that made the copy."""
    keeps_history: bool = False
    versions: list[str]
    """The versions that `target` may hold, whole or in part. The last is the newest."""
    datasets: list[str] = Field(default_factory=list)
    """The datasets of an export. Empty if the copy may hold any dataset."""
    row_ids: list[str] = Field(default_factory=list)
    """The pairs of an annotation sheet."""


def format_set_options(overrides: Mapping[str, Any]) -> list[str]:
    return [f"--set={key}={json.dumps(value)}" for key, value in overrides.items()]


def read_replacements(store: Store) -> dict[str, str | None]:
    withdrawn = {file.name: file.read().decode() or None for file in list_visible_files(store.withdrawn)}
    return {old: new for old, new in withdrawn.items() if (store.versions / old / MANIFEST).get_size() is None}


def resolve_version(version: str | None, replacements: Replacements) -> str | None:
    """Follow `replacements` from `version` to the version that exists now, if any."""
    while version and version in replacements:
        version = replacements[version]
    return version


def read_copies(store: Store) -> dict[StoragePath, Copy | None]:
    """Return each record by its file, with None for a damaged one."""
    copies: dict[StoragePath, Copy | None] = dict.fromkeys(list_visible_files(store.copies))
    for file in copies:
        with suppress(UsageError):
            copies[file] = Copy.load(file)
    return copies


def is_renewal(store: Store, target: str, dataset: str, version: str) -> bool:
    """Whether `version` replaces a withdrawn version whose `dataset` may be at `target`."""
    replacements = read_replacements(store)
    return any(
        held_version != version and resolve_version(held_version, replacements) == version
        for copy in read_copies(store).values()
        if copy and copy.target == target and dataset in (copy.datasets or [dataset])
        for held_version in copy.versions
    )


@contextmanager
def record_copy(
    store: Store, copy: Copy, retained_datasets: Collection[str] = (), is_new: bool = False
) -> Iterator[None]:
    """Record `copy` before it is written, since a partial copy holds rows too. On success, update earlier records.

    `retained_datasets` stay at the target from earlier copies. `is_new` means that the target holds no earlier copy.
    """
    record_file = store.copies / f"{compute_digest([copy.target, copy.versions, copy.datasets, copy.row_ids])}.json"
    earlier = {file: old for file, old in read_copies(store).items() if old and old.target == copy.target}
    if copy.keeps_history and not is_new:
        versions = [version for old in earlier.values() for version in old.versions if version not in copy.versions]
        copy = copy.model_copy(update={"versions": [*dict.fromkeys(versions), *copy.versions]})
    record_file.write(copy.encode())
    earlier.pop(record_file, None)
    yield
    replacements = read_replacements(store)
    for file, old in earlier.items():
        datasets = [name for name in retained_datasets if name in (old.datasets or [name])]
        if datasets and (old.datasets or resolve_version(old.versions[-1], replacements) != copy.versions[-1]):
            file.write(old.model_copy(update={"datasets": datasets}).encode())
        else:
            file.delete()


def list_outdated_copies(store: Store, replacements: Replacements) -> list[dict[str, Any]]:
    """Return the copies of withdrawn versions, each with the `command` that renews it if there is one.

    A sheet has `rows` instead: its pairs that the replacement lacks, which is all of them if there is none.
    """
    outdated: list[dict[str, Any]] = []
    for file, copy in read_copies(store).items():
        if copy is None:
            outdated.append({"target": None, "damaged_record": str(file), "history": False, "command": None})
        elif versions := [version for version in copy.versions if version in replacements]:
            entry = {"target": copy.target, "versions": versions, "history": copy.keeps_history}
            current = resolve_version(copy.versions[-1], replacements)
            if not copy.row_ids:
                options = filter(None, (_renew_option(option, replacements) for option in copy.options))
                command = ["curation", copy.verb, str(current), copy.target, *options, "--out", str(store.root)]
                outdated.append({**entry, "command": current and shlex.join(command)})
            elif row_ids := _find_sheet_rows(store, copy, current):
                outdated.append({**entry, "command": None, "rows": row_ids})
    return outdated


def _renew_option(option: str, replacements: Replacements) -> str | None:
    """Point `--since` at its version's replacement. The copy of that version is renewed by its own command."""
    if not option.startswith("--since="):
        return option
    return (version := resolve_version(option.removeprefix("--since="), replacements)) and f"--since={version}"


def _find_sheet_rows(store: Store, sheet: Copy, version: str | None) -> list[str]:
    """Return the rows of `sheet` that `version` lacks. A sheet that was moved is assumed to have all its rows still."""
    row_ids, is_in_sheet = set(sheet.row_ids), pl.col("id").is_in(sheet.row_ids)
    for manifest in store.list_manifests():
        for name in sheet.datasets if manifest.version == version else []:
            row_ids -= set(store.scan_dataset(manifest, name).select("id").filter(is_in_sheet).collect()["id"])
    with suppress(OSError):
        content = resolve_path(sheet.target).read()
        row_ids = {row_id for row_id in row_ids if row_id.encode() in content}
    return sorted(row_ids)
