from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from curation.steps.generic import nested_text


@pytest.mark.parametrize("row_count", [0, 1, 12])
def test_searching_slices_in_a_pool_finds_the_same_matches(monkeypatch, row_count):
    monkeypatch.setattr(nested_text, "_SLICE_BYTES", 100)
    texts = [["Why? " * number * 3, f"Write to user{number}@gmail.com"] for number in range(row_count)]
    rows = pl.DataFrame({"texts": texts}, {"texts": pl.List(pl.String)})
    with ThreadPoolExecutor(1) as pool:
        matches = nested_text.find_matches(rows, pool=pool)
    assert matches["row_index", "value"].rows() == [(number, f"user{number}@gmail.com") for number in range(row_count)]
