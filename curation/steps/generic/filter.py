"""The `filter` step: keeps the rows that match a SQL condition."""

from typing import Any

from curation.engine.conditions import Condition, parse_condition
from curation.engine.step import Context, Rules, Step
from curation.settings import Settings, Threshold


class FilterSettings(Settings):
    where: Threshold[str]
    """A SQL condition on one row's columns and signals. False drops it as `filtered`, and null as `null_condition`."""


class Filter(Step[FilterSettings]):
    """Keeps the rows that match a SQL condition."""

    def __init__(self, settings: FilterSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        self.condition = parse_condition(settings.where, self.context.columns, self.context.categories)

    def drop_rules(self) -> Rules:
        return build_condition_rules(self.condition)

    def to_portable_dict(self) -> dict[str, Any]:
        return {"where": self.condition.redacted_text}


def build_condition_rules(condition: Condition) -> Rules:
    return {"filtered": ~condition.expr, "null_condition": condition.expr.is_null()}
