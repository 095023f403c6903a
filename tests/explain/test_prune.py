import asyncio
import io
import time
from contextlib import closing

import pytest
from explained import newsroom, published, script
from support import cli, stored_bytes

from agency_agents import AgencyError, Script
from agency_agents.store import journals, memory, retention
from agency_agents.store.store import Store
from agency_agents.views.audit.exporting import export

NOW = ("prune", "--older-than", "0d", "--json")
ECHO = 'input: {text: string}\nflow: {copy: {value: "{{ input.text }}"}}'
LONG = "and so on " * 2000


def listed():
    return {one["run"] for one in cli("runs", "--json").json}


def readable(*runs):
    with closing(Store()) as store:
        return bool(export(store, runs, io.BytesIO(), "runs"))


def test_it_shows_what_it_will_do_and_keeps_a_waiting_run_whole(team):
    agency, model = newsroom(team), script()
    done, waiting = published(agency), agency.run("locks", model)
    assert cli("prune", "--older-than", "1h", "--yes", "--json").json["removed"] == []
    shown = cli("prune", "--older-than", "1ms").stdout
    assert all(part in shown for part in (done.run, "1 old run to keep: it is waiting", "Add --yes"))
    assert cli(*NOW, "--yes", "--dry-run").json["planned"] == [done.run]
    assert listed() == {done.run, waiting.run}
    assert cli(*NOW, "--yes").json["removed"] == [done.run]
    assert (listed(), agency.answer(waiting, "approve", model=model).status) == ({waiting.run}, "succeeded")


@pytest.mark.sqlite
def test_the_bytes_are_gone_while_another_process_has_the_store_open(team, tmp_path):
    agency = team('input: {text: string}\nflow: {sure: {ask: "Is {{ input.text }} right?"}}')
    with closing(Store()):
        for text in ("Zebedee", "Zebedee " + LONG):
            agency.answer(agency.run(text), "answer", "Zebedee is right")
        kept = agency.run("Someone else")
        assert b"Zebedee" in stored_bytes()
        assert cli(*NOW, "--yes").json["erased"]
    assert b"Zebedee" not in stored_bytes()
    assert readable(kept.run)


def test_a_name_never_starts_a_second_run(team):
    agency = team(ECHO)
    run = agency.run("hello", name="tick 10:00").run
    assert cli(*NOW, "--yes").json["removed"] == [run]
    assert agency.using(lambda runner: runner.start(agency.folder, "hello", name="tick 10:00")) == run
    with pytest.raises(AgencyError, match="was pruned"):
        agency.run("hello", name="tick 10:00")
    assert (listed(), cli(*NOW, "--yes").json["planned"]) == (set(), [])


def test_the_run_behind_current_memory_stays(team):
    agency = team("flow: {note: {role: clerk, may_read: [memory.note], remember: note}}", clerk="Work.")
    old, new = (agency.run(model=Script(clerk=[{"text": text}])).run for text in ("old", "new"))
    pruned = cli(*NOW, "--yes").json
    assert (pruned["removed"], pruned["kept"]) == ([old], {new: "memory rests on it"})
    assert "the record of who wrote it is gone" in cli("trace", new).stdout
    with closing(Store()) as store:
        assert [(v.version, v.value) for v in memory.versions(store.db, "team", "note", 9)] == [(2, {"text": "new"})]


def test_a_stopped_run_goes_only_when_asked_for(team):
    agency = team("budget: {model_calls: 1}\nflow: {a: {role: clerk}, b: {role: clerk, reads: [a]}}", clerk="Work.")
    stopped = agency.run(twin=True)
    assert cli(*NOW, "--yes").json["kept"] == {stopped.run: "it is stopped"}
    assert cli(*NOW, "--yes", "--stopped", "--agency", "other").json["removed"] == []
    assert cli(*NOW, "--yes", "--stopped").json["removed"] == [stopped.run]


def test_a_payload_that_a_run_takes_up_during_the_sweep_stays(team, monkeypatch):
    agency, started = team(ECHO), []
    agency.run(LONG)
    with closing(Store()) as store:
        db, transaction = store.db, store.db.transaction
        retention.remove(db, retention.plan(db, time.time()).remove)
        monkeypatch.setattr(db, "transaction", lambda: started.append(agency.run(LONG).run) or transaction())
        assert retention.sweep(db) == 0
    assert readable(*started)


def test_it_is_safe_beside_runs_that_share_payloads(team):
    agency, runs = team(ECHO), []

    async def work(runner):
        loaded = await runner.load(agency.folder)
        pruning = asyncio.get_running_loop().run_in_executor(None, lambda: [cli(*NOW, "--yes") for _ in range(4)])
        while not pruning.done():
            runs.append(await runner.run(loaded, f"{len(runs) % 50} {LONG}"))
            await asyncio.sleep(0.005)
        return pruning.result()

    removed = {run for done in agency.using(work) for run in done.json["removed"]}
    assert removed and {run.status for run in runs} == {"succeeded"}
    with closing(Store()) as store:
        left = [run.run for run in runs if journals.entries(store.db, run.run)]
    assert set(left) == {run.run for run in runs} - removed
    assert readable(*left)


def test_every_ancestor_of_a_fork_that_stays_is_kept(team):
    runs = [team(ECHO).run("hello").run]
    for _ in range(2):
        between = time.time()
        runs.append(cli("fork", runs[-1], "--from", "copy", "--json").json["run"])
    with closing(Store()) as store:
        assert retention.plan(store.db, between) == retention.Plan([], dict.fromkeys(runs[:2], "a fork needs it"))
        everything = retention.plan(store.db, time.time())
        late = cli("fork", runs[1], "--from", "copy", "--json").json["run"]
        assert retention.remove(store.db, everything.remove) == [runs[2]]
    assert cli(*NOW, "--yes").json["removed"] == [late, runs[1], runs[0]]
