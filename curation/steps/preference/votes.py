"""Converts verdicts to votes, and votes to a winner. The reports are numbered 1 and 2, and 0 is a tie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from curation.models.request import Reply

OPTIONS = ("first", "second", "tie")
SKIPPED = "skipped"
"""The `no_vote` of a judge that chose a report in the first order, when its vote could not change the outcome."""

_VERDICTS = {"judge": pl.String, "as_given": pl.Int8, "swapped": pl.Int8}
VOTES = pl.List(pl.Struct({**_VERDICTS, "log_odds": pl.Float64, "vote": pl.Int8, "no_vote": pl.String}))


@dataclass(frozen=True)
class Vote:
    """One judge's result for one pair."""

    judge: str
    as_given: int | None = None
    """The verdict with report 1 first."""
    swapped: int | None = None
    """The verdict with report 2 first. None if that order was skipped."""
    log_odds: float | None = None
    """The log-odds that report 1 is better, averaged over both orders. Set only when voting by probability."""
    vote: int | None = None
    no_vote: str | None = None
    """`tie`, `position`, `skipped`, or the reason that a verdict was unreadable."""

    @classmethod
    def from_verdicts(cls, judge: str, as_given: int | None, swapped: int | None) -> Self:
        if as_given is None or swapped is None:
            return cls(judge, as_given, swapped, no_vote="invalid_reply")
        if as_given != swapped:
            return cls(judge, as_given, swapped, no_vote="position")
        return cls(judge, as_given, swapped, vote=as_given or None, no_vote=None if as_given else "tie")

    @classmethod
    def from_first_order(cls, judge: str, reply: Reply) -> Self:
        """Return the result of a judge whose second order is skipped."""
        verdict = (1, 2, 0)[OPTIONS.index(reply.data["better"])]
        return cls(judge, verdict, no_vote=SKIPPED if verdict else "tie")

    @classmethod
    def from_replies(cls, judge: str, as_given: Reply, swapped: Reply, margin: float | None) -> Self:
        """Vote by probability if `margin` is set and the backend returned probabilities, otherwise by verdict."""
        one, other = (OPTIONS.index(reply.data["better"]) for reply in (as_given, swapped))
        verdicts = (1, 2, 0)[one], (2, 1, 0)[other]
        if margin is None or not (as_given.probabilities and swapped.probabilities):
            return cls.from_verdicts(judge, *verdicts)
        log_odds = (_compute_log_odds(as_given.probabilities) - _compute_log_odds(swapped.probabilities)) / 2
        if abs(log_odds) > margin:
            return cls(judge, *verdicts, log_odds, vote=1 if log_odds > 0 else 2)
        return cls(judge, *verdicts, log_odds, no_vote="tie" if verdicts[0] == verdicts[1] else "position")

    @property
    def unreadable(self) -> bool:
        return self.no_vote not in (None, "tie", "position", SKIPPED)


def _compute_log_odds(probabilities: dict[str, float]) -> float:
    """Return the log-odds that the first report is better. A tie counts half for each report."""
    first, second, tie = (probabilities.get(option, 0) for option in OPTIONS)
    return math.log((first + tie / 2 + 1e-9) / (second + tie / 2 + 1e-9))


@dataclass(frozen=True)
class VoteCount:
    """A report wins with at least `quorum` votes and more votes than the other report."""

    votes: Sequence[Vote]
    quorum: int

    def _is_winner(self, report: int, extra: int = 0, extra_against: int = 0) -> bool:
        choices = [vote.vote for vote in self.votes]
        return choices.count(report) + extra >= max(self.quorum, choices.count(3 - report) + extra_against + 1)

    @property
    def winner(self) -> int | None:
        return next((report for report in (1, 2) if self._is_winner(report)), None)

    def is_decided(self, remaining: int) -> bool:
        """Whether the outcome is the same for any `remaining` further votes."""
        if self.winner:
            return self._is_winner(self.winner, extra_against=remaining)
        return not any(self._is_winner(report, extra=remaining) for report in (1, 2))

    def depends_on_vote(self, report: int, remaining: int) -> bool:
        """Whether one more vote for `report` changes the outcome, for some `remaining` further votes."""
        for extra in range(remaining + 1):
            for against in range(remaining + 1 - extra):
                if self._is_winner(report, extra, against) != self._is_winner(report, extra + 1, against):
                    return True
                if self._is_winner(3 - report, against, extra) != self._is_winner(3 - report, against, extra + 1):
                    return True
        return False

    def to_signals(self) -> dict[str, Any]:
        reasons = {vote.no_vote for vote in self.votes}
        opposed = {1, 2} <= {vote.as_given if vote.no_vote == SKIPPED else vote.vote for vote in self.votes}
        reason = "disagreement" if opposed else "position" if "position" in reasons else "tie"
        votes = list(map(vars, self.votes))
        return {"votes": votes, "winner": self.winner, "no_winner": None if self.winner else reason}


def select_by_winner(first: str, second: str) -> pl.Expr:
    """Return the column `first` where report 1 won, otherwise `second`."""
    return pl.when(pl.col("winner") == 1).then(first).otherwise(second)
