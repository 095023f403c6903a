"""How a run stands: as JSON, as closing lines, and as saved files."""

from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from agency_agents.cli.output import local_time, write_file
from agency_agents.core.answers import expected
from agency_agents.core.events import Question
from agency_agents.core.state import RunState
from agency_agents.values import pretty
from agency_agents.views import changes
from agency_agents.views.document import citations, deliverable
from agency_agents.views.exact import exact
from agency_agents.views.page import page
from agency_agents.views.result import Result, mode_of, spent
from agency_agents.views.self_check import self_check, summed_up


def described(state: RunState, result: Result) -> dict[str, Any]:
    """What --json prints of a run."""
    cited = citations(state) if result.status == "succeeded" and state.sources else []
    forked = {"fork": found} if (found := changes.changes(state)) else {}
    return asdict(result) | {"citations": cited, "self_check": self_check(state)} | forked


def closing_lines(state: RunState, result: Result) -> str:
    marks = (" on twins" if result.twin else "") + (" in shadow" if result.shadow else "")
    ran = f" ({', '.join(result.models)})" if result.models not in ([], ["twin"]) else ""
    lines = [f"note: {caveat}" for caveat in result.caveats]
    write = "twin write" if result.twin else "write"
    lines += [f"{write}: {e.tool} in '{e.task}': {e.outcome}" for e in result.effects]
    lines += map(question_in_words, result.questions)
    lines += changes.in_words(state)
    lines.append(summed_up(self_check(state)))
    lines.append(f"{result.run} {result.status}{marks}: {result.seconds:.1f}s, {spent(result.usage)}{ran}")
    return "\n".join([*lines, *filter(None, [result.reason])])


def question_in_words(question: Question) -> str:
    choices = "|".join(question.choices)
    lines = [f"{question.id} ({question.kind}, run {question.run})", exact(question.text)]
    if question.deadline and question.default:
        lines.append(f"Unanswered by {local_time(question.deadline)}, it counts as '{question.default[0]}'.")
    if question.kind == "ask" and (wanted := expected(question.takes["answer"])):
        lines.append(f"TEXT is {wanted}")
    return "\n".join([*lines, f"Answer: agency answer {question.id} {{{choices}}} [TEXT]"])


def save(folder: Path | None, state: RunState, result: Result) -> list[Path]:
    """The deliverable, if there is one and a folder for it."""
    if folder is None or result.status != "succeeded":
        return []
    stem = "-".join([Path(result.agency).name, *mode_of(result.twin, result.shadow), result.run])
    made = deliverable(state)
    texts = {"md": made.markdown(), "html": page(made), "json": pretty(result.output) + "\n"}
    files = {folder / f"{stem}.{suffix}": text for suffix, text in texts.items()}
    for path, text in files.items():
        write_file(path, text)
    return list(files)
