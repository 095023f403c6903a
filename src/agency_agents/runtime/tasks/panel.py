"""A panel: members answer independently; one confident conclusion is adopted, and otherwise a person rules."""

from typing import Any

from agency_agents.core import prompts
from agency_agents.core.verdicts import DISPUTES
from agency_agents.definition.agency import Panel, Step
from agency_agents.definition.deliverables import with_confidence
from agency_agents.runtime.attempts import subtask
from agency_agents.runtime.job import Job
from agency_agents.runtime.tasks.conversation import Assignment, Conversation
from agency_agents.runtime.tasks.nesting import run_flow
from agency_agents.runtime.tasks.vetting import vet
from agency_agents.values import as_text, digest, dumps, shorten


async def convene(job: Job, panel: Panel) -> Any:
    reading = job.attempt.reading
    steps = {f"{role}-answer": _member(job, role) for role in panel.roles}
    flow = (await run_flow(job.at("panel"), "panel", steps, reading.used())).flow
    artifacts = {step.by: flow.artifact(name) for name, step in steps.items()}
    answers = {role: artifact.value for role, artifact in artifacts.items() if not artifact.skipped}
    silent = [f"{role} gave no answer: {artifact.skipped}" for role, artifact in artifacts.items() if artifact.skipped]
    sure = [answer for answer in answers.values() if answer["confidence"] > panel.confidence]
    conclusions = {_conclusion(answer[panel.field]) for answer in sure}
    if len(conclusions) != 1 or silent:  # a member who failed might have been sure of the opposite
        return await _ruled(job, panel, answers, silent)
    adopted = max(sure, key=lambda answer: answer["confidence"])
    job.record("panel", f"adopted {_stand(panel, adopted)}", answers)
    for role, answer in answers.items():
        if _conclusion(answer[panel.field]) not in conclusions:
            job.at(role).record("dissent", f"{role} dissented: {_stand(panel, answer)}")
    return adopted


def _member(job: Job, role: str) -> Step:
    return Step(
        name=f"{role}-answer",
        role=role,
        goal=f"{job.step.goal}\n{prompts.CONFIDENCE}".strip(),
        acceptance=job.step.acceptance,
        may_read=tuple(job.attempt.reading.shown()),
        output=with_confidence(job.agency.roles[role].output),
        approval=job.step.approval,
        on_failure="skip",
    )


def _conclusion(value: Any) -> str:
    return digest(" ".join(value.casefold().split()) if isinstance(value, str) else value)


def _stand(panel: Panel, answer: Any) -> str:
    return f"{panel.field} = {shorten(dumps(answer[panel.field]))}, with confidence {answer['confidence']:g}"


async def _ruled(job: Job, panel: Panel, answers: dict[str, Any], silent: list[str]) -> Any:
    disputes = await _disputes(job.at("coordinator"), panel, answers) if len(answers) > 1 else []
    lines = [
        f"The panel at '{job.task.id}' has no single conclusion above {panel.confidence:g}. Choose whose to adopt.",
        *(f"{role}: {shorten(dumps(answer), 2000)}" for role, answer in answers.items()),
        *silent,
        *(f"In dispute: {dispute['point']} Cause: {dispute['cause']}" for dispute in disputes),
    ]
    text, schema = "\n".join(lines), with_confidence(job.agency.roles[panel.roles[0]].output)
    fields = {name: field for name, field in schema["properties"].items() if name != "confidence"}
    takes = {
        "answer": schema | {"properties": fields, "required": [k for k in schema["required"] if k != "confidence"]}
    }
    while True:
        choices = (*answers, "answer", "skip", "abort")
        ruling = job.ask("panel", text, choices, takes=takes, needs_value=("answer",))
        if ruling.choice in answers:
            output = answers[ruling.choice]
            break
        output, problems = await vet(job, ruling.value | {"confidence": 1})
        if not problems:
            break
        job, text = job.at("again"), "\n".join([*lines, f"Your answer was not taken: {'; '.join(problems)}"])
    job.record("ruling", f"{ruling.by} ruled: {panel.field} = {shorten(as_text(output[panel.field]))}", answers)
    return output


async def _disputes(job: Job, panel: Panel, answers: dict[str, Any]) -> list[dict[str, str]]:
    """The coordinator's contract has no place for a decision."""

    async def listing(inner: Job) -> Any:
        inner.attempt.outside |= job.attempt.outside
        shown = job.attempt.reading.shown() | {"answers": answers}
        return await Conversation(inner, Assignment(shown, prompts.COORDINATE, DISPUTES, may_ask=False)).deliver()

    if panel.coordinator is None:
        return []
    task = await subtask(job, panel.coordinator, listing)
    if task.state != "done":
        job.record("gap", f"'{panel.coordinator}' could not list the disputes: {task.reason}")
        return []
    return list(task.output["disputes"])
