"""Counts each dataset's rows by topic, for the dataset card."""

import polars as pl

from curation.store.layout import Store
from curation.store.records import Manifest

_MAX_LISTED_TOPICS = 30
_OTHER_TOPICS = "(other topics)"
type TopicMix = list[tuple[str, dict[str, float]]]
"""Each topic's name, largest first, with its fraction of each dataset's rows."""


def compute_topic_mix(store: Store, manifest: Manifest) -> TopicMix:
    """A derived row has the topic of its query. Unnamed topics, and those past `_MAX_LISTED_TOPICS`, are combined."""
    if "topics" not in manifest.recipe["steps"]:
        return []
    frames = {name: store.scan_dataset(manifest, name) for name, dataset in manifest.datasets.items() if dataset.rows}
    topics: dict[str, pl.LazyFrame] = {}
    for name, rows in frames.items():
        section = manifest.recipe["datasets"][name]
        origin = pl.col("parent_id" if section["from"] else "id").alias("origin")
        if "topics" in section["steps"] and "topic" in rows.collect_schema():
            topics[name] = rows.select(origin, "topic")
        elif section["from"] in topics:
            topics[name] = rows.select(origin).join(topics[section["from"]].unique("origin"), on="origin", how="left")
    if not topics:
        return []
    counts = pl.concat(rows.group_by("topic").len().with_columns(dataset=pl.lit(name)) for name, rows in topics.items())
    shares = counts.with_columns(share=pl.col("len") / pl.col("len").sum().over("dataset")).collect()
    totals = (
        shares.drop_nulls("topic").group_by("topic").agg(pl.sum("len")).sort(-pl.col("len").cast(pl.Int64), "topic")
    )
    listed = totals["topic"].head(_MAX_LISTED_TOPICS).to_list()
    mix = {topic: dict.fromkeys(topics, 0.0) for topic in [*listed, None]}
    for topic, dataset, share in shares.sort("topic").select("topic", "dataset", "share").rows():
        mix.get(topic, mix[None])[dataset] += share
    return [(topic or _OTHER_TOPICS, row) for topic, row in mix.items() if any(row.values())]
