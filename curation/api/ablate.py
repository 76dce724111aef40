import json
import os
import re
import uuid
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from curation.api._arguments import PathLike, RunArguments, Strings, accept_fields, open_input, to_list
from curation.api._variants import Sweep, Variations, announce_calls, build_sweeps, estimate_calls, run_pipeline
from curation.api.export import export
from curation.engine.hashing import compute_digest
from curation.engine.recipe.loading import format_choices
from curation.errors import UsageError
from curation.evaluation.ablation import comparisons
from curation.evaluation.ablation.chart import render_chart
from curation.evaluation.ablation.comparisons import Arm, Variant
from curation.evaluation.ablation.controls import commit_subset, draw_row_ids, read_row_ids
from curation.evaluation.ablation.score_command import ScoreCommand
from curation.evaluation.scores import DEFAULT_MEASURES, Scoring
from curation.evaluation.session import open_session
from curation.models.client import check_models
from curation.models.spec import Model
from curation.publishing.directory import DirectoryTarget
from curation.publishing.trainers import TRAINERS
from curation.store.layout import Store
from curation.store.paths import StoragePath
from curation.store.records import Manifest
from curation.store.references import ABLATE_PREFIX
from curation.store.scratch import open_scratch_directory

_JUDGED_MEASURES = [measure for measure in DEFAULT_MEASURES if measure != "rubric_coverage"]


@dataclass(kw_only=True)
class AblateArguments(RunArguments):
    vary: Variations
    measure: Strings = None
    sample: int = 200
    score_command: str | None = None
    repeats: int = 4
    seed: int = 0
    dataset: str | None = None
    to: PathLike = "ablation"
    format: str = "trl"
    allow: Strings = None
    dry_run: bool = False


@dataclass
class _Spending:
    directory: StoragePath | None = None
    """Shared by the ablation's runs and grading, and by those of an interrupted attempt."""
    totals: Counter[str] = field(default_factory=Counter)


@accept_fields(AblateArguments)
def ablate(arguments: AblateArguments) -> dict[str, Any]:
    """Build a variant of a recipe for each value in `vary`, export it with random controls, and compare them.

    `measure` names signals or measures of `evaluate`; without it and `score_command`, all signals are compared.
    `dry_run` only estimates the model calls. Raises `Stopped` if running again would resume the ablation.
    """
    store, arguments.model, arguments.skip = Store(arguments.out), to_list(arguments.model), to_list(arguments.skip)
    if min(arguments.repeats, arguments.sample) < 1 or arguments.seed < 0:
        raise UsageError("--repeats and --sample must be 1 or more, and --seed 0 or more.")
    if arguments.format not in TRAINERS:
        raise UsageError(f"--format: '{arguments.format}' is unknown. Use {format_choices(arguments.format, TRAINERS)}")
    sweeps = build_sweeps(store, arguments, arguments.vary, arguments.dataset)
    directory, recipe = DirectoryTarget(os.fspath(arguments.to), store).root, sweeps[0].pool.recipe
    command = None if arguments.score_command is None else ScoreCommand(arguments.score_command, directory / "scores")
    signals, scoring = _select_measures(arguments, sweeps)
    judges = _select_judge(recipe.models.get("judge", []), recipe.budget) if scoring.measures else []
    with open_input(arguments.input, store):
        estimates, spending = estimate_calls(store, arguments, sweeps), _Spending()
        if arguments.dry_run:
            return {"needed_calls": estimates, "budget": recipe.budget}
        announce_calls(estimates, recipe.budget)
        # The heartbeat protects the versions from `gc` until their exports do.
        with open_scratch_directory(store.create(), f"{ABLATE_PREFIX}{uuid.uuid4().hex}"):
            variants = [variant for sweep in sweeps for variant in _build_variants(store, arguments, sweep, spending)]
            built = [variant for variant in variants if variant.arms]
            for variant in built:
                _export_variant(arguments, variant, directory)
                comparisons.compare_signals(store, variant, signals)
    assert spending.directory
    if judges:
        job = spending.directory.name
        with open_session(judges, store, job, recipe.budget, arguments.ray, arguments.progress) as session:
            for variant in built:
                comparisons.compare_grades(session, store, variant, judges[0], scoring, arguments.sample)
            grading = session.get_spending()
        spending.totals.update(grading["model_calls"] | {"cost_usd": grading["cost_usd"]})
    if command:
        for variant in built:
            arguments.progress(f"{variant.setting}={variant.value}, --score-command", 0, 1)
            comparisons.compare_scores(command, variant, arguments.format, arguments.seed)
    result = comparisons.summarize_variants(variants) | {
        "needed_calls": estimates,
        "model_calls": {key: spending.totals[key] for key in ("sent", "cached")},
        "cost_usd": round(spending.totals["cost_usd"], 6),
        "path": str(directory),
        "chart": str(directory / "ablation.svg"),
    }
    (directory / "ablation.json").write(json.dumps(result, indent=1).encode())
    (directory / "ablation.svg").write(render_chart(result).encode())
    spending.directory.delete()
    return result


def _select_measures(arguments: AblateArguments, sweeps: list[Sweep]) -> tuple[list[str], Scoring]:
    """Return the signals and the judged measures to compare."""
    datasets = [sweep.pool.datasets[-1] for sweep in sweeps]
    signals = list(dict.fromkeys(signal for dataset in datasets for signal in comparisons.list_signals(dataset)))
    choices = signals + _JUDGED_MEASURES * all(dataset.schema_name in ("sft", "dpo") for dataset in datasets)
    selected = list(dict.fromkeys(to_list(arguments.measure))) or ([] if arguments.score_command else signals)
    if unknown := [name for name in selected if name not in choices]:
        raise UsageError(f"--measure: '{unknown[0]}' is unknown. Use {format_choices(unknown[0], choices)}")
    for dataset in datasets if arguments.score_command else []:
        if dataset.schema_name not in TRAINERS[arguments.format].columns:
            raise UsageError(f"--score-command needs an export, and {arguments.format} reads no {dataset.schema_name}.")
    return [name for name in selected if name in signals], Scoring([name for name in selected if name not in signals])


def _select_judge(judges: list[Model], budget: float | None) -> list[Model]:
    if not judges:
        raise UsageError("A measure of `evaluate` needs a judge. Pass --model judge=SPEC.")
    check_models(judges[:1], budget, dry_run=True)
    return judges[:1]


def _build_variants(store: Store, arguments: AblateArguments, sweep: Sweep, spending: _Spending) -> list[Variant]:
    def build_version(name: str, value: str | None = None) -> Manifest | None:
        pipeline = sweep.pool if value is None else sweep.variants[value]
        manifest, usage, spending.directory = run_pipeline(store, arguments, pipeline, name)
        for totals in usage.values():
            cost_usd = totals["cost_usd"] - totals["earlier_cost_usd"]
            spending.totals.update({"sent": totals["sent"], "cached": totals["cached"], "cost_usd": cost_usd})
        return manifest

    dataset, variants = sweep.dataset, []
    if not (pool := build_version(f"pool of {sweep.setting}")):
        raise UsageError(f"No row is kept in {dataset}, even without the filter {sweep.setting}.")
    pool_rows = read_row_ids(store, pool, dataset)
    for value in sweep.variants:
        variants.append(variant := Variant(sweep.setting, value, dataset, pool_rows.height))
        if not (manifest := build_version(f"{sweep.setting}={value}", value)):
            variant.note = "It keeps no row."
            continue
        rows = read_row_ids(store, manifest, dataset)
        if len(row_ids := draw_row_ids(rows, pool_rows, f"{arguments.seed} variant ")) < rows.height:
            variant.note = f"Its {rows.height:,} rows were cut at random to the size of the pool."
        variant.arms = [Arm(commit_subset(store, manifest, dataset, row_ids))]
        variant.has_unmeasured_variance = len(row_ids) == pool_rows.height and set(row_ids) != set(pool_rows["id"])
        for index in range(arguments.repeats if arguments.score_command else 1):
            row_ids = draw_row_ids(pool_rows, rows, f"{arguments.seed} control {index} ")
            variant.arms.append(Arm(commit_subset(store, pool, dataset, row_ids)))
        if variant.get_digest(variant.arms[0]) == pool.datasets[dataset].digest:
            variant.note, variant.arms = "It keeps the whole pool, so it equals its control.", variant.arms[:2]
    return variants


def _export_variant(arguments: AblateArguments, variant: Variant, directory: StoragePath) -> None:
    """Export each arm, with no rows held out beyond the dataset's own splits, so that all train on equally many."""
    if variant.arms[0].manifest.datasets[variant.dataset].shape not in TRAINERS[arguments.format].columns:
        return
    label = f"{variant.setting}-{variant.value}"
    name = re.sub(r"[^\w.-]+", "_", label, flags=re.ASCII)[:80]
    directory = directory / (name if name == label else f"{name}-{compute_digest(label)[:8]}")
    for index, arm in enumerate(variant.arms):
        target, version = directory / (f"control-{index}" if index else "variant"), arm.manifest.version
        options: dict[str, Any] = {"format": arguments.format, "allow": arguments.allow, "out": arguments.out}
        arm.export = export(version, str(target), validation=0, **options)["path"]
