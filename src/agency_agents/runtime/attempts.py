"""A task's life: attempts, one after another, until one delivers or nobody wants another."""

from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any

from msgspec.structs import replace

from agency_agents.core import events as ev
from agency_agents.core.answers import WORDS
from agency_agents.core.reading import Reading
from agency_agents.core.workbench import FINISHED, Task
from agency_agents.definition.agency import Agency, ModelSpec, Role, Step
from agency_agents.definition.expressions import ExpressionError
from agency_agents.runtime.job import ALWAYS, Attempt, Job
from agency_agents.runtime.run import Failure, Run, Skipped, Waiting
from agency_agents.values import pretty

Work = Callable[[Job], Awaitable[Any]]


async def perform(run: Run, task: Task, work: Work, on_failure: str) -> None:
    """Take a task to its end. Raises Waiting or Halted when it cannot get there yet."""
    add = run.journal.add
    if task.state in FINISHED:
        return
    if task.state == "blocked":
        add(ev.TaskMoved(task.id, "ready"))
    if task.state in ("created", "ready"):
        add(ev.TaskMoved(task.id, "running"))
    newer: dict[str, int] = {}
    try:
        output, attempt = await _attempts(run, task, work, on_failure, newer)
    except Waiting as waiting:
        asked, *others = waiting.questions
        also = tuple(other.id for other in others)
        add(ev.TaskMoved(task.id, "blocked", asked.text.partition("\n")[0], question=asked.id, also=also))
        raise
    except Skipped as skipped:
        add(ev.TaskMoved(task.id, "skipped", skipped.reason, skipped.code, read=newer))
    except Failure as failure:
        add(ev.TaskMoved(task.id, "failed", failure.cause, code=failure.code))
    else:
        done = ev.TaskMoved(task.id, "done", output=ev.Payload(output), read=newer)
        done.sources, done.outside = attempt.cited, attempt.outside
        add(done)


async def subtask(job: Job, to: str, work: Work, step: str = "", goal: str = "") -> Task:
    """A task done on behalf of another, such as a review. Its id is the key where it began."""
    run = job.run
    if job.key not in run.state.tasks:
        run.journal.add(ev.TaskCreated(job.key, step or job.step.name, to, job.task.id, goal, flow=job.flow.id))
    task = run.state.tasks[job.key]
    await perform(run, task, work, job.agency.flow[step].on_failure if step else "fail")
    return task


async def _attempts(run: Run, task: Task, work: Work, on_failure: str, newer: dict[str, int]) -> tuple[Any, Attempt]:
    """`newer` gets the versions that its reopenings made. Later attempts read those too."""
    stage = run.stage(task.card.flow)
    step, role, chain = _doer(stage.flow.agency, task)
    model, retried = 0, ""
    amendments: tuple[str, ...] = ()
    history: list[str] = []
    for n in count(1):
        reading = Reading(run.state, stage.flow, step, stage.program.needs[step.name], task.read | newer)
        held = dict.fromkeys(role.tools if role else (task.card.to,), ALWAYS)
        attempt = Attempt(reading, role, chain[model], held, reading.outside, amendments, retried)
        job = Job(run, stage, task, step, attempt, task.id if n == 1 else f"{task.id}/attempt-{n}")
        if (ended := job.recall("failure")) is None:
            try:
                return await work(job), attempt
            except (Failure, ExpressionError, RecursionError) as error:
                ended = _record_failure(job, error)
            finally:
                newer |= reading.advanced
        newer |= ended.data["read"]
        failure = Failure(cause=ended.text, **ended.data["failure"])
        history.append(f"{n}. {failure.cause}")
        if failure.code == "diverged":
            continue
        if failure.fallback and model + 1 < len(chain) and (following := chain[model + 1]):
            job.record("fallback", f"{failure.cause}; used {following.use} instead")
            model, retried = model + 1, ""
            continue
        answer = _last_resort(job, failure, on_failure, history)
        if answer.choice == "accept":
            attempt.cited, attempt.outside = tuple(ended.data["cited"]), ended.data["outside"]
            return failure.partial, attempt
        job.record("retry", f"{answer.by} chose to {answer.choice}")
        model, retried = 0, failure.code
        if answer.choice == "amend":
            amendments += (answer.value,)
    raise AssertionError


def _doer(agency: Agency, task: Task) -> tuple[Step, Role | None, tuple[ModelSpec | None, ...]]:
    step = agency.flow[task.card.step]
    role = agency.roles.get(task.card.to) if task.card.parent or step.role else None
    if role and role.delegates and step.planned and task.card.parent:  # a planner accepts a task with no tools
        role = replace(role, tools=(), may_request=())
    return step, role, agency.chain(role) if role else (None,)


def _record_failure(job: Job, error: Failure | ExpressionError | RecursionError) -> ev.Decided:
    if isinstance(error, RecursionError):
        error = Failure("too-deep", "its data is nested too deeply")
    failure = error if isinstance(error, Failure) else Failure(error.code, error.cause)
    facts = {"code": failure.code, "fallback": failure.fallback, "partial": failure.partial}
    attempt = job.attempt
    got = {"cited": attempt.cited, "outside": attempt.outside, "read": attempt.reading.advanced}
    return job.record("failure", failure.cause, {"failure": facts} | got)


def _last_resort(job: Job, failure: Failure, on_failure: str, history: list[str]) -> ev.Answered:
    if on_failure == "skip":
        if not job.flow.start or job.flow.kind == "agency":  # a planner or a panel says what came of it
            job.record("gap", f"skipped after it failed: {failure.cause}")
        raise Skipped(f"it failed: {failure.cause}", failure.code)
    if on_failure == "fail":
        raise failure
    text = f"'{job.task.id}' ({job.task.card.to}) failed: {failure.cause}"
    choices: tuple[str, ...] = ("retry", "amend", "skip", "abort") if job.attempt.role else ("retry", "skip", "abort")
    if len(history) > 1:
        text += "\nAttempts so far:\n" + "\n".join(history[-5:])
    if failure.partial is not None:
        text += f"\nIts last output:\n{pretty(failure.partial)}"
        choices += ("accept",)
    return job.ask("failure", text, choices, takes={"amend": WORDS}, needs_value=("amend",))
