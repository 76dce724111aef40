import sys
import tempfile
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from curation.api._arguments import (
    RecipeSource,
    RunArguments,
    accept_fields,
    is_frame,
    resolve_recipe,
    to_absolute_path,
)
from curation.engine.recipe.class_loading import is_in_memory
from curation.errors import Stopped, UsageError
from curation.submission.job_package import write_job_package
from curation.submission.jobs_client import JobsClient


@dataclass
class SubmitArguments(RunArguments):
    recipe: RecipeSource | None = None  # type: ignore[assignment]
    _: KW_ONLY
    detach: bool = False
    attach: str | None = None


@accept_fields(SubmitArguments)
def submit(arguments: SubmitArguments) -> dict[str, Any]:
    """Do what `run` does on the cluster whose dashboard is at `ray`, and add the job id to the summary as `job`.

    With `detach`, return only `job`, immediately. `attach` waits for a submitted job instead of submitting one.
    """
    if (arguments.recipe is None) == (arguments.attach is None) or (arguments.attach and arguments.detach):
        raise UsageError("Pass either a recipe to submit, or --attach JOB to wait for a submitted job.")
    if (job_id := arguments.attach) is not None:
        client = JobsClient(arguments.ray)
        client.check_job_exists(job_id)
    else:
        recipe, directories = resolve_recipe(arguments)
        if is_frame(arguments.input) or any(is_in_memory(section.uses) for section in recipe.steps.values()):
            raise UsageError(
                "`submit` sends only files: write a frame to Parquet, and name a step as file.py:Class. "
                "`run` takes frames and classes, with `ray` set to the cluster's address."
            )
        out = to_absolute_path(arguments.out)
        options = {"out": out, "limit": arguments.limit, "retry_failed": arguments.retry_failed}
        with tempfile.TemporaryDirectory() as package_directory:
            write_job_package(Path(package_directory), recipe, directories, options)
            client = JobsClient(arguments.ray)
            job_id = client.submit(package_directory)
        if arguments.detach:
            return {"job": job_id}
        print(f"Submitted the job {job_id}.", file=sys.stderr)
    try:
        return client.wait_for_summary(job_id, arguments.progress) | {"job": job_id}
    except KeyboardInterrupt:
        if arguments.attach:
            raise Stopped(f"The job is still running. `ray job stop {job_id}` stops it.") from None
        client.stop(job_id)
        raise
