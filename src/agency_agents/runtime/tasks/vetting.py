"""Everything that code checks before an output goes to a reviewer or to the next step."""

import asyncio
import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from agency_agents.core import checks
from agency_agents.core.evidence import Evidence
from agency_agents.definition import schemas, uses
from agency_agents.definition.agency import Check
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Failure
from agency_agents.values import Schema, dumps

CHECK_SECONDS = 60


def with_evidence(job: Job, value: Any, shape: Schema) -> tuple[Any, list[str]]:
    evidence = Evidence(value, shape, list(job.attempt.sources.values()), job.stage.input_text)
    job.attempt.cited = evidence.cited
    return evidence.value, evidence.problems


async def vet(job: Job, output: Any) -> tuple[Any, list[str]]:
    """For an output that already fits its schema."""
    program, role = job.program, job.attempt.role
    contract = program.outputs[job.step.name]
    problems: list[str] = []
    # In a whole JSON Schema, a default is only a remark.
    if contract.has_defaults and (job.step.ask or (role and (role.output_model or "output" in role.at.lines))):
        filled = schemas.with_defaults(output, contract.shape)
        output = output if filled == output or contract.violations(filled) else filled
    if contract.cites:
        output, problems = with_evidence(job, output, contract.shape)
    problems += await failed_checks(job, uses.checks_of(job.agency, job.step), output, contract.shape)
    if role and role.output_model and not job.step.output:
        model = program.functions[role.output_model]

        def validate(value: Any) -> None:
            model.model_validate_json(dumps(value))  # a strict model takes a date only from JSON

        problems += await _users_check(job.at("model"), role.output_model, validate, output)
    return output, problems


async def require(job: Job, output: Any, what: str) -> Any:
    """As `vet`, for an output that no model can be asked to mend. It hands on every source that reached it."""
    output, problems = await vet(job, output)
    job.attempt.cited = tuple(job.attempt.sources)
    if problems:
        raise Failure("checks", f"its {what} failed its checks: {'; '.join(problems)}")
    return output


async def failed_checks(
    job: Job, wanted: tuple[Check, ...], output: Any, shape: Schema, shown: dict[str, Any] | None = None
) -> list[str]:
    """`shown` is what its author was given, where that is not just the step's reads."""
    problems: list[str] = []
    for n, check in enumerate(wanted, 1):
        seen = [shown or job.attempt.reading.shown(), job.task.card.goal] if job.attempt.role else None
        problems += checks.failures(check, output, job.scope_with(output), shape, seen)
        if check.call:
            found = await _users_check(
                job.at(f"check-{n}"), check.call, job.program.functions[check.call], output, shown
            )
            problems += [check.message] if found and check.message else found
        if check.called and not _has_called(job.at(f"check-{n}"), check.called):
            problems.append(check.message or f"no call of '{check.called}' has succeeded")
    return problems


def _has_called(job: Job, tool: str) -> bool:
    """Recorded, since on a second pass the journal also holds the calls that came later."""
    calls = (call for call in job.task.calls.values() if call.started.task == job.task.id)
    succeeded = any(call.started.target == tool and call.ended and not call.fault for call in calls)
    return bool(job.record("succeeded", data=succeeded).data)


async def _users_check(job: Job, name: str, function: Callable[..., Any], output: Any, shown: Any = None) -> list[str]:
    """It gets the output, and what the step reads if it asks for a second argument.

    It fails by returning False or reasons, or by raising ValueError or AssertionError.
    """
    from agency_agents.tools.function import run_function

    if (earlier := job.recall("called")) is not None:
        return list(earlier.data)
    others = list(inspect.signature(function).parameters.values())[1:2]
    reads = [shown or job.attempt.reading.shown() for p in others if p.default in (p.empty, None)]
    work = job.run.world.spawn(run_function(function, *copy.deepcopy([output, *reads])))
    try:
        async with asyncio.timeout(CHECK_SECONDS):
            reasons = reasons_in(await asyncio.shield(work), name)
    except (ValueError, AssertionError) as error:
        reasons = reasons_in(str(error) or False, name)
    except Exception as error:
        said = f"{type(error).__name__}: {error}" if work.done() else f"over {CHECK_SECONDS}s"
        cause = job.run.world.redact(f"the check '{name}' itself broke: {said}")
        raise Failure("check-error", cause) from error
    return list(job.record("called", data=job.run.world.redact(reasons)).data)


def reasons_in(result: Any, name: str) -> list[str]:
    if result is None or result == "":
        return []
    if isinstance(result, str):
        return [result]
    if isinstance(result, list | tuple | Iterator):
        reasons = list(result)
        if all(isinstance(reason, str) for reason in reasons):
            return reasons
    elif result in (True, False):
        return [] if result else [f"the check '{name}' failed"]
    raise TypeError(f"it returned {result!r:.80}; return True, False, a reason or a list of them")
