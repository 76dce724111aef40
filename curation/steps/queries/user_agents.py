"""Classifies user agent strings."""

from collections import Counter
from functools import cache

import polars as pl

from curation.readers.values import has_value

_ALSO_BROWSERS = {
    *("Sogou", "Sonic", "Viber", "Fluid", "MetaIAB Facebook"),
    *(r"Code\/1\.", r"Notion\/", r"Trae\/", r"Tumblr\/", r"^Silk\/"),
}
"""Patterns of `crawler-user-agents` that also match a phone, an editor or an in-app browser."""
_MORE_CRAWLERS = r"[Bb]ot/|[Ss]pider|[Cc]rawler|\+https?://"
_MORE_LIBRARIES = (
    r"(?i)^(?:python|java/|java-http|ruby|faraday|guzzle|node$|undici|postman|insomnia|reqwest|libcurl|pycurl|httr)"
    r"|PowerShell/"
)


@cache
def _load_patterns() -> tuple[str, str]:
    from crawleruseragents import CRAWLER_USER_AGENTS_DATA

    entries = [entry for entry in CRAWLER_USER_AGENTS_DATA if entry["pattern"] not in _ALSO_BROWSERS]
    libraries = [entry["pattern"] for entry in entries if "http-library" in entry["tags"]]
    crawlers = [entry["pattern"] for entry in entries if "http-library" not in entry["tags"]]
    return "|".join([*crawlers, _MORE_CRAWLERS]), "|".join([*libraries, f"(?:{_MORE_LIBRARIES})"])


def _match_agents(agents: pl.Series) -> pl.Series:
    crawlers, libraries = _load_patterns()
    agent = pl.first().str.head(1000).str.strip_chars()
    return agents.to_frame().select(
        pl.when(agent.str.contains(crawlers)).then(pl.lit("crawler"))
        .when(agent.str.contains(libraries)).then(pl.lit("library"))
        .when(agent.str.contains("^(?:Mozilla|Opera)")).then(pl.lit("browser"))
        .when(has_value(agents)).then(pl.lit("app"))
    ).to_series()  # fmt: skip


def classify_agents(agents: pl.Series) -> pl.Series:
    """Return `crawler`, `library`, `browser`, `app` or null for each agent. Distinct agents are matched once."""
    if not agents.count():  # Compiling the patterns takes 30 ms.
        return agents.cast(pl.String)
    indices = (hashes := agents.hash()).arg_unique()  # Agents are long, so their hashes are faster to look up.
    return hashes.replace_strict(hashes[indices], _match_agents(agents[indices]), return_dtype=pl.String)


def count_kinds(agents: pl.Series) -> Counter[str | None]:
    indices = (hashes := agents.hash()).arg_unique()
    counts = pl.DataFrame({"kind": classify_agents(agents[indices]), "count": hashes.unique_counts()})
    return Counter(dict(counts.group_by("kind").agg(pl.sum("count")).rows()))
