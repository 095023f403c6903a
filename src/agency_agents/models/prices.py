"""List prices, from the copy that genai-prices ships. It is never online.

Importing it is a third of a cold start, so what it says is kept on disk for the day.
"""

import importlib.util
import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import msgspec

from agency_agents.definition.agency import Price
from agency_agents.values import digest


@cache
def list_price(name: str, provider: str | None, url: str | None = None) -> Price | None:
    """At the host that `url` names, else at `provider`, else at whoever makes the model."""
    package = importlib.util.find_spec("genai_prices")
    assert package and package.origin
    edition = f"{datetime.now(UTC).date()} {Path(package.origin).stat().st_ctime_ns}"
    kept: dict[str, Price | None] = {}
    with suppress(OSError, RuntimeError, ValueError, KeyError):  # no home, no file, half of one, or an old one
        kept = msgspec.json.decode(_file().read_bytes(), type=dict[str, dict[str, Price | None]])[edition]
    if (key := digest([name, provider, url])) not in kept:  # an address may hold a secret
        kept[key] = _look_up(name, provider, url)
        with suppress(OSError, RuntimeError):
            _file().parent.mkdir(parents=True, exist_ok=True)
            _file().write_bytes(msgspec.json.encode({edition: kept}))
    return kept[key]


def _file() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agency-agents" / "prices.json"


def _look_up(name: str, provider: str | None, url: str | None) -> Price | None:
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
