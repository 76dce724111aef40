from collections import Counter
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from curation.api._arguments import (
    DEFAULT_OUT,
    Input,
    Overrides,
    PathLike,
    Paths,
    RecipeSource,
    RunArguments,
    Strings,
    accept_fields,
    to_absolute_path,
    to_list,
)
from curation.api._judges import load_judges
from curation.api._questions import get_judge_overrides, retrieve_sources
from curation.engine.hashing import compute_digest
from curation.engine.progress import ProgressCallback, ignore_progress
from curation.engine.recipe.loading import format_choices
from curation.engine.step import Row
from curation.errors import UsageError
from curation.evaluation import reports
from curation.evaluation.answers import generate_answers, read_answers, score_answers, select_questions
from curation.evaluation.generation import generate_reports
from curation.evaluation.scores import DEFAULT_MEASURES, MEASURES, Scoring
from curation.evaluation.session import open_session
from curation.models.model_arguments import parse_role_specs
from curation.readers.deepscholar import read_nuggets, read_references
from curation.readers.rubrics import read_rubrics
from curation.steps.papers.training_rows import get_context_settings, get_dataset_names
from curation.store.layout import Store
from curation.store.records import Manifest

_EXPECTED_CONTENT = {
    "rubrics": (read_rubrics, "rubric_coverage"),
    "nuggets": (read_nuggets, "nugget_coverage"),
    "references": (read_references, "reference_coverage"),
}
"""The reader and the measure of each argument that names files of expected content."""


@dataclass
class EvaluateArguments:
    system: PathLike | None = None
    other: PathLike | None = None
    _: KW_ONLY
    questions: Input = None
    corpus: PathLike | None = None
    rubrics: Paths = None
    nuggets: Paths = None
    references: Paths = None
    measure: Strings = None
    answers: PathLike | None = None
    context: str | None = None
    recipe: RecipeSource | None = None
    out: PathLike = DEFAULT_OUT
    model: Strings = None
    set: Overrides = None
    limit: int | None = None
    budget: float | None = None
    ray: str | None = None
    progress: ProgressCallback = ignore_progress


@accept_fields(EvaluateArguments)
def evaluate(arguments: EvaluateArguments) -> dict[str, Any]:
    """Score a file of reports or a version. With `other`, compare two files' common questions, or two whole versions.

    With `questions`, score the reports that one or two `teacher` models generate for them. For a version of questions
    on papers, score the `answers` file, or else the `vision` model's answers.
    """
    store, names = Store(arguments.out), to_list(filter(None, [arguments.system, arguments.other]))
    arguments.model = to_list(arguments.model)
    if bool(names) == (arguments.questions is not None) or (names and arguments.corpus):
        raise UsageError("Pass either reports (a file or a version), or --questions FILE with its --corpus.")
    manifests = [None if _is_file(name) else store.get_manifest(name) for name in names]
    if names and manifests[0] and any(dataset.shape == "qa" for dataset in manifests[0].datasets.values()):
        return _evaluate_answers(arguments, store, manifests[0])
    if arguments.answers or arguments.context:
        raise UsageError("--answers and --context apply only to a version of questions on papers (recipe scimdr).")
    scoring = _load_scoring(arguments)
    if not names:
        return _evaluate_models(arguments, store, scoring)
    return _evaluate_reports(arguments, store, scoring, names, manifests)


def _is_file(name: str) -> bool:
    """Return whether `name` is an existing file or looks like a path. Any other name refers to a version."""
    return "/" in name or "*" in name or Path(name).suffix[1:2].isalpha() or Path(name).exists()


def _load_scoring(arguments: EvaluateArguments) -> Scoring:
    selected, defaults = to_list(arguments.measure), list(DEFAULT_MEASURES)
    expected: dict[str, Any] = {}
    if unknown := [measure for measure in selected if measure not in MEASURES]:
        raise UsageError(f"--measure: '{unknown[0]}' is unknown. Use {format_choices(unknown[0], MEASURES)}")
    for option, (read_files, measure) in _EXPECTED_CONTENT.items():
        if paths := to_list(vars(arguments)[option]):
            expected[option] = read_files(list(map(to_absolute_path, paths)))
            defaults.append(measure)
        elif measure in selected:
            raise UsageError(f"--measure {measure} needs --{option} PATH.")
    return Scoring(list(dict.fromkeys(selected or defaults)), **expected)


def _check_expected_content(arguments: EvaluateArguments, scoring: Scoring, rows: list[Row]) -> None:
    for option in _EXPECTED_CONTENT:
        if vars(arguments)[option] and not any(scoring.get_expected(row["query"])[option] for row in rows):
            raise UsageError(
                f"No report's question has a {option[:-1]}. Pass {option} for these questions, or omit --{option}."
            )


def _evaluate_reports(
    arguments: EvaluateArguments, store: Store, scoring: Scoring, names: list[str], manifests: list[Manifest | None]
) -> dict[str, Any]:
    limit = arguments.limit
    ensemble, budget = load_judges(arguments.recipe, store, arguments.model, arguments.set, limit, arguments.budget)
    is_paired = len(names) == 2 and not all(manifests)
    read_limit = reports.MAX_REPORTS if is_paired and limit else limit
    inputs = [
        reports.read_version_reports(store, manifest, read_limit)
        if manifest
        else reports.read_file_reports(to_absolute_path(name), read_limit)
        for name, manifest in zip(names, manifests, strict=True)
    ]
    systems = [rows[:limit] for rows in (reports.select_common_questions(inputs) if is_paired else inputs)]
    if not systems[0]:
        raise UsageError("The two systems answered no question in common, so they cannot be compared.")
    _check_expected_content(arguments, scoring, systems[0])
    judges, job = reports.select_judges(ensemble, scoring, len(names)), compute_digest(["evaluate", names])
    with open_session([*judges], store, job, budget, arguments.ray, arguments.progress) as session:
        result = reports.score_systems(session, ensemble, systems, scoring, is_paired)
    for system, name, rows in zip(result["systems"], names, inputs, strict=True):
        system |= {"name": name, "read": len(rows)}
    return result


def _evaluate_models(arguments: EvaluateArguments, store: Store, scoring: Scoring) -> dict[str, Any]:
    if len(parse_role_specs(to_list(arguments.model)).get("teacher", [])) not in (1, 2):
        raise UsageError("--questions needs the model to evaluate, or two to compare, each as --model teacher=SPEC.")
    shared = {name: vars(arguments)[name] for name in ("corpus", "model", "set", "limit", "budget", "ray", "progress")}
    run_arguments = RunArguments(arguments.recipe or "astabrief", arguments.questions, **shared)
    ensemble, budget = load_judges(None, store, None, get_judge_overrides(run_arguments), arguments.limit, None)
    questions, prompt_format, models, spend_directory = retrieve_sources(store, run_arguments)
    _check_expected_content(arguments, scoring, questions)
    judges, job = reports.select_judges(ensemble, scoring, len(models)), spend_directory.name
    with open_session([*models, *judges], store, job, budget, arguments.ray, arguments.progress) as session:
        systems = [generate_reports(session, store, model, prompt_format, questions) for model in models]
        result = reports.score_systems(session, ensemble, systems, scoring, is_paired=True)
    spend_directory.delete()
    for system, model, rows in zip(result["systems"], models, systems, strict=True):
        system |= {"name": model.name, "read": len(rows)}
        system["no_reply"] = dict(Counter(row["reason"] for row in rows if row["reason"]))
        for scores, row in zip(system["scores"], rows, strict=True):
            scores |= {key: row[key] for key in ("query", "report", "sources")}
    return result


def _evaluate_answers(arguments: EvaluateArguments, store: Store, manifest: Manifest) -> dict[str, Any]:
    answers, context, limit = arguments.answers, arguments.context, arguments.limit
    ensemble, budget = load_judges(arguments.recipe, store, arguments.model, arguments.set, limit, arguments.budget)
    if any(vars(arguments)[option] for option in ("other", "measure", *_EXPECTED_CONTENT)):
        raise UsageError(
            "Questions on papers take no rubrics, measures or second system. Pass answers as --answers FILE."
        )
    students = [] if answers else parse_role_specs(to_list(arguments.model)).get("vision", [])
    if not answers and len(students) != 1:
        raise UsageError("Pass --answers FILE, or exactly one model to answer, as --model vision=SPEC.")
    responses = read_answers(to_absolute_path(answers)) if answers else None
    settings = get_context_settings(manifest, {"context": context} if context else {})
    questions = select_questions(store.scan_dataset(manifest, get_dataset_names(manifest)["qa"]), responses, limit)
    judge, job = ensemble.judges[0], compute_digest(["evaluate", manifest.version])
    with open_session([*students, judge], store, job, budget, arguments.ray, arguments.progress) as session:
        failures: dict[str, int] = {}
        if students:
            responses, failures = generate_answers(session, students[0], store, manifest, questions, settings)
        result = {"version": manifest.version, "judges": [judge.name], "no_reply": failures}
        return result | score_answers(session, judge, questions, responses or {}) | session.get_spending()
