"""The example notebook, executed in a real kernel."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers.jobs import ROOT

RAY_CELL = """
import asyncio
assert asyncio.get_running_loop()
assert {step["name"]: step["dropped"] for step in summary["steps"]}["long_word"]
assert pl.read_parquet(directory / "export/queries").height == summary["rows"]["kept"]
short_recipe = recipe | {"datasets": {"queries": {"steps": ["dedup", "screen"]}}, "workers": 1}
on_threads, on_ray = (curation.run(short_recipe, log, out=directory / ray, ray=ray) for ray in ("off", "local"))
assert on_ray["version"] == on_threads["version"] is not None
"""


@pytest.mark.ray
def test_the_notebook_runs_and_its_step_runs_on_ray(tmp_path):
    notebook = nbformat.read(ROOT / "examples/dataframe.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    for cell in notebook.cells:
        cell.source = cell.source.replace("mkdtemp()", f"mkdtemp(dir={str(tmp_path)!r})")
    notebook.cells.append(nbformat.v4.new_code_cell(RAY_CELL))
    NotebookClient(notebook, timeout=280, resources={"metadata": {"path": ROOT / "examples"}}).execute()
    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    pages = [data.get("text/html", "") for data in outputs]
    assert any("image/png" in data for data in outputs)
    assert any("<table>" in page and "only_short_words" in page for page in pages)
    assert any("<iframe" in page and "sandbox=" in page for page in pages)
