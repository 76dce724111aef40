"""The `decontaminate` step: drops queries that contain an item of an evaluation set."""

from typing import Annotated, Any

import polars as pl
from pydantic import BeforeValidator, Field

from curation.engine.hashing import compute_digest
from curation.engine.step import Context, Rules, Step
from curation.errors import UsageError
from curation.readers.columns import pick_column
from curation.readers.tables import list_table_splits, read_table
from curation.readers.values import to_text_column
from curation.settings import Location, Settings
from curation.similarity.spelling import is_spelling_variant
from curation.similarity.stopwords import remove_stopwords

_QUESTION_COLUMNS = ("query", "question", "prompt", "text", "input", "problem")
_SENTENCE = r"(?:[^.?!:;\n\"“”。？]|[.:]\d)+"


class DecontaminateSettings(Settings):
    files: Annotated[tuple[Location, ...], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v])] = ()
    """The evaluation sets: files, directories or glob patterns, in any supported log format."""
    column: str | None = None
    """The column with the questions. By default: `query`, `question`, `prompt`, `text`, `input` or `problem`."""
    min_words: int = Field(default=4, ge=1)
    """An item with fewer words, excluding stopwords, matches only a whole query or a whole sentence."""


class Decontaminate(Step[DecontaminateSettings]):
    """Matches items verbatim, as near duplicates by the rules of `dedup`, or inside a longer query."""

    reads = pl.Schema({"query": pl.String})
    writes = pl.Schema({"evaluation_item": pl.String})
    optional = True

    def __init__(self, settings: DecontaminateSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        if "earlier_turns" in self.context.columns:
            self.reads = pl.Schema({**self.reads, "earlier_turns": self.context.columns["earlier_turns"]})

    def check(self) -> None:
        if not self.settings.files:
            raise UsageError("decontaminate has no evaluation set. Set one: --set decontaminate.files=PATH")
        self._load_items()

    def get_fingerprint_data(self) -> Any:
        return compute_digest(self._load_items().rows())

    def _load_items(self) -> pl.DataFrame:
        """Return each question's `text` and `name`: its file name with its id or row number."""
        names = [self.settings.column] if self.settings.column else _QUESTION_COLUMNS
        fix = "Name the questions' column: --set decontaminate.column=NAME"
        frames = [pl.DataFrame(schema=dict.fromkeys(("url", "text", "id"), pl.String))]
        for split in list_table_splits(self.settings.files, names):
            pick_column(split.columns, names, split.url, required=True, fix=fix)
            for frame in read_table(split, [*names, "id"]):
                text_column = pick_column(frame.columns, names, split.url, fix=fix)
                selected = {"text": text_column, "id": pick_column(frame.columns, ["id"], split.url)}
                columns = {key: to_text_column(frame[name]) for key, name in selected.items() if name}
                frames.append(pl.DataFrame(columns).with_columns(url=pl.lit(split.url)))
        file = pl.col("url").str.split("/").list.last()
        number = pl.format("{} row {}", file, pl.int_range(1, pl.len() + 1).over("url"))
        items = pl.concat(frames, how="diagonal").select("text", name=pl.coalesce(file + " id " + pl.col("id"), number))
        items = items.filter(pl.col("text").str.contains(r"\w"))
        if items.is_empty():
            raise UsageError(f"decontaminate found no question in {', '.join(self.settings.files)}. {fix}")
        return items

    def setup(self) -> None:
        items = _add_initials(self._load_items()).unique("normalized", keep="first", maintain_order=True)
        is_short = pl.col("normalized").str.count_matches(" ") + 1 < self.settings.min_words
        pattern = pl.when(is_short).then("^" + pl.col("initials") + "$").otherwise("initials")
        self.items = items.select("name", item=pl.row_index(), item_text="normalized", pattern=pattern)

    def measure(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Find candidates by their initials, which typos do not change, then compare the words at that offset."""
        queries = frame.select(text="query").with_row_index("row")
        if "earlier_turns" in frame.columns:  # `rewrite` may copy one into the query.
            turns = frame.select(text="earlier_turns").with_row_index("row").explode("text").drop_nulls()
            queries = pl.concat([queries, turns])
        sentences = queries.with_columns(pl.col("text").str.extract_all(_SENTENCE)).explode("text")
        sentences = sentences.filter(pl.len().over("row") > 1, pl.col("text").str.contains(r"\S\s+\S"))
        patterns = self.items["pattern"].unique().implode()
        matches = ("^" + pl.col("initials") + "$").str.extract_many(patterns, overlapping=True).list.unique()
        pairs = _add_initials(pl.concat([queries, sentences])).with_columns(pattern=matches).explode("pattern")
        pairs = pairs.join(self.items, on="pattern").sort("row", "item")
        names: list[str | None] = [None] * frame.height
        pairs = pairs.select("row", "name", "normalized", "initials", "item_text", "pattern")
        for row, name, *compared in pairs.iter_rows():
            if names[row] is None and _contains_item(*compared):
                names[row] = name
        return pl.DataFrame({"evaluation_item": names}, self.writes)

    def drop_rules(self) -> Rules:
        return {"contaminated": pl.col("evaluation_item").is_not_null()}


def _add_initials(texts: pl.DataFrame) -> pl.DataFrame:
    """Add `normalized`, the text without stopwords, and `initials`, its words' initials padded with spaces."""
    from curation.similarity.normalization import normalize_words

    texts = texts.with_columns(normalize_words(texts["text"]))
    texts = texts.with_columns(normalized=remove_stopwords(pl.col("words"), keep_meaningful=False))
    return texts.with_columns(initials=" " + pl.col("normalized").str.replace_all(r"\B[a-zß-ɏ]+", "") + " ")


def _contains_item(text: str, initials: str, item_text: str, pattern: str) -> bool:
    words, item_words, initials = text.split(), item_text.split(), f"^{initials}$"
    offset = -1
    while (offset := initials.find(pattern, offset + 1)) >= 0:
        start = initials.count(" ", 0, offset)
        if is_spelling_variant(words[start : start + len(item_words)], item_words):
            return True
    return False
