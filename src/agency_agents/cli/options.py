"""The options that several commands take, and how their values are read."""

import re
import time
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

import click
import msgspec

from agency_agents.definition.agency import Agency
from agency_agents.errors import UsageError
from agency_agents.values import visible

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

twin_option = click.option("--twin", is_flag=True, help="Use stand-ins for models and outside tools.")
shadow_option = click.option("--shadow", is_flag=True, help="Record writes instead of making them.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
model_option = click.option(
    "--model", "models", multiple=True, metavar="[TIER=]MODEL",
    help="Use this model for every role, or for one tier: openai:NAME, small=local:.",
)  # fmt: skip
input_option = click.option("--input", "inputs", multiple=True, metavar="KEY=VALUE", help="One field of the input.")
out_option = click.option(
    "--out", "out_dir", type=FOLDER,
    help="Also save the deliverable in this folder, as .md, .html and .json.",
)  # fmt: skip
budget_option = click.option(
    "--budget", "budgets", multiple=True, metavar="KEY=VALUE",
    help="Set a limit for the whole run: cost_usd, tokens, model_calls, tool_calls or time.",
)  # fmt: skip


def pairs(written: Iterable[str], option: str) -> dict[str, str]:
    found = {}
    for pair in written:
        key, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"write KEY=VALUE, not '{visible(pair)}'", param_hint=option)
        found[key.strip()] = value
    return found


def by_tier(models: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The values of --model that name a tier, and the others."""
    tiered = [model for model in models if re.match(r"\w+=", model)]
    return tiered, [model for model in models if model not in tiered]


def model_choice(models: tuple[str, ...]) -> str | dict[str, str] | None:
    tiered, general = by_tier(models)
    if not tiered:
        return general[-1] if general else None
    return pairs(tiered, "--model") | ({"default": general[-1]} if general else {})


def budget_of(written: tuple[str, ...]) -> dict[str, Any]:
    from agency_agents.definition.inputs import typed

    entries = (entry for group in written for entry in group.split(","))
    return {key: typed(value, {}) for key, value in pairs(entries, "--budget").items()}


def input_of(agency: Agency, text: str | None, inputs: tuple[str, ...]) -> dict[str, Any]:
    from agency_agents.definition.inputs import first_field

    given = pairs(inputs, "--input")
    if text is not None and given.setdefault(first := first_field(agency), text) != text:
        raise click.UsageError(f"TEXT is the input's '{first}', which --input also gives; put quotes round its value")
    return given


def value_in(path: Path) -> Any:
    """JSON if its name says so, and otherwise text."""
    from agency_agents.definition.inputs import MAX_INPUT_BYTES, is_deeper
    from agency_agents.definition.yaml_tree import MAX_DEPTH, read_text

    text = read_text(path, str(path), MAX_INPUT_BYTES)
    try:
        value = msgspec.json.decode(text) if path.suffix.lower() == ".json" else text.strip()
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError("bad-file", f"{path} is not JSON: {error}", "correct it, or rename it if it is text") from None
    if is_deeper(value, MAX_DEPTH):
        raise UsageError("too-deep", f"{path} is nested over {MAX_DEPTH} deep", "flatten it")
    return value


class Moment(click.ParamType[float]):
    """Unix time. A bare date is its start in this machine's zone, or with `end`, its end."""

    name = "when"

    def __init__(self, end: bool = False) -> None:
        self._end = end

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from agency_agents.definition.notation import duration

        text = str(value).strip()
        if re.fullmatch("0[smhd]?", text):
            return time.time()
        try:
            if "-" not in text and not text[-1:].isdigit():  # a bare 30 would mean seconds, which nobody means
                return max(time.time() - duration(text), 0)
            whole_day = len(text) <= len(str(date.max))
            return (datetime.fromisoformat(text) + timedelta(self._end and whole_day)).timestamp()
        except (ValueError, OverflowError, OSError):
            self.fail(f"{text!r} is not a time; write it like 2026-03-31, 2026-03-31T18:00, 30d or 12h", param, ctx)
