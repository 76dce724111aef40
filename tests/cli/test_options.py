"""The arguments that commands share, and `--verbose`."""

import inspect
from pathlib import Path

import pytest
import typer

import curation
from curation.cli import app
from tests.helpers.jobs import LOG, run_cli

COMMANDS = typer.main.get_command(app).commands
STEPS = "--set=datasets.queries.steps=[length]"


@pytest.mark.parametrize("name", ["run", "plan", "submit"])
def test_a_mistyped_keyword_is_an_error(name):
    with pytest.raises(TypeError, match="unexpected keyword argument 'limt'"):
        getattr(curation, name)("queries", limt=1)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_the_parameters_of_its_api_function(name):
    expected = inspect.signature(getattr(curation, name)).parameters.keys() - {"progress"}
    expected -= {"input"} if name == "forget" else set()  # It takes only a frame.
    assert {parameter.name for parameter in COMMANDS[name].params} == expected | {"as_json", "verbose"}


@pytest.mark.parametrize("flags", [[], ["--verbose"]])
def test_a_run_prints_its_log_path_and_with_verbose_its_records(tmp_path, flags):
    process = run_cli("run", "queries", "--input", LOG, "--out", tmp_path, STEPS, *flags)
    (path,) = (line.removeprefix("Log: ") for line in process.stdout.splitlines() if line.startswith("Log: "))
    last_message = Path(path).read_text().splitlines()[-1].partition("] ")[2]
    assert (f"INFO {last_message}" in process.stderr) == bool(flags)


def test_a_failed_run_prints_its_log_path(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/versions").touch()  # The version cannot be written.
    process = run_cli("run", "queries", "--input", LOG, "--out", tmp_path / "out", STEPS)
    (path,) = tmp_path.glob("out/runs/*/run.log")
    assert process.returncode == 2 and f"Log: {path}" in process.stderr
