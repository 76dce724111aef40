"""The `cascade` setting of a model step, and the codes that the cascade's modules share."""

from enum import IntEnum
from typing import Annotated

from pydantic import Field

from curation.settings import Settings, Threshold

MIN_ROWS = 1_000
"""With fewer unanswered rows than this, the model decides them all."""
REJECTED_REASON = "cascade_rejected"


class CascadeSettings(Settings):
    """What a cascade must certify, taking the model's decisions as correct."""

    recall: float = Field(default=0.95, gt=0, lt=1)
    """Of the rows that the model would keep, the minimum share that the step keeps."""
    precision: float = Field(default=0.95, gt=0, le=1)
    """Of the kept rows, the minimum share that the model would keep. At 1 the classifier accepts none."""
    confidence: float = Field(default=0.95, gt=0, lt=1)
    """The minimum probability that both hold."""

    @property
    def can_accept(self) -> bool:
        return self.precision < 1


OptionalCascade = Annotated[Threshold[CascadeSettings | None], Field(exclude_if=lambda value: value is None)]
"""It is in no fingerprint, and in a version id only when it is set."""


class Label(IntEnum):
    """What the model's answer and the step's drop rules make of a row."""

    DROPPED = 0
    KEPT = 1
    FAILED = 2
    UNANSWERED = 3


class Decision(IntEnum):
    """Stored in the signal cache."""

    MODEL = 0
    ACCEPT = 1
    REJECT = 2
