"""`annotate` beside DataDesigner and DocETL on an instant server, and the time that `filter` adds to a run.

Each tool runs as a whole command, with its results on disk. A peer is measured at two concurrency limits, and its
higher rate counts.
"""

import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.gateway import ENVIRONMENT, measure_command
from benchmarks.timing import CURATION, create_parser, make_log, time_command

PEERS = Path(__file__).with_name("peers")
RUBRIC = {"prompt": "Is this query scientific? {{ query }}", "outputs": {"kind": {"enum": ["scientific", "other"]}}}
CONDITION = "planted NOT IN ('absent', 'unknown') AND LENGTH(query) > 0 AND (time IS NULL OR time >= '2000-01-01')"
"""It keeps every row that reaches it, so the later steps do the same work with and without it."""


def measure_annotate(peers: dict[str, tuple[Path, str]], request_count: int) -> None:
    ours = [CURATION, "run", "queries", "--input", "INPUT", "--out", "OUT", "--model", "MODEL", "--ray=off"]
    ours += ["--set=datasets.queries.steps=[annotate]", f"--set=steps.annotate={json.dumps(RUBRIC)}"]
    commands = {"curation": [ours]} | {
        name: [[str(python), str(PEERS / script), "INPUT", "URL", "OUT", limit] for limit in ("8", "64")]
        for name, (python, script) in peers.items()
    }
    print(f"| {request_count:,} instant replies | CPU seconds | a second, overall | a second, while asking |")
    print("|---|---|---|---|")
    rates = {}
    for name, variants in commands.items():
        measure_command(variants[0], 10, 0)  # compiles the tool's modules
        runs = [measure_command(command, request_count, 0) for command in variants]
        rates[name] = [max(request_count / run[key] for run in runs) for key in ("seconds", "asking")]
        print(
            f"| {name} | {min(run['cpu'] for run in runs):.1f} | {rates[name][0]:,.0f} | {rates[name][1]:,.0f} |",
            flush=True,
        )
    for name in peers:
        overall, in_flight = (our_rate / rate for our_rate, rate in zip(rates["curation"], rates[name], strict=True))
        print(f"Against {name}: {overall:.1f} times overall, {in_flight:.1f} while asking. Target: 2.")


def measure_filter(log: Path, repetitions: int) -> None:
    command = [
        CURATION,
        "run",
        "queries",
        "--skip=screen",
        f"--input={log}",
        "--ray=off",
        "--json",
        "--set=input.keep=[planted]",
    ]
    step = "--set=steps.region=" + json.dumps({"uses": "filter", "after": "length", "where": CONDITION})
    seconds: dict[bool, list[float]] = {False: [], True: []}
    step_seconds = []
    for has_filter in [False, True] * repetitions:
        with tempfile.TemporaryDirectory() as store:
            timing = time_command(*command, f"--out={store}", *[step] * has_filter)
        seconds[has_filter].append(timing.seconds)
        step_seconds += [step["seconds"] for step in json.loads(timing.stdout)["funnel"] if step["name"] == "region"]
    base, filtered, step_median = min(seconds[False]), min(seconds[True]), statistics.median(step_seconds)
    print(f"1M rows, fastest of {repetitions}: {base:.2f} s; filtered, {filtered:.2f} s ({filtered / base - 1:+.1%}).")
    print(f"The step itself takes {step_median:.3f} s, which is {step_median / base:.1%} of the run. Target: under 5%.")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--data-designer-python", type=Path, help="a Python that has data-designer")
    parser.add_argument("--docetl-python", type=Path, help="a Python that has docetl")
    parser.add_argument("--requests", type=int, default=2_000, help="0 skips `annotate`")
    parser.add_argument("--repetitions", type=int, default=3, help="0 skips `filter`")
    arguments = parser.parse_args()
    ENVIRONMENT.update(NEMO_TELEMETRY_ENABLED="false", LITELLM_LOCAL_MODEL_COST_MAP="True")
    peers = {
        "DataDesigner": (arguments.data_designer_python, "data_designer_rubric.py"),
        "DocETL": (arguments.docetl_python, "docetl_rubric.py"),
    }
    if arguments.requests:
        measure_annotate({name: peer for name, peer in peers.items() if peer[0]}, arguments.requests)
    if arguments.repetitions:
        measure_filter(make_log(arguments.shared, arguments.logs, 1_000_000, arguments.seed), arguments.repetitions)


if __name__ == "__main__":
    main()
