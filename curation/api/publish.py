import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from curation.api._arguments import DEFAULT_OUT, Overrides, PathLike, Strings, to_list
from curation.api._releasing import get_releasable_manifest, parse_context_overrides
from curation.errors import UsageError
from curation.publishing.card import COMPACT_SUFFIX, render_card
from curation.publishing.configs import group_by_config, retain_metadata
from curation.publishing.copies import Copy, format_set_options, record_copy
from curation.publishing.croissant import render_croissant
from curation.publishing.data_files import DataFile, iter_stored_files, write_data_files
from curation.publishing.directory import DirectoryTarget
from curation.publishing.public_recipe import render_recipe, strip_paths
from curation.publishing.scan import scan_manifest, scan_version
from curation.publishing.topic_mix import TopicMix, compute_topic_mix
from curation.steps.papers.training_rows import iter_training_rows
from curation.store.layout import MANIFEST, Store
from curation.store.records import Manifest

if TYPE_CHECKING:
    from curation.publishing.hub import HubTarget

_DOCUMENTS = ("README.md", "croissant.json", "recipe.yaml", MANIFEST)
_EXPANDED_BYTES = 128 << 20


def publish(
    version: str,
    target: PathLike,
    *,
    public: bool = False,
    license: str | None = None,
    allow: Strings = None,
    set: Overrides = None,
    dry_run: bool = False,
    out: PathLike = DEFAULT_OUT,
) -> dict[str, Any]:
    """Copy a version, with a card, to `hf://datasets/ORG/NAME`, `s3://…` or a directory.

    Raises `UsageError`, before anything is copied, if users' text holds personal data or any text holds a secret.
    """
    store, target = Store(out), os.fspath(target)
    manifest = strip_paths(get_releasable_manifest(store, version))
    version = manifest.version
    context, licence = parse_context_overrides(manifest, set), license or manifest.recipe["license"] or "unknown"
    if not re.fullmatch(r"[\w.+-]+", licence):
        raise UsageError("Set --license to an identifier that the Hub knows, such as odc-by, cc-by-4.0 or other.")
    sink = _create_target(target, public, store)
    if public and isinstance(sink, DirectoryTarget):
        raise UsageError("--public is for the Hub. A directory or bucket keeps its own permissions.")
    allow = to_list(allow)
    scan_manifest(manifest, allow)
    findings = scan_version(store, manifest, allow, dict.fromkeys(manifest.datasets))
    options = [*["--public"] * public, *[f"--license={license}"] * bool(license), *format_set_options(context)]
    copy = Copy(target=sink.url, verb="publish", options=options, keeps_history=sink.keeps_history, versions=[version])
    with ExitStack() as stack:
        if not dry_run:
            stack.enter_context(record_copy(store, copy, is_new=sink.open(_DOCUMENTS)))
        data_files = []
        for data_file in _iter_data_files(store, manifest, context):
            data_files.append(data_file)
            if not dry_run:
                sink.put(data_file.file.path, data_file.source)
        earlier_metadata = {} if dry_run else retain_metadata(sink.read_document("README.md"), sink.is_stale)
        if licence == "unknown" and isinstance(earlier_metadata.get("license"), str):
            licence = earlier_metadata["license"]
        topic_mix = compute_topic_mix(store, manifest)
        documents = _render_documents(manifest, data_files, licence, sink, earlier_metadata, topic_mix)
        commit = {} if dry_run else sink.commit(documents, version)
    files = [data_file.file.model_dump(include={"path", "rows", "bytes"}) for data_file in data_files]
    files += [{"path": path, "rows": None, "bytes": len(text.encode())} for path, text in documents.items()]
    result = {"version": version, "target": sink.url, "published": not dry_run, "license": licence}
    return result | commit | {"files": files, "personal_data_in_other_text": vars(findings)}


def _create_target(target: str, public: bool, store: Store) -> HubTarget | DirectoryTarget:
    if not target.startswith("hf://"):
        return DirectoryTarget(target, store)
    from curation.publishing.hub import HubTarget  # The Hub's client takes 0.3 s to import.

    return HubTarget(target, public)


def _iter_data_files(store: Store, manifest: Manifest, context: dict[str, Any]) -> Iterator[DataFile]:
    for name, dataset in manifest.datasets.items():
        if dataset.shape == "qa" and dataset.rows:
            frames = iter_training_rows(store, manifest, context)
            yield from write_data_files(name, frames, f"{name}_expanded", _EXPANDED_BYTES)
        yield from iter_stored_files(store, manifest, name, name + COMPACT_SUFFIX * (dataset.shape == "qa"))


def _render_documents(
    manifest: Manifest,
    data_files: list[DataFile],
    license: str,
    sink: HubTarget | DirectoryTarget,
    earlier_metadata: dict[str, Any],
    topic_mix: TopicMix,
) -> dict[str, str]:
    """Render `_DOCUMENTS`. They name a Hub repository, but never a directory or bucket, which may be private."""
    source, url, creator, title = "PATH/TO/THIS/FOLDER", f"urn:curation:{manifest.version}", "unknown", manifest.name
    if not isinstance(sink, DirectoryTarget):
        source, url, (creator, title) = sink.name, sink.page_url, sink.name.split("/")
    configs, manifest = group_by_config(data_files), manifest.model_copy(deep=True)
    for name, dataset in manifest.datasets.items():
        dataset.files[:] = [item.file for item in data_files if item.file.path.startswith(f"{name}/")]
    texts = [
        render_card(manifest, configs, title, license, source, earlier_metadata, topic_mix),
        render_croissant(manifest, configs, title, license, creator, url),
        render_recipe(manifest),
        manifest.encode().decode(),
    ]
    return dict(zip(_DOCUMENTS, texts, strict=True))
