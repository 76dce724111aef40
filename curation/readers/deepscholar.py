"""Reads the nuggets and important references of questions, in DeepScholarBench's formats or a plain one."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from curation.errors import UsageError
from curation.readers.files import find_files
from curation.readers.rubrics import normalize_question
from curation.readers.sources import to_list, to_record
from curation.readers.tables import list_table_splits, read_records
from curation.readers.values import to_text

_ARXIV_ID = re.compile(r"(?<![\d.])\d{4}\.\d{4,5}(?!\d)")
_NUGGET_FORMAT = "A record is {question, nuggets: [text]}, or a res.json of DeepScholarBench's gt_nuggets_outputs."
_REFERENCE_FORMAT = (
    "A record is {question, references: [{id?, title?}]}, or a row of DeepScholarBench's important_citations.csv."
)


class Reference(NamedTuple):
    id: str
    """The result of `normalize_paper_id`."""
    title: str


def get_question_key(question: str) -> str:
    """DeepScholarBench has several wordings of its task, which all end in the abstract. Return only that part."""
    return normalize_question(question).rpartition("paper abstract:")[2].strip()


def normalize_paper_id(text: str | None) -> str:
    """Reduce an arXiv URL, a versioned id, or a page title such as `[2101.00001] Title` to the bare id."""
    text = (text or "").strip().casefold()
    match = _ARXIV_ID.search(text) if "arxiv" in text else _ARXIV_ID.match(text.removeprefix("["))
    return match[0] if match else text


def read_nuggets(paths: Sequence[str]) -> dict[str, list[str]]:
    """Return the nuggets by `get_question_key`. In a directory, only JSON is read: each res.csv repeats a res.json."""
    nuggets: dict[str, list[str]] = {}
    for url, record in _iter_records([file.url for file in find_files(paths, (".json", ".jsonl"))]):
        try:
            items = to_list(record["supported_nuggets" if "supported_nuggets" in record else "nuggets"])
            texts = [(item["text"] if isinstance(item, dict) else item).strip() for item in items]
            nuggets.setdefault(_get_record_key(record), []).extend(texts)
        except KeyError, ValueError, AttributeError:
            raise UsageError(f"--nuggets: {url} has an invalid record. {_NUGGET_FORMAT}") from None
    return {key: list(filter(None, dict.fromkeys(texts))) for key, texts in nuggets.items()}


def read_references(paths: Sequence[str]) -> dict[str, list[Reference]]:
    """Return the references by `get_question_key`. Like DeepScholarBench, omit its citations without an arXiv link."""
    references: dict[str, list[Reference]] = {}
    for url, record in _iter_records(paths):
        try:
            if "cited_paper_title" in record:
                link = record["cited_paper_arxiv_link"]
                items = [{"id": link, "title": record["cited_paper_title"]}] if link else []
            else:
                items = list(map(to_record, to_list(record["references"])))
            parsed = [Reference(normalize_paper_id(to_text(item.get("id"))), item.get("title") or "") for item in items]
            references.setdefault(_get_record_key(record), []).extend(item for item in parsed if any(item))
        except KeyError, ValueError, AttributeError:
            raise UsageError(f"--references: {url} has an invalid record. {_REFERENCE_FORMAT}") from None
    return references


def _iter_records(paths: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    for split in list_table_splits(paths, ["question", "query", "abstract"]):
        yield from ((split.url, record) for records in read_records(split) for record in records)


def _get_record_key(record: dict[str, Any]) -> str:
    return get_question_key(record.get("question") or record.get("query") or record["abstract"])
