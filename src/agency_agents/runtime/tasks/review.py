"""Review: a verdict, then revisions of the places that it lists, and in the end a person."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

from msgspec.structs import replace

from agency_agents.core import detectors, edits, prompts, verdicts
from agency_agents.core import events as ev
from agency_agents.core.answers import WORDS
from agency_agents.core.workbench import Task
from agency_agents.definition.agency import Review
from agency_agents.runtime.attempts import Work, subtask
from agency_agents.runtime.job import Job
from agency_agents.runtime.run import Failure, Skipped
from agency_agents.runtime.tasks import writing
from agency_agents.runtime.tasks.approvals import read_decision
from agency_agents.runtime.tasks.conversation import Assignment
from agency_agents.runtime.tasks.deciding import Proposal, Ruling, decide
from agency_agents.runtime.tasks.vetting import vet
from agency_agents.values import counted, dumps, lookup, pretty


async def reviewed(job: Job, review: Review, output: Any, reopened_work: Work) -> Any:
    if not job.calls_for(review.when, output):
        return output
    reviewers = [replace(decider, reads=(*review.reads, *decider.reads)) for decider in review.by]
    draft = _Draft(job, review, output)
    for n in count(1):
        here = job.at(f"review-{n}")
        here.move("reviewing")
        draft.versions.append(dumps(draft.value))
        ruling = await decide(here, reviewers, draft)
        if ruling.agreed:
            return draft.value
        if not ruling.changes:
            raise Skipped(f"{ruling.by} rejected it: {ruling.reason or 'no reason was given'}")
        here = job.at(f"revision-{n}")
        here.move("revising")
        material = await _reopen(here, ruling.changes, reopened_work)
        old, draft.value = draft.value, await writing.revise(here, draft.value, ruling.changes, material)
        places = edits.outermost((change["where"] for change in ruling.changes), old)
        made = {place: [lookup(v, edits.steps_of(place, old)) for v in (old, draft.value)] for place in places}
        here.record("revision", data={"by": ruling.by, "changes": ruling.changes, "places": made})
    raise AssertionError


async def _reopen(job: Job, changes: Sequence[Mapping[str, Any]], work: Work) -> dict[str, Any]:
    """One more task of an earlier step for each change that asks for it."""
    run, attempt, material = job.run, job.attempt, {}
    for n, change in enumerate(changes, 1):
        if not (step := change.get("reopen")):
            continue
        here = job.at(f"reopen-{n}")
        if here.key not in run.state.tasks:
            _watch_for_thrash(here)
        here.record("reopen", f"reopened '{step}': {change['fix']}")
        task = await subtask(here, str(job.agency.flow[step].role), work, step, change["fix"])
        if task.state == "failed":
            raise Failure(task.code, f"reopening '{step}' failed: {task.reason}")
        if task.state == "skipped":
            continue
        read_on(here, task)
        attempt.outside |= task.outside
        material[f"new_material_{n}"] = task.output
    return material


def read_on(job: Job, reopened: Task) -> None:
    """Its output makes a new version of its step, which this job reads from here on."""
    step = reopened.card.step
    if not job.recall("version"):
        job.run.journal.add(ev.StepEnded(step, reopened.id, job.flow.id))
    job.attempt.reading.advance(step, job.record("version", data=job.flow.artifact(step).version).data)


def _watch_for_thrash(job: Job) -> None:
    state = job.run.state
    accepted = [t.ended or 0 for t in state.tasks.values() if t.state == "done" and not t.card.parent]
    asked = [a.at for id, a in state.answers.items() if state.questions[id].kind == "thrash"]
    since = max(accepted + asked, default=0)
    started = sum(d.kind == "reopen" and d.at > since for d in state.decisions.values())
    if started >= detectors.THRASH_TASKS or job.recall("thrash"):
        text = f"{detectors.THRASH_TASKS} tasks were reopened, with nothing newly accepted. Go on?"
        job.ask("thrash", job.record("thrash", text).text, ("continue", "skip", "abort"))


def reopened_item(job: Job) -> Any:
    """A reopened task of an `each` step has no element, so what is asked for stands in."""
    elements = job.attempt.reading.elements(job.step.each or "")
    return job.task.card.goal if all(isinstance(element, str) for element in elements) else None


class _Draft(Proposal):
    def __init__(self, job: Job, review: Review, value: Any) -> None:
        self.value, self._job, self._may_reopen = value, job, review.may_reopen
        self.versions: list[str] = []
        """What was put up for review in each round."""
        self._revisions = review.revisions
        self._rejections: list[str] = []
        self._contract = job.program.outputs[job.step.name]
        self._verdict = verdicts.verdict_contract(review.may_reopen)

    def _faults(self, verdict: Any) -> list[str]:
        return list(verdicts.verdict_faults(verdict, self.value, self._contract.shape, self._may_reopen))

    def for_role(self, shown: dict[str, Any]) -> Assignment:
        async def vet_verdict(job: Job, verdict: Any) -> tuple[Any, list[str]]:
            return verdict, self._faults(verdict)

        card = writing.card(self._job)
        goal = f"{prompts.REVIEW} Its author's task was: {card.goal}" if card.goal else prompts.REVIEW
        choices = partial(verdicts.verdict_choices, self.value, self._contract.shape, self._may_reopen)
        work = {"work": self.value}
        assignment = Assignment(shown | work, goal, self._verdict, vet_verdict, card.acceptance, choices=choices)
        if self._job.step.planned and self._job.step.tool:  # its result may be a whole page
            assignment.results = work
        return assignment

    def for_tool(self) -> dict[str, Any]:
        return {"step": self._job.step.name, "output": self.value}

    def read(self, by: str, output: Any) -> Ruling | str:
        """A rejection that the author cannot or may no longer act on goes to a person."""
        if self._verdict.violations(output) or self._faults(output):
            ruling = read_decision(by, output)  # a tool may simply approve or reject
        else:
            listed = "; ".join(f"{c['where']}: {c['fix']}" for c in output["changes"])
            reason = f"score {output['score']}. {listed}".strip()
            ruling = Ruling(output["verdict"] == "pass", by, reason, output["changes"])
        if isinstance(ruling, str) or ruling.agreed:
            return ruling
        self._rejections.append(f"Round {len(self.versions)}, {by}: {ruling.reason}")
        spent = len(self.versions) > self._revisions or detectors.all_alike(self.versions)
        if self._job.step.role and ruling.changes and not spent:
            return ruling
        if self._job.step.planned:
            raise Failure("rejected", f"it did not meet its criteria: {ruling.reason}")
        return "\n".join([f"It was rejected {counted(len(self._rejections), 'time')}:", *self._rejections])

    def ask(self, job: Job, why: str) -> ev.Answered:
        text = "\n".join(filter(None, (f"Review the output of '{job.task.id}'.", why, pretty(self.value))))
        choices = ("accept", *(["revise"] if job.step.role else []), "reject")
        takes = {"accept": self._contract.schema, "revise": WORDS}
        return job.ask("review", text, choices, takes=takes, needs_value=("revise",), proposal=self.value)

    async def edit(self, job: Job, value: Any) -> list[str]:
        cited = job.attempt.cited
        value, problems = await vet(job, value)
        if problems:
            job.attempt.cited = cited
        else:
            self.value = value
        return problems
