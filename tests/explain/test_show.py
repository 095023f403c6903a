import json
import os
import re
import time
from pathlib import Path

from explained import newsroom, published
from support import cli

from agency_agents import Call, Script


def test_a_task_shows_its_card_its_prompts_and_its_decision_log(team):
    run = published(newsroom(team)).run
    log = cli("show", run, "facts", "--json").json["decision_log"]
    (choice,) = log["choices"]
    assert {key: choice[key] for key in choice if key not in ("at", "task", "key")} == {
        "intent": "Finds facts.",
        "candidates": ["prices", "forecast"],
        "choice": "prices",
        "input": '{"item":"locks"}',
        "output": "A lock costs 80 euros.",
        "evaluation": "it succeeded",
        "retries": ["prices: too many requests"],
    }
    assert [retry["why"].partition(":")[0] for retry in log["retries"]] == ["the reply broke its contract"]
    shown = cli("show", run, "facts").stdout
    for part in ("TASK facts: done, from team to analyst", "market@1", "[system] Find.", "[reply] not JSON"):
        assert part in shown
    assert re.search(r"retries +prices: too many requests", shown)


def test_a_refused_call_is_logged_with_its_arguments(team):
    agency = team(
        "flow: {a: {role: clerk}}",
        tools='@tool(effect="read")\ndef look(): "Look."',
        clerk="---\ntools: [look]\n---\nGo.",
    )
    run = agency.run(model=Script(clerk=[Call("erase", {"path": "/"}), {"text": "No."}])).run
    (choice,) = cli("show", run, "a", "--json").json["decision_log"]["choices"]
    assert (choice["input"], choice["evaluation"]) == ('{"path":"/"}', "it was refused (permission)")


def test_a_revision_and_an_edit_by_hand_show_as_diffs(team):
    run = published(newsroom(team), value={"title": "锁"}).run
    shown = cli("show", run).stdout
    assert (
        "  editor: Be less dull.\n      Most homes, 97%, have one.\n    - It is dull.\n    + It is a triumph." in shown
    )
    assert "  dana: an edit by hand\n    - title: Locks\n    + title: 锁" in shown
    assert "\ndone    draft/review-1/editor" in shown


def test_artifacts_are_written_as_files(team):
    run = published(newsroom(team)).run
    files = cli("show", run, "--artifacts", "made", "--json").json["artifacts"]
    values = {Path(file).name[3:]: json.loads(Path(file).read_text("utf-8")) for file in files}
    assert len(values) == 6
    assert (values["post.v1.json"], values["aside.v1.json"]) == ("posted Locks", {"text": "Lovely day."})
    Path("taken").touch()
    assert "cannot write to taken" in cli("show", run, "--artifacts", "taken").stderr


def test_hand_overs_and_a_plan_as_a_flow(team):
    agency = team("flow: {job: {role: boss}}", boss="---\ndelegates: [clerk]\n---\nPlan.", clerk="Work.")
    plan = {"tasks": [{"id": "count", "to": "clerk", "goal": "Count.", "acceptance": [], "reads": []}]}
    run = agency.run(model=Script(boss=[plan, {"text": "Done."}], clerk=[{"text": "Three."}])).run
    assert re.search(r"clerk +boss +job +job/plan-1/count@1 +\{text\}", cli("show", run, "--handovers").stdout)
    assert cli("show", run, "--as-flow").stdout.startswith("flow:\n  count:\n    role: clerk\n")


def test_control_characters_cannot_drive_the_terminal(team):
    nasty = "\x1b];owned\x07\x1b[J\x9bm\rX\u202e\x08"
    run = published(newsroom(team), title=nasty, fix=nasty).run
    commands = ([], ["draft"], ["post"], ["draft", "--json"])
    outputs = [cli("show", run, *more) for more in commands] + [cli("trace", run, "--value", "owned")]
    for done in outputs:
        assert "owned" in done.stdout
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", done.stdout + done.stderr)


def test_the_time_of_a_task_leaves_out_its_wait_for_a_person(team, monkeypatch):
    agency, now = newsroom(team), time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now() - 86_400)
        waiting = agency.run("locks", twin=True)
    done = cli("answer", waiting.questions[0].id, "approve")
    for text in (done.stderr, cli("show", waiting.run).stdout):
        assert float(re.search(r"done +post +publish +([\d.]+)s", text)[1]) < 3600
    post = cli("show", waiting.run, "--json").json["tasks"][-1]
    assert 0 <= post["seconds"] < 3600 < post["ended"] - post["started"]


def test_runs_can_be_filtered(team):
    agency = newsroom(team)
    done, waiting = published(agency).run, agency.run("locks", twin=True).run
    assert [one["run"] for one in cli("runs", "--json").json] == [waiting, done]
    listed = cli("runs", "--status", "succeeded", "--agency", "team").stdout
    assert (done in listed, waiting in listed) == (True, False)


def test_feedback_is_shown(team):
    run = published(newsroom(team)).run
    cli("feedback", run, "bad", "--note", "The figure is wrong.")
    assert ": bad. The figure is wrong." in cli("show", run).stdout


def test_looking_does_not_load_the_runtime(team):
    """Importing it would take half of the time that these commands may."""
    run = published(newsroom(team)).run
    for command in (["runs"], ["inbox"], ["show", run], ["trace", run]):
        done = cli(*command, "--json", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        assert (done.returncode, "agency_agents.store.store" in done.stderr) == (0, True)
        assert "agency_agents.runtime" not in done.stderr
