"""The internal step that measures the vectors for every step with `embeds`."""

import polars as pl

from curation.engine.executors.executor import Resources
from curation.engine.step import Context, Step
from curation.settings import Settings
from curation.similarity.vectors import pack_vectors, quantize_vectors

VECTOR = "vector"
"""The name of the column, and of its directory in the signal cache."""
_CHUNK_ROWS = 8_192
"""Bounds the float32 vectors in memory."""


class Embed(Step[Settings]):
    """Embeds `column` with `context.encoder`."""

    writes = pl.Schema({VECTOR: pl.Binary})

    def __init__(self, column: str, context: Context) -> None:
        from curation.models import encoders

        super().__init__(Settings(), context)
        encoders.check_sentence_encoder(context.encoder)
        self.reads = pl.Schema({column: pl.String})
        if not encoders.is_static_encoder(context.encoder):
            self.resources = Resources(gpus=1, gpus_optional=True)

    def get_fingerprint_data(self) -> list:
        from curation.models.cache.weights_digest import identify_checkpoint

        return [self.version, list(self.reads), identify_checkpoint(self.context.encoder) or self.context.encoder]

    def setup(self) -> None:
        from curation.models import encoders

        self.encoder = encoders.load_encoder(self.context.encoder)

    def measure(self, frame: pl.DataFrame) -> pl.DataFrame:
        chunks = (rows.to_series().fill_null("").to_list() for rows in frame.iter_slices(_CHUNK_ROWS))
        return pl.concat(pack_vectors(quantize_vectors(self.encoder.encode(texts))) for texts in chunks).to_frame()
