from functools import partial
from types import SimpleNamespace

import pytest

import curation
from tests.helpers import audits
from tests.helpers.scripted_server import ScriptedServer


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """One finished astabrief run. `rerun` repeats it with overrides, on the same store."""
    directory = tmp_path_factory.mktemp("audited")
    with ScriptedServer(audits.answer_request) as server:
        rerun = partial(audits.run_job, server, directory / "store", audits.write_log(directory))
        yield SimpleNamespace(out=directory / "store", summary=rerun(), rerun=rerun)


@pytest.fixture(scope="session")
def shaped_job(tmp_path_factory):
    """One finished queries run on a log with kept columns. Tests must not change its store."""
    directory = tmp_path_factory.mktemp("shaped")
    return SimpleNamespace(out=directory / "store", summary=audits.run_shaped_job(directory))


@pytest.fixture
def run_queries(tmp_path):
    """A function that runs the rule-based steps on a log of `rows`, into `tmp_path / "store"`."""

    def run_log(rows, skip=("language", "dedup", "split"), name="log.jsonl", **options):
        rows = [{"query": row} if isinstance(row, str) else row for row in rows]
        log = audits.jobs.write_rows(tmp_path / name, rows)
        return curation.run("queries", log, out=tmp_path / "store", skip=["screen", *skip], ray="off", **options)

    return run_log
