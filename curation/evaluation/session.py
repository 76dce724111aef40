"""Opens a model gateway for a command that grades rows without running a recipe."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from curation.engine.executors.session import open_executor
from curation.engine.stage_runner import ProgressCallback
from curation.engine.step import Row
from curation.models.client import GatewayClient, check_models, open_gateway
from curation.models.event_loop import run_async
from curation.models.request import Ask
from curation.models.request_helpers import gather_in_order
from curation.models.spec import Model
from curation.store.layout import Store

ROWS_IN_FLIGHT = 256


@dataclass(frozen=True)
class GradingSession:
    gateway: GatewayClient
    progress: ProgressCallback

    def map_rows[T](
        self,
        label: str,
        rows: Sequence[Row],
        grade: Callable[[Row, Ask], Awaitable[T]],
        rows_in_flight: int = ROWS_IN_FLIGHT,
    ) -> list[T]:
        """Apply `grade` to `rows` concurrently. Grades hold no row text, so their cache entries have no row id."""
        results: dict[int, T] = {}
        pending = enumerate(rows)

        async def run_worker() -> None:
            for index, row in pending:
                results[index] = await grade(row, self.gateway.create_ask(label, ""))
                self.progress(label, len(results), len(rows))

        self.progress(label, 0, len(rows))
        run_async(gather_in_order(run_worker() for _ in range(rows_in_flight)))
        return [results[index] for index in range(len(rows))]

    def get_spending(self) -> dict[str, Any]:
        usages = self.gateway.get_usage().values()
        calls = {"sent": sum(usage.sent for usage in usages), "cached": sum(usage.cached for usage in usages)}
        return {"model_calls": calls, "cost_usd": round(sum(usage.cost_usd for usage in usages), 6)}


@contextmanager
def open_session(
    models: list[Model], store: Store, job: str, budget: float | None, ray: str | None, progress: ProgressCallback
) -> Iterator[GradingSession]:
    """Ray starts only for `vllm:` models, which run in its actors."""
    check_models(models, budget)
    on_gpus = any(model.backend == "vllm" for model in models)
    address = (ray or "local") if on_gpus else "off"
    with open_executor(address, None):
        if on_gpus:
            from curation.models.embedded import check_gpus, check_nodes

            check_gpus(models, address != "off")
            if address != "local":
                check_nodes(models)
        cache, spend_directory = store.create().cache, store.get_spend_directory(job)
        with open_gateway(models, cache, spend_directory, budget, on_ray=address != "off") as gateway:
            yield GradingSession(gateway, progress)
