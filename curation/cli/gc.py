from typing import Annotated, Any

from typer import Option

import curation
from curation.cli import _options, _output


def gc(
    keep: Annotated[int, Option(metavar="N", description="The number of most recent runs to keep.")],
    dry_run: Annotated[bool, Option("--dry-run", description="Only say what would be deleted.")] = False,
    out: _options.Out = _options.DEFAULT_OUT,
    as_json: _options.Json = False,
) -> None:
    """Delete old runs and versions. Paid responses and tagged or published versions stay."""
    _output.print_result(curation.gc(keep, dry_run=dry_run, out=out), as_json, _print_deletions)


def _print_deletions(result: dict[str, Any]) -> None:
    print(
        f"{'Deleted' if result['done'] else 'Would delete'} {result['bytes'] / 1e6:,.1f} MB.",
        f"Runs: {len(result['runs']):,}. Versions: {len(result['versions']):,}.",
        f"Unreferenced signals, indexes and parsed input: {result['derived_paths']:,}.",
    )
    if result["versions"] and not result["done"]:
        print(f"To keep one of these versions, tag it: {' '.join(result['versions'])}")
