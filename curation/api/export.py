import os
from collections.abc import Collection
from typing import Any, get_args

from curation.api._arguments import DEFAULT_OUT, Overrides, PathLike, Strings, to_list
from curation.api._releasing import get_releasable_manifest, parse_context_overrides
from curation.engine.recipe.loading import format_choices
from curation.errors import UsageError
from curation.publishing.copies import read_replacements
from curation.publishing.exporting import ExportOptions, export_version
from curation.publishing.trainers import TRAINERS
from curation.steps.papers.reground import Kind
from curation.steps.papers.training_rows import OPTIONAL_PARTS
from curation.store.layout import Store
from curation.store.records import Manifest


def export(
    version: str,
    target: PathLike,
    *,
    format: str = "trl",
    validation: float | None = None,
    since: str | None = None,
    kind: Strings = None,
    omit: Strings = None,
    tokenizer: PathLike | None = None,
    allow: Strings = None,
    set: Overrides = None,
    out: PathLike = DEFAULT_OUT,
) -> dict[str, Any]:
    """Write a version's `sft`, `dpo` and `qa` rows, or else its queries, in a trainer's format, and count their tokens.

    Raises `UsageError`, before anything is written, if users' text holds personal data or any text holds a secret.
    """
    _check_choices("--format", [format], TRAINERS)
    _check_choices("--kind", kinds := [name.upper() for name in to_list(kind)], get_args(Kind))
    _check_choices("--omit", omit := to_list(omit), OPTIONAL_PARTS)
    if validation is not None and not 0 <= validation < 1:
        raise UsageError("--validation is the share of queries to hold out: at least 0, and below 1.")
    manifest = get_releasable_manifest(store := Store(out), version)
    options = ExportOptions(
        format=format,
        validation=validation,
        tokenizer=os.fspath(tokenizer) if tokenizer else None,
        allow=to_list(allow),
        context=parse_context_overrides(manifest, set),
        kinds=kinds,
        omit=omit,
        since=None if since is None else _get_earlier_manifest(store, since),
    )
    return export_version(store, manifest, os.fspath(target), options)


def _check_choices(option: str, values: list[str], choices: Collection[str]) -> None:
    for value in values:
        if value not in choices:
            raise UsageError(f"{option}: '{value}' is unknown. Use {format_choices(value, choices)}")


def _get_earlier_manifest(store: Store, name: str) -> Manifest:
    if name and any(version.startswith(store.resolve_version_name(name)) for version in read_replacements(store)):
        raise UsageError(
            f"--since: `forget` withdrew version {name}, so its forgotten rows cannot be listed for removal. "
            "Replace your copy with a whole export."
        )
    return get_releasable_manifest(store, name)
