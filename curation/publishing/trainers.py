"""The columns that each trainer reads, and a deterministic validation split."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from curation.engine.hashing import hash_columns
from curation.engine.splits import count_split_rows
from curation.publishing.data_files import DataFile, iter_dataset_frames
from curation.steps.papers.training_rows import iter_training_rows
from curation.store.layout import Store
from curation.store.records import Manifest


@dataclass(frozen=True)
class Trainer:
    columns: Mapping[str, list[pl.Expr]]
    """The output columns for each dataset schema."""
    default_max_tokens: int | None
    """The default of the trainer's `setting`: the token count at which it truncates a row."""
    length_setting: str


_MESSAGES, _TURN = pl.col("messages"), pl.element().struct
_SPEAKER = _TURN["role"].replace({"user": "human", "assistant": "gpt"}).alias("from")
_SHAREGPT = pl.struct(_SPEAKER, value=_TURN["content"])
_MULTIMODAL_TEXT = _TURN["content"].list.eval(_TURN["text"].fill_null("<image>")).list.join("")
_MULTIMODAL_SHAREGPT = pl.struct(_SPEAKER, value=_MULTIMODAL_TEXT)
ANSWERS = ("chosen", "rejected")
DEFAULT_VALIDATION = 0.05
_MEDIA_TAG = r"<([|｜][^\s<>]{1,40}>|/?(?:\w+_)?(?:image|img|video|audio)\w*>|global-img>|row_\d+_col_\d+>)"
"""A trainer or processor would take these for media placeholders or control tokens, and fail or drop the row."""
_BRACKETED_MEDIA_TAG = r"\[((?:IMG|AUDIO)\w*\])"

# Given `messages`, TRL would also train the model to write the sources or the paper.
_COMPLETION = [
    _MESSAGES.list.head(_MESSAGES.list.len() - 1).alias("prompt"),
    _MESSAGES.list.tail(1).alias("completion"),
]
_TRL = {
    "queries": [_MESSAGES.alias("prompt")],
    "sft": _COMPLETION,
    "dpo": [pl.col("prompt", *ANSWERS)],
    "qa": [*_COMPLETION, pl.col("images")],
}
_OPEN_INSTRUCT = {
    "queries": [_MESSAGES],
    "sft": [_MESSAGES],
    "dpo": [pl.concat_list("prompt", name).alias(name) for name in ANSWERS],
}
_LLAMA_FACTORY = {
    "queries": [_MESSAGES.list.first().struct["content"].alias("prompt")],
    "sft": [_MESSAGES.list.eval(_SHAREGPT).alias("conversations")],
    "dpo": [
        pl.col("prompt").list.eval(_SHAREGPT).alias("conversations"),
        pl.col(ANSWERS).list.eval(_SHAREGPT).list.first(),
    ],
    "qa": [_MESSAGES.list.eval(_MULTIMODAL_SHAREGPT).alias("conversations"), pl.col("images")],
}
TRAINERS = {
    "trl": Trainer(_TRL, 1024, "max_length"),
    "open-instruct": Trainer(_OPEN_INSTRUCT, None, "max_seq_length"),
    "llama-factory": Trainer(_LLAMA_FACTORY, 2048, "cutoff_len"),
}


def iter_frames_with_split(
    store: Store,
    manifest: Manifest,
    dataset: str,
    where: pl.Expr,
    validation: float | None,
    context: Mapping[str, Any],
    omit: Collection[str],
) -> Iterator[pl.DataFrame]:
    """Yield the rows that match `where`, with a `split` column and, unless they are pairs, `messages`.

    Without the recipe's `splits`, a hash of the query's words holds out `validation`, so a query is in only one split.
    """
    if (record := manifest.datasets[dataset]).shape == "qa":
        yield from iter_training_rows(store, manifest, context, where, omit)
        return
    words = pl.col("query").str.to_lowercase().str.replace_all(r"\W+", "")
    is_validation = hash_columns(words) // 2**32 / 2**32 < (DEFAULT_VALIDATION if validation is None else validation)
    split = pl.when(is_validation).then(pl.lit("validation")).otherwise(pl.lit("train")).alias("split")
    added = [] if count_split_rows(manifest, dataset) else [split]
    if record.shape == "queries":
        added.append(pl.concat_list(pl.struct(role=pl.lit("user"), content="query")).alias("messages"))
    frames = (rows.filter(where) for rows in iter_dataset_frames(store, manifest, dataset))
    yield from (rows.with_columns(added) for rows in frames if rows.height)


def convert_rows(rows: pl.DataFrame, shape: str, format: str, extra_columns: Sequence[str] = ()) -> pl.DataFrame:
    """Return `id`, the columns that the trainer `format` reads, a question's metadata, and `extra_columns`."""
    if shape == "qa":  # `build_training_row` has escaped its text.
        extra_columns = ["kind", "paper_id", "licence", *extra_columns]
    else:
        content = _TURN["content"].str.replace_all(_MEDIA_TAG, "‹$1").str.replace_all(_BRACKETED_MEDIA_TAG, "⟦$1")
        conversations = pl.selectors.by_name("messages", "prompt", *ANSWERS, require_all=False).as_expr()
        rows = rows.with_columns(conversations.list.eval(pl.struct(_TURN["role"], content)))
    return rows.select("id", *TRAINERS[format].columns[shape], *dict.fromkeys(extra_columns))


def build_dataset_info(files: list[DataFile]) -> dict[str, Any]:
    """Return LLaMA-Factory's `dataset_info.json` entries: `sft`, `sft_validation` and so on."""
    return {
        item.config if item.split == "train" else f"{item.config}_{item.split}": {"file_name": item.file.path}
        | _describe_columns(item.schema.names)
        for item in files
    }


def _describe_columns(names: list[str]) -> dict[str, Any]:
    if "conversations" not in names:  # The ShareGPT format requires a response.
        return {"formatting": "alpaca", "columns": {"prompt": "prompt"}}
    columns = {"messages": "conversations"} | {name: name for name in (*ANSWERS, "images") if name in names}
    return {"formatting": "sharegpt", "ranking": "chosen" in names, "columns": columns}
