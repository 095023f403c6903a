"""How long an HTTP reply asks its caller to wait."""

from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

LONGEST = 86_400


def seconds_asked(headers: Mapping[str, str], now: float) -> float:
    """From zero to a day, whatever the headers hold."""
    seconds = _stated(headers, now)
    return min(seconds, LONGEST) if seconds > 0 else 0


def _stated(headers: Mapping[str, str], now: float) -> float:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["Retry-After"])
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["Retry-After"]).timestamp() - now
    return 0
