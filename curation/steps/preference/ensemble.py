"""Requests each judge's verdicts on a pair in up to two orders, until the outcome is decided."""

import asyncio
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

from pydantic import Field

from curation.engine.step import Row
from curation.errors import RowDropped, RowError, UsageError
from curation.models.prompt_cache import prefers_concurrent_requests
from curation.models.reasoning import PROMPT_TOO_LONG, get_reasoning_limit
from curation.models.request import Ask, Reply
from curation.models.spec import Model
from curation.settings import Prompt, Settings
from curation.steps.preference.judge_prompt import JudgePrompt
from curation.steps.preference.votes import OPTIONS, Vote, VoteCount

BIAS_SAMPLE_INTERVAL = 10
"""One pair in this many skips no second order, so that the judges' statistics have an unbiased sample."""
type _IsNeeded = Callable[[int], bool]
"""Whether a vote for the given report could change the outcome."""


def is_in_bias_sample(pair: Row) -> bool:
    return zlib.crc32(f"{pair['query']}{pair['report']}{pair['rival_report']}".encode()) % BIAS_SAMPLE_INTERVAL == 0


class EnsembleSettings(Settings):
    quorum: int | None = Field(default=None, ge=1)
    """The number of votes that a winner needs. By default all judges must agree, and at least two are required."""
    vote: Literal["both_orders", "probability"] = "both_orders"
    """`both_orders` needs the same verdict in both orders. `probability`, for small models, averages their log-odds."""
    margin: float = Field(default=0.02, ge=0)
    """With `vote: probability`, a judge abstains if the absolute log-odds are at most this value."""
    allow_same_model: bool = False
    """Allow one model in place of several judges. It votes once, so agreement is meaningless. For demos."""
    prompt: Prompt = Prompt.from_package_file(__file__, "judge.jinja")
    """The judging criteria. The question, sources and reports follow it, each in tags."""


class JudgeEnsemble:
    def __init__(self, settings: EnsembleSettings, judges: Sequence[Model]) -> None:
        self.settings = settings
        self.instructions = settings.prompt.render()
        self.model_count = len(judges)
        self.judges = list({judge.name.casefold(): judge for judge in judges}.values())
        self.quorum = settings.quorum or len(self.judges)

    def check(self) -> None:
        fix = "Give --model judge=SPEC once for each judge."
        if not self.settings.allow_same_model:
            if len(self.judges) < self.model_count:
                raise UsageError(f"One model named twice is not two judges. {fix} Name different models.")
            if self.model_count < 2 and not self.settings.quorum:
                raise UsageError(f"A pair needs two judges. {fix} To trust one alone, add --set judge.quorum=1.")
        if self.quorum > len(self.judges):
            raise UsageError(f"judge.quorum is {self.quorum}, but {len(self.judges)} judges are named. {fix}")

    def build_prompt(self, pair: Row) -> JudgePrompt:
        """Raises `RowDropped` for a pair that cannot be judged."""
        one, other = ((pair[column] or "").split() for column in ("report", "rival_report"))
        if not (one and other):
            raise RowDropped("empty_report")
        if one == other:
            raise RowDropped("identical_reports")
        return JudgePrompt.from_pair(self.instructions, pair, min(judge.context_tokens for judge in self.judges))

    async def collect_votes(self, prompt: JudgePrompt, ask: Ask) -> tuple[VoteCount, int]:
        """Return the votes, and the maximum number of passages omitted for any judge.

        Raise `RowError` if an unreadable verdict might have changed the outcome.
        """
        count, omitted_count = VoteCount([], self.quorum), prompt.omitted_count
        failed: list[Vote] = []
        may_skip = not is_in_bias_sample(prompt.pair)
        for remaining, judge in zip(range(len(self.judges), 0, -1), self.judges, strict=True):
            # After an unreadable verdict, continue only if the remaining judges can decide without it.
            if count.is_decided(remaining + len(failed)) or (
                failed and not count.winner and count.is_decided(remaining)
            ):
                break
            is_needed = partial(count.depends_on_vote, remaining=remaining - 1 + len(failed))
            vote, used_prompt = await self._get_vote(judge, prompt, ask, 1, is_needed if may_skip else None)
            count = VoteCount([*count.votes, vote], self.quorum)
            omitted_count = max(omitted_count, used_prompt.omitted_count)
            failed = [vote for vote in count.votes if vote.unreadable]
        if not count.is_decided(len(failed) + len(self.judges) - len(count.votes)):
            raise RowError(str(failed[0].no_vote), votes=count.to_signals()["votes"])
        return count, omitted_count

    async def request_vote(self, judge: Model, prompt: JudgePrompt, ask: Ask, expected: int = 1) -> Vote:
        """Request both orders. `expected` is the report that `plan`, which sends no request, assumes is preferred."""
        return (await self._get_vote(judge, prompt, ask, expected, None))[0]

    async def _get_vote(
        self, judge: Model, prompt: JudgePrompt, ask: Ask, expected: int, is_needed: _IsNeeded | None
    ) -> tuple[Vote, JudgePrompt]:
        """Return the vote and the prompt used, which omits passages if `judge` needs tokens for reasoning."""
        vote = await self._send_orders(judge, prompt, ask, expected, is_needed, shortenable=True)
        if vote.no_vote == PROMPT_TOO_LONG:
            with suppress(RowDropped):  # If the reports alone are too long, the server's real context decides.
                context_tokens = judge.context_tokens - get_reasoning_limit(judge)
                prompt = JudgePrompt.from_pair(self.instructions, prompt.pair, context_tokens)
            vote = await self._send_orders(judge, prompt, ask, expected, is_needed, shortenable=False)
        return vote, prompt

    async def _send_orders(
        self, judge: Model, prompt: JudgePrompt, ask: Ask, expected: int, is_needed: _IsNeeded | None, shortenable: bool
    ) -> Vote:
        """If `is_needed` is None, both orders count. The vote does not depend on whether they are sent together."""
        margin = self.settings.margin if self.settings.vote == "probability" else None

        async def request_verdict(first: int) -> Reply | RowError:
            typical = OPTIONS[first != expected]
            request = replace(prompt.build_request(judge, first, weigh=margin is not None), shortenable=shortenable)
            try:
                return await ask(request, expect=lambda: Reply(f'{{"better": "{typical}"}}', {"better": typical}))
            except RowError as error:
                return error

        if is_needed is None or prefers_concurrent_requests(judge):
            as_given, swapped = await asyncio.gather(request_verdict(1), request_verdict(2))
        else:
            as_given, swapped = await request_verdict(1), None
        if isinstance(as_given, RowError):
            return Vote(judge.name, no_vote=as_given.reason)
        # A vote by probability can go to either report, whatever the first verdict is.
        if is_needed and (margin is None or not as_given.probabilities):
            vote = Vote.from_first_order(judge.name, as_given)
            if not (vote.as_given and is_needed(vote.as_given)):
                return vote
        swapped = swapped or await request_verdict(2)
        if isinstance(swapped, RowError):
            return Vote(judge.name, no_vote=swapped.reason)
        return Vote.from_replies(judge.name, as_given, swapped, margin)
