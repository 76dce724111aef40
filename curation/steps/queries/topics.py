"""The `topics` step: clusters queries by their embeddings, and names each cluster."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
from pydantic import Field

from curation.engine.hash_sample import draw_hash_sample
from curation.engine.shuffle import PartitionedFrame
from curation.engine.step import Context, Step
from curation.models.event_loop import run_async
from curation.settings import Prompt, Settings
from curation.similarity.topic_model import TopicModel, compute_layout, fit_topics
from curation.similarity.vectors import compute_inverse_norms, unpack_vectors
from curation.steps.queries import topic_names
from curation.steps.queries.topic_names import TopicKeywords

ROLE = "topics"
_SAMPLE_ROWS = 40_000


class TopicsSettings(Settings):
    count: int | None = Field(default=None, ge=1, le=500)
    """The number of topics. By default it follows from the queries, up to 200."""
    min_users: int = Field(default=5, ge=2)
    """A keyword must occur in a topic's queries from this many users. A topic without a keyword has no name."""
    prompt: Prompt = Prompt.from_package_file(__file__, "topics.txt")
    """The request for names, if the role `topics` has a model. Template variable: `keywords`, by topic id."""


class Topics(Step[TopicsSettings]):
    """Fits topics to a sample of the rows, then assigns each partition."""

    embeds = "query"
    compares = pl.Schema(
        {
            "_topic_id": pl.UInt32,
            "_topic": pl.String,
            "topic_named_by_model": pl.Boolean,
            "topic_typicality": pl.Float32,
            "topic_x": pl.Float32,
            "topic_y": pl.Float32,
        }
    )
    bulky = ("_topic_id", "_topic")
    derives = pl.Schema({"topic_id": pl.UInt32, "topic": pl.String})  # A dataset has no column of `compares`.

    def __init__(self, settings: TopicsSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        user_columns = {name: dtype for name, dtype in self.context.columns.items() if name == "conversation_id"}
        self.reads = pl.Schema({"query": pl.String, "user_key": pl.String} | user_columns)
        self.roles = (ROLE,) if self.context.models.get(ROLE) else ()

    def check(self) -> None:
        self.settings.prompt.render(keywords={0: ["coral"]})

    def compare(self, rows: PartitionedFrame) -> PartitionedFrame:
        [fitted] = draw_hash_sample(rows, _SAMPLE_ROWS).collect(partial(_fit_sample, settings=self.settings))
        if fitted is None:
            return rows.map(_assign_no_rows)
        model, keywords, points = fitted
        model_names = topic_names.filter_safe_names(self._request_names(keywords))
        names = topic_names.number_repeated_names(topic_names.filter_safe_names(keywords.format_names()) | model_names)
        records = [(key, names.get(key), key in model_names, None, x, y) for key, (x, y) in enumerate(points.tolist())]
        return rows.map(partial(_assign_rows, model=model, topics=pl.DataFrame(records, self.compares, orient="row")))

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.select(topic_id="_topic_id", topic="_topic")

    def summarize(self, ledger: pl.LazyFrame) -> dict[str, Any]:
        """Names stay out of the run record, so that they are erased with their rows."""
        topics = ledger.select("topic_id", "topic", "topic_named_by_model").unique().drop_nulls("topic_id").collect()
        named_count, notes = topics["topic"].count(), []
        if unnamed_count := topics.height - named_count:
            cause = f"no keyword that {self.settings.min_users} users share (topics.min_users)"
            notes.append(f"{unnamed_count} of {topics.height} topics have no name, since they have {cause}.")
        if self.roles and (keyword_count := named_count - int(topics["topic_named_by_model"].sum())):
            notes.append(f"The model gave no usable name for {keyword_count} topics, so they are named by keywords.")
        return {"topic_count": topics.height, "notes": notes}

    def _request_names(self, keywords: TopicKeywords) -> dict[int, str]:
        if not (self.context.create_ask and keywords.words):
            return {}
        model, ask = self.context.models[ROLE][0], self.context.create_ask(keywords.owner_ids)
        return run_async(topic_names.request_names(keywords, model, self.settings.prompt, ask))


def _fit_sample(rows: pl.DataFrame, settings: TopicsSettings) -> tuple[TopicModel, TopicKeywords, np.ndarray] | None:
    """Return the model, its keywords and its layout, or None if the encoder knows no token of any row."""
    vectors = unpack_vectors(rows["vector"])
    if not (is_known := vectors.any(1)).any():
        return None
    model = fit_topics(vectors := vectors[is_known], settings.count)
    rows = rows.filter(is_known).with_columns(topic_id=model.assign_topics(vectors))
    return model, topic_names.extract_keywords(rows, settings.min_users), compute_layout(model.centres)


def _assign_no_rows(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select("order").clear().hstack(Topics.compares.to_frame())


def _assign_rows(rows: pl.DataFrame, model: TopicModel, topics: pl.DataFrame) -> pl.DataFrame:
    """`topics` has `Topics.compares` for each topic id. A row with a zero vector gets no topic."""
    if rows.is_empty():
        return _assign_no_rows(rows)
    topic_ids = model.assign_topics(vectors := unpack_vectors(rows["vector"]))
    cosines = np.einsum("ij,ij->i", vectors, model.centres[topic_ids], dtype=np.int32) * compute_inverse_norms(vectors)
    cosines *= compute_inverse_norms(model.centres)[topic_ids]
    return topics[topic_ids].with_columns(rows["order"], topic_typicality=cosines).filter(vectors.any(1))
