import re
from contextlib import suppress
from datetime import UTC, datetime
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from curation.api._arguments import (
    DEFAULT_OUT,
    Overrides,
    PathLike,
    Strings,
    load_pipeline,
    parse_overrides,
    to_list,
)
from curation.citations import parse_report
from curation.engine.executors.executor import Executor
from curation.engine.hashing import compute_digest
from curation.engine.progress import ProgressCallback
from curation.errors import RowError, UsageError
from curation.evaluation.session import GradingSession, open_session
from curation.readers.sources import Source
from curation.steps.reports.report_prompt import select_passages
from curation.steps.reports.retrieve import REWRITTEN, Retrieve
from curation.steps.reports.rewrite import Rewrite
from curation.steps.reports.teach import Teach
from curation.store.layout import Store
from curation.store.paths import resolve_path

_PROBLEMS = {
    "truncated": "The model's response was truncated. Raise --set teach.max_tokens=N.",
    "context_overflow": "The prompt does not fit the model. Lower --set retrieve.passages=N or teach.max_tokens=N.",
}


def report(
    question: str,
    corpus: PathLike | None = None,
    *,
    model: Strings = None,
    recipe: PathLike = "astabrief",
    out: PathLike = DEFAULT_OUT,
    set: Overrides = None,
    budget: float | None = None,
    ray: str | None = None,
    progress: ProgressCallback = lambda *_: None,
) -> dict[str, Any]:
    """Write one cited report, with the recipe's retrieval and its training prompt.

    `markdown` is the report with its references. On failure it is None and `problem` gives the reason.
    """
    if not question.strip():
        raise UsageError('Give a question, such as: curation report "Why do corals bleach?" --corpus papers/')
    store = Store(out)
    overrides = {"teach.mode": "one_pass"} | parse_overrides(set)
    # A model without a role would otherwise be its own rival and judge, which the recipe refuses.
    model = [spec if "=" in spec.partition(":")[0] else f"teacher={spec}" for spec in to_list(model)]
    pipeline = load_pipeline(recipe, store, corpus=corpus, model=model, set=overrides, budget=budget)
    steps = [bound_step.step for bound_step in pipeline.bound_steps]
    retrieve = next((step for step in steps if isinstance(step, Retrieve)), None)
    teach = next((step for step in steps if isinstance(step, Teach)), None)
    if not (retrieve and teach):
        raise UsageError(f"The recipe {pipeline.recipe.name} has no `retrieve` and `teach` steps. Omit --recipe.")

    rewrite = next((step for step in steps if isinstance(step, Rewrite)), None)
    models = [*pipeline.models["teacher"], *(pipeline.models[rewrite.settings.role][-1:] if rewrite else [])]
    job = compute_digest(["report", question])
    with open_session(models, store, job, pipeline.recipe.budget, ray, progress) as session:
        with TemporaryDirectory() as scratch:
            retrieve.build_indexes(Executor(), resolve_path(scratch))
        retrieve.setup()
        retrieved = retrieve.measure(_build_search_row(question, rewrite, session)).row(0, named=True)
        result = {"question": question, "markdown": None, "problem": None, "skipped": retrieve.list_skipped_files()}
        if not retrieved["sources"] or retrieved["retrieval_score"] < retrieve.settings.min_score:
            result["problem"] = (
                f"No passage matches the question: the best score is {retrieved['retrieval_score']:.2f}. "
                f"Use the papers' own words, or lower --set retrieve.min_score={retrieve.settings.min_score}."
            )
        else:
            try:
                (signals,) = session.map_rows("teach", [retrieved | {"query": question}], teach.ask)
                selection = signals["passages_shown"]
                sources = select_passages(retrieved["sources"], selection) if selection else retrieved["sources"]
                result |= _format_report(signals, sources)
            except RowError as error:
                result["problem"] = _PROBLEMS.get(error.reason, f"The model gave no report: {error.reason}.")
        return result | session.get_spending()


def _build_search_row(question: str, rewrite: Rewrite | None, session: GradingSession) -> pl.DataFrame:
    """If `rewrite` gets no valid response, the question itself is searched."""
    row: dict[str, Any] = {"query": question}
    if rewrite:
        with suppress(RowError):
            row |= session.map_rows("rewrite", [row | {"time": datetime.now(UTC)}], rewrite.ask)[0]
    return pl.from_dicts([row], {"query": pl.String(), **REWRITTEN})


def _format_report(signals: dict[str, Any], sources: list[Source]) -> dict[str, Any]:
    """Append the cited sources to the report, or all of `sources` if it cites none."""
    parsed = parse_report(signals["report"], [source["id"] for source in sources])
    numbers = sorted(parsed.cited) or range(1, len(sources) + 1)
    references = [f"- [{number}] {_format_reference(sources[number - 1])}" for number in numbers]
    heading = "## References" if parsed.cited else "## Sources shown to the model, none of them cited"
    return {
        "markdown": "\n".join([parsed.text, "", heading, "", *references]),
        "model": signals["teacher"],
        "sources": sources,
        "citation_density": parsed.density,
        "invented_citations": parsed.invented,
    }


def _format_reference(source: Source) -> str:
    name = f"doi:{source['id']}" if source["id"].startswith("10.") else source["id"]
    text = f"{source['title']} ({name})" if source["title"] else name
    return re.sub(r"([\\`*_\[\]<>])", r"\\\1", " ".join(text.split()))
