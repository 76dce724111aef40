"""Parsing of `--model` arguments."""

from collections.abc import Iterable

from pydantic import ValidationError

from curation.errors import UsageError
from curation.models.spec import ROLES, Model


def parse_role_specs(specs: Iterable[str]) -> dict[str, list[Model]]:
    """Parse `[ROLE=]SPEC` arguments. Models without a role are the default, which is returned as `*` too."""
    models_by_role: dict[str, list[Model]] = {}
    for text in specs:
        role, spec = text.split("=", 1) if "=" in text.partition(":")[0] else ("", text)
        try:
            models_by_role.setdefault(role or "*", []).append(Model.model_validate(spec))
        except ValidationError as error:
            raise UsageError(f"--model: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
    return {role: models_by_role["*"] for role in ROLES if "*" in models_by_role} | models_by_role
