from datetime import UTC, datetime

import polars as pl
import pytest

from curation.engine.conditions import parse_condition
from curation.errors import UsageError

ROWS = pl.DataFrame(
    {
        "query": ["Why is it 'blue'?", "select a table", "c", None],
        "user": ["u1", "4711", "u3", None],
        "country": ["US", "CA", "DE", None],
        "thumbs": ["10", " -1", "nan", None],
        "Paid Plan": ["True", "0", "maybe", None],
        "field": ["biology", "physics", "physics", None],
        "difficulty": [5, 3, 1, None],
        "word_count": pl.Series([3, 200, 10, None], dtype=pl.UInt8),
        "answerable": [True, False, True, None],
        "tags": [["a"], [], ["b", "c"], None],
        "time": [datetime(2026, month, 1, 12, tzinfo=UTC) for month in (1, 2, 3)] + [None],
    }
)


def parse_sql(sql):
    return parse_condition(sql, ROWS.schema, {"field": ["biology", "physics"]})


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("country IN ('US', 'CA') AND thumbs >= 0", "TFF-"),
        ("thumbs > 9", "TF--"),
        ("0 > thumbs OR thumbs = 'nan'", "FTT-"),
        ("thumbs BETWEEN -1 AND 1", "FT--"),
        ("thumbs NOT IN (-1, 2)", "TF--"),
        ("difficulty * thumbs > 0", "TF--"),
        ("thumbs > difficulty", "TF--"),
        ("COALESCE(thumbs, 0) >= 0", "TFTT"),
        ("ABS(thumbs) > 1", "TF--"),
        ("thumbs::int > 0", "T---"),
        ("0 < thumbs :: int", "T---"),
        ("word_count - 10 < 0", "TFF-"),
        ("word_count * 2 > 300 OR -word_count = -3", "TTF-"),
        ("CAST(thumbs AS INT) > 0", "T---"),
        ('"Paid Plan"', "TF--"),
        ('"Paid Plan" = true', "TF--"),
        ('"Paid Plan" IS NOT TRUE', "FTTT"),
        ('difficulty > 0 AND NOT ("Paid Plan")', "FT--"),
        ('("Paid Plan" OR difficulty = 3) AND LENGTH(country) = 2', "TT--"),
        ('"Paid Plan" = answerable', "TT--"),
        ("CASE WHEN \"Paid Plan\" THEN country WHEN difficulty = 3 THEN 'US' END = 'US'", "TT--"),
        ("'D' BETWEEN 'A' AND country", "TFT-"),
        ("time < '2026-02-01T13:00:00Z'", "TTF-"),
        ("time < '2026-02-01T13:00:00+02:00'", "TFF-"),
        ("answerable AND difficulty >= 3", "TFF-"),
        ("time >= '2026-02-01'", "FTT-"),
        ("time < '2026-02-01 13:00:00'", "TTF-"),
        ("time > TIMESTAMP '2026-02-01 13:00:00'", "FFT-"),
        ("time > DATE '2026-02-02'", "FFT-"),
        ("time BETWEEN '2026-01-15' AND '2026-02-15'", "FTF-"),
        ("EXTRACT(month FROM time) = 2", "FTF-"),
        ("query LIKE '%''blue''%' -- a comment", "TFF-"),
        ("query ILIKE 'SELECT%' /* select */", "FTF-"),
        ("user <> 'u1'", "FTT-"),
        ("thumbs IS NULL", "FFFT"),
        ("ARRAY_CONTAINS(tags, 'a')", "TFF-"),
    ],
)
def test_conditions_evaluate_as_written(sql, expected):
    values = ROWS.select(parse_sql(sql).expr).to_series()
    assert "".join({True: "T", False: "F", None: "-"}[value] for value in values) == expected


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("contry = 'US'", "Did you mean country?"),
        ('country = "US"', "single quotes"),
        ("field IN ('physics', 'biolgy')", "Did you mean biology?"),
        ("difficulty", "true or false"),
        ("difficulty = 'hard'", "not valid SQL"),
        ("query ~ '('", "not valid SQL"),
        ("time > 'last week'", "not a time"),
        ("", "not valid SQL"),
        ("difficulty >", "not valid SQL"),
        ("country = 'US", "unmatched"),
        ("difficulty = 1; DROP TABLE rows", "unsupported ;"),
        ("difficulty > AVG(difficulty)", "aggregate"),
        ("COUNT(*) OVER (PARTITION BY country) > 1", "window"),
        ("ROW_NUMBER() OVER (ORDER BY time) < 3", "window"),
        ("RANDOM() < 0.5", "RANDOM"),
        ("time < NOW()", "between runs"),
        ("country IN (SELECT country FROM read_csv('absent.csv'))", "read a file"),
        ("country IN (FROM READ_PARQUET('absent.parquet'))", "read a file"),
        ("thumbs > country", "CAST"),
        ("user <> 9007199254740993", "single quotes"),
        ("LENGTH(query) > thumbs", "CAST"),
        ("1 < difficulty < 4", "BETWEEN"),
        ("country = 'US' answerable", "not valid SQL"),
        ("time >= 2026-03-01", "single quotes"),
        ("country = NULL", "IS NULL"),
        ("difficulty BETWEEN -1 AND thumbs", "CAST"),
        ("COLUMNS('^q.*$') = 'Jane Doe'", "Name each column"),
        ("country = ?", "published recipe"),
        pytest.param(" OR ".join(["difficulty = 1"] * 3_000), "tokens", id="long"),
    ],
)
def test_invalid_conditions_are_rejected(sql, message):
    with pytest.raises(UsageError) as error:
        parse_sql(sql)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("country IN ('US', 'CA') AND thumbs >= 0.5", None),
        ("field = 'biology' AND country = 'US'", None),
        ("time > '2026-01-01' AND difficulty < 10000", None),
        ("query NOT LIKE '%Jane Doe%' -- she asked", "query NOT LIKE ?"),
        ("query <> 'Bob' AND thumbs <> 5550123", "query <> ? AND thumbs <> ?"),
        ("user NOT IN ('abc') OR user = 47", "user NOT IN (?) OR user = ?"),
        ("ARRAY_CONTAINS(tags, 'jane@example.org')", "ARRAY_CONTAINS(tags, ?)"),
    ],
)
def test_literals_that_could_be_personal_are_redacted(sql, expected):
    assert parse_sql(sql).redacted_text == (expected or sql)
