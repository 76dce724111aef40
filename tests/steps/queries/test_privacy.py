import re
import subprocess
import sys
from dataclasses import replace
from random import Random
from typing import get_args

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.pii import SPANS, Kind, find_personal, mask, presidio, scan
from curation.pii.rule import expand_regex
from curation.steps.generic.privacy import Privacy, PrivacySettings
from tests.helpers.regex_samples import generate_samples
from tests.steps.queries.personal_samples import IMPERSONAL, PERSONAL


def strip_markers(samples):
    return [re.sub("[«»]", "", sample) for sample in samples]


def mask_texts(texts, **options):
    texts = pl.Series(texts, dtype=pl.String)
    return mask(texts, find_personal(texts, **options)).to_list()


ALL = strip_markers(sample for samples in PERSONAL.values() for sample in samples)


@pytest.mark.parametrize("kind", get_args(Kind))
def test_finds_each_kind_and_masks_all_of_it(kind):
    expected = [re.sub("(?s)«.*»", f"[{kind.upper()}]", sample) for sample in PERSONAL[kind]]
    assert mask_texts(strip_markers(PERSONAL[kind])) == expected


def test_scientific_text_is_not_flagged():
    assert mask_texts(IMPERSONAL) == IMPERSONAL


def test_prefilters_hide_no_match(monkeypatch):
    texts = [change(text) for text in ALL + IMPERSONAL for change in (str, str.lower, str.upper, str.title)]
    gated = mask_texts(texts)
    monkeypatch.setattr(scan, "_RULES", [replace(rule, gates=()) for rule in scan._RULES])
    assert mask_texts(texts) == gated


@pytest.mark.parametrize("rule", scan._RULES, ids=lambda rule: rule.kind)
def test_prefilters_cover_all_that_a_pattern_matches(rule):
    for pattern in strip_markers(rule.patterns):
        texts = pl.Series(generate_samples(pattern, 100, Random(0)))
        texts = texts.filter(texts.str.contains(expand_regex(pattern)))
        assert len(texts) > 20
        for gate in rule.gates:
            assert texts.filter(~texts.str.contains(expand_regex(gate))).to_list() == []


def test_a_checksum_decides_where_there_is_no_cue():
    valid = ["4111111111111111", "DE89370400440532013000", "12345678Z"]
    invalid = ["4111111111111112", "DE88370400440532013000", "12345678A"]
    assert mask_texts(valid + invalid) == ["[CARD]", "[BANK_ACCOUNT]", "[NATIONAL_ID]", *invalid]


def test_masks_neighbours_and_counts_in_characters():
    text = "😀 «é» ¦ a@b.org,c@d.org 415-555-0132/415-555-0133 中"
    assert mask_texts([text]) == ["😀 «é» ¦ [EMAIL],[EMAIL] [PHONE]/[PHONE] 中"]


@pytest.mark.parametrize("filler", ["Cells divide. ", "a", "1 ", "é@"])
def test_scans_a_long_text_to_its_end(filler):
    text = filler * (2_000_000 // len(filler)) + " or jane@example.org"
    assert find_personal(pl.Series([text]))[0][-1] == {"kind": "email", "start": len(text) - 16, "end": len(text)}


@pytest.mark.parametrize("texts", [[], [None], ["", None, "clean"]])
def test_no_text_gives_no_spans(texts):
    spans = find_personal(pl.Series(texts, dtype=pl.String))
    assert (spans.dtype, spans.to_list()) == (SPANS, [[]] * len(texts))


def test_kinds_can_be_ignored_and_values_allowed():
    texts = ["I am Marie Curie, write to Help@Lab.org", "I am Ana Souza, write to ana@lab.org"]
    assert mask_texts(texts, ignore=["name"], allow=["help@lab.org"]) == [texts[0], "I am Ana Souza, write to [EMAIL]"]
    assert mask_texts(texts, allow=["Marie Curie"])[0] == "I am Marie Curie, write to [EMAIL]"


def test_the_step_drops_by_default_and_stores_no_text():
    step = Privacy(PrivacySettings())
    signals = step.measure(pl.DataFrame({"query": ["What is ATP?", "call 415-555-0132, jane@example.org"]}))
    assert signals.schema == step.writes
    assert signals["personal_kinds"].to_list() == ["", "email,phone"]
    assert signals.select(**step.drop_rules())["personal_info"].to_list() == [False, True]
    assert not re.search("jane|0132", signals.write_json())


def test_the_step_can_mask_without_measuring_again():
    step = Privacy(PrivacySettings(action="mask"))
    frame = pl.DataFrame({"query": ["What is ATP?", "Tell jane@example.org about ATP"]})
    assert step.derive(frame.hstack(step.measure(frame)))["query"].to_list() == [
        "What is ATP?",
        "Tell [EMAIL] about ATP",
    ]
    assert not step.drop_rules()
    assert step.settings.get_fingerprint_data() == PrivacySettings().get_fingerprint_data()


def test_presidio_loads_neither_spacy_nor_a_downloader():
    script = f"""
import sys, polars
from curation.pii import find_personal
assert find_personal(polars.Series({ALL!r})).list.len().min() > 0
assert not {{"spacy", "torch", "tldextract", "requests", "presidio_analyzer"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-"], input=script.encode(), check=True)


@pytest.mark.parametrize("class_name", [class_name for *_, class_name in presidio.CHECKED])
def test_presidio_file_layout_still_allows_loading_without_the_package(class_name):
    recognizer = presidio._load_recognizer(class_name)
    assert type(recognizer).__name__ == class_name
    assert recognizer.patterns
    assert recognizer.analyze("no identifier", []) == []


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(st.lists(st.sampled_from(ALL) | st.text(max_size=8), max_size=4).map(" ".join), max_size=6))
def test_spans_are_ordered_inside_their_text_and_independent_of_other_rows(texts):
    all_spans = find_personal(pl.Series(texts, dtype=pl.String)).to_list()
    assert find_personal(pl.Series(texts[::-1], dtype=pl.String)).to_list() == all_spans[::-1]
    for text, spans in zip(texts, all_spans, strict=True):
        edges = [0, *(span[edge] for span in spans for edge in ("start", "end")), len(text)]
        assert edges == sorted(edges)
