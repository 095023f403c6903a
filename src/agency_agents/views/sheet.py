"""A batch's results as a file: a record for each row, in the order of the input."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from agency_agents.definition.rows import TABLES
from agency_agents.values import as_text, dumps
from agency_agents.views.result import Result

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_FACTS = ("line", "run", "status", "reason", "twin", "shadow")


def records(rows: Mapping[int, Any], results: Mapping[int, Result]) -> list[dict[str, Any]]:
    return [
        {"line": line, "input": row}
        | (asdict(results[line]) if line in results else {"run": None, "status": "not started"})
        for line, row in rows.items()
    ]


def write(path: Path, found: list[dict[str, Any]]) -> None:
    if path.suffix.lower() not in TABLES:
        path.write_text("".join(dumps(record) + "\n" for record in found), "utf-8")
        return
    flat = [_flat(record) for record in found]
    columns = list(dict.fromkeys(column for record in flat for column in record))
    # Excel takes a file for UTF-8 only if it has a byte-order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        dialect = "excel-tab" if path.suffix.lower() == ".tsv" else "excel"
        writer = csv.DictWriter(file, columns, dialect=dialect, quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        writer.writerows(flat)


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    cells = {name: record.get(name) for name in _FACTS}
    if usage := record.get("usage"):
        cells["tokens"] = usage.tokens
        cells["cost_usd"] = "unknown" if usage.cost_usd is None else usage.cost_usd
        cells["caveats"] = "; ".join(record["caveats"])
        cells["reason"] = cells["reason"] or "; ".join(q.text for q in record["questions"])
    for name in ("input", "output"):
        if isinstance(value := record.get(name), dict):
            cells |= {f"{name}.{key}": part for key, part in value.items()}
        elif value is not None:
            cells[name] = value
    return {column: _cell(value) for column, value in cells.items()}


def _cell(value: Any) -> Any:
    if value is None or type(value) in (int, float):
        return value
    return "'" + text if _FORMULA.match(text := as_text(value)) else text
