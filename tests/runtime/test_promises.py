"""The five promises, over seeded flows, faults and crash points."""

import os
import random
import re
from collections import Counter

import pytest
from generated_flows import Flow, Trial

from agency_agents.core.bounds import upper_bound
from agency_agents.core.workbench import FINISHED
from agency_agents.definition import schemas
from agency_agents.definition.deliverables import task_schema
from agency_agents.models.script import shown

SEEDS = range(int(os.environ.get("AGENCY_TEST_SEEDS", "30")))


def within(usage, limits):
    used = {"tokens": usage.input_tokens + usage.output_tokens}
    return all(used.get(k, getattr(usage, k, 0)) <= limit + 1e-9 for k, limit in limits.items())


def it_ends(trial):
    result = trial.result
    assert within(result.usage, trial.flow.budget)
    if result.status == "succeeded":
        assert not result.questions
        assert all(t.state in FINISHED for t in trial.state.tasks.values() if not t.card.parent)
    else:
        assert result.reason and result.reason_code


def it_is_checked(trial):
    for task in trial.state.tasks.values():
        step = trial.agency.flow[task.card.step]
        if task.state == "done" and task.card.to in (step.role, step.tool, "person"):
            validator = schemas.validator(task_schema(trial.agency, step))
            assert not schemas.violations(validator, task.output)
            assert step.role != "plain" or "BAD" not in task.output["text"]


def it_is_confined(trial):
    assert "forbidden" not in trial.calls
    state = trial.state

    def step_of(key):
        return state.tasks[state.calls[key].started.task].card.step

    for request in trial.model.requests:
        own = step_of(request.key)
        seen = {step_of(key) for key in re.findall(r"made-by<(.*?)>", shown(request))}
        assert seen <= {own, *trial.flow.steps[own]["reads"]}


def it_survives(trial):
    assert all(n <= 1 + trial.in_flight[key] for key, n in Counter(trial.calls).items())
    assert len(trial.written) == len(set(trial.written))
    assert len(trial.shelf) == len(set(trial.shelf.values()))
    assert not [d for d in trial.state.decisions.values() if "was recorded" in d.text]


def it_explains_itself(trial):
    state, usage = trial.state, trial.result.usage
    assert set(trial.calls) <= set(state.calls)
    made = [call for call in (*state.calls.values(), *state.lost) if not call.started.instead]
    assert usage.model_calls + usage.tool_calls == len(made) >= len(trial.calls)
    assert all(task.reason for task in state.tasks.values() if task.state in ("skipped", "failed"))
    effects = [e for e in trial.result.effects if e.tool == "send" and e.outcome != "failed"]
    assert set(trial.written) <= {effect.arguments["what"] for effect in effects}
    assert {e.arguments["what"] for e in effects if e.outcome == "done"} <= set(trial.written)


def keeps_its_promises(trial):
    for promise in (it_ends, it_is_checked, it_is_confined, it_survives, it_explains_itself):
        promise(trial)
    return trial


def requests(trial):
    """A tool's tries count as one: the cache, or a person after a crash, may settle it sooner."""
    return {
        (key if call.started.kind == "model" else re.sub(r"/try-\d+$", "", key), call.started.hash)
        for key, call in trial.state.calls.items()
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_that_crashes_or_stops_makes_the_same_calls_as_one_that_does_not(tmp_path, seed):
    flow, rng = Flow(tmp_path / "team", seed), random.Random(seed)
    whole = keeps_its_promises(Trial(flow).run())
    for how_many, ration in ((2, 3), (whole.commits // 2, 0)):
        crashes = [rng.randint(1, whole.commits) for _ in range(how_many)]
        broken = keeps_its_promises(Trial(flow, crashes, ration=ration).run())
        if not flow.races:
            assert broken.result.status == whole.result.status
        if not flow.races and whole.result.status == "succeeded":
            assert requests(broken) == requests(whole)
            assert broken.result.output == whole.result.output
            assert sorted(broken.written) == sorted(whole.written)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tight_budget_holds_through_crashes(tmp_path, seed):
    rng = random.Random(-seed)
    limits = {"model_calls": rng.randint(0, 12), "tool_calls": rng.randint(0, 5)}
    limits |= {"tokens": rng.randint(1000, 9000), "cost_usd": rng.uniform(0.002, 0.03)}
    flow = Flow(tmp_path / "team", 1000 + seed, dict(rng.sample(sorted(limits.items()), 2)))
    keeps_its_promises(Trial(flow, rng.sample(range(1, 20), 3)).run())


@pytest.mark.parametrize("seed", SEEDS)
def test_no_run_exceeds_the_bound(tmp_path, seed):
    budget = {"model_calls": seed % 20} if seed % 4 == 0 else None
    flow = Flow(tmp_path / "team", 2000 + seed, budget)
    trial = Trial(flow, faults=(0, 0.15, 0.45)[seed % 3], asks_for_more=False).run()
    assert within(trial.result.usage, upper_bound(trial.agency))
