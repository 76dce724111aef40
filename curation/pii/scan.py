"""Applies the rules. Gates select the few texts that a rule may match, and only those are searched for spans."""

import re
import unicodedata
from collections.abc import Collection
from functools import cache

import numpy as np
import polars as pl
import pyarrow as pa

from curation.pii import addresses, numbers, people, secrets
from curation.pii.presidio import classify_identifier
from curation.pii.rule import Kind, expand_regex

SPANS = pl.List(pl.Struct({"kind": pl.String, "start": pl.UInt32, "end": pl.UInt32}))

_RULES = [*secrets.RULES, *people.RULES, *numbers.RULES, *addresses.RULES, secrets.USERNAME_RULE]
_SUBSTITUTES = {"Lu": "X", "Ll": "x", "Mn": "x", "Pd": "-", "Pi": "'", "Pf": "'", "Sc": "$"}  # by Unicode category
_CONTEXT = 40
"""The number of characters on each side of a match that `Rule.unless` is searched in."""


def find_personal(texts: pl.Series, ignore: Collection[Kind] = (), allow: Collection[str] = ()) -> pl.Series:
    """Return each text's list of personal spans, as sorted, non-overlapping character offsets.

    Kinds in `ignore` and values in `allow` are skipped.
    """
    rows = _convert_to_ascii(texts).to_frame("text").with_row_index("row")
    allowed = _convert_to_ascii(pl.Series(list(allow), dtype=pl.String)).str.to_lowercase()
    is_allowed = pl.col("kind").is_in(list(ignore)) | pl.col("value").str.to_lowercase().is_in(allowed.implode())
    matches = _confirm_matches(_find_matches(rows)).filter(~is_allowed)
    spans = _merge_spans(matches).group_by("row").agg(spans=pl.struct("kind", "start", "end"))
    indices = pl.zeros(len(texts), pl.UInt32, eager=True).scatter(spans["row"], range(1, spans.height + 1))
    span_lists = pl.concat([pl.Series("personal_spans", [[]], SPANS), spans["spans"]], rechunk=True)
    return span_lists.gather(indices)


def mask(texts: pl.Series, spans: pl.Series) -> pl.Series:
    """Return `texts` with each span replaced by its kind, such as `[EMAIL]`."""
    rows = (spans.list.len() > 0).arg_true()
    masked = map(_mask_text, texts[rows], spans[rows].to_list(), strict=True)
    return texts.clone().scatter(rows, pl.Series(masked, dtype=pl.String))


def _mask_text(text: str, spans: list[dict]) -> str:
    ends = [0, *(span["end"] for span in spans)]
    parts = [f"{text[end : span['start']]}[{span['kind'].upper()}]" for end, span in zip(ends, spans, strict=False)]
    return "".join(parts) + text[ends[-1] :]


def _convert_to_ascii(texts: pl.Series) -> pl.Series:
    """Replace each non-ASCII character with one ASCII character, so that offsets are kept and patterns stay small."""
    lengths = texts.str.len_chars()
    rows = (texts.str.len_bytes() != lengths).arg_true()
    code_points = np.frombuffer(texts[rows].str.join().item().encode("utf-32-le"), np.uint32)
    table = np.zeros(code_points.max(initial=0) + 1, np.uint8)
    table[code_points] = 1
    distinct = table.nonzero()[0]
    table[distinct] = [ord(_get_ascii_substitute(chr(code_point))) for code_point in distinct.tolist()]
    offsets = np.r_[0, lengths[rows].to_numpy().cumsum(dtype=np.int64)]
    array = pa.LargeStringArray.from_buffers(len(rows), pa.py_buffer(offsets), pa.py_buffer(table[code_points]))
    return texts.clone().scatter(rows, pl.Series(array))


@cache
def _get_ascii_substitute(character: str) -> str:
    base, category = unicodedata.normalize("NFKD", character)[0], unicodedata.category(character)
    if category == "Nd":
        return str(unicodedata.digit(character))
    if character.isascii() or (" " <= base <= "~" and category != "No"):
        return base
    return "s" if character == "ß" else _SUBSTITUTES.get(category, " ")


@cache
def _mark_values(patterns: tuple[str, ...]) -> pl.Expr:
    """Return an expression that writes each matched value in `text` as `¦«value¦`."""
    template = "(?<b{0}>{1})(?<v{0}>{2})(?<a{0}>{3})"  # the context before, the value, and the context after
    grouped = (template.format(n, *re.split("[«»]", pattern)) for n, pattern in enumerate(patterns))
    before, value, after = ("".join(f"${{{part}{n}}}" for n in range(len(patterns))) for part in "bva")
    return pl.col("text").str.replace_all(expand_regex("|".join(grouped)), f"{before}¦«{value}¦{after}")


def _filter_by_gate(rows: pl.DataFrame, gate: str) -> pl.DataFrame:
    """Polars would compile `gate` even for no rows, and again in each new thread."""
    return rows.filter(rows["text"].str.contains(expand_regex(gate))) if rows.height else rows


def _find_matches(rows: pl.DataFrame) -> pl.DataFrame:
    """Return every rule's matches. Polars gives no offsets, so they are summed from the segments between `¦` marks."""
    segment = pl.col("segment")
    left, right = segment.shift(1).str.tail(_CONTEXT), segment.shift(-1).str.head(_CONTEXT)
    context = pl.concat_str(left, pl.lit("«"), "value", pl.lit("»"), right)
    marked = [rows.clear().select("row", rule=pl.lit(0), segment="text")]
    candidates: dict[tuple[str, ...], pl.DataFrame] = {(): rows}
    for index, rule in enumerate(_RULES):
        for depth, gate in enumerate(rule.gates):
            if rule.gates[: depth + 1] not in candidates:
                candidates[rule.gates[: depth + 1]] = _filter_by_gate(candidates[rule.gates[:depth]], gate)
        if (texts := candidates[rule.gates]).height:
            marked.append(texts.select("row", rule=pl.lit(index), segment=_mark_values(rule.patterns)))
    return (
        pl.concat(marked)
        .filter(segment.str.contains("¦", literal=True))
        .with_row_index("text")
        .with_columns(segment.str.split("¦"))
        .explode("segment")
        .with_columns(flagged=segment.str.starts_with("«"), value=segment.str.strip_prefix("«"))
        .with_columns(size=pl.col("value").str.len_chars())
        .with_columns(end=pl.col("size").cum_sum().over("text"), context=context)
        .filter("flagged")
        .select("row", "rule", "value", "context", "end", start=pl.col("end") - pl.col("size"))
    )


def _confirm_matches(matches: pl.DataFrame) -> pl.DataFrame:
    """Return the matches that neither `Rule.unless` nor Presidio rejects, with their kinds."""
    confirmed = [matches.clear().with_columns(kind=pl.lit(None, pl.String))]
    for (index,), rule_matches in matches.partition_by("rule", as_dict=True).items():
        rule = _RULES[index]
        if rule.unless:
            rule_matches = rule_matches.filter(~rule_matches["context"].str.contains(expand_regex(rule.unless)))
        kind = rule.kind or pl.Series(map(classify_identifier, rule_matches["value"]), dtype=pl.String)
        confirmed.append(rule_matches.with_columns(kind=pl.lit(kind)))
    return pl.concat(confirmed).drop_nulls("kind")


def _merge_spans(matches: pl.DataFrame) -> pl.DataFrame:
    """Merge overlapping spans. The earliest rule determines the kind."""
    row_offset = pl.col("row").cast(pl.UInt64) * 2**32
    starts_span = row_offset + pl.col("start") >= (row_offset + pl.col("end")).cum_max().shift(fill_value=0)
    return (
        matches.sort("row", "start")
        .group_by(starts_span.cum_sum().alias("span"), maintain_order=True)
        .agg(pl.col("row", "start").first(), pl.col("end").max(), pl.col("kind").get(pl.col("rule").arg_min()))
    )
