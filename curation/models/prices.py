"""The cost of a request, from the recipe's `price` or the table in `genai-prices`."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from typing import Any

from curation.models.spec import Model, Price

FREE = Price(input=0, output=0)
BATCH_PRICE_FACTOR = 0.5
CACHE_WRITE_SURCHARGE = 0.25
"""The fraction of the input price that is added for tokens written to a service's prompt cache."""


def _get_max_rate(price: Any, context_tokens: int) -> float:
    """Return the highest tier of `price` that a prompt within `context_tokens` can reach."""
    if hasattr(price, "tiers"):
        return float(max([price.base, *(tier.price for tier in price.tiers if tier.start < context_tokens)]))
    return float(price or 0)


@cache
def _find_listed_price(name: str, url: str | None, context_tokens: int) -> Price | None:
    from genai_prices.data_snapshot import get_snapshot

    for provider_url in (url, None):  # A reseller's price takes precedence over the vendor's.
        try:
            _, entry = get_snapshot().find_provider_model(name, None, None, provider_url)
        except LookupError:
            continue
        hourly_prices = [entry.get_prices(datetime.now(UTC).replace(hour=hour)) for hour in range(24)]
        input_price, output_price, cached_price = (
            max(_get_max_rate(getattr(prices, key), context_tokens) for prices in hourly_prices)
            for key in ("input_mtok", "output_mtok", "cache_read_mtok")
        )
        return Price(input=input_price, output=output_price, cached_input=cached_price or None)
    return None


def get_price(model: Model) -> Price | None:
    if not model.hosted:
        return FREE
    return model.price or _find_listed_price(model.name, model.base_url, model.context_tokens)


def describe_unpriced_models(models: Iterable[Model]) -> list[str]:
    names = dict.fromkeys(model.model for model in models if get_price(model) is None)
    return [f"No price is known for {name}, so it counts as free. Set models.ROLE.price." for name in names]


def compute_cost(
    model: Model, input_tokens: int, output_tokens: int, cached_tokens: int = 0, cache_write_tokens: int = 0
) -> float:
    """Return the cost in US dollars, or 0 if the price is unknown."""
    if (price := get_price(model)) is None:
        return 0.0
    discount = 0 if price.cached_input is None else max(0, price.input - price.cached_input) * cached_tokens
    input_cost = price.input * (input_tokens + CACHE_WRITE_SURCHARGE * cache_write_tokens) - discount
    cost_usd = (input_cost + price.output * output_tokens) / 1e6
    return cost_usd * BATCH_PRICE_FACTOR if model.batch else cost_usd
