"""List prices, from the copy that genai-prices ships. It is slow to import, and never online."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache

from agency_agents.definition.agency import Price


@cache
def list_price(name: str, provider: str | None, url: str | None = None) -> Price | None:
    """At the host that `url` names, else at `provider`, else at whoever makes the model."""
    from genai_prices.data_snapshot import get_snapshot

    places = [(None, url), (provider, None)] if url else [(provider, None)]
    for where in places:
        with suppress(LookupError):
            _, model = get_snapshot().find_provider_model(name, None, *where)
            break
    else:
        return None
    # A run keeps one price, so where it varies with the hour this takes the dearest.
    day = [model.get_prices(datetime.now(UTC) + timedelta(hours=hour)) for hour in range(24)]

    def rate(unit: str) -> float | None:
        listed = [value for prices in day if (value := getattr(prices, unit, None)) is not None]
        return max((float(getattr(value, "base", value)) for value in listed), default=None)

    input, output = rate("input_mtok"), rate("output_mtok")
    if input is None or output is None:
        return Price(input=0, output=0) if name.endswith(":free") else None
    cached, written = rate("cache_read_mtok"), rate("cache_write_mtok")
    return Price(input=input, output=output, cached_input=cached, cache_write=written)
