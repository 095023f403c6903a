"""Durations, rates and lists of names, as people write them."""

import re
from typing import Any

from agency_agents.patterns import regex

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_UNITS = {
    "ms": "ms", "s": "s", "sec": "s", "second": "s", "m": "m", "min": "m", "minute": "m",
    "h": "h", "hr": "h", "hour": "h", "d": "d", "day": "d",
}  # fmt: skip
_LONGEST = 1000 * 365 * 86400
"""So that a deadline has a date."""
_PART = regex(r"(\d+(?:\.\d+)?)\s*([a-z]*)\s*")


def names(written: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in written.split(",") if name.strip())


def duration(written: Any) -> float:
    """Seconds in `90`, `30s`, `5 minutes` or `1h30m`."""
    text = str(written).strip().lower()
    parts = _PART.findall(text)
    units = [_UNITS.get(unit or "s") or _UNITS.get(unit.removesuffix("s")) for _, unit in parts]
    if parts and all(units) and not _PART.sub("", text):
        seconds = sum(float(n) * _SECONDS[u] for (n, _), u in zip(parts, units, strict=True) if u)
        if 0 < seconds <= _LONGEST:
            return seconds
    raise ValueError(f"'{written}' is not a duration; write it like 30s, 5m, 2h or 1d")


def rate(written: Any) -> tuple[int, float]:
    """Calls and seconds in `5/minute` or `10/30s`."""
    if match := re.fullmatch(r"([1-9]\d*)\s*/\s*(\d*)(.+)", str(written).strip()):
        try:
            return int(match[1]), duration((match[2] or "1") + match[3])
        except ValueError:
            pass
    raise ValueError(f"'{written}' is not a rate; write it like 5/minute or 10/30s")
