"""The arguments and options that several commands accept."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

from curation.api._arguments import DEFAULT_OUT as DEFAULT_OUT
from curation.cli._output import show_progress

Repeated = list[str] | None
_RECIPE_HELP = "A YAML file, or demo, astabrief, queries, filter-reports, judge-pairs, scimdr or scimdr-small."
_MODEL_HELP = "vllm:NAME, openai:NAME[@URL], anthropic:NAME or local:NAME. Repeatable."
_RETRY_HELP = "Request truncated, refused and invalid responses again."
_CONTEXT_HELP = "For questions on papers: context, max_tokens, max_images or passages."

Out = Annotated[str, Option(metavar="DIR|s3://…", description="The store's location.")]
Json = Annotated[bool, Option("--json", description="Print one JSON object on stdout.")]
Version = Annotated[str, Argument(description="A version id, an id prefix, a tag, or `latest`.")]
Corpus = Annotated[str | None, Option(metavar="PATH", description="The literature that reports cite.")]
Models = Annotated[Repeated, Option(metavar="[ROLE=]SPEC", description=_MODEL_HELP)]
Overrides = Annotated[Repeated, Option(metavar="STEP.KEY=VALUE", description="Override a setting. Repeatable.")]
Limit = Annotated[int | None, Option(metavar="N", description="Read only the first N rows.")]
Budget = Annotated[float | None, Option(metavar="USD", description="The maximum cost, including resumed runs.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS|local|off", description="Default: off for small jobs.")]
JudgesRecipe = Annotated[str | None, Option(metavar="NAME|FILE", description="Use this recipe's judges and settings.")]
Context = Annotated[Repeated, Option(metavar="KEY=VALUE", description=_CONTEXT_HELP)]
Allow = Annotated[Repeated, Option(metavar="ID|VALUE", description="Exempt from the privacy scan. Repeatable.")]


@dataclass
class RunOptions:
    """The command line of `run`, `plan` and `submit`."""

    recipe: Annotated[str, Argument(description=_RECIPE_HELP)]
    input: Annotated[Repeated, Option(metavar="PATH", description="A file, directory or glob. Repeatable.")] = None
    corpus: Corpus = None
    out: Out = DEFAULT_OUT
    model: Models = None
    set: Overrides = None
    skip: Annotated[Repeated, Option(metavar="STEP", description="Skip a step. Repeatable.")] = None
    limit: Limit = None
    budget: Budget = None
    ray: Ray = None
    retry_failed: Annotated[bool, Option("--retry-failed", description=_RETRY_HELP)] = False
    as_json: Json = False


def call_api(function: Callable[..., dict[str, Any]], options: dict[str, Any]) -> dict[str, Any]:
    """Call an API function with the `options` of its command, which have the same names as its parameters."""
    return function(**{name: value for name, value in options.items() if name != "as_json"})


def call_with_progress(function: Callable[..., dict[str, Any]], options: dict[str, Any]) -> dict[str, Any]:
    with show_progress() as progress:
        return call_api(function, options | {"progress": progress})
