import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web
from chat_support import DESK, PUBLIC, desk_models, many, told
from monitor_site import mail_server, mail_url
from server_support import reserved_port, served, until
from support import cli, serving

from agency_agents import AgencyError, Script
from agency_agents.server.chat import audience
from agency_agents.store import marks

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated:DeprecationWarning")
PLAIN = "flow: {done: {value: finished}}"


@pytest.fixture
def mail(monkeypatch):
    with mail_server() as mail:
        monkeypatch.setenv("AGENCY_NOTIFY", mail.url)
        yield mail


def arrived(mail, result):
    return until(lambda: [message for message in mail.inbox if f"/runs/{result.run}" in message.text])


def test_a_question_a_result_and_a_failure_each_come_once_from_two_servers(team, mail):
    agency = team(**DESK)
    before = agency.answer(agency.run("old", desk_models()), "approve", model=desk_models())
    with told() as first, told() as second:
        waiting = agency.run("tea", desk_models())
        (asked,) = arrived(mail, waiting)
        assert asked.subject == "[team] A run is waiting for your answer."
        assert asked.text.strip() == f"{waiting.questions[0].text}\n{PUBLIC}/runs/{waiting.run}"
        agency.answer(waiting, "approve", model=desk_models())
        until(lambda: len(mail.inbox) == 2)
        agency.run("a twin's run is not this server's", twin=True)
        agency.write("agency.yaml", "input: {request: string}\nflow: {draft: {role: writer, on_failure: fail}}")
        failed = agency.run("茶", Script())
        assert failed.reason in arrived(mail, failed)[0].text
    assert [message.subject for message in mail.inbox[1:]] == ["[team] The run has succeeded.", "[team] 运行失败。"]
    assert (first + second, any(before.run in message.text for message in mail.inbox)) == ([], False)


def test_what_happens_while_no_server_runs_comes_in_one_message(team, mail):
    agency = team(**DESK)
    with told():
        arrived(mail, agency.run("told before the restart", desk_models()))
        agency.write("agency.yaml", PLAIN)
        arrived(mail, agency.run())  # by now the first has been marked
        until(lambda: not agency.using(held))
    many(agency, 40)
    agency.write("agency.yaml", "flow: {tone: {ask: Formal?}}")
    waiting = agency.run()
    with told():
        (message,) = arrived(mail, waiting)
        arrived(mail, agency.run())
    assert (message.subject, len(mail.inbox)) == ("[team] News of 41 runs", 4)
    assert message.text.startswith("A run is waiting for your answer.\nFormal?")
    assert (len(re.findall("/runs/r-", message.text)), "36 succeeded" in message.text) == (5, True)


def test_a_run_whose_outcome_is_bad_is_told_as_a_failure(team, mail, monkeypatch):
    monkeypatch.setenv("AGENCY_NOTIFY_ON", "failures")
    report = "The pods did not come up. " * 12 + "It was undone."
    agency = team(
        f"input: {{end: string}}\nflow: {{done: {{value: {{outcome: '{{{{ input.end }}}}', report: {report}}}}}}}"
    )
    with told():
        agency.run("succeeded")
        for end in ("failed", "escalated"):
            assert report in arrived(mail, agency.run(end))[0].text
    assert [one.subject for one in mail.inbox] == ["[team] The run has failed.", "[team] A person must take over."]
    assert "(outcome: escalated)" in cli("runs").stdout


def test_a_run_that_ends_just_as_its_question_is_read_has_its_end_told(team, mail, monkeypatch):
    agency, read = team("flow: {tone: {ask: Formal?}}"), audience.Audience.read
    waiting = agency.run()

    def read_late(self, change):
        if change.questions:
            with ThreadPoolExecutor() as elsewhere:
                elsewhere.submit(agency.answer, waiting, "answer", "yes").result()
        return read(self, change)

    monkeypatch.setattr(audience.Audience, "read", read_late)
    with told():
        until(lambda: any("succeeded" in message.subject for message in mail.inbox))


def test_a_shutdown_during_a_send_repeats_nothing(team, mail):
    begun, agency = [], team(PLAIN)
    mail.before = lambda message: begun.append(message) or time.sleep(0.3)
    with told():
        first = agency.run()
        until(lambda: begun)
    with told():
        arrived(mail, agency.run())
    assert len(arrived(mail, first)) == 1


def test_the_mark_forgets_ended_runs_and_none_is_told_again(team, mail, monkeypatch):
    async def mark(runner):
        return "".join(marks.under(runner.store.db, "told/").values())

    agency = team("flow: {tone: {ask: Formal?}}")
    with told():
        arrived(mail, waiting := agency.run())
        agency.write("agency.yaml", PLAIN)
        arrived(mail, ended := agency.run())
        until(lambda: ended.run in agency.using(mark))
        with monkeypatch.context() as later:
            later.setattr(audience, "LATE_SECONDS", 0)
            until(lambda: ended.run not in agency.using(mark))
        assert cli("feedback", ended.run, "good").returncode == 0
        arrived(mail, agency.run())
    assert (waiting.run in agency.using(mark), len(mail.inbox)) == (True, 3)
    assert len(arrived(mail, ended)) == 1


def test_a_damaged_journal_holds_up_no_other_run(team, mail):
    async def damage(runner):
        with runner.store.db.transaction():
            runner.store.db.change("UPDATE entries SET events = ?", b"broken")

    agency = team(PLAIN)
    with told():
        pass
    agency.run()
    agency.using(damage)
    with told() as warnings:
        arrived(mail, agency.run())
    assert ["cannot be read" in warning for warning in warnings] == [True]


async def held(runner):
    return runner.store.db.query("SELECT resource FROM leases")


def test_a_mail_server_that_is_down_gets_it_later_and_holds_up_no_other(team, mail, monkeypatch):
    agency = team(PLAIN)
    with reserved_port() as port:
        monkeypatch.setenv("AGENCY_NOTIFY", f"{mail_url(port)} {mail.url}")
        with told() as warnings:
            result = agency.run()
            until(lambda: len(warnings) >= 2 and mail.inbox)
            with mail_server(port) as late:
                arrived(late, result)
                until(lambda: not agency.using(held))  # or it could stop before it has confirmed the message
    assert (result.status, len(mail.inbox), len(late.inbox)) == ("succeeded", 1, 1)


def test_a_message_that_is_never_confirmed_is_not_sent_for_ever(team, monkeypatch):
    async def handler(request):
        tries.append(await request.json())
        return web.Response(status=504)

    tries, agency = [], team(PLAIN)
    with serving(handler) as url:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("AGENCY_NOTIFY", url.replace("http", "json"))
        with told() as warnings:
            agency.run()
            until(lambda: any("is not sent again" in warning for warning in warnings))
    assert len(tries) == 5


def test_the_command_sends_only_the_chosen_topics_with_the_public_address(team, mail):
    agency = team("flow: {tone: {ask: Formal?}}")
    with served(agency.folder, env={"AGENCY_NOTIFY_ON": "questions", "AGENCY_URL": f"{PUBLIC}/"}) as server:
        agency.write("agency.yaml", PLAIN)
        agency.run()
        agency.write("agency.yaml", "flow: {tone: {ask: Formal?}}")
        run = server.start()
        until(lambda: mail.inbox)
    assert [message.text.split() for message in mail.inbox] == [["Formal?", f"{PUBLIC}/runs/{run}"]]


@pytest.mark.parametrize(
    ("name", "value"),
    [("AGENCY_NOTIFY", "nothing://secret"), ("AGENCY_NOTIFY_ON", "failure"), ("AGENCY_SLACK_CHANNEL", "#team")],
)
def test_a_wrong_setting_is_refused_at_the_start(team, monkeypatch, name, value):
    team(PLAIN)
    monkeypatch.setenv(name, value)
    with pytest.raises(AgencyError, match=name) as raised, told():
        pass
    assert "secret" not in str(raised.value)
