"""What a rerun costs beside a first run: after 1% more rows, after a moved threshold, and over 100 nights."""

import json
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import polars as pl

import curation
from benchmarks.timing import CURATION, create_parser, make_log, time_command

WRITERS = {
    "zstd.parquet": pl.DataFrame.write_parquet,
    "snappy.parquet": partial(pl.DataFrame.write_parquet, compression="snappy"),
    "jsonl": pl.DataFrame.write_ndjson,
}
CHECKS = [*WRITERS, "threshold", "nights"]


def measure_disk(directory: Path) -> float:
    """Return megabytes, with hard links counted once."""
    return int(subprocess.check_output(["du", "-sk", directory]).split()[0]) / 1000


def run_rules(logs: Path, out: Path, *options: str) -> tuple[float, str]:
    command = [CURATION, "run", "queries", "--skip=screen", f"--input={logs}", f"--out={out}", "--json", *options]
    timing = time_command(*command)
    return timing.seconds, json.loads(timing.stdout)["version"]


def write_night(rows: pl.DataFrame, directory: Path, extension: str) -> None:
    directory.mkdir(exist_ok=True)
    WRITERS[extension](rows, directory / f"{len(list(directory.iterdir())):05}.{extension}")


def measure_growth(log: Path, extension: str, scratch: Path) -> None:
    """`log` has 101 nights."""
    rows, logs, out = pl.read_parquet(log), scratch / "logs", scratch / "store"
    *nights, last_night = rows.iter_slices(rows.height // 101)
    for night in nights:
        write_night(night, logs, extension)
    first_seconds, first_disk = run_rules(logs, out)[0], measure_disk(out)
    write_night(last_night, logs, extension)
    (seconds, version), disk = run_rules(logs, out), measure_disk(out)
    print(
        f"1% more rows, {extension}: {seconds:.1f} s after {first_seconds:.1f} s ({seconds / first_seconds:.0%});",
        f"{disk:,.0f} MB after {first_disk:,.0f} MB (+{disk / first_disk - 1:.1%});",
        f"a fresh run's version: {version == run_rules(logs, scratch / 'fresh')[1]}",
    )


def measure_threshold(log: Path, scratch: Path) -> None:
    """Time two commands, and then two calls in one Python process, of which only the first loads the libraries."""

    def time_call(*changes: str) -> float:
        start = time.perf_counter()
        curation.run("queries", log, out=scratch / "python", skip=["screen"], set=changes)
        return time.perf_counter() - start

    change = "length.min_words=4"
    commands = run_rules(log, scratch / "cli")[0], run_rules(log, scratch / "cli", f"--set={change}")[0]
    for name, (first_seconds, seconds) in {"CLI": commands, "Python": (time_call(), time_call(change))}.items():
        print(f"A moved threshold, {name}: {seconds:.1f} s after {first_seconds:.1f} s ({seconds / first_seconds:.0%})")


def measure_nights(log: Path, scratch: Path) -> None:
    rows, logs, out = pl.read_parquet(log), scratch / "logs", scratch / "store"
    for night in rows.iter_slices(rows.height // 100):
        write_night(night, logs, "jsonl")
        curation.run("queries", logs, out=out, skip=["screen"])
    disk = measure_disk(out)
    curation.gc(3, out=out)
    run_rules(logs, scratch / "fresh")
    collected, fresh = measure_disk(out), measure_disk(scratch / "fresh")
    print(
        f"100 nights, {measure_disk(logs):.0f} MB of logs: {disk:.0f} MB, and {collected:.0f} MB after gc;",
        f"{collected / fresh:.2f} times a fresh run's {fresh:.0f} MB",
    )


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("checks", nargs="*", choices=CHECKS)
    arguments = options.parse_args()
    for check in arguments.checks or CHECKS:
        row_count = {"threshold": 1_000_000, "nights": 60_000}.get(check, 4_040_000)
        log = make_log(arguments.shared, arguments.logs, row_count, arguments.seed)
        with tempfile.TemporaryDirectory() as scratch:
            if check == "threshold":
                measure_threshold(log, Path(scratch))
            elif check == "nights":
                measure_nights(log, Path(scratch))
            else:
                measure_growth(log, check, Path(scratch))


if __name__ == "__main__":
    main()
