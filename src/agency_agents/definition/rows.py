"""A batch's input file: JSON Lines or CSV, with one run's input in each row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec

from agency_agents.definition.agency import Agency
from agency_agents.definition.inputs import MAX_INPUT_BYTES, first_field, prepare_input
from agency_agents.definition.schemas import properties_of
from agency_agents.definition.yaml_tree import read_text
from agency_agents.errors import DefinitionError, Problem, UsageError, suggest

TABLES, JSON_LINES = (".csv", ".tsv"), (".jsonl", ".ndjson")
MAX_BATCH_BYTES = 100_000_000
_MAX_PROBLEMS = 50
_TITLE_LINES = 10
_TOTAL = re.compile(r"((grand )?totals?|合计|总计)[:：]?", re.IGNORECASE)

Rows = Iterator[tuple[int, dict[str, Any] | UsageError]]


def read_rows(path: Path, agency: Agency, common: Mapping[str, Any]) -> dict[int, dict[str, Any]]:
    """Each row by its line, with `common` for what it leaves out. Raises for bad rows.

    A row may have values that are no input, such as an id. They only go on to the results.
    """
    text = read_text(path, str(path), MAX_BATCH_BYTES)
    rows, problems = {}, []
    for line, row in (_table if path.suffix.lower() in TABLES else _json_lines)(text, agency):
        try:
            if isinstance(row, UsageError):
                raise row
            prepare_input(agency, {**common, **inputs_in(row, agency)})
            rows[line] = {**common, **row}
        except UsageError as error:
            fix = "fill it in, or " * error.fix.startswith("add --input") + error.fix
            problems.append(Problem(str(path), line, error.code, error.cause, fix))
        if len(problems) >= _MAX_PROBLEMS:
            break
    if not rows and not problems:
        problems.append(Problem(str(path), 0, "bad-input", "it has no rows", "add one for a run"))
    if problems:
        raise DefinitionError(problems)
    return rows


def inputs_in(row: Mapping[str, Any], agency: Agency) -> dict[str, Any]:
    fields = properties_of(agency.input)
    return {name: value for name, value in row.items() if name in fields}


def _json_lines(text: str, agency: Agency) -> Rows:
    for line, written in enumerate(text.split("\n"), 1):
        row: dict[str, Any] | str | UsageError | None
        try:
            row = msgspec.json.decode(written, type=dict[str, Any] | str) if written.strip() else None
        except (msgspec.DecodeError, RecursionError) as error:
            fix = 'write one JSON object on each line, such as {"request": "…"}'
            row = UsageError("bad-input", str(error), fix)
        if isinstance(row, dict):
            yield line, _naming_fault(tuple(row), tuple(properties_of(agency.input))) or row
        elif row is not None:
            yield line, {first_field(agency): row} if isinstance(row, str) else row


def _table(text: str, agency: Agency) -> Rows:
    fields, header = properties_of(agency.input), None
    for line, cells in (records := list(_records(text))):
        if isinstance(cells, UsageError):
            yield line, cells
        elif header is None:
            by_case = {name.casefold(): name for name in fields}
            header = [c if c in fields else by_case.get(c.casefold(), c) for c in cells]
            if fault := _naming_fault(tuple(filter(None, header)), tuple(fields)):
                yield line, _lower_header(text, line, fields) or fault
                return
        elif any(cells[len(header) :]) or any(c and not h for h, c in zip(header, cells, strict=False)):
            fix = "put a value in double quotes when it has the separator in it"
            yield line, UsageError("bad-input", "it has a value under no column's name", fix)
        elif line == records[-1][0] and len(records) > 3 and _TOTAL.fullmatch(cells[0]):
            yield line, UsageError("bad-input", f"the last row, '{cells[0]}', is a sum and no run's input", "remove it")
        else:
            yield line, {name: cell for name, cell in zip(header, cells, strict=False) if cell}


def _lower_header(text: str, first: int, fields: Mapping[str, Any]) -> UsageError | None:
    """Spreadsheets put a title, or `sep=;`, above the names."""
    names = {name.casefold() for name in fields}
    for line, written in enumerate(text.split("\n", first + _TITLE_LINES)[first : first + _TITLE_LINES], first + 1):
        if names & {cell.strip(' "').casefold() for cell in re.split(r"[,;\t|]", written)}:
            return UsageError("bad-input", f"the columns are not named until line {line}", "remove the lines above it")
    return None


def _records(text: str) -> Iterator[tuple[int, list[str] | UsageError]]:
    """The records that are not blank, each with the line where it starts."""
    # The header holds only names, so whichever separator it has is the file's.
    separator = max(",;\t|", key=text.lstrip("\n").partition("\n")[0].count)
    csv.field_size_limit(MAX_INPUT_BYTES)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        fix = 'close each quoted value right before its separator, and write "" for a quote in it'
        yield line, UsageError("bad-input", f"this is not valid CSV: {error}", fix)


def _naming_fault(names: tuple[str, ...], fields: tuple[str, ...]) -> UsageError | None:
    """A name that is no input is a mistake when it nearly is one, or when none of them is."""
    absent = [field for field in fields if field not in names]
    for name in (name for name in names if name not in fields):
        if len(absent) == len(fields) or get_close_matches(name.casefold(), absent, 1, 0.75):
            fix = suggest(name, fields, "inputs") + "; a table's first row names them"
            return UsageError("bad-input", f"there is no input '{name}'", fix)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        return UsageError("bad-input", f"two columns are named '{twice[0]}'", "remove one")
    return None
