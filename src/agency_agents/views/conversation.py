"""A run's journal as plain sentences between its roles, in English or Chinese.

Whether an event makes a line never depends on later events, so a run's lines only ever grow at the end.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import singledispatchmethod
from typing import Any, Literal

from msgspec import Struct

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.core.workbench import Flow
from agency_agents.definition import uses
from agency_agents.definition.agency import Step
from agency_agents.values import as_text, plain, shorten
from agency_agents.views.exact import exact
from agency_agents.views.result import mode_of

Kind = Literal["start", "plan", "handover", "verdict", "effect", "trouble", "question", "answer", "end"]
_GIST = 300
_CHINESE = re.compile("[\u4e00-\u9fff]")
_TELLING = ("title", "heading", "summary", "claim", "fix", "text", "quote")
_WORDS = {
    "start": ("A new run has begun.", "新的运行开始了。"),
    "start by": ("A new run has been started by {}.", "{} 发起了新的运行。"),
    "twin": ("It runs on twins, so its content is invented.", "本次使用替身，内容是虚构的。"),
    "shadow": ("It runs in shadow, so it writes nothing.", "本次是影子运行，不会真正写入。"),
    "plan": ("Please take on {}.", "请你负责 {}。"),
    "panel": ("Please each give your own view on {}.", "请各位独立给出对 {} 的判断。"),
    "adopted": ("The panel has agreed on {}.", "评审组已就 {} 达成结论。"),
    "done": ("I have finished {}.", "我已完成 {}。"),
    "again": ("I have updated {}.", "我已更新 {}。"),
    "reviewing": ("Please review {}.", "请审核 {}。"),
    "pass": ("I accept {}.", "{} 审核通过。"),
    "revise": ("Please revise {}.", "请修改 {}。"),
    "APPROVED": ("I approve what {} asks for.", "我批准 {} 的请求。"),
    "REJECTED": ("I reject what {} asks for.", "我拒绝 {} 的请求。"),
    "PENDING": ("I cannot decide on {}, so a person must.", "我无法对 {} 作出决定，需要人来决定。"),
    "wrote": ("I have called {}.", "我已调用 {}。"),
    "shadowed": ("I would have called {}.", "若非影子运行，我会调用 {}。"),
    "unwritten": ("My call to {} failed.", "调用 {} 失败了。"),
    "unknown": ("I do not know whether my call to {} took effect.", "我不确定对 {} 的调用是否生效。"),
    "failure": ("I could not finish {}.", "我没能完成 {}。"),
    "fallback": ("I had to fall back for {}.", "{} 改用了备用方案。"),
    "replan": ("I am planning {} again.", "我正在重新规划 {}。"),
    "dissent": ("One member disagrees on {}.", "有成员对 {} 持不同意见。"),
    "question": ("I need a person's answer.", "我需要有人来回答。"),
    "answer": ("I choose {}.", "我选择 {}。"),
    "note": ("A note on {}.", "关于 {} 的补充说明。"),
    "succeeded": ("The run has succeeded.", "运行成功。"),
    "failed": ("The run has failed.", "运行失败。"),
    "escalated": ("A person must take over.", "需要有人接手。"),
    "stopped": ("The run has been stopped.", "运行已停止。"),
    "more": ("and {} more", "另有 {} 项"),
    "waiting": ("A run is waiting for your answer.", "有一次运行在等你回答。"),
    "several": ("News of {} runs", "{} 次运行有新进展"),
    "also": ("Runs that are only counted here: {}", "以下运行仅作计数：{}"),
    "waiting runs": ("{} waiting for an answer", "{} 次等待回答"),
    "succeeded runs": ("{} succeeded", "{} 次成功"),
    "failed runs": ("{} failed", "{} 次失败"),
    "escalated runs": ("{} for a person to take over", "{} 次需要有人接手"),
    "stopped runs": ("{} stopped", "{} 次已停止"),
    "open": ("Open {}", "打开 {}"),
    "chose": ("{} chose {}.", "{} 选择了 {}。"),
}


class Line(Struct, frozen=True):
    """Whatever is in it may come from a model or from outside, so show it as plain text."""

    at: float
    kind: Kind
    speaker: str
    """A role's id, a tool, a person or the agency."""
    to: tuple[str, ...]
    sentence: str
    detail: str = ""
    """The gist of what it speaks of. For a question, all of its text."""
    task: str = ""
    question: str = ""

    @property
    def text(self) -> str:
        said = " ".join((*(f"@{name}" for name in self.to), self.sentence))
        return f"{said}\n{self.detail}" if self.detail else said


def language_of(state: RunState) -> str:
    """`zh` where the input, or the description of the agency or of a role, has Chinese in it."""
    roles = (role.description or role.instructions[:100] for role in state.agency.roles.values())
    return "zh" if _CHINESE.search(" ".join((as_text(state.input)[:2000], state.agency.description, *roles))) else "en"


def words(key: str, language: str, *values: object) -> str:
    return _WORDS[key][language == "zh"].format(*values)


def name_of(state: RunState, speaker: str) -> str:
    """A role's `name`, where it has one."""
    roles = (agency.roles[speaker] for agency in state.agency.tree() if speaker in agency.roles)
    return next((role.name for role in roles if role.name), speaker)


def conversation(state: RunState, events: Sequence[ev.AnyEvent], language: str | None = None) -> list[Line]:
    """`state` is the fold of these events."""
    teller = _Teller(state, language or language_of(state))
    return [line for event in events for line in teller.lines(event)]


class _Teller:
    def __init__(self, state: RunState, language: str) -> None:
        self._state, self._language = state, language
        self._versions: Counter[tuple[str, str]] = Counter()
        self._readers: dict[Flow, defaultdict[str, list[Step]]] = {}
        self._intents: dict[str, ev.CallStarted] = {}

    def _say(self, key: str, *values: object) -> str:
        return words(key, self._language, *values)

    def _line(
        self,
        event: ev.Event,
        kind: Kind,
        task: str,
        key: str,
        about: str = "",
        detail: str = "",
        to: Iterable[str] = (),
    ) -> Line:
        """From whoever has the task, and by default about its step."""
        card = self._state.tasks[task].card
        others = tuple(name_of(self._state, name) for name in dict.fromkeys(to) if name != card.to)
        return Line(event.at, kind, card.to, others, self._say(key, about or card.step), shorten(detail, _GIST), task)

    @singledispatchmethod
    def lines(self, event: ev.Event) -> Iterator[Line]:
        yield from ()

    @lines.register
    def _started(self, event: ev.RunStarted) -> Iterator[Line]:
        state, modes = self._state, mode_of(event.twin is not None, event.shadow)
        said = " ".join((self._say("start by" if event.by else "start", event.by), *map(self._say, modes)))
        to = tuple(name_of(state, name) for name in dict.fromkeys(self._next(state.top, "")))
        yield Line(event.at, "start", state.agency.name, to, said, self._gist(state.input))

    @lines.register
    def _moved(self, event: ev.RunMoved) -> Iterator[Line]:
        if event.status not in ("running", "waiting") and event.code != "interrupted":
            outcome = ev.outcome_of(event.status, event.code)
            most = _GIST if outcome == "succeeded" else 10 * _GIST  # whoever takes over needs the whole reason
            detail = self._gist(event.output.value, most) if event.output else shorten(event.reason, 3 * _GIST)
            yield Line(event.at, "end", self._state.agency.name, (), self._say(outcome), detail)

    @lines.register
    def _flow_started(self, event: ev.FlowStarted) -> Iterator[Line]:
        steps = self._state.flows[event.flow].agency.flow.values()
        if event.kind == "panel":
            yield self._line(event, "plan", event.task, "panel", to=(step.by for step in steps))
        for step in steps if event.kind == "plan" else ():
            yield self._line(event, "plan", event.task, "plan", step.name, step.goal, [step.by])

    @lines.register
    def _step_ended(self, event: ev.StepEnded) -> Iterator[Line]:
        flow = self._state.flows[event.flow]
        self._versions[event.flow, event.step] += 1
        artifact, step = flow.artifact(event.step, self._versions[event.flow, event.step]), flow.agency.flow[event.step]
        if not ((step.role or step.panel or step.agency) and any(task.state == "done" for task in artifact.tasks)):
            return
        key = "adopted" if step.panel else "again" if artifact.version > 1 else "done"
        to = self._next(flow, step.name)
        yield self._line(event, "handover", artifact.tasks[0].id, key, detail=self._gist(artifact.value), to=to)

    def _next(self, flow: Flow, name: str) -> list[str]:
        """The other roles that read a step, looking through plain code. With no name, those that begin."""
        steps = flow.agency.flow
        if flow not in self._readers:
            self._readers[flow] = defaultdict(list)
            for step in steps.values():
                for earlier in [one for one in uses.dependencies(flow.agency, step).all if one in steps] or [""]:
                    self._readers[flow][earlier].append(step)
        reached, roles = [name], list[str]()
        for earlier in reached:
            for step in self._readers[flow][earlier]:
                if (progress := flow.steps.get(step.name)) and any(a.skipped for a in progress.versions[-1:]):
                    continue
                if step.role or step.panel:
                    roles += step.panel.roles if step.panel else [step.by]
                elif step.name not in reached:
                    reached.append(step.name)
        others = [role for role in roles if not (name and role == steps[name].by)]
        return others or ([self._state.tasks[flow.start.task].card.to] if flow.start else [])

    @lines.register
    def _task_moved(self, event: ev.TaskMoved) -> Iterator[Line]:
        task = self._state.tasks[event.task]
        if event.state == "reviewing" and (review := self._state.step_of(task).review):
            yield self._line(event, "handover", task.id, "reviewing", to=(decider.by for decider in review.by))
        elif event.state == "done" and task.card.parent and isinstance(said := task.output, dict):
            ruling = said.get("verdict") or said.get("decision")
            if ruling in ("pass", "revise", "APPROVED", "REJECTED", "PENDING"):
                detail = self._gist(said.get("reason") or said.get("changes"))
                author = self._state.tasks[task.card.parent].card.to
                to = [author] if author in self._state.flow_of(task).agency.roles else []
                yield self._line(event, "verdict", task.id, ruling, detail=detail, to=to)

    @lines.register
    def _call_started(self, event: ev.CallStarted) -> Iterator[Line]:
        if event.operation and event.instead in ("", "shadow"):
            self._intents[event.key] = event
        yield from ()

    @lines.register
    def _call_ended(self, event: ev.CallEnded) -> Iterator[Line]:
        if not (intent := self._intents.pop(event.key, None)):
            return
        if (fault := event.fault) and fault.code != "bad-result":
            key = "unknown" if fault.unknown else "unwritten"
            yield self._line(event, "trouble", intent.task, key, intent.target, fault.cause)
        else:
            key = "shadowed" if intent.instead else "wrote"
            yield self._line(event, "effect", intent.task, key, intent.target, self._gist(intent.input.value))

    @lines.register
    def _decided(self, event: ev.Decided) -> Iterator[Line]:
        if event.kind in ("failure", "fallback", "replan", "dissent") and event.task:
            yield self._line(event, "trouble", event.task, event.kind, detail=event.text)

    @lines.register
    def _asked(self, event: ev.Asked) -> Iterator[Line]:
        state, question = self._state, self._state.questions[plain(event.question.value)["id"]]
        task = state.tasks.get(question.task)
        speaker = task.card.to if task and not state.step_of(task).ask else state.agency.name
        yield Line(
            event.at, "question", speaker, (), self._say("question"), exact(question.text), question.task, question.id
        )

    @lines.register
    def _answered(self, event: ev.Answered) -> Iterator[Line]:
        task, said = self._state.questions[event.question].task, self._say("answer", event.choice)
        yield Line(event.at, "answer", event.by, (), said, self._gist(event.value), task, event.question)

    @lines.register
    def _note_added(self, event: ev.NoteAdded) -> Iterator[Line]:
        yield Line(event.at, "answer", event.by, (), self._say("note", event.task), event.text, event.task)

    def _gist(self, value: Any, most: int = _GIST) -> str:
        """A value in a few words: short fields whole, and of each thing in a list, what names it."""
        if isinstance(value, dict):
            shown = [(key, part) for key, part in value.items() if part not in (None, "", [], {})][:8]
            share = max(most // max(len(shown), 1), 80)
            parts = [(f"{key}: " if len(value) > 1 else "") + self._gist(part, share) for key, part in shown]
        elif isinstance(value, list):
            parts = [self._gist(_telling(part), max(most // min(len(value), 3), 80)) for part in value[:3]]
            parts += [self._say("more", len(value) - 3)] if value[3:] else []
        else:
            parts = [" ".join(as_text("" if value is None else value)[: 4 * most].split())]
        return shorten("; ".join(filter(None, parts)), most)


def _telling(value: Any) -> Any:
    return next((value[key] for key in _TELLING if key in value), value) if isinstance(value, dict) else value
