"""Seeded flows, with a model, tools and a person that misbehave as a function of the seed alone."""

import asyncio
import json
import random
import re
from collections import Counter

from support import Team

from agency_agents import Call, CallError, Runner, Script
from agency_agents.core import events as ev
from agency_agents.definition.agency import Price
from agency_agents.errors import StoreError
from agency_agents.models.script import shown

TOOLS = """
import generated_flows

@tool(effect="read", fallback="spare", grounded=False, trusted=True)
async def look(what: str) -> str:
    return await generated_flows.Trial.current.read("look", what)

@tool(effect="read", trusted=True)
async def spare(what: str) -> str:
    return await generated_flows.Trial.current.read("spare", what)

@tool(effect="write", grounded=False, trusted=True)
async def send(what: str) -> str:
    return await generated_flows.Trial.current.write(what)

@tool(effect="idempotent", grounded=False, trusted=True, lease="shelf")
async def put(what: str, idempotency_key: str) -> str:
    return await generated_flows.Trial.current.put(what, idempotency_key)

@tool(effect="read")
async def forbidden(what: str) -> str:
    generated_flows.Trial.current.calls.append("forbidden")
    return what
"""
OUTPUT = "output: {text: string, items: {type: array, items: string, maxItems: 3}, go: boolean}"
ROLES = {
    "plain": f"---\n{OUTPUT}\nchecks: [{{forbids: [BAD]}}]\nlimits: {{turns: 4}}\n---\nWork.",
    "reader": f"---\n{OUTPUT}\ntools: [look]\nlimits: {{turns: 4, tool_calls: 4}}\n---\nLook.",
    "actor": f"---\n{OUTPUT}\ntools: [look, send, put]\nlimits: {{turns: 3}}\n---\nAct.",
    "critic": "---\nlimits: {turns: 2}\n---\nReview.",
    "auditor": "---\nlimits: {turns: 2}\n---\nApprove.",
}
APPROVALS = ("none", "person", "auditor", ["auditor", "person"])


class Flow:
    def __init__(self, folder, seed, budget=None):
        self.seed, self.steps = seed, {}
        rng = random.Random(seed)
        for n in range(rng.randint(2, 7)):
            self.steps[f"s{n}"] = self._step(rng, f"s{n}")
        self.budget = budget or {"model_calls": 10**6, "tokens": 10**9, "cost_usd": 10**4}
        text = json.dumps({"budget": self.budget, "flow": self.steps})
        self.team = Team(folder, text, tools=TOOLS, **ROLES)

    def _step(self, rng, name):
        step = {"reads": rng.sample(sorted(self.steps), min(len(self.steps), rng.randint(0, 2)))}
        step["on_failure"] = rng.choices(["ask", "skip", "fail"], [6, 4, 1])[0]
        single = [n for n, s in self.steps.items() if "role" in s and "each" not in s]
        if single and rng.random() < 0.35:
            step["each"] = rng.choice(single) + ".items"
        if single and rng.random() < 0.15:
            step["when"] = rng.choice(single) + ".go"
        editorial = self.seed % 3 == 0  # mostly reviews, so that steps are reopened and go stale
        kinds = ["plain", "reader", "actor", "look", "send", "put", "ask"]
        kind = rng.choices(kinds, [12 if editorial else 2, 2, 2, 1, 1, 1, 1])[0]
        if kind in ("actor", "send", "put"):
            step["approval"] = rng.choice(APPROVALS)
        if kind == "ask":
            return step | {"ask": "Well?"}
        if kind not in ROLES:
            return step | {"tool": kind, "with": {"what": name + " {{ item }}" * ("each" in step)}}
        if rng.random() < (0.7 if editorial else 0.3):
            reopenable = [n for n in step["reads"] if "role" in self.steps[n]]
            step["review"] = {"by": "critic", "revisions": rng.randint(0, 2), "may_reopen": reopenable}
        if rng.random() < 0.15:
            step["repeat"] = {"until": "output.go", "at_most": 2}
        return step | {"role": kind}

    def needs(self, name):
        step = self.steps[name]
        return {*step["reads"], *(step[key].split(".")[0] for key in ("each", "when") if key in step)}

    @property
    def races(self):
        """Whether a step can be reopened while another task is about to read it."""
        return any(
            "each" in step or sum(reopened in self.needs(name) for name in self.steps) > 1
            for step in self.steps.values()
            for reopened in step.get("review", {}).get("may_reopen", ())
        )


class Priced(Script):
    def price(self):
        return Price(input=1, output=5)


class Trial:
    """One run of a flow to its end, through whatever questions and crashes come."""

    current = None

    def __init__(self, flow, crashes=(), faults=0.15, asks_for_more=True, ration=0):
        """With a `ration`, the budget allows that many more model calls at each resume."""
        self.ration = ration
        self.flow, self.faults, self.asks_for_more = flow, faults, asks_for_more
        self.crashes, self.commits = set(crashes), 0
        self.calls, self.written, self.shelf = [], [], {}
        """What really happened: the key of each call, each write, and each idempotency key."""
        self.in_flight = Counter()
        """How often a crash came between a call and its outcome."""
        self.intents, self.asked, self.durable = {}, {}, {}
        self.model = Priced(**dict.fromkeys(ROLES, self.reply))

    def rng(self, *what):
        return random.Random(repr((self.flow.seed, what)))

    def run(self):
        Trial.current = self
        return asyncio.run(self._run())

    async def _run(self):
        runner = Runner(model=self.model, on_event=self._see, backoff_seconds=0.0001)
        async with runner:
            runner.store.append = self._crashing(runner.store.append)
            self.agency, move = await runner.load(self.flow.team.folder), None
            name = f"trial-{random.random()}"
            budget = {"model_calls": self.ration} if self.ration else None
            for _ in range(2000):
                try:
                    result = await (move or runner.run(self.agency, name=name, budget=budget))
                except StoreError as error:
                    assert error.code == "crash"
                    move = None
                    continue
                if budget and result.reason_code == "budget":
                    budget, move = {"model_calls": budget["model_calls"] + self.ration}, None
                    continue
                if result.status != "waiting":
                    self.result, self.state = result, runner.store.state(result.run)
                    return self
                question = min(result.questions, key=lambda q: self.asked[q.id])
                move = runner.answer(question.id, *self.answer(question))
        raise AssertionError("the run did not end")

    def _crashing(self, append):
        """A kill -9 loses whatever has not been committed, and nothing else."""

        def crashing(tails):
            self.commits += 1
            if self.commits in self.crashes:
                self.in_flight.update(key for key, ended in self.durable.items() if not ended)
                raise StoreError("crash", "the process died")
            for event in (event for tail in tails for event in tail.events):
                if isinstance(event, ev.CallStarted | ev.CallEnded):
                    self.durable[event.key] = isinstance(event, ev.CallEnded)
            return append(tails)

        return crashing

    def _see(self, state, event):
        if isinstance(event, ev.CallStarted) and event.kind != "model":
            self.intents[event.target, event.input.value["what"]] = event.key
        elif isinstance(event, ev.Asked):
            self.asked[event.question.value.id] = event.key

    async def _called(self, key):
        assert self.durable.get(key) is False, f"{key} was called with no intent on disk"
        self.calls.append(key)
        for _ in range(self.rng(key, "latency").choice([0, 0, 1, 5, 20])):
            await asyncio.sleep(0)

    # The tools

    async def read(self, tool, what):
        await self._called(key := self.intents[tool, what])
        self._fail_at_first(key, tool, what)
        return f"seen {what}"

    def _fail_at_first(self, key, *what):
        rng, nth = self.rng(*what), re.search(r"try-(\d+)$", key)
        if rng.random() < 2 * self.faults and int(nth[1] if nth else 1) <= rng.choice([1, 2, 9]):
            raise CallError("busy", "busy", transient=True, unknown=True)

    async def write(self, what):
        luck = self.rng("send", what).random()
        if luck >= self.faults:
            self.written.append(what)
        await self._called(self.intents["send", what])
        if luck < 2 * self.faults:
            raise CallError("down", "down", unsent=luck < self.faults, unknown=luck >= self.faults)
        return f"sent {what}"

    async def put(self, what, operation):
        self.shelf[operation] = what
        await self._called(key := self.intents["put", what])
        self._fail_at_first(key, "put", what)
        return f"put {what}"

    # The model

    async def reply(self, request):
        await self._called(request.key)
        rng, role = self.rng(request.key), request.frame.role
        if rng.random() < self.faults:
            return rng.choice(
                [
                    CallError("busy", "429", transient=True),
                    CallError("timeout", "no reply", transient=True, unknown=True),
                    CallError("refused", "400"),
                    '{"text": ',
                    {"text": 7},
                    {"_status": "give_up", "_note": "no idea"},
                    Call("forbidden", {"what": "x"}),
                    Call("look", {"wrong": 1}),
                ]
            )
        if role == "auditor":
            return {"reason": "", "decision": rng.choice(["APPROVED"] * 3 + ["REJECTED", "PENDING"])}
        if role == "critic":
            return self._verdict(rng, self.flow.steps[re.match(r"s\d", request.key)[0]])
        if request.frame.tools and rng.random() < 0.6:
            names = [rng.choice(request.frame.tools).name for _ in range(rng.choice([1, 1, 3]))]
            return tuple(self._tool_call(rng, name, f"{request.key}#{n}") for n, name in enumerate(names))
        return self._output(rng, request)

    def _tool_call(self, rng, name, unique):
        same = name == "look" and rng.random() < 0.4
        return Call(name, {"what": "the usual" if same else unique})

    def _verdict(self, rng, step):
        if rng.random() < 0.45:
            return {"verdict": "pass", "score": 9, "changes": []}
        reopen = rng.choice([None, *step["review"]["may_reopen"] * 3])
        change = {"where": "text", "kind": "style", "fix": "more", "priority": "low", "reopen": reopen}
        return {"verdict": "revise", "score": 3, "changes": [change]}

    def _output(self, rng, request):
        text = f"made-by<{request.key}>" + " BAD" * (rng.random() < self.faults)
        if "<your_work>" in shown(request):
            return {"text": text}
        items = [f"i{n}" for n in range(rng.randint(0, 3))]
        output = {"text": text, "items": items, "go": rng.random() < 0.7}
        return output | ({"_status": "ask", "_note": "Like so?"} if rng.random() < 0.05 else {})

    # The person

    def answer(self, question):
        key = self.asked[question.id]
        rng, more = self.rng(key), self.asks_for_more and "attempt-2" not in key
        if question.kind == "outcome":
            what = re.search(r'"what":"(.*?)"', question.text)[1]
            return ("happened", f"sent {what}") if what in self.written else ("retry",)
        wanted = {
            "approval": [("approve",)] * 4 + [("reject",)],
            "failure": [("skip",)] + [("retry",), ("retry",), ("amend", "try harder")] * more,
            "review": [("accept",), ("accept",), ("reject",)] + [("revise", "again")] * more,
            "question": [("accept",)] + [("answer", "yes")] * more,
            "ask": [("answer", "fine")] * 4 + [("skip",)],
            "repeat": [("reuse",)],
            "stale": [("keep",), ("repeat",)],
            "thrash": [("continue",)],
        }[question.kind]
        return rng.choice([one for one in wanted if one[0] in question.choices] or [("skip",)])
