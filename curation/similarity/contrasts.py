"""Differences in meaning that normalisation removes: the case of units and symbols, and tense and modality."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

_ELEMENTS = (
    "A[cglmrstu]|B[aehikr]|C[adeflmnorsu]|D[bsy]|E[rsu]|F[elmr]|G[ade]|H[efgos]|I[nr]|Kr|L[airuv]|M[cdgnot]"
    "|N[abdehiop]|O[gs]|P[abdmortu]|R[abefghnu]|S[bcegimnr]|T[abcehilms]|Xe|Yb|Z[nr]"
)
_PREFIXED_UNITS = "[fpnumckMGTP](?:[mgs]|[bB](?:ps)?|mol)"
_INNER_CAPITAL = "[A-Za-z][A-Z][A-Za-z]?|[A-Za-z]{2}[A-Z]"
_FORMULA = f"(?:{_ELEMENTS}|[BCFHIKNOPSUVWY]){{2,4}}"
_SINGLE_LETTER = "(?:0|value of|constant) +[ghkmstGHKMST]"
_SYMBOL = rf"(?-u)\b(?:{_SINGLE_LETTER}|{_ELEMENTS}|{_FORMULA}|{_PREFIXED_UNITS}|{_INNER_CAPITAL})\b"
"""Tokens whose case is deliberate. Any other spelling, such as `mw` or `Dna`, matches every case of its letters."""

_AUXILIARY_GROUPS = {
    ("tense", "present"): "am is are do does has have",
    ("tense", "past"): "was were did had",
    ("tense", "future"): "will",
    ("modality", "possibility"): "can could may might",
    ("modality", "obligation"): "should",
}
_AUXILIARIES = {word: feature for feature, words in _AUXILIARY_GROUPS.items() for word in words.split()}
_AUXILIARY = rf"(?-u)\b(?:{'|'.join(_AUXILIARIES)})\b"
_POLITE_AUXILIARY = r"(?-u)\b(?:(?:can|could|will|do) (?:you|someone|anyone)|(?:am|was) wondering)\b"


def extract_contrasts(query: pl.Expr) -> pl.Expr:
    """Return a struct of the features of `query` that `have_conflict` compares."""
    non_ascii = pl.when(query.str.len_bytes() != query.str.len_chars()).then(query)  # Normalization is slow.
    text = non_ascii.str.normalize("NFKC").str.replace_many(["μ", "Ω"], ["u", "R"]).fill_null(query)
    text = text.str.replace_all("[0-9]+", " 0 ")
    is_all_caps = ~query.str.contains("[a-z]") & query.str.contains("[A-Z]{4}")
    return pl.struct(
        symbols=pl.when(is_all_caps).then(pl.lit("")).otherwise(text).str.extract_all(_SYMBOL),
        auxiliaries=query.str.to_lowercase().str.replace_all(_POLITE_AUXILIARY, "").str.extract_all(_AUXILIARY),
        capital_count=query.str.count_matches("[A-Z]"),
    )


def have_conflict(first: dict, second: dict) -> bool:
    """Return whether two results of `extract_contrasts` show different meanings, as `5 mW` and `5 MW` do."""
    if _have_different_values(*([_AUXILIARIES[word] for word in side["auxiliaries"]] for side in (first, second))):
        return True
    if _is_lowercased_copy(first, second) or _is_lowercased_copy(second, first):
        return False
    symbols = ([symbol.split()[-1] for symbol in side["symbols"]] for side in (first, second))
    return _have_different_values(*([(symbol.lower(), symbol) for symbol in side] for side in symbols))


def _is_lowercased_copy(copy: dict, original: dict) -> bool:
    """Return whether `copy` has no capitals while `original` has some outside its symbols."""
    return not copy["capital_count"] and original["capital_count"] > sum(map(str.isupper, "".join(original["symbols"])))


def _have_different_values(first: Sequence[tuple[str, str]], second: Sequence[tuple[str, str]]) -> bool:
    """Compare the nth value of each key in `first` with the nth value of that key in `second`, if it has one."""
    values_by_key = defaultdict(list)
    for key, value in reversed(second):
        values_by_key[key].append(value)
    return any(values_by_key[key] and values_by_key[key].pop() != value for key, value in first)
