"""List prices, from the copy that genai-prices ships. It is never online.

Importing it is a third of a cold start, so what it says is kept on disk until the list or the price changes.
"""

import importlib.util
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cache
from pathlib import Path

import msgspec

from agency_agents.definition.agency import Price
from agency_agents.values import digest


class _Listed(msgspec.Struct):
    price: Price | None
    changes: date = date.max
    """The next day from which the list gives another price."""


@cache
def list_price(name: str, provider: str | None, url: str | None = None) -> Price | None:
    """At the host that `url` names, else at `provider`, else at whoever makes the model."""
    package = importlib.util.find_spec("genai_prices")
    assert package and package.origin
    edition = str(Path(package.origin).stat().st_ctime_ns)
    kept: dict[str, _Listed] = {}
    with suppress(OSError, RuntimeError, ValueError, KeyError):  # no home, no file, half of one, or an old one
        kept = msgspec.json.decode(_file().read_bytes(), type=dict[str, dict[str, _Listed]])[edition]
    key = digest([name, provider, url])  # an address may hold a secret
    if key not in kept or kept[key].changes <= datetime.now(UTC).date() + timedelta(days=1):
        kept[key] = _look_up(name, provider, url)
        with suppress(OSError, RuntimeError):
            _file().parent.mkdir(parents=True, exist_ok=True)
            _file().write_bytes(msgspec.json.encode({edition: kept}))
    return kept[key].price


def _file() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agency-agents" / "prices.json"


def _look_up(name: str, provider: str | None, url: str | None) -> _Listed:
    from genai_prices.data_snapshot import get_snapshot

    places = [(None, url), (provider, None)] if url else [(provider, None)]
    for where in places:
        with suppress(LookupError):
            _, model = get_snapshot().find_provider_model(name, None, *where)
            break
    else:
        return _Listed(None)
    now = datetime.now(UTC)
    conditions = [one.constraint for one in model.prices] if isinstance(model.prices, list) else []
    starts = (getattr(condition, "start_date", date.min) for condition in conditions)
    day = [model.get_prices(now + timedelta(hours=hour)) for hour in range(24)]
    return _Listed(_dearest(name, day), min((start for start in starts if start > now.date()), default=date.max))


def _dearest(name: str, day: Sequence[object]) -> Price | None:
    """A run keeps one price, though the list's may vary with the hour."""

    def rate(unit: str) -> float | None:
        listed = [value for prices in day if (value := getattr(prices, unit, None)) is not None]
        return max((float(getattr(value, "base", value)) for value in listed), default=None)

    input, output = rate("input_mtok"), rate("output_mtok")
    if input is None or output is None:
        return Price(input=0, output=0) if name.endswith(":free") else None
    cached, written = rate("cache_read_mtok"), rate("cache_write_mtok")
    return Price(input=input, output=output, cached_input=cached, cache_write=written)
