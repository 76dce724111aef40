"""The `ai2_layout` step: converts a dataset's prompts and reports to the format of ScholarQA's one-pass mode."""

import ast
import json
import re
from pathlib import Path
from string import Formatter
from typing import Any

import polars as pl
from pydantic import TypeAdapter, ValidationInfo, model_validator

from curation.citations.ai2 import format_keys, format_report
from curation.engine.step import Context, Step
from curation.errors import UsageError
from curation.models.request import Ask
from curation.readers.paper_metadata import METADATA
from curation.readers.sources import Source
from curation.readers.types import SOURCES
from curation.settings import Location, Prompt, Settings, Threshold
from curation.steps.reports.report_prompt import escape_tags
from curation.steps.reports.retrieve import Retrieve
from curation.store.layout import scan_parquet
from curation.store.paths import StoragePath

_CONSTANT = "UNIFIED_GENERATION_PROMPT"
_PROMPT_FILE = "api/scholarqa/llms/prompts.py of github.com/allenai/ai2-scholarqa-lib"
_REFERENCES_TAG = re.compile(r"<(?=/?section_references)")
_PAPERS = pl.Schema({"paper": pl.String(), **METADATA})


class Ai2Prompt(Prompt):
    """A `str.format` template. A recipe gives the path of its file, and the resolved recipe holds its text."""

    @model_validator(mode="before")
    @classmethod
    def _read_file(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str | Path):
            return value
        path = Path(TypeAdapter(Location).validate_python(value, context=info.context))
        try:
            text = path.read_text(encoding="utf-8-sig")
            text = _extract_constant(text) if path.suffix == ".py" else text
            names = {name for _, name, _, _ in Formatter().parse(text) if name is not None}
        except (OSError, SyntaxError, ValueError) as error:
            raise ValueError(f"cannot use the prompt file {value}: {error}") from None
        if names != {"query", "refs_json"}:
            raise ValueError(f"the prompt in {value} must have the fields {{query}} and {{refs_json}}, and no others")
        return {"text": text}

    def render(self, **values: Any) -> str:
        return self.text.format(**values)


def _extract_constant(source: str) -> str:
    """Return the string that the Python `source` assigns to `_CONSTANT`, without executing it."""
    for node in ast.parse(source).body:
        match node:
            case ast.Assign([ast.Name(name)], ast.Constant(str(text))) if name == _CONSTANT:
                return text
    raise ValueError(f"it assigns no string to {_CONSTANT}")


class Ai2LayoutSettings(Settings):
    prompt: Threshold[Ai2Prompt | None] = None
    """Required: ScholarQA's `prompts.py`, or a text file with the fields `{query}` and `{refs_json}`."""


class Ai2Layout(Step[Ai2LayoutSettings]):
    """Looks up authors, years and citation counts where `retrieve` searched. A row without sources is unchanged."""

    reads = pl.Schema({"sources": SOURCES})
    writes = pl.Schema({"citation_keys": pl.List(pl.String)})
    bulky = ("citation_keys", "training_prompt")

    def __init__(self, settings: Ai2LayoutSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        self.reports = [name for name in ("report", "rival_report") if name in self.context.columns]
        self.derives = pl.Schema({"sources": SOURCES, **dict.fromkeys([*self.reports, "training_prompt"], pl.String())})
        retrieve = next((step for step in self.context.earlier_steps if isinstance(step, Retrieve)), None)
        self.corpus = retrieve.corpus if retrieve else None
        self.online_retrieve = retrieve if retrieve and retrieve.online else None

    def check(self) -> None:
        if not self.settings.prompt:
            raise UsageError(f"ai2_layout needs Ai2's prompt. Set ai2_layout.prompt to a copy of {_PROMPT_FILE}.")

    def get_fingerprint_data(self) -> str | bool:
        return self.corpus.digest if self.corpus else bool(self.online_retrieve)

    @property
    def _papers_file(self) -> StoragePath:
        assert self.context.indexes and self.corpus
        return self.context.indexes / f"{self.corpus.digest}-papers.parquet"

    def list_indexes(self) -> list[StoragePath]:
        return [self._papers_file] if self.corpus else []

    async def prepare(self, ask: Ask) -> None:
        if self.corpus and not self._papers_file.get_size():
            frames = (frame.unique("paper", keep="first") for frame in self.corpus.iter_metadata())
            papers = pl.concat([_PAPERS.to_frame(), *frames], how="diagonal").unique("paper", keep="first")
            self._papers_file.write_with(papers.sort("paper").write_parquet)

    def setup(self) -> None:
        if self.online_retrieve:
            self.scholar = self.online_retrieve.create_scholar()

    def measure(self, frame: pl.DataFrame) -> pl.DataFrame:
        ids = frame["sources"].list.eval(pl.element().struct["id"])
        metadata = self._look_up_papers(ids.explode().drop_nulls().unique(maintain_order=True).to_list())
        keys = [format_keys(row, metadata) if row else None for row in ids.to_list()]
        return pl.DataFrame({"citation_keys": keys}, self.writes)

    def _look_up_papers(self, paper_ids: list[str]) -> dict[str, dict[str, Any]]:
        if self.online_retrieve:
            return self.scholar.fetch_metadata([name for name in paper_ids if name.startswith("CorpusId:")])
        if not self.corpus:
            return {}
        papers = scan_parquet([self._papers_file]).filter(pl.col("paper").is_in(paper_ids)).collect()
        return papers.rows_by_key("paper", named=True, unique=True)

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        rows = frame.select("query", "sources", "citation_keys", *self.reports).to_dicts()
        for row in rows:
            if keys := row["citation_keys"]:
                sources, ids = row["sources"], [source["id"] for source in row["sources"]]
                row |= {name: format_report(row[name], ids, keys) for name in self.reports}
                row["training_prompt"] = self._render_prompt(row["query"], sources, keys)
                for source in sources:  # `evaluate` and `filter-reports` resolve a key by its id.
                    source["id"] = source["id"] and source["id"].removeprefix("CorpusId:")
        return pl.from_dicts(rows, self.derives)

    def _render_prompt(self, query: str, sources: list[Source], keys: list[str]) -> str:
        assert self.settings.prompt
        references = {
            key: _escape_text(" ".join(source["passages"])) for key, source in zip(keys, sources, strict=True)
        }
        return self.settings.prompt.render(query=_escape_text(query), refs_json=json.dumps(references, indent=2))


def _escape_text(text: str) -> str:
    return _REFERENCES_TAG.sub("&lt;", escape_tags(text))
