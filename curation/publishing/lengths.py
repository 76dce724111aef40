"""Counts the tokens of rows, and compares them with each trainer's default truncation length."""

from typing import Any

import numpy as np
import polars as pl

from curation.models.tokens import BYTES_PER_TOKEN, TOKENS_PER_IMAGE, TOKENS_PER_MESSAGE
from curation.publishing.trainers import ANSWERS, TRAINERS


def count_row_tokens(rows: pl.DataFrame, tokenizer: Any) -> np.ndarray:
    """A pair counts as its prompt plus its longer answer. Without `tokenizer`, tokens are estimated from bytes."""
    if "chosen" in rows.columns:
        prompt, *answers = (_count_tokens(rows[name], tokenizer) for name in ("prompt", *ANSWERS))
        return prompt + np.maximum(*answers)
    images = rows["images"].list.len().to_numpy() if "images" in rows.columns else 0
    return _count_tokens(rows["messages"], tokenizer) + TOKENS_PER_IMAGE * images


def _count_tokens(conversations: pl.Series, tokenizer: Any) -> np.ndarray:
    contents = conversations.list.eval(pl.element().struct["content"])
    if contents.dtype != pl.List(pl.String):
        contents = contents.list.eval(pl.element().list.eval(pl.element().struct["text"]).list.join(""))
    texts = contents.list.join("\n")
    if tokenizer:
        batches = (texts[start : start + 64].to_list() for start in range(0, len(texts), 64))
        tokens = np.array([len(ids) for batch in batches for ids in tokenizer.encode_batch_fast(batch)], int)
    else:
        tokens = (texts.str.len_bytes() / BYTES_PER_TOKEN).ceil().cast(int).to_numpy()
    return tokens + TOKENS_PER_MESSAGE * conversations.list.len().to_numpy()


def summarize_lengths(lengths: np.ndarray) -> dict[str, Any]:
    median, p95, longest = np.percentile(lengths, [50, 95, 100], method="higher").tolist()
    counts = {
        name: int((lengths > (trainer.default_max_tokens or longest)).sum()) for name, trainer in TRAINERS.items()
    }
    return {"median": median, "p95": p95, "longest": longest, "cut_by_default": counts}
