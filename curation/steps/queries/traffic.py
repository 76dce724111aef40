"""The `traffic` step: drops queries from bots and beta testers."""

from collections import Counter
from functools import partial
from typing import Annotated, Any

import numpy as np
import polars as pl
from pydantic import AfterValidator, Field

from curation.engine.group_cache import map_groups
from curation.engine.hashing import find_frequent_keys
from curation.engine.ledger import conform_to_schema
from curation.engine.shuffle import PartitionedFrame
from curation.engine.step import Context, Rules, Step
from curation.readers.logs import COLUMNS
from curation.settings import Local, Settings, Threshold
from curation.steps.queries import user_activity as activity
from curation.steps.queries.user_activity import HUMAN_PER_HOUR, HUMAN_PER_MINUTE, RATE_QUERY_LIMIT, TEMPLATE_USE_LIMIT
from curation.steps.queries.user_agents import classify_agents, count_kinds

_BUCKETS = 1 << 24
_ORDINARY_PER_MINUTE = 3
_ORDINARY_PER_HOUR = 20
_COUNTS = ("user_per_minute", "user_per_hour", "template_uses", "user_query_number")


def _validate_pattern(pattern: str) -> str:
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.ComputeError:
        raise ValueError("this is not a regular expression; write `^beta`, not `beta*` or `*beta`") from None
    return pattern


Pattern = Annotated[str, Field(min_length=1), AfterValidator(_validate_pattern)]
UserId = Annotated[str, Field(coerce_numbers_to_str=True)]


class TrafficSettings(Settings):
    max_per_minute: Threshold[int | None] = Field(default=HUMAN_PER_MINUTE, ge=1)
    """A user with more distinct queries than this in any minute is a bot. Null disables the rule."""
    max_per_hour: Threshold[int | None] = Field(default=HUMAN_PER_HOUR, ge=1)
    """A user with more distinct queries than this in any hour is a bot. Null disables the rule."""
    max_template_uses: Threshold[int | None] = Field(default=TEMPLATE_USE_LIMIT, ge=TEMPLATE_USE_LIMIT)
    """Drop a user's queries that share one template if there are more than this. Null disables the rule."""
    drop_libraries: Threshold[bool | None] = None
    """Treat HTTP libraries such as curl as bots. By default they are, unless nearly all requests come from programs."""
    allowed_agents: Threshold[Local[Pattern | None]] = None
    """A regular expression for user agents that are never treated as bots, such as those of your apps."""
    testers: Threshold[Local[tuple[UserId, ...]]] = ()
    """The user ids of beta testers. They are not stored."""
    tester_pattern: Threshold[Local[Pattern | None]] = None
    """A regular expression that matches part of a beta tester's user id, such as `^beta` or `@example\\.org$`."""
    max_per_user: int | None = Field(default=None, ge=1)
    """The maximum number of queries to keep per user. The earliest are kept."""


class Traffic(Step[TrafficSettings]):
    reads = pl.Schema({name: kind for name, kind in COLUMNS.items() if name != "source_id"})
    compares = pl.Schema({**dict.fromkeys(_COUNTS, pl.UInt32), "shared_user": pl.Boolean, "server_log": pl.Boolean})
    derives = pl.Schema({"agent_kind": pl.String, "beta_tester": pl.Boolean, "user_timed": pl.Boolean})

    def __init__(self, settings: TrafficSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        if "conversation_id" in self.context.columns:
            self.reads = pl.Schema({**self.reads, "conversation_id": pl.String()})

    def compare(self, rows: PartitionedFrame) -> PartitionedFrame:
        """Compute signals only for frequent users, who are few, or for all rows of a server-side log."""
        server_log = _is_server_log(sum(rows.collect(lambda part: count_kinds(part["agent"])), Counter()))
        by_user = rows.map(partial(_hash_rows, all_rows=server_log)).by("key")
        rated = by_user.map(partial(_add_rates, limit=self.settings.max_per_user, all_rows=server_log)).save()
        frequent, fast, buckets = zip(*rated.collect(_count_users), strict=True)
        if _has_shared_ids(by_user, sum(frequent), sum(fast)):
            signals = rated.map(lambda part: part.select("order", "user_query_number", shared_user=True))
        else:
            queries = rows.map(partial(_select_users, buckets=np.unique(np.concatenate(buckets))))
            uses = map_groups(queries, "user", activity.count_templates)
            signals = rated.zip(uses, lambda left, right: left.join(right, "order", "left"))
        return signals.map(partial(self._omit_ordinary_values, server_log=server_log))

    def _omit_ordinary_values(self, signals: pl.DataFrame, server_log: bool) -> pl.DataFrame:
        """Set the values far below every limit to null, so that new queries rarely change old ledger entries."""
        signals = signals.with_columns(server_log=server_log or None)
        signals = conform_to_schema(signals, {"order": pl.UInt64(), **self.compares})
        floors = {
            "user_per_minute": min(_ORDINARY_PER_MINUTE, self.settings.max_per_minute or _ORDINARY_PER_MINUTE),
            "user_per_hour": min(_ORDINARY_PER_HOUR, self.settings.max_per_hour or _ORDINARY_PER_HOUR),
            "template_uses": TEMPLATE_USE_LIMIT,
        }
        return signals.with_columns(pl.when(pl.col(name) > floor).then(name) for name, floor in floors.items())

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        settings, user = self.settings, pl.col("user")
        kind, tester = pl.lit(classify_agents(frame["agent"])), [pl.col("tester")]
        if settings.allowed_agents:
            kind = pl.when(pl.col("agent").str.contains(settings.allowed_agents)).then(pl.lit("app")).otherwise(kind)
        if settings.testers:
            tester.append(user.is_in(settings.testers))
        if settings.tester_pattern:
            tester.append(user.str.contains(settings.tester_pattern))
        is_timed = pl.when(user.is_not_null()).then(activity.HAS_EXACT_TIME.fill_null(False))
        return frame.select(agent_kind=kind, beta_tester=pl.max_horizontal(tester), user_timed=is_timed)

    def drop_rules(self) -> Rules:
        kind, drop = pl.col("agent_kind"), self.settings.drop_libraries
        libraries = ~pl.col("server_log").fill_null(False) if drop is None else pl.lit(drop)
        rates = [self.above(f"user_per_{unit}", f"max_per_{unit}") for unit in ("minute", "hour")]
        templates = self.above("template_uses", "max_template_uses")
        return {
            "beta_tester": pl.col("beta_tester"),
            "bot": [(kind == "crawler") | ((kind == "library") & libraries), *rates, templates],
            "over_user_cap": self.above("user_query_number", "max_per_user"),
        }

    def summarize(self, ledger: pl.LazyFrame) -> dict[str, Any]:
        users, timed = pl.col("user_timed").count() > 0, pl.col("user_timed").any()
        kept_libraries = (pl.col("server_log") & (pl.col("agent_kind") == "library")).any()
        checks = {
            "Bots were not checked by user agent: the log has no user agents.": pl.col("agent_kind").count() == 0,
            "Bots were not checked by rate or template: the log has no user ids.": ~users,
            "Bots were not checked by rate: the log has no times finer than five minutes.": users & ~timed,
            "Bots were not checked by rate or template: the log's user ids seem to stand for many people each.": (
                pl.col("shared_user").any()
            ),
            "Beta testers were not checked: the log has no flag, and no id list or pattern applies.": (
                pl.col("beta_tester").count() == 0
            ),
            "HTTP libraries were not taken for bots: hardly any query comes from a browser, so the log is a server's. "
            "To drop them: --set traffic.drop_libraries=true": kept_libraries & (self.settings.drop_libraries is None),
        }
        applies = ledger.select(**checks).collect().row(0, named=True)
        return {"notes": [note for note in checks if applies[note]]}


def _is_server_log(kinds: Counter[str | None]) -> bool:
    """Detect a server-side log, where every request has the user agent of the app's HTTP library."""
    programs = kinds["library"] + kinds["app"]
    return kinds["library"] > 0 and programs > 9 * kinds["browser"] and programs > kinds[None] / 2


def _has_shared_ids(by_user: PartitionedFrame, frequent: int, fast: int) -> bool:
    """Whether ids are API keys or proxy addresses: there is only one, or most exceed a human's rate."""
    if frequent != 1 and fast <= frequent / 2:  # There are at least `frequent` users, so they need not be counted.
        return False
    users = sum(by_user.collect(lambda part: part["user"].drop_nulls().n_unique()))
    return users == 1 or fast > users / 2


def _hash_rows(rows: pl.DataFrame, all_rows: bool) -> pl.DataFrame:
    hashes = rows.select("order", "time", user=activity.USER_HASH, text=pl.col("query").hash())
    if (ids := rows.get_column("conversation_id", default=None)) is not None:
        hashes = hashes.with_columns(conversation=pl.when(ids.is_not_null()).then(ids.hash()))
    return hashes.filter(pl.col("user").is_not_null() | all_rows).with_columns(key=pl.coalesce("user", "order"))


def _add_rates(rows: pl.DataFrame, limit: int | None, all_rows: bool) -> pl.DataFrame:
    keys, counts = find_frequent_keys(rows["key"].to_numpy(), min(limit or RATE_QUERY_LIMIT, RATE_QUERY_LIMIT))
    users = pl.DataFrame({"key": keys, "queries": counts})
    rows = rows.join(users, on="key", how="left" if all_rows else "inner").with_columns(user_query_number=None)
    rates = activity.compute_rates(rows.filter(pl.col("queries") > RATE_QUERY_LIMIT))
    if limit:
        number = pl.when(pl.col("user").is_not_null()).then(pl.int_range(1, pl.len() + 1).over("key"))
        rows = rows.sort("time", "order", nulls_last=True).with_columns(user_query_number=number)
    return rows.drop("time", "text", "conversation", strict=False).join(rates, on="user", how="left")


def _count_users(rated: pl.DataFrame) -> tuple[int, int, np.ndarray]:
    """Return the counts of frequent and of too fast users, and the hash buckets of those who may use a template."""
    users = rated.filter(pl.col("queries") > RATE_QUERY_LIMIT).unique("user")
    fast = users.filter((pl.col("user_per_minute") > HUMAN_PER_MINUTE) | (pl.col("user_per_hour") > HUMAN_PER_HOUR))
    buckets = users.filter(pl.col("queries") > TEMPLATE_USE_LIMIT)["user"] % _BUCKETS
    return users.height, fast.height, buckets.cast(pl.UInt32).to_numpy()


def _select_users(rows: pl.DataFrame, buckets: np.ndarray) -> pl.DataFrame:
    is_selected = (rows["user"].hash() % _BUCKETS).cast(pl.UInt32).is_in(pl.Series(buckets).implode())
    rows = rows["order", "user", "query"].filter(is_selected)
    return rows.with_columns(user=activity.USER_HASH).drop_nulls("user")
