"""Names topics by their keywords or by a model. No name, and no prompt, has a word that only a few users wrote."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from curation.engine.ledger import ORIGIN
from curation.errors import RowError
from curation.models.request import Ask, Message, Reply, Request
from curation.models.request_helpers import build_object_schema
from curation.models.spec import Model
from curation.settings import Prompt

_MAX_SCANNED_CHARACTERS = 2_000
_PROMPT_KEYWORDS = 8
_NAME_KEYWORDS = 3
_MAX_NAME_CHARACTERS = 80
_MAX_TOKENS_PER_NAME = 32
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TopicKeywords:
    words: dict[int, list[str]]
    """By topic id. A topic without a keyword is omitted."""
    owner_ids: str
    """The rows and users that qualified each keyword. `forget` erases the model's response with any of them."""

    def format_names(self) -> dict[int, str]:
        return {topic_id: ", ".join(words[:_NAME_KEYWORDS]) for topic_id, words in self.words.items()}


def extract_keywords(rows: pl.DataFrame, min_users: int) -> TopicKeywords:
    """`rows` has ids, `topic_id`, `query` and `user_key`. Without a user, each conversation or row is one."""
    from curation.pii import find_personal, mask
    from curation.similarity.keywords import find_keywords

    queries = rows["query"].fill_null("").str.head(_MAX_SCANNED_CHARACTERS)
    texts = mask(queries, find_personal(queries)).str.replace_all(r"\[[A-Z_]+\]", " ")
    user = pl.coalesce("user_key", pl.selectors.by_name("conversation_id", require_all=False).cast(pl.String), ORIGIN)
    keywords = find_keywords(rows.select(cluster="topic_id", user=user, text=texts), min_users, _PROMPT_KEYWORDS)
    owners = rows[keywords["rows"].explode().drop_nulls()].select(ORIGIN.append(pl.col("user_key"))).to_series()
    words = dict(keywords.group_by("cluster", maintain_order=True).agg("word").rows())
    return TopicKeywords(words, " ".join(owners.drop_nulls().unique().sort()))


async def request_names(keywords: TopicKeywords, model: Model, prompt: Prompt, ask: Ask) -> dict[int, str]:
    """Name all topics with one request. Return no names if the response is unusable."""
    defaults = {str(topic_id): name for topic_id, name in keywords.format_names().items()}
    schema = build_object_schema(**{key: {"type": "string", "maxLength": _MAX_NAME_CHARACTERS} for key in defaults})
    messages = [Message("user", prompt.render(keywords=keywords.words))]
    request = Request(model, messages, _MAX_TOKENS_PER_NAME * (len(defaults) + 1), schema)
    try:
        reply = await ask(request, lambda: Reply(data=defaults))
    except RowError as error:
        logger.warning("The request for topic names failed as %s.", error.reason)
        return {}
    return {topic_id: " ".join(reply.data[str(topic_id)].split()) for topic_id in keywords.words}


def filter_safe_names(names: Mapping[int, str]) -> dict[int, str]:
    """Return the `names` that are neither empty nor too long, and in which the personal-data scan finds nothing."""
    from curation.pii import find_personal

    span_counts = find_personal(pl.Series(list(names.values()), dtype=pl.String)).list.len()
    pairs = zip(names.items(), span_counts, strict=True)
    return {key: name for (key, name), span_count in pairs if 0 < len(name) <= _MAX_NAME_CHARACTERS and not span_count}


def number_repeated_names(names: Mapping[int, str]) -> dict[int, str]:
    """Append the topic id to a name that several topics have, so that grouping by name equals grouping by id."""
    counts = Counter(names.values())
    return {key: name if counts[name] == 1 else f"{name} ({key})" for key, name in names.items()}
