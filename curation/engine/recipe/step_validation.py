"""Validates a step's declarations against the columns that reach it, before any work."""

import inspect
from collections.abc import Mapping
from typing import Any

import polars as pl

from curation.engine.ledger import RESERVED
from curation.engine.step import Context, Step, list_rules, to_expression
from curation.errors import UsageError

Columns = dict[str, pl.DataType]
MAX_RULES = 32


def get_added_columns(step: Step) -> Columns:
    """Return the columns that `step` adds or replaces."""
    columns = {**step.writes, **step.compares}
    if step.yields:
        columns |= columns.pop(step.yields).inner.to_schema()  # type: ignore[attr-defined]
    return columns | step.derives


def check_step(name: str, step: Step, context: Context) -> None:
    methods = {"writes": "ask" if step.roles else "measure", "compares": "compare", "derives": "derive"}
    for declared in ("reads", *methods):
        if not isinstance(getattr(step, declared), Mapping):
            raise UsageError(f'The step {name} must give `{declared}` as pl.Schema({{"name": pl.String}}).')
        setattr(step, declared, pl.Schema(getattr(step, declared)))
    for declared, method in methods.items():
        if getattr(step, declared) and getattr(type(step), method) is getattr(Step, method):
            raise UsageError(f"The step {name} has `{declared}`, so it needs a method {method}().")
    if step.writes and not step.reads:
        raise UsageError(f"The step {name} has `writes`, so it needs `reads`.")
    if isinstance(step.roles, str):
        raise UsageError(f'The step {name} must give `roles` as a tuple, such as ("screen",).')
    if step.roles and not inspect.iscoroutinefunction(step.ask):
        raise UsageError(f"The step {name} must define ask() with `async def`.")
    if missing_roles := [role for role in step.roles if not context.models.get(role)]:
        raise UsageError(f"The step {name} needs a model: give --model {missing_roles[0]}=SPEC.")
    require_columns(step.reads, context.columns, f"The step {name}")
    if step.embeds:
        if not (step.compares or step.cascade):
            raise UsageError(f"The step {name} has `embeds`, so it needs `compares`: only compare() gets vectors.")
        require_columns({step.embeds: pl.String}, context.columns, f"The step {name}")
    if conflicts := RESERVED & get_added_columns(step).keys():
        raise UsageError(f"The step {name} writes {', '.join(sorted(conflicts))}, which is reserved. Rename it.")
    if conflicts := step.writes.keys() & context.columns.keys():
        advice = "Rename one of the two; to replace a column, name it in `derives`."
        raise UsageError(f"The step {name} writes {', '.join(sorted(conflicts))}, which rows already have. {advice}")
    step.check()


def validate_rules(name: str, step: Step, columns: Columns) -> list[tuple[str, pl.Expr]]:
    if not isinstance(declared_rules := step.drop_rules(), Mapping):
        raise UsageError(f"The step {name} must return a dict of reasons to conditions from drop_rules().")
    rules = [(reason, to_expression(rule)) for reason, rule in list_rules(declared_rules)]
    if len(rules) > MAX_RULES:
        raise UsageError(f"The step {name} has more than {MAX_RULES} drop rules. Split it in two.")
    for reason, rule in rules:
        subject = f"The rule {reason} of the step {name}"
        if isinstance(rule, pl.Expr):
            require_columns(dict.fromkeys(rule.meta.root_names()), columns, subject)
        if not _is_condition(rule, columns):
            raise UsageError(f'{subject} must be a condition valid for its column types, such as pl.col("words") < 3.')
    return rules


def _is_condition(rule: Any, columns: Columns) -> bool:
    try:
        return isinstance(rule, pl.Expr) and pl.DataFrame(schema=columns).select(rule).dtypes == [pl.Boolean]
    except pl.exceptions.PolarsError:
        return False


def require_columns(required: Mapping[str, Any], columns: Mapping[str, pl.DataType], subject: str) -> None:
    for name, dtype in required.items():
        if name not in columns:
            available = ", ".join(column for column in columns if column not in RESERVED)
            raise UsageError(
                f"{subject} reads the column '{name}', which nothing before it writes; rows there have: {available}. "
                "Put the step that writes it earlier, and do not skip it."
            )
        if dtype is not None and columns[name] != dtype:
            raise UsageError(f"{subject} reads the column '{name}' as {dtype}, but it is {columns[name]}.")
