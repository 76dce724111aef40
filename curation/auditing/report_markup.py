"""Converts a report to a tree of elements and text, with its uncited and unfaithful statements marked.

The page creates the elements and inserts the strings as text nodes. HTML, links, images and escapes stay literal.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from curation.citations import parse_report

Node = dict[str, Any]
"""A `tag` with optional classes, and `children`, which are nodes and strings."""
_START, _END = "\U0001da8a", "\U0001da8b"
"""Delimit a marked statement while it is parsed. As punctuation, they do not affect adjacent emphasis."""
_DELIMITER = re.compile(f"([{_START}{_END}])")
_SIGNIFICANT = re.compile(rf"[^\W\d_]|[{_START}{_END}]")
_MAX_DEPTH = 40
_RULES = "backticks blockquote emphasis fence heading hr lheading list newline strikethrough table"
_MARKDOWN = MarkdownIt("zero").enable(_RULES.split())


def build_report_tree(report: str, sources: list[dict] | None, findings: Sequence[dict]) -> Node:
    """Return the root node, in which `marks` counts the statements of each mark."""
    text, marks = _delimit_statements(_DELIMITER.sub("\ufffd", report), sources, findings)
    root: Node = {"tag": "div.markdown", "children": [], "marks": Counter(mark for mark, _ in marks)}
    stack, remaining_marks, mark, label = [root], iter(marks), None, ""
    tokens = list(_iter_tokens(_MARKDOWN.parse(text)))
    # The parser omits surplus table cells and deeply nested blocks. The page must show every word.
    if _SIGNIFICANT.findall(text) != _SIGNIFICANT.findall(" ".join(token.content for token in tokens)):
        tokens = [Token("text", "p.text", 0, content=text)]
    for token in tokens:
        if token.nesting < 0:
            stack.pop()
            continue
        parent = stack[-1]
        if token.tag and not token.hidden and len(stack) < _MAX_DEPTH:
            tag = "h4" if token.type == "heading_open" else "pre" if token.type == "fence" else token.tag
            parent = _append_node(parent, tag, [])
            parent |= {"start": token.attrs["start"]} if "start" in token.attrs else {}
        if token.nesting > 0:
            stack.append(parent)
        for part in filter(None, _DELIMITER.split(token.content)):
            if part == _START:
                mark, label = next(remaining_marks)
            elif part == _END:
                if label:
                    _append_node(parent, f"small.{mark}", [label])
                mark = None
            elif mark:
                _append_node(parent, f"mark.{mark}", [part])
            else:
                parent["children"].append(part)
    return root


def _append_node(parent: Node, tag: str, children: list[str]) -> Node:
    parent["children"].append(node := {"tag": tag, "children": children})
    return node


def _iter_tokens(tokens: Sequence[Token]) -> Iterator[Token]:
    for token in tokens:
        token.content = f"{token.info}\n{token.content}".lstrip("\n") if token.type == "fence" else token.content
        yield from token.children or [] if token.type == "inline" else [token]


def _delimit_statements(
    report: str, sources: list[dict] | None, findings: Sequence[dict]
) -> tuple[str, list[tuple[str, str]]]:
    """Return the normalized report with each flagged statement delimited, and their marks and labels in order."""
    if sources is None:
        return report, []
    parsed = parse_report(report, [source["id"] for source in sources], keep_unknown=True)
    kinds = {finding["sentence"]: finding["kind"] for finding in findings}
    parts, marks, offset = [], [], 0
    for statement in parsed.statements:
        if not statement.cites:
            marks.append(("uncited", ""))
        elif (claim := parsed.get_claim_text(statement)) not in kinds:
            continue
        elif kind := kinds[claim]:
            marks.append(("overstated", f"overstated: {kind.replace('_', ' ')}"))
        else:
            marks.append(("unsupported", "unsupported"))
        # A heading too long to be a title is a statement, and its `#` must stay at the start of the line.
        start = statement.end - len(parsed.text[statement.start : statement.end].lstrip("# "))
        parts += [parsed.text[offset:start], _START, parsed.text[start : statement.end], _END]
        offset = statement.end
    return "".join(parts) + parsed.text[offset:], marks
