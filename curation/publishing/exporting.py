"""Writes a version's rows to a directory in a trainer's format."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from curation.engine.splits import count_split_rows
from curation.errors import UsageError
from curation.models.tokenizer import load_tokenizer
from curation.publishing.configs import group_by_config, render_front_matter, retain_metadata
from curation.publishing.copies import Copy, format_set_options, is_renewal, record_copy
from curation.publishing.data_files import list_extra_columns, write_data_files
from curation.publishing.directory import DirectoryTarget
from curation.publishing.increments import REMOVED_IDS, compare_rows
from curation.publishing.lengths import count_row_tokens, summarize_lengths
from curation.publishing.scan import scan_version
from curation.publishing.trainers import TRAINERS, build_dataset_info, convert_rows, iter_frames_with_split
from curation.store.layout import Store
from curation.store.records import Manifest

_DATASET_INFO = "dataset_info.json"


@dataclass(frozen=True)
class ExportOptions:
    """The validated arguments of `export`."""

    format: str = "trl"
    validation: float | None = None
    tokenizer: str | None = None
    allow: Sequence[str] = ()
    context: Mapping[str, Any] = field(default_factory=dict)
    kinds: Sequence[str] = ()
    omit: Sequence[str] = ()
    since: Manifest | None = None

    def format_arguments(self) -> list[str]:
        """Return the command-line options that repeat the export."""
        values = [
            ("format", self.format),
            ("validation", self.validation),
            ("since", self.since and self.since.version),
        ]
        values += [*(("kind", kind) for kind in self.kinds), *(("omit", part) for part in self.omit)]
        return [f"--{name}={value}" for name, value in values if value is not None] + format_set_options(self.context)


def _list_exported_datasets(manifest: Manifest, format: str) -> list[str]:
    """Return the non-empty datasets that the trainer reads. Queries count only in a version that has nothing else."""
    shapes = {name: dataset.shape for name, dataset in manifest.datasets.items() if dataset.rows}
    supported = TRAINERS[format].columns.keys() - ({"queries"} if set(shapes.values()) != {"queries"} else set())
    return [name for name, shape in shapes.items() if shape in supported]


def export_version(store: Store, manifest: Manifest, target: str, options: ExportOptions) -> dict[str, Any]:
    version, trainer, directory = manifest.version, TRAINERS[options.format], DirectoryTarget(target, store)
    if options.since and directory.list_datasets() and not directory.is_stale(REMOVED_IDS):
        raise UsageError(f"{directory.url} holds a whole export, which --since would replace. Give another target.")
    tokenizer = options.tokenizer and load_tokenizer(options.tokenizer, "--tokenizer")
    row_ids, removed_ids = _select_rows(store, manifest, options)
    papers = [name for name, data in manifest.datasets.items() if data.shape == "papers"]  # `qa` rows quote them.
    findings = scan_version(store, manifest, options.allow, row_ids | dict.fromkeys(papers))
    lengths: dict[str, list[np.ndarray]] = {name: [] for name in row_ids}

    def iter_trainer_frames(name: str) -> Iterator[pl.DataFrame]:
        is_selected = pl.lit(True) if (ids := row_ids[name]) is None else pl.col("id").is_in(ids)
        shape, extra_columns = manifest.datasets[name].shape, list_extra_columns(manifest, name)
        for rows in iter_frames_with_split(
            store, manifest, name, is_selected, options.validation, options.context, options.omit
        ):
            lengths[name].append(count_row_tokens(rows, tokenizer))
            yield convert_rows(rows, shape, options.format, ["split", *extra_columns])

    arguments = options.format_arguments()
    copy = Copy(target=directory.url, verb="export", options=arguments, versions=[version], datasets=list(row_ids))
    # An earlier export of a dataset that this one lacks stays, unless it holds rows that `forget` removed.
    other_names = directory.list_datasets() - row_ids.keys() if not directory.is_stale(REMOVED_IDS) else set()
    retained = {name for name in other_names if not is_renewal(store, directory.url, name, version)}
    directory.retain_datasets(retained)
    earlier_metadata = retain_metadata(directory.read_document("README.md"), directory.is_stale)
    info, documents = _read_retained_dataset_info(directory), {}
    if options.since:
        documents[REMOVED_IDS] = json.dumps({"version": version, "since": options.since.version, "ids": removed_ids})
    directory.open(["README.md", *documents, *[_DATASET_INFO] * bool(info or options.format == "llama-factory")])
    with record_copy(store, copy, retained):
        data_files = []
        for name in row_ids:
            for data_file in write_data_files(name, iter_trainer_frames(name), name):
                directory.put(data_file.file.path, data_file.source)
                data_files.append(data_file)
        configs = group_by_config(data_files)
        scope = f", only the rows that `{options.since.version}` lacks" if options.since else ""
        description = f"{', '.join(row_ids)}: version `{version}`{scope}, as {options.format} reads it."
        documents["README.md"] = f"{render_front_matter(configs, earlier_metadata)}\n{description}\n"
        if info := info | (build_dataset_info(data_files) if options.format == "llama-factory" else {}):
            documents[_DATASET_INFO] = json.dumps(info, indent=1)
        directory.commit(documents, version)
    return {
        "version": version,
        "path": directory.url,
        "format": options.format,
        "personal_data_in_other_text": vars(findings),
        "cut": {"setting": trainer.length_setting, "default": trainer.default_max_tokens},
        "tokenizer": options.tokenizer,
        "since": options.since and options.since.version,
        "removed": {name: len(ids) for name, ids in removed_ids.items()},
        "datasets": {
            name: {
                "rows": {split: data_file.file.rows for split, (data_file,) in splits.items()},
                "files": {split: str(directory.root / data_file.file.path) for split, (data_file,) in splits.items()},
                "empty_splits": [split for split in _list_splits(manifest, name, options) if split not in splits],
                "tokens": summarize_lengths(np.concatenate(lengths[name])),
            }
            for name, splits in configs.items()
        },
    }


def _list_splits(manifest: Manifest, dataset: str, options: ExportOptions) -> list[str]:
    """Return the splits that the recipe or `options` ask for."""
    has_validation = options.validation != 0 and manifest.datasets[dataset].shape != "qa"
    return list(count_split_rows(manifest, dataset)) or ["train", *["validation"] * has_validation]


def _select_rows(
    store: Store, manifest: Manifest, options: ExportOptions
) -> tuple[dict[str, list[str] | None], dict[str, list[str]]]:
    """Return each dataset's ids to export, or None for all, and the ids to remove from the export of `since`."""
    names = _list_exported_datasets(manifest, options.format)
    if not names:
        supported = " or ".join(TRAINERS[options.format].columns)
        available = " and ".join(name for name, dataset in manifest.datasets.items() if dataset.rows)
        raise UsageError(
            f"--format {options.format} takes rows of {supported}, and version {manifest.version} has only "
            f"{available}. `curation publish` copies any version."
        )
    if (options.kinds or options.omit) and all(manifest.datasets[name].shape != "qa" for name in names):
        raise UsageError(f"--kind and --omit apply to questions on papers, which version {manifest.version} lacks.")
    if options.validation and all(count_split_rows(manifest, name) for name in names):
        raise UsageError(f"Version {manifest.version} has the `splits` of its recipe. Omit --validation.")
    has_kind = pl.col("kind").is_in(options.kinds) if options.kinds else None
    row_ids: dict[str, list[str] | None] = dict.fromkeys(names)
    removed_ids = {}
    if options.since:
        for name in dict.fromkeys([*names, *_list_exported_datasets(options.since, options.format)]):
            row_ids[name], removed_ids[name] = compare_rows(
                store, options.since, manifest, name, options.context, has_kind
            )
    elif has_kind is not None:
        for name in (name for name in names if manifest.datasets[name].shape == "qa"):
            row_ids[name] = store.scan_dataset(manifest, name).filter(has_kind).select("id").collect()["id"].to_list()
            if not row_ids[name]:
                raise UsageError(f"Version {manifest.version} has no question of kind {' or '.join(options.kinds)}.")
    return {name: row_ids[name] for name in names}, removed_ids


def _read_retained_dataset_info(directory: DirectoryTarget) -> dict[str, Any]:
    """Return the entries of an earlier export's `dataset_info.json` whose files this export does not replace."""
    if not directory.is_stale(_DATASET_INFO):
        return {}
    try:
        entries = json.loads(directory.read_document(_DATASET_INFO) or "{}")
        return {name: entry for name, entry in entries.items() if not directory.is_stale(entry.get("file_name"))}
    except ValueError, AttributeError:
        path = directory.root / _DATASET_INFO
        raise UsageError(f"{path} is not a JSON object of datasets. Correct or delete it.") from None
