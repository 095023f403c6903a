"""`agency check --prompts`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from agency_agents.cli.common import pairs

if TYPE_CHECKING:
    from agency_agents.definition.agency import Agency
    from agency_agents.services.previewing import Preview


def prompts_of(agency: "Agency", inputs: tuple[str, ...]) -> "list[Preview]":
    from agency_agents.cli.following import looking
    from agency_agents.services.previewing import previews

    return looking(lambda _: previews(agency, pairs(inputs, "--input")))


def in_words(previews: "list[Preview]") -> str:
    lead = "What is between tags comes from a trial on twins. The rest is what each model is sent first."
    return "\n\n".join([lead, *("\n".join(_lines(one)) for one in previews)])


def _lines(one: "Preview") -> Iterator[str]:
    from agency_agents.values import dumps

    yield f"== {one.role} on {one.model}: {one.key or 'no trial reached it, so these are only its instructions'}"
    yield f"[system] {one.system}"
    yield from (f"[{message['role']}] {message['text']}" for message in one.messages)
    yield from (f"[tool] {tool['name']}: {tool['description']} {dumps(tool['schema'])}" for tool in one.tools)
    if one.schema:
        yield f"[contract] {dumps(one.schema)}"
