"""The promises hold through plans, panels and inner agencies, over seeded faults and crash points."""

import json
import random

import pytest
from generated_flows import OUTPUT, ROLES, TOOLS, Trial
from support import Team

from agency_agents.core.bounds import upper_bound
from agency_agents.core.workbench import FINISHED

BOSS = f"---\n{OUTPUT}\ndelegates: [plain, reader, actor, send, boss]\n---\nManage."
MEMBER = f"---\n{OUTPUT}\n---\nJudge."
INNER = {"flow": {"s1": {"role": "actor"}, "s2": {"role": "plain", "reads": ["s1"], "on_failure": "skip"}}}


class Delegating:
    def __init__(self, folder, seed):
        self.seed, rng = seed, random.Random(seed)
        planning = {"depth": 2, "review": rng.choice(["none", "person", "auditor"])}
        self.steps = {
            "s0": {"role": "boss", "plan": planning},
            "s1": {"agency": "inner", "on_failure": "skip"},
            "s2": {"panel": {"roles": ["judge", "juror"], "field": "go"}, "may_read": ["s0", "s1"]},
        }
        text = json.dumps({"budget": {"model_calls": 10**6, "tokens": 10**9, "cost_usd": 10**4}, "flow": self.steps})
        self.team = Team(folder, text, tools=TOOLS, boss=BOSS, judge=MEMBER, juror=MEMBER, **ROLES)
        Team(folder / "inner", json.dumps(INNER), tools=TOOLS, **ROLES)


class Delegated(Trial):
    def __init__(self, *arguments):
        super().__init__(*arguments, faults=0.08)
        self.model = type(self.model)(**dict.fromkeys([*ROLES, "boss", "judge", "juror"], self.reply))

    async def reply(self, request):
        rng, fields = self.rng(request.key, "delegating"), request.frame.schema["properties"]
        if not fields.keys() & {"tasks", "verdict", "confidence"}:
            return await super().reply(request)
        await self._called(request.key)
        if "verdict" in fields:
            return self._verdict(rng, {"review": {"may_reopen": []}})
        if "confidence" in fields:
            return {"text": "", "items": [], "go": rng.random() < 0.7, "confidence": rng.choice([0.5, 1])}
        tasks = []
        for n in range(rng.randint(1, 3)):
            reads, to = (
                [t["id"] for t in tasks if rng.random() < 0.5],
                rng.choice(["plain", "reader", "actor", "send", "boss"]),
            )
            more = (
                {"with": {"what": f"{request.key}#{n}"}}
                if to == "send"
                else {"acceptance": ["Good."] * rng.randint(0, 1)}
            )
            tasks.append({"id": f"t{rng.randint(0, 99)}", "to": to, "goal": "Do.", "reads": reads} | more)
        return {"tasks": tasks}

    def answer(self, question):
        if question.kind in ("plan", "panel", "depth"):
            return (question.choices[0],)
        return super().answer(question)


@pytest.mark.parametrize("seed", range(25))
def test_crashes_change_nothing(tmp_path, seed):
    flow, rng = Delegating(tmp_path / "team", seed), random.Random(seed)
    whole = Delegated(flow).run()
    broken = Delegated(flow, [rng.randint(1, whole.commits) for _ in range(whole.commits // 3)]).run()
    for trial in (whole, broken):
        assert trial.result.status == "succeeded"
        assert all(task.state in FINISHED for task in trial.state.tasks.values())
        assert len(trial.written) == len(set(trial.written)) and "forbidden" not in trial.calls
        assert all(trial.calls.count(key) <= 1 + trial.in_flight[key] for key in trial.calls)
        assert not [d for d in trial.state.decisions.values() if "was recorded" in d.text]
        assert trial.result.usage.model_calls <= upper_bound(trial.agency)["model_calls"]
    assert broken.result.output == whole.result.output
    assert sorted(broken.written) == sorted(whole.written)
