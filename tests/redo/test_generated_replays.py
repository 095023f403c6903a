"""Replay and fork, over seeded flows with faults, questions, reopenings, crashes and budget stops."""

import os
import random

import pytest
from generated_flows import Flow, Trial

from agency_agents.services import forking
from agency_agents.services.replay import replay

SEEDS = range(int(os.environ.get("AGENCY_TEST_SEEDS", "24")))


def replayed(trial, run):
    calls = len(trial.calls)
    found = trial.flow.team.using(lambda runner: replay(runner, run))
    assert len(trial.calls) == calls
    return found


@pytest.mark.parametrize("seed", SEEDS)
def test_any_run_is_reproduced(tmp_path, seed):
    rng = random.Random(seed)
    flow = Flow(tmp_path / "team", seed, {"model_calls": rng.randint(1, 12)} if seed % 4 == 1 else None)
    ration = 3 if seed % 4 == 2 else 0
    trial = Trial(flow, rng.sample(range(1, 40), seed % 5 * 2), ration=ration).run()
    found = replayed(trial, trial.result.run)
    assert found.divergence is None
    assert found.calls == len(trial.state.calls)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fork_writes_nothing_again_unasked_and_is_itself_reproduced(tmp_path, seed):
    flow = Flow(tmp_path / "team", 3000 + seed)
    trial = Trial(flow, faults=0.15 * (seed % 2)).run()
    step = random.Random(seed).choice([None, *flow.steps])
    written = list(trial.written)

    async def fork(runner):
        runner.listeners.append(trial._see)
        runner.store.append = trial._crashing(runner.store.append)
        agency, input, options = await forking.prepare(runner, trial.result.run, from_step=step)
        result = await runner.run(agency, input, **options)
        while result.status == "waiting":
            question = result.questions[0]
            choice = ("skip",) if question.kind == "repeat" else trial.answer(question)
            result = await runner.answer(question.id, *choice)
        return result, runner.store.state(result.run)

    result, state = flow.team.using(fork, trial.model)
    assert len(trial.written) == len(set(trial.written)) >= len(written)
    assert replayed(trial, result.run).divergence is None
    assert not [task for task in state.tasks.values() if task.reused and task.calls]
    whole = all(task.state == "done" for task in trial.state.tasks.values()) and trial.result.status == "succeeded"
    if step is None and whole and not flow.races:
        assert (result.output, len(state.calls)) == (trial.result.output, 0)
