"""SQL conditions on single rows: validation, conversion of text columns, and redaction of literals."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

import polars as pl

from curation.engine.ledger import RESERVED
from curation.engine.recipe.loading import format_choices
from curation.engine.step_errors import SettingError

MAX_CONDITION_CHARACTERS = 100_000
MAX_TOKENS = 500
"""Literals and commas are not counted. Polars recurses for each operator, and a stack overflow aborts the process."""
_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?\*/)|(?P<string>(?<![\w&])'(?:[^']|'')*')|(?P<name>"(?:[^"]|"")+"|[^\W\d]\w*)"""
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)|(?P<symbol><=>|[<>!=]=|<>|->>?|\|\||::|[-+*/%<>=(),.:\[\]~!^&|@])"
    r"|(?P<space>\s+)|(?P<invalid>.)",
    re.DOTALL,
)
_CODES = {
    **dict.fromkeys(["=", "==", "!=", "<>", "<=>", "IS"], "="),
    **dict.fromkeys(["<", "<=", ">", ">="], "<"),
    **dict.fromkeys("+-*/%", "+"),
    **dict.fromkeys(["AND", "OR"], "&"),
    **dict.fromkeys(["TRUE", "FALSE"], "B"),
    **dict.fromkeys(["COALESCE", "IFNULL"], "C"),
    **dict.fromkeys(["ABS", "ROUND", "FLOOR", "CEIL", "SQRT", "LN", "LOG10"], "F"),
    **{"WHEN": "w", "THEN": "t", "::": ":"},
    **{"NOT": "!", "IN": "I", "BETWEEN": "W", "(": "(", ")": ")", ",": ",", ".": "."},
}
"""One character for each token, so that regular expressions can match token sequences. Also `N` (a number or a numeric
column), `B` (a Boolean column too), `S` (a string), `T` (a text column), `D` (a time column) and `?` (the rest)."""
_DTYPE_CODES: dict[object, str] = {pl.String: "T", pl.Boolean: "B", pl.Datetime: "D"}
_AS_NUMBER = "NULLIF(TRY_CAST(TRIM({0}) AS DOUBLE), CAST('NaN' AS DOUBLE))"
_AS_BOOLEAN = (
    "(CASE WHEN LOWER(TRIM({0})) IN ('true', 't', 'yes', 'y', '1', '1.0') THEN TRUE "
    "WHEN LOWER(TRIM({0})) IN ('false', 'f', 'no', 'n', '0', '0.0') THEN FALSE END)"
)
_CONVERSIONS = [
    (r"T(?=\+|(?:[=<]|!?W|!?I\()\+?N)|(?:(?<=\+)|(?<=N[=<])|(?<=F\())T(?![.:])|C\(T,\+?N", "T", _AS_NUMBER),
    (r"T(?==!?B)|(?<=B=)T|(?<![?I])\(T(?=&)|C\(T,B", "T", _AS_BOOLEAN),
    (r"(?:^|(?<=[&!w])(?<!W.&)(?<!W\+N&))\(*T\)*(?=[&t]|$)", "T", _AS_BOOLEAN),
    (r"D(?=[=<]\??S|!?W\??S)|(?<=S[=<])D", "D", "CAST({0} AS TIMESTAMP)"),
    (r"D[=<]S|S[=<]D|D!?WS&S", "S", "CAST({0} AS TIMESTAMP)"),
]
"""In each match of the pattern, the tokens with the given code are wrapped in the template."""
_NARROW_INTEGERS = (pl.UInt8, pl.UInt16, pl.UInt32, pl.Int8, pl.Int16)
"""Arithmetic on these wraps around, so that `word_count - 10 < 0` would never be true."""
_SUBQUERY = re.compile(r"SELECT|READ_(CSV|PARQUET|IPC|JSON)")
_CLOCK = re.compile(r"NOW|TODAY|CURRENT_(DATE|TIME|TIMESTAMP)|LOCALTIME(STAMP)?")
_IDENTIFIER_COLUMNS = {"user", "source_id", "conversation_id", *RESERVED}
_SHORT_LITERAL = re.compile(r"'(?:[A-Z]{0,3}|[a-z]{0,3})'|\d{0,3}(?:\.\d*)?")


@dataclass(frozen=True)
class Condition:
    expr: pl.Expr
    redacted_text: str
    """The SQL without comments, and with `?` for each literal that could be personal data."""


@dataclass(frozen=True)
class _Token:
    kind: str
    text: str
    prefix: str
    """A space, if whitespace or a comment precedes the token."""

    @property
    def value(self) -> str:
        """The text without quotes."""
        quote = self.text[0]
        return self.text[1:-1].replace(quote * 2, quote) if quote in "'\"" else self.text


def parse_condition(
    sql: str, columns: Mapping[str, pl.DataType], categories: Mapping[str, Collection[str]]
) -> Condition:
    """Raise `SettingError` unless `sql` is a Boolean function of one row of `columns`.

    A text column is converted where `sql` uses it as a number or a Boolean, with null for other text. `categories`
    has the possible values of categorical columns.
    """
    tokens = _tokenize_sql(sql, columns)
    codes = "".join(_get_code(token, columns) for token in tokens)
    if len(re.findall(r"[^NS,]", codes)) > MAX_TOKENS:
        raise SettingError(f"the condition has more than {MAX_TOKENS} tokens. Use IN (…) for a list of values.")
    _check_operands(tokens, codes)
    _check_categories(tokens, codes, categories)
    expr = _compile_sql(_convert_tokens(tokens, codes, columns), columns)
    names = set(expr.meta.root_names())
    options = {option for name in names for option in categories.get(name, ())}
    has_text = any(not _is_impersonal(columns[name]) for name in names - categories.keys())

    def redact_token(token: _Token) -> str:
        is_public = not has_text or _SHORT_LITERAL.fullmatch(token.text) or token.value in options
        is_literal = token.kind in ("string", "number")
        return token.prefix + ("?" if is_literal and (names & _IDENTIFIER_COLUMNS or not is_public) else token.text)

    return Condition(expr, "".join(map(redact_token, tokens)).strip())


def _is_impersonal(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Boolean


def _tokenize_sql(sql: str, columns: Collection[str]) -> list[_Token]:
    """Reject what must not reach Polars' parser, which opens a subquery's files while it parses."""
    if len(sql) > MAX_CONDITION_CHARACTERS:
        raise SettingError(f"the condition has more than {MAX_CONDITION_CHARACTERS:,} characters.")
    tokens, prefix = [], ""
    for match in _TOKEN.finditer(sql):
        if match.lastgroup in ("comment", "space"):
            prefix = " "
            continue
        token, prefix = _Token(str(match.lastgroup), match[0], prefix), ""
        if token.text == "?":
            raise SettingError("the condition has `?` where a published recipe omits a value. Write the value there.")
        if token.kind == "invalid":
            raise SettingError(f"the condition has an unmatched or unsupported {token.text} at index {match.start()}.")
        if token.kind == "name" and _SUBQUERY.fullmatch(token.value.upper()) and token.text != '"select"':
            raise SettingError("a condition reads only its own row, so it cannot have a subquery or read a file.")
        if token.kind == "name" and _CLOCK.fullmatch(token.text.upper()) and token.text not in columns:
            raise SettingError(
                f"{token.text} would change the result between runs. Write a date, such as '2026-01-31'."
            )
        if token.kind == "name" and token.value.upper() == "COLUMNS" and token.value not in columns:
            raise SettingError("COLUMNS(…) is not supported. Name each column.")  # Redaction depends on the names.
        tokens.append(token)
    return tokens


def _get_code(token: _Token, columns: Mapping[str, pl.DataType]) -> str:
    if token.kind == "name" and (dtype := columns.get(token.value)):
        return "N" if dtype.is_numeric() else _DTYPE_CODES.get(dtype.base_type(), "?")
    return {"number": "N", "string": "S"}.get(token.kind) or _CODES.get(token.text.upper(), "?")


def _check_operands(tokens: list[_Token], codes: str) -> None:
    """Reject the comparisons that Polars accepts but that would silently compare the wrong values."""
    if re.search(r"<\+?[NTDS]<", codes):
        raise SettingError("SQL does not chain comparisons. Join them with AND, or use BETWEEN.")
    if re.search(r"D(?:[=<]|!?W)N|N[=<]D", codes):
        raise SettingError("the condition compares a time with a number. Write it in single quotes, as '2026-01-31'.")
    if any(left.text in ("=", "==", "!=", "<>") and right.text.upper() == "NULL" for left, right in pairwise(tokens)):
        raise SettingError("a comparison with NULL is never true. Write IS NULL or IS NOT NULL.")
    if match := re.search("T(?:<|!?W)T", codes):
        name = tokens[match.start()].text
        raise SettingError(f"the condition orders two text columns. To compare numbers, write CAST({name} AS DOUBLE).")
    for match in re.finditer(r"T(?:=N|!?I\([N,]+)|N=T", codes):
        if any(re.fullmatch(r"\d{16,}", token.text) for token in tokens[match.start() : match.end()]):
            raise SettingError(
                "a number with over 15 digits is not compared exactly with text. Put it in single quotes."
            )


def _check_categories(tokens: list[_Token], codes: str, categories: Mapping[str, Collection[str]]) -> None:
    for match in re.finditer(r"T(?:=S|!?I\([S,]+)", codes):
        column, *operands = tokens[match.start() : match.end()]
        for token in operands:
            if token.kind == "string" and token.value not in (options := categories.get(column.value, [token.value])):
                raise SettingError(f"{column.value} is never {token.text}. Use {format_choices(token.value, options)}")


def _convert_tokens(tokens: list[_Token], codes: str, columns: Mapping[str, pl.DataType]) -> str:
    # Unquoted, `user` is an SQL function. With TRY_CAST, one malformed value cannot stop the run.
    texts = ['"user"' if token.text == "user" else re.sub("(?i)^CAST$", "TRY_CAST", token.text) for token in tokens]
    templates = {
        index: template
        for pattern, code, template in reversed(_CONVERSIONS)
        for match in re.finditer(pattern, codes)
        for index in range(*match.span())
        if codes[index] == code
    }
    for index, token in enumerate(tokens):
        if token.kind == "name" and columns.get(token.value) in _NARROW_INTEGERS and codes[index - 1 : index] != ".":
            templates[index] = "CAST({0} AS BIGINT)"
    for index in (match.start() for match in re.finditer(r"(?<!\.)T:\?(?![(?])", codes)):  # As in `thumbs::int`.
        texts[index : index + 3] = f"TRY_CAST({texts[index]}", " AS ", f"{texts[index + 2]})"
        templates.pop(index, None)
    for match in re.finditer(r"D[=<]\??S|S[=<]D|D!?W\??S&\??S", codes):
        for index in (index for index in range(*match.span()) if codes[index] == "S"):
            texts[index] = _convert_to_utc(tokens[index])
    return "".join(
        token.prefix + templates.get(index, "{0}").format(texts[index]) for index, token in enumerate(tokens)
    )


def _convert_to_utc(token: _Token) -> str:
    """Polars would ignore the UTC offset in a timestamp literal."""
    try:
        time = datetime.fromisoformat(token.value)
    except ValueError:
        raise SettingError(f"{token.text} is not a time. Write '2026-01-31' or '2026-01-31 12:00:00'.") from None
    return f"'{time.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}'" if time.tzinfo else token.text


def _compile_sql(sql: str, columns: Mapping[str, pl.DataType]) -> pl.Expr:
    try:
        expr = pl.sql_expr(sql)
        pl.sql_expr(f"({sql})")  # Without parentheses, a trailing name parses as an alias, as in `a > 1 answerable`.
        for name in expr.meta.root_names():
            if name not in columns:
                choices = format_choices(name, (column for column in columns if column not in RESERVED))
                advice = "An input column must be in `input.keep`, and a text value in single quotes."
                raise SettingError(f"rows have no column '{name}' at this step. Use {choices} {advice}")
        # Polars checks some argument types and patterns only when it has a value.
        row = pl.DataFrame(schema=columns).clear(1).with_columns(pl.col(pl.String).fill_null("1"))
        dtypes, is_row_separable = row.select(expr).dtypes, expr.meta.is_row_separable(schema=dict(columns))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = " ".join(str(error).partition("\n\n")[0].split()).rstrip(".")
        advice = " To read text as a number, write CAST(NAME AS DOUBLE)." * ("compare string with numeric" in cause)
        raise SettingError(f"the condition is not valid SQL for these columns: {cause}.{advice}") from None
    if not is_row_separable:
        raise SettingError("a condition reads only its own row, so it cannot use an aggregate, a window or RANDOM().")
    if dtypes != [pl.Boolean]:
        raise SettingError(f"the condition must be true or false, but its type is {', '.join(map(str, dtypes))}.")
    return expr
