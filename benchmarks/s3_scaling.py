"""How S3 requests and the driver's memory grow from 1M to 10M rows, for the rule steps on Ray with the store on S3."""

import os
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.storage import USERS, start_seaweed
from benchmarks.timing import CURATION, create_parser, make_log, time_command


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("--weed", required=True, help="SeaweedFS's program")
    options.add_argument("--rows", type=int, nargs="+", default=[10**6, 10**7])
    arguments = options.parse_args()
    print("| Rows | Seconds | Driver, MB | S3 requests | Of which shuffle slices |\n|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory, start_seaweed(arguments.weed, Path(directory) / "s3") as s3:
        os.environ.update(s3.build_environment(USERS[0]))
        counts = Counter[bool]()
        s3.watch = lambda user, method, path: counts.update([path.endswith(".slices")])
        for row_count in arguments.rows:
            log = make_log(arguments.shared, arguments.logs, row_count, arguments.seed)
            counts.clear()
            paths = [f"--input={log}", f"--out=s3://data/{row_count}"]
            timing = time_command(CURATION, "run", "queries", "--skip=screen", "--ray=local", *paths)
            print(
                f"| {row_count:,} | {timing.seconds:.0f} | {timing.driver_mb} | {counts.total():,} | {counts[True]:,} |"
            )


if __name__ == "__main__":
    main()
