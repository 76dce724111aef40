"""Writes the format of ScholarQA's one-pass mode: citation keys, and sections that open with `SECTION;` and `TLDR;`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from curation.citations import parse_report
from curation.citations.markers import strip_markers
from curation.citations.statements import find_statements

_KEY = re.compile(r"\[?(\d+) \| ([^|]+) \| (\d+) \| Citations: (\d+)\]?")
_HEADING = re.compile(r"^## (.*)", re.MULTILINE)
_TLDR = re.compile(r"^TLDR:(.*(?:\n[a-z].*)*)\n?", re.MULTILINE)
_MARKER = re.compile(r"(?<![\w$]) ?\[(\d+)\]| \[(\d+)\]")


def format_keys(source_ids: Sequence[str | None], metadata: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Return `[ID | AUTHORS | YEAR | Citations: N]` for each source, with ScholarQA's values for unknown metadata.

    ScholarQA's ids are distinct integers. Unless all `source_ids` are too, and exceed every position, the positions
    are used.
    """
    from anyascii import anyascii

    rows = []
    for source_id in (source_id or "" for source_id in source_ids):
        paper = metadata.get(source_id, {})
        authors = re.sub(r"[\[\]|]", "", anyascii(paper.get("authors") or "")).strip() or "NULL"
        row = source_id.removeprefix("CorpusId:"), authors, paper.get("year") or 0, paper.get("citation_count") or 0
        rows.append(key.groups() if (key := _KEY.fullmatch(source_id)) else row)
    ids = {row[0] for row in rows if re.fullmatch(r"[1-9][0-9]{0,11}", row[0]) and int(row[0]) > len(rows)}
    return [
        f"[{paper_id if len(ids) == len(rows) else position} | {authors} | {year} | Citations: {citation_count}]"
        for position, (paper_id, authors, year, citation_count) in enumerate(rows, 1)
    ]


def format_report(report: str, source_ids: Sequence[str | None], keys: Sequence[str]) -> str:
    """Convert `report`. ScholarQA's parser requires a title and a TLDR, so a section that lacks one is given one."""
    parsed = parse_report(report, source_ids)

    def replace_marker(marker: re.Match[str]) -> str:
        number = int(marker[1] or marker[2])
        return f" {keys[number - 1]}" if number in parsed.cited else marker[0]

    parts, sections = ["Overview", *_HEADING.split(parsed.text)], []
    for title, text in zip(parts[::2], parts[1::2], strict=True):
        body = _TLDR.sub("", text).strip()
        if summary := tldr[1] if (tldr := _TLDR.search(text)) else _get_first_statement(body):
            title, summary = (" ".join(strip_markers(line).split()) for line in (title, summary))
            sections.append(f"SECTION; {title}\nTLDR; {summary}\n{_MARKER.sub(replace_marker, body)}".strip())
    return "\n\n".join(sections)


def _get_first_statement(text: str) -> str:
    statements = find_statements(text, set())
    return text[statements[0].start : statements[0].end] if statements else text.partition("\n")[0]
