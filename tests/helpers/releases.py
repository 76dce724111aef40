"""Helpers for the publishing and erasure tests."""

import contextlib
from itertools import count

import polars as pl
import pytest
from typer.testing import CliRunner

import curation
from curation.cli import app
from curation.engine import ingest
from curation.store.layout import Store
from curation.store.paths import LocalPath
from tests.helpers.jobs import write_rows


def invoke_cli(*words, input=""):
    """Run a command in this process."""
    return CliRunner().invoke(app, list(map(str, words)), input=input)


def read_stored_rows(out, name, version="latest", without="source_id"):
    """Return a dataset's rows, by default as they are published."""
    store = Store(out)
    return store.scan_dataset(store.get_manifest(version), name).drop(without).collect().to_dicts()


def create_sharded_version(directory, shards, topic):
    """Add to `directory/store` a version with `shards` files of two queries each."""
    for shard in range(shards):
        rows = [{"user": f"user-{n}", "query": f"Why does {topic} grow on day {shard}{n}?"} for n in range(2)]
        write_rows(directory / topic / f"{shard}.jsonl", rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ingest, "CHUNK_ROWS", 1)
        return curation.run("queries", directory / topic, out=directory / "store", skip=["screen", "dedup"])["version"]


def read_all_text(directory):
    """Return the content of every file under `directory`, with Parquet files decoded."""
    files = [file for file in directory.rglob("*") if file.is_file()]
    tables = [str(pl.read_parquet(file).to_dicts()) for file in files if file.suffix == ".parquet"]
    return "".join([*tables, *(file.read_bytes().decode("latin-1") for file in files)])


class Killed(BaseException):
    pass


@contextlib.contextmanager
def kill_after(changes):
    """Simulate a kill: after `changes` file writes, moves or deletions, every further one raises, even in cleanup."""
    counter = count()

    def wrap_operation(operation):
        def apply_or_kill(*arguments, **options):
            if next(counter) >= changes:
                raise Killed
            return operation(*arguments, **options)

        return apply_or_kill

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        for name in ("write_with", "create", "move", "delete"):
            patch.setattr(LocalPath, name, wrap_operation(getattr(LocalPath, name)))
        yield
