"""What a twin says when twins.yaml does not: something that the run's own checks will pass."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

from agency_agents.core import checks
from agency_agents.core.contracts import STATUS, Contract
from agency_agents.core.figures import figures
from agency_agents.core.messages import Request
from agency_agents.core.reading import Reading
from agency_agents.core.samples import matching, sample
from agency_agents.core.state import RunState
from agency_agents.definition import uses
from agency_agents.definition.agency import Check, Tool
from agency_agents.definition.expressions import ExpressionError, evaluate
from agency_agents.definition.schemas import properties_of
from agency_agents.models.script import Call
from agency_agents.runtime.program import Program
from agency_agents.tools.base import Kind
from agency_agents.values import Schema, all_text, dumps, leaves

_TRIES = 30
_FORMS = ("anyOf", "oneOf", "allOf")
_WORD = re.compile(r"[\u3400-\u9fff]{2}|[^\W\d_\u3400-\u9fff]{4,}")
_MARKUP = re.compile(r'</?[\w.]+>|"\w+":|twin-\w+')


@lru_cache(maxsize=256)
def words_in(text: str) -> tuple[str, ...]:
    """Its first words, bar those that the evidence rules would take for a figure."""
    found = dict.fromkeys(_WORD.findall(_MARKUP.sub(" ", text[:600])))
    return tuple(islice(filter(_is_no_figure, found), 40))


@lru_cache(maxsize=4096)
def _is_no_figure(word: str) -> bool:
    return not list(figures(word))


@lru_cache(maxsize=32)
def _words_under(folder: Path) -> tuple[str, ...]:
    files = islice((p for p in sorted(folder.rglob("*")) if p.suffix in (".md", ".txt")), 20)
    return tuple(w for path in files for w in words_in(path.read_text("utf-8", "ignore")))


class Author:
    """A role's answer to one request."""

    def __init__(
        self,
        state: RunState,
        program: Program,
        request: Request,
        random: Random,
        open_kind: Callable[[Tool], Kind[Any]],
    ) -> None:
        self._state, self._program, self._open_kind = state, program, open_kind
        self._request, self._frame, self._random = request, request.frame, random
        self._task = state.tasks[state.calls[request.key].started.task]
        self._words = words_in(request.messages[0].text)
        tools = program.agency.tools
        self._reads = [o for o in self._frame.tools if o.name in tools and not tools[o.name].writes]

    @property
    def looks(self) -> bool:
        """It tries a tool that only reads as a step's task begins, and again if it got nothing."""
        messages, task = self._request.messages, self._task
        if len(messages) == 1:
            wants = not task.card.parent and self._request.key.startswith(f"{task.id}/turn-1")
        else:
            wants = len(messages) < 8 and messages[-1].text.startswith(("[]", "Error: "))
        return self._frame.schema is None or bool(wants and self._reads)

    def tool_call(self, name: str = "", given: dict[str, Any] | None = None) -> Call:
        tools = self._program.agency.tools
        citing = [offer for offer in self._reads if tools[offer.name].cite]
        offers = [o for o in self._frame.tools if o.name == name] if name else citing or self._reads
        if not (offers := offers or ([] if name else list(self._frame.tools[:1]))):
            return Call(name or "twin", given or {})
        offer, words = self._random.choice(offers), self._words
        required = offer.schema.get("required", ())
        schema = offer.schema | {"properties": {n: properties_of(offer.schema).get(n) for n in required}}
        arguments = sample(schema, self._random, words)
        tool = tools.get(offer.name)
        if tool and tool.use == "knowledge.search" and len(self._request.messages) > 1:
            # The prompt's words found nothing, so it borrows some from the documents.
            folder = Path(self._program.agency.folder, self._open_kind(tool).options.path)
            arguments["query"] += " " + sample({}, self._random, _words_under(folder))
        return Call(offer.name, arguments | (given or {}))

    def work(self, given: Any) -> Any:
        """A delivery with whatever is `given`: the first of a few that passes the step's checks."""
        if given is not None and not isinstance(given, dict):
            return given
        forms = (self._frame.schema or {}).get("anyOf", [{"type": "object"}])
        forms = [form for form in forms if STATUS not in form.get("properties", ())] or forms
        schema = {"anyOf": [form for form in forms if _admits(form, given or {})] or forms}
        if _has_refs(self._program.outputs[self._task.card.step]):
            schema = _finite(schema)
        wanted, scope = self._checks()
        keep = [text for check in wanted for text in _kept(check, scope, self._random)]
        for _ in range(_TRIES):
            value = sample(schema, self._random, self._words, keep) | (given or {})
            judged = scope | {"output": value, self._task.card.step: value}
            with suppress(ExpressionError):
                if not any(any(checks.failures(check, value, judged)) for check in wanted):
                    break
        return value

    def _checks(self) -> tuple[list[Check], dict[str, Any]]:
        agency, card = self._program.agency, self._task.card
        step = agency.flow[card.step]
        wanted = list(uses.checks_of(agency, step)) if card.to == step.role else []
        if "/planning-" in self._request.key.removeprefix(self._task.id):
            wanted = []
        if step.parts or "/revision-" in self._request.key:  # it writes just a piece of the output
            wanted = [Check(keeps=check.keeps, forbids=check.forbids) for check in wanted]
        if not wanted:
            return [], {}
        reading = Reading(
            self._state, self._state.flow_of(self._task), step, self._program.needs[step.name], self._task.read
        )
        if step.each and card.index is not None:
            reading.focus(card.index)
        return wanted, reading.scope


@lru_cache(maxsize=256)
def _has_refs(contract: Contract) -> bool:
    return '"$ref"' in dumps(contract.schema)


def _finite(schema: Any) -> Any:
    """A schema's recursion has become `{}`, which nothing invented would fit. So values end before it."""
    if not isinstance(schema, dict):
        return schema
    changed: Schema = {key: [_finite(form) for form in schema[key] if form] for key in _FORMS if key in schema}
    if "items" in schema:
        changed |= {"items": _finite(schema["items"])} if schema["items"] else {"maxItems": schema.get("minItems", 0)}
    if "properties" in schema:
        fields, required = schema["properties"].items(), schema.get("required", ())
        changed["properties"] = {name: _finite(part) for name, part in fields if part or name in required}
    return schema | changed


def _admits(form: Schema, given: dict[str, Any]) -> bool:
    """So that the rest of a verdict of `revise` is invented to suit it."""
    fields = properties_of(form)
    return all(fields.get(name, {}).get("const", value) == value for name, value in given.items())


def _kept(check: Check, scope: dict[str, Any], random: Random) -> list[str]:
    if isinstance(check.keeps, dict):
        return [matching(check.keeps["pattern"], random)]
    kept = evaluate(check.keeps, scope) if isinstance(check.keeps, str) else check.keeps
    return [str(leaf) for _, leaf in leaves(kept) if leaf is not None]


def result(returns: Contract, arguments: Any, given: Any, decides: bool, random: Random) -> Any:
    """A tool's result with whatever is `given`. One that `decides` approves, if its schema can."""
    value = sample(
        _finite(returns.shape) if _has_refs(returns) else returns.shape, random, words_in(all_text(arguments))
    )
    if given is not None:
        return value | given if isinstance(value, dict) and isinstance(given, dict) else given
    fields = value if isinstance(value, dict) else {}
    said = [key for key in ("decision", "status", "verdict") if key in fields] or ["decision"]
    approvals = (fields | dict.fromkeys(said, "APPROVED"), "APPROVED") if decides else ()
    return next((approval for approval in approvals if not returns.violations(approval)), value)
