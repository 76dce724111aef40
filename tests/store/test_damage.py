"""A rerun repairs every derived file in the store, and a commit survives a power loss."""

import os
import random
import shutil
import stat

import polars as pl
import pytest

import curation
from curation.engine import ingest
from curation.store.layout import Store
from tests.helpers.jobs import CORPUS, LOG, read_dataset, write_rows


def corrupt_bit(data, seed):
    index = random.Random(seed).randrange(len(data))
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]


DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: data[: len(data) // 4] + bytes(len(data) // 4) + data[len(data) // 4 * 2 :],
    "flipped": lambda data: corrupt_bit(data, 0),
}


def run_retrieval(out, input=LOG):
    settings = {"datasets.queries.steps": ["length", "privacy", "retrieve"]}
    return curation.run("queries", input, corpus=CORPUS, out=out, set=settings)


@pytest.fixture(scope="module")
def intact_store(tmp_path_factory):
    out = tmp_path_factory.mktemp("intact")
    return out, run_retrieval(out)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["versions/*/*/*", "versions/*/manifest.json", "signals/*/*", "indexes/*"])
def test_rerun_repairs_damaged_files(tmp_path, intact_store, pattern, damage):
    source, expected = intact_store
    out = shutil.copytree(source, tmp_path / "store")
    files = list(out.glob(pattern))
    assert files
    for file in files:
        file.write_bytes(DAMAGE[damage](file.read_bytes() or b"?"))
    if pattern == "indexes/*":
        shutil.rmtree(out / "signals")
    summary = run_retrieval(out)
    assert summary["version"] == expected["version"]
    assert curation.verify(out=out)["ok"]
    assert read_dataset(summary, "queries").equals(read_dataset(expected, "queries"))
    for file in source.glob("indexes/*"):
        assert (out / "indexes" / file.name).read_bytes() == file.read_bytes()


def test_every_flipped_bit_in_a_signal_file_is_detected(tmp_path):
    from curation.store.checksums import DamagedFileError, read_checked_parquet, write_checked_parquet

    file, frame = Store(tmp_path).signals / "a.parquet", pl.DataFrame({"text": ["curation-crc32:00000000", None]})
    write_checked_parquet(file, frame)
    assert read_checked_parquet(file).equals(frame) and pl.read_parquet(file.url).equals(frame)
    data = file.read()
    for index in range(len(data)):
        file.path.write_bytes(data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :])
        with pytest.raises(DamagedFileError):
            read_checked_parquet(file)


def test_rerun_repairs_a_version_whose_files_were_split_differently(tmp_path, monkeypatch):
    for number in range(3):
        write_rows(tmp_path / f"logs/{number}.jsonl", [{"query": f"Why do corals bleach at site {number}?"}])
    arguments = {"out": tmp_path / "out", "set": {"datasets.queries.steps": ["length"]}}
    first = curation.run("queries", tmp_path / "logs", **arguments)
    expected = read_dataset(first, "queries")
    next(tmp_path.glob("out/versions/*/queries/*")).unlink()
    monkeypatch.setattr(ingest, "CHUNK_ROWS", 1)
    assert read_dataset(curation.run("queries", tmp_path / "logs", **arguments), "queries").equals(expected)
    assert curation.verify(out=tmp_path / "out")["ok"]


def test_an_old_damaged_run_record_does_not_hide_the_latest_run(tmp_path):
    run_retrieval(tmp_path)
    next(tmp_path.glob("runs/*/run.json")).write_text("{")
    version = run_retrieval(tmp_path)["version"]
    assert Store(tmp_path).get_run("latest").version == Store(tmp_path).get_run(version).version == version


def test_committed_files_and_their_directories_are_fsynced(tmp_path, monkeypatch):
    """Each descriptor is kept open, so that no inode number is reused."""
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.dup(descriptor)))
    run_retrieval(out := tmp_path / "out")
    (Store(out).get_spend_directory("job") / "record.json").write(b"{}")
    statuses = list(map(os.fstat, synced))
    for descriptor in synced:
        os.close(descriptor)
    inodes = [status.st_ino for status in statuses]
    paths = [path for name in ("versions", "runs", "spend") for path in [out / name, *(out / name).rglob("*")]]
    assert [path for path in [out, out / "store.json", *paths] if path.stat().st_ino not in inodes] == []
    (manifest,), (data_file,) = out.glob("versions/*/manifest.json"), out.glob("versions/*/queries/*")
    assert inodes.index(data_file.parent.stat().st_ino) < inodes.index(manifest.stat().st_ino)
    assert not [status for status in statuses if stat.S_ISREG(status.st_mode) and not status.st_nlink], "scratch files"
