"""Builds training rows: the paper and question as input; location, reasoning and answer as target."""

import math
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from itertools import groupby
from typing import Any

import polars as pl

from curation.engine.recipe.loading import validate_settings
from curation.engine.step import Row
from curation.errors import UsageError
from curation.steps.papers.prompting import describe_visual, escape_tags
from curation.steps.papers.reground import ContextSettings
from curation.steps.reports.evidence import extract_stems
from curation.store.layout import Store, scan_parquet
from curation.store.records import Manifest

_CONTENT = pl.List(pl.Struct({"type": pl.String, "text": pl.String}))
_MESSAGES = pl.List(pl.Struct({"role": pl.String, "content": _CONTENT}))
_IMAGES = pl.List(pl.Struct({"bytes": pl.Binary, "path": pl.String}))
_METADATA = dict.fromkeys(["id", "paper_id", "kind", "split"], pl.String())
TRAINER_ROW = pl.Schema({**_METADATA, "licence": pl.String(), "messages": _MESSAGES, "images": _IMAGES})
OPTIONAL_PARTS = ("location", "reasoning")
_TASKS = {
    (): "Say where the paper holds the evidence, reason step by step, and then answer.",
    ("location",): "Reason step by step, and then answer.",
    ("reasoning",): "Say where the paper holds the evidence, and then answer.",
    ("location", "reasoning"): "Give the answer.",
}
"""The instruction, by the parts that the target omits."""
_SELECTED_IMAGES = 8
_extract_stems = lru_cache(2_048)(extract_stems)  # a paper is ranked once for each of its questions


def iter_training_rows(
    store: Store,
    manifest: Manifest,
    overrides: Mapping[str, Any] | None = None,
    where: pl.Expr | bool = True,
    omit: Collection[str] = (),
) -> Iterator[pl.DataFrame]:
    """Yield one frame per paper that has questions matching `where`, with the recipe's extra `columns`.

    `overrides` changes the version's context settings. `omit` has the `OPTIONAL_PARTS` to leave out of the target.
    """
    settings, dataset = get_context_settings(manifest, overrides), get_dataset_names(manifest)["qa"]
    stored_schema = store.scan_dataset(manifest, dataset).collect_schema()
    schema = {name: stored_schema[name] for name in manifest.recipe["datasets"][dataset].get("columns", [])}
    for paper, questions in iter_papers_with_questions(store, manifest, where):
        rows = [
            row | {"licence": paper["licence"]} | build_training_row(row, paper, settings, omit) for row in questions
        ]
        yield pl.DataFrame(rows, schema={**TRAINER_ROW, **schema})


def get_context_settings(manifest: Manifest, overrides: Mapping[str, Any] | None = None) -> ContextSettings:
    stored = manifest.recipe["steps"].get("reground", {})
    values = {key: value for key, value in stored.items() if key in ContextSettings.model_fields}
    return validate_settings(ContextSettings, {**values, **(overrides or {})}, "reground", [])


def get_dataset_names(manifest: Manifest) -> dict[str, str]:
    """Map each dataset schema's name to the name of the non-empty dataset that has it."""
    names = {dataset.shape: name for name, dataset in manifest.datasets.items() if dataset.rows}
    if not {"qa", "papers"} <= names.keys():
        raise UsageError(f"Version {manifest.version} has no questions on papers. The scimdr recipe creates them.")
    return names


def iter_papers_with_questions(
    store: Store, manifest: Manifest, where: pl.Expr | bool = True
) -> Iterator[tuple[Row, list[Row]]]:
    """Yield each paper with its questions that match `where`. One file of papers is in memory at a time."""
    names = get_dataset_names(manifest)
    all_questions = store.scan_dataset(manifest, names["qa"]).filter(where)
    for file in manifest.datasets[names["papers"]].files:
        papers = scan_parquet([store.versions / manifest.version / file.path]).collect()
        file_questions = all_questions.filter(pl.col("paper_id").is_in(papers["id"].implode())).collect()
        for (paper_id,), questions in file_questions.group_by("paper_id", maintain_order=True):
            yield papers.row(papers["id"].index_of(paper_id), named=True), questions.to_dicts()


def build_training_row(question: Row, paper: Row, settings: ContextSettings, omit: Collection[str] = ()) -> Row:
    """Return one row of the `TRAINER_ROW` schema, without `licence`."""
    steps = "\n".join(f"{number}. {step}" for number, step in enumerate(question["reasoning"], 1))
    sections = {"location": f"Location: {question['location']}", "reasoning": f"Reasoning:\n{steps}"}
    target = "\n\n".join(
        [*(text for name, text in sections.items() if name not in omit), f"Answer: {question['answer']}"]
    )
    instruction = _TASKS[tuple(name for name in OPTIONAL_PARTS if name in omit)]
    title, task = f"# {paper['title'] or 'Untitled'}\n\n", f"Question: {question['question']}\n\n{instruction}"
    max_bytes = 3 * (settings.max_tokens or math.inf) - len(escape_tags(f"{title}{task}{target}").encode())
    parts = [title, *_iter_parts(paper, *_select_context(question, paper, settings, max_bytes)), task]
    content: list[Row] = []
    for is_text, run in groupby(parts, key=lambda part: isinstance(part, str)):  # text follows every image
        content.append(_build_text_part("".join(map(str, run))) if is_text else {"type": "image", "text": None})
    messages = [{"role": "user", "content": content}, {"role": "assistant", "content": [_build_text_part(target)]}]
    images = [{"bytes": part, "path": None} for part in parts if isinstance(part, bytes)]
    return {name: question[name] for name in _METADATA} | {"messages": messages, "images": images}


def _build_text_part(text: str) -> Row:
    return {"type": "text", "text": escape_tags(text)}


def _select_context(
    question: Row, paper: Row, settings: ContextSettings, max_bytes: float
) -> tuple[set[int], set[int]]:
    """Return the paragraph and visual indices to include: the evidence, then those most similar to the question."""
    paragraphs, visuals = paper["paragraphs"], paper["visuals"]
    if settings.context == "full" and max_bytes == math.inf and settings.max_images is None:
        return set(range(len(paragraphs))), set(range(len(visuals)))
    selecting = settings.context == "selection"
    images = settings.max_images if settings.max_images is not None else _SELECTED_IMAGES if selecting else math.inf
    quotas = {"paragraph": settings.passages if selecting else math.inf, "image": images}
    quotas["caption"] = 2 if selecting else math.inf  # tables and figures that are text only
    question_stems = extract_stems(question["question"])
    items = [("paragraph", i, "paragraph", f"## {p['section']}\n\n{p['text']}") for i, p in enumerate(paragraphs)]
    items += [("visual", i, "image" if v["image"] else "caption", describe_visual(v)) for i, v in enumerate(visuals)]
    evidence = [item for item in items if item[1] == question[item[0]]]
    others = [] if settings.context == "evidence" else [item for item in items if item not in evidence]
    selected: dict[str, set[int]] = {"paragraph": set(), "visual": set()}
    for item in evidence + sorted(others, key=lambda item: -len(question_stems & _extract_stems(item[3]))):
        column, index, category, text = item
        size = len(escape_tags(text).encode()) + 8
        if item in evidence or (size <= max_bytes and quotas[category] > 0):
            selected[column].add(index)
            max_bytes -= size
            quotas[category] -= 1
    return selected["paragraph"], selected["visual"]


def _iter_parts(paper: Row, paragraphs: set[int], visuals: set[int]) -> Iterator[str | bytes]:
    """Yield text and images in paper order. A visual follows the first paragraph that cites it, even an omitted one."""
    section, pending = None, set(visuals)

    def emit_visuals(indices: list[int]) -> Iterator[str | bytes]:
        for index in sorted(pending.intersection(indices)):
            pending.remove(index)
            visual = paper["visuals"][index]
            yield from filter(None, [visual["image"], f"{describe_visual(visual)}\n\n"])

    for index, paragraph in enumerate(paper["paragraphs"]):
        if index in paragraphs:
            if section != (section := paragraph["section"]):
                yield f"## {section}\n\n"
            yield f"{paragraph['text']}\n\n"
        yield from emit_visuals(paragraph["visuals"])
    yield from emit_visuals(list(pending))
