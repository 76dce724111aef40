import random

import polars as pl
import pytest

from curation.store.layout import scan_parquet
from curation.store.paths import resolve_path
from curation.store.s3 import S3Path
from tests.helpers.mock_s3 import MockS3, build_environment


def test_remote_scan_equals_the_frame_and_fetches_only_the_queried_columns(monkeypatch):
    generator, sizes, send_request = random.Random(0), [], S3Path._send_request
    frame = pl.DataFrame(
        {
            "number": range(400),
            "vote": pl.Series(["tie", "first"] * 200, dtype=pl.Enum(["first", "tie"])),
            "votes": [[{"judge": "a"}], None] * 200,
            "image": [generator.randbytes(30_000) for _ in range(400)],
        }
    )

    def record_size(*arguments, **options):
        sizes.append(len(response) if isinstance(response := send_request(*arguments, **options), bytes) else 0)
        return response

    with MockS3() as bucket:
        for name, value in build_environment(bucket.url).items():
            monkeypatch.setenv(name, value)
        for index, rows in enumerate(frame.iter_slices(100)):
            resolve_path(f"s3://bucket/rows/{index}.parquet").write_with(rows.write_parquet)
        scan = scan_parquet(resolve_path("s3://bucket/rows"))
        assert scan.collect().equals(frame) and scan.head(150).collect().equals(frame[:150])
        monkeypatch.setattr(S3Path, "_send_request", record_size)
        assert scan.filter(pl.col("vote") == "tie").select(pl.col("number").sum()).collect().item() == 39_800
        assert sum(sizes) == pytest.approx(0, abs=frame.estimated_size() / 6)
        assert scan.select(pl.len()).collect().item() == 400
