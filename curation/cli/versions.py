from typing import Annotated, Any

from typer import Argument, Option

import curation
from curation.cli import _options, _output


def versions(
    version: Annotated[str | None, Argument(description="Only this version.")] = None,
    tag: Annotated[str | None, Option(metavar="NAME", description="Tag the version (default: `latest`).")] = None,
    out: _options.Out = _options.DEFAULT_OUT,
    as_json: _options.Json = False,
) -> None:
    """List a store's versions, or tag one."""
    _output.print_result(curation.versions(version, tag=tag, out=out), as_json, _print_versions)


def _print_versions(listing: dict[str, Any]) -> None:
    rows = [
        [
            version["version"],
            version["created"] or "",
            version["recipe"],
            ", ".join(f"{name} {rows:,}" for name, rows in version["datasets"].items()),
            ", ".join((["latest"] if version["version"] == listing["latest"] else []) + version["tags"]),
        ]
        for version in listing["versions"]
    ]
    _output.print_table(["version", "created", "recipe", "rows", "names"], rows)
    if count := listing.get("ablation_versions"):
        print(f"{count:,} variants and controls of `curation ablate` are not listed.")
