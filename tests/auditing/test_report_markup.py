"""The conversion of a report to the audit page's element tree."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.auditing.examples import encode_script_json
from curation.auditing.report_markup import build_report_tree
from curation.citations import parse_report

SOURCES = [{"id": "a"}]
FRAGMENTS = ["word", "Next", " ", ". ", "\n", "\n\n", "[1]", "*", "**", "_", "`", "```", "## ", "- ", "> ", "|", "|-|"]


def collect_text(node, tag=None):
    """Return the text of `node`, or only that inside elements with `tag`."""
    if isinstance(node, str):
        return "" if tag else node
    return "".join(collect_text(child, None if node["tag"] == tag else tag) for child in node["children"])


@pytest.mark.parametrize(
    ("report", "uncited_text"),
    [
        ("## Causes Heat is the cause [1]. It is rising.", "It is rising."),
        (f"## {'very ' * 45}long", f"{'very ' * 45}long"),
        ("_Acropora_ is a genus.\n\n- **“Bold”** item", "Acropora is a genus.“Bold” item"),
        (r"The value \(x_1\) &amp; <i>y</i> stays.", r"The value \(x_1\) &amp; <i>y</i> stays."),
    ],
)
def test_uncited_statements_are_marked_across_formatting(report, uncited_text):
    assert collect_text(build_report_tree(report, SOURCES, []), "mark.uncited") == uncited_text


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from([*FRAGMENTS, "\U0001da8a"]), max_size=25).map("".join))
def test_no_word_is_lost(report):
    text = collect_text(build_report_tree(report, SOURCES, []))
    assert text.count("word") == parse_report(report, ["a"], keep_unknown=True).text.count("word")
    assert "\U0001da8a" not in text


@pytest.mark.parametrize("report", [f"{'*' * 2000}word{'*' * 2000}", f"{'> ' * 500}word"])
def test_deeply_nested_text_is_kept(report):
    assert b"word" in encode_script_json(build_report_tree(report, None, []))
