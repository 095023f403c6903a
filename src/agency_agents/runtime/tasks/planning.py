"""A planner's work: a checked plan, its tasks, another plan for what failed, and a delivery from the results."""

from collections.abc import Mapping
from functools import partial
from itertools import count
from typing import Any

from msgspec.structs import replace

from agency_agents.core import events as ev
from agency_agents.core import plans, prompts
from agency_agents.core.verdicts import APPROVAL
from agency_agents.definition.agency import MAX_PLAN_DEPTH, Step
from agency_agents.definition.check import check
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Failure, Skipped
from agency_agents.runtime.stage import Stage
from agency_agents.runtime.tasks import writing
from agency_agents.runtime.tasks.approvals import read_decision
from agency_agents.runtime.tasks.conversation import MAX_CHECK_RETRIES, Assignment, Conversation
from agency_agents.runtime.tasks.deciding import Proposal, Ruling, decide
from agency_agents.runtime.tasks.nesting import run_flow
from agency_agents.values import counted, pretty


async def delegate(job: Job, also_shown: Mapping[str, Any]) -> Any:
    if not _may_go_deeper(job):
        return await writing.write(job, also_shown)
    planner = _Planner(job, also_shown)
    for n in count(1):
        if not (steps := await planner.plan(job.at(f"planning-{n}"))):
            break
        stage = await run_flow(job.at(f"plan-{n}"), "plan", steps, planner.given)
        if not (failures := planner.take(stage)):
            break
        if n > job.step.plan.replans:
            if job.step.plan.collect and planner.has_outcome:  # a list can be shorter, with its gaps recorded
                break
            raise Failure("plan", f"after {counted(n, 'plan')} (plan.replans), {failures}", fallback=True)
        job.at(f"planning-{n + 1}").record("replan", failures)
    return await planner.deliver(job.at("delivery"))


def _may_go_deeper(job: Job) -> bool:
    """Past the limit, one answer serves every task under the first planner at that depth."""
    state = job.run.state
    depth, first = next(pair for pair in enumerate(state.lineage(job.task), 1) if not state.step_of(pair[1]).planned)
    if depth <= job.step.plan.depth:
        return True
    text = (
        f"'{job.task.id}' would split its goal again, at depth {depth} of {job.step.plan.depth}: {job.task.card.goal}\n"
        "Choose `alone` to have it do the work itself."
    )
    choices = ("alone", *(("continue",) if depth <= MAX_PLAN_DEPTH else ()), "skip", "abort")
    return job.ask("depth", text, choices, key=f"{first.id}/depth-{depth}").choice == "continue"


class _Planner(Proposal):
    def __init__(self, job: Job, also_shown: Mapping[str, Any]) -> None:
        assert job.attempt.role
        self._job, self._role, self._also_shown = job, job.attempt.role, also_shown
        self._contract = plans.plan_contract(
            job.step.plan.tasks, not set(self._role.delegates) <= job.agency.roles.keys()
        )
        self._done: dict[str, tuple[Step, Any]] = {}
        self._undone: dict[str, dict[str, str]] = {}
        self._declined: dict[str, Step] = {}
        """Those of `_undone` that a decider turned down."""
        self.has_outcome = False
        """Some task finished, or all those that failed gave up: a valid result, unlike a breakdown."""

    @property
    def _results(self) -> dict[str, Any]:
        return {id: output for id, (_, output) in self._done.items()}

    @property
    def given(self) -> dict[str, Any]:
        return self._job.attempt.reading.used() | self._results

    @property
    def _readable(self) -> dict[str, Any]:
        return self._job.attempt.reading.shown() | self._results

    @property
    def _taken(self) -> set[str]:
        return {*self.given, *self._declined}

    async def plan(self, job: Job) -> dict[str, Step]:
        """Mistakes go back once."""
        shown = {"delegates": plans.delegates(job.agency, self._role)}
        more = self._results | {"not_done": self._undone} if self._undone else {}
        card = writing.card(self._job, {**self._also_shown, **more}, prompts.REPLAN if more else prompts.PLAN)
        choices = partial(plans.plan_choices, job.agency, self._role, job.step, list(self._readable), self._taken)
        assignment = Assignment(shown | card.shown, card.goal, self._contract, self._vet, choices=choices)
        assignment.failed_checks, assignment.chances, assignment.results = MAX_CHECK_RETRIES - 1, "twice", self._done
        self.value = await Conversation(job, assignment).deliver()
        if self._steps(self.value):
            ruling = await decide(job.at("review"), job.step.plan.review, self)
            if not ruling.agreed:
                why = f"{ruling.by} rejected the plan: {ruling.reason or 'no reason was given'}"
                if not self._done:
                    raise Skipped(why)
                job.record("gap", why)
                return {}
        return self._steps(self.value)

    def _new_tasks(self, plan: Any) -> list[Any]:
        """A task that is listed again stays finished, or turned down."""
        done = {(id, step.by, step.goal) for id, (step, _) in self._done.items()}
        declined = [(step.by, step.with_ or step.goal) for step in self._declined.values()]
        tasks = (task for task in plan["tasks"] if (task["id"], task["to"], task["goal"]) not in done)
        return [task for task in tasks if (task["to"], task.get("with") or task["goal"]) not in declined]

    def _steps(self, plan: Any) -> dict[str, Step]:
        job = self._job
        return {task["id"]: plans.as_step(task, job.agency, self._role, job.step) for task in self._new_tasks(plan)}

    async def _vet(self, job: Job, plan: Any) -> tuple[Any, list[str]]:
        if not (tasks := self._new_tasks(plan)):
            return plan, [] if self._undone and self._done else ["tasks: a plan needs at least one task"]
        if faults := list(plans.task_faults(tasks, job.agency, self._role, self._readable, self._taken)):
            return plan, faults
        flow = replace(job.agency, flow=self._steps(plan), output=None, shadow=None)
        # The author's check followed outside text into every delegate, and the gate watches the rest.
        problems = (p for p in check(flow, job.program.functions, self.given) if p.code != "outside-text")
        return plan, [f"{problem.cause}; {problem.fix}" for problem in problems]

    def take(self, stage: Stage) -> str:
        """Keep what a plan finished. Returns what failed; what a person turned down is not tried another way."""
        flow, failures = stage.flow, {}
        self._undone = {id: self._undone[id] for id in self._declined}
        for id, step in flow.agency.flow.items():
            if (artifact := flow.artifact(id)).skipped is None:
                self._done[id] = (step, artifact.value)
                continue
            self._undone[id] = {"to": step.by, "goal": step.goal, "why": artifact.skipped}
            if (task := artifact.tasks[-1]).code:
                failures[f"'{id}' ({step.by}) failed: {task.reason.removeprefix('it failed: ')}"] = task.code
            elif not any(flow.artifact(name).skipped for name in stage.program.needs[id].required):
                self._declined[id] = step
        self.has_outcome = bool(self._done) or set(failures.values()) <= {"gave-up"}
        return "; ".join(failures)

    async def deliver(self, job: Job) -> Any:
        for id, undone in self._undone.items():
            job.at(id).record("gap", f"its task '{id}' was not done: {undone['why']}")
        if not self._done:
            raise Skipped("; ".join(f"'{id}' was skipped: {undone['why']}" for id, undone in self._undone.items()))
        if job.step.plan.collect:
            job.attempt.cited = tuple(job.attempt.sources)
            return [{"to": step.by, "goal": step.goal, "output": output} for step, output in self._done.values()]
        more = {"not_done": self._undone} if self._undone else {}
        assignment = writing.card(self._job, {**self._also_shown, **self._results, **more}, prompts.DELIVER)
        assignment.contract, assignment.results = plans.ByReference(assignment.contract, self._results), self._done
        return await Conversation(job, assignment).deliver()

    # The plan, put up for review

    def for_role(self, shown: dict[str, Any]) -> Assignment:
        return Assignment(shown | {"proposal": self.value}, prompts.APPROVE, APPROVAL)

    def for_tool(self) -> dict[str, Any]:
        return {"step": self._job.step.name, **self.value}

    def read(self, by: str, output: Any) -> Ruling | str:
        return read_decision(by, output)

    def ask(self, job: Job, why: str) -> ev.Answered:
        text = "\n".join(filter(None, (f"{self._role.id} has a plan for '{job.task.id}':", why, pretty(self.value))))
        takes = {"approve": self._contract.schema}
        return job.ask("plan", text, ("approve", "reject"), takes=takes, proposal=self.value)

    async def edit(self, job: Job, value: Any) -> list[str]:
        if not (faults := (await self._vet(job, value))[1]):
            self.value = value
        return faults
