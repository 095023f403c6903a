import threading
import time
from contextlib import contextmanager
from datetime import datetime
from itertools import takewhile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from server_support import held, served_here, until

from agency_agents import Script
from agency_agents.definition.agency import Schedule
from agency_agents.definition.triggers import last_tick, ticks
from agency_agents.errors import UsageError
from agency_agents.server import access, api
from agency_agents.server.schedules import ticker_of

FLOW = "input: {text: string}\nflow: {said: {value: '{{ input.text }}'}}\n"


def daily(cron="0 10 * * *", zone="UTC", flow=FLOW):
    return flow + f"schedule: {{cron: '{cron}', timezone: {zone}, input: {{text: hello}}}}"


def utc(text):
    return datetime.fromisoformat(text + "Z").timestamp()


@contextmanager
def clocked(agency, model=None):
    """A server whose `.at(time)` looks at its schedule then, and returns how many runs that started."""
    with served_here(agency.folder, model=model, parts=(access.attach, api.attach)) as client:

        def at(when):
            before, now = len(client.runs()), utc(when) if isinstance(when, str) else when
            client.do(ticker_of(client.service).look(client.do(client.service.agency("team")), now))
            until(lambda: not client.service.under_way)
            return len(client.runs()) - before

        client.at = at
        yield client


def test_once_a_tick_across_restarts_with_one_catch_up(team):
    agency = team(daily(zone="Asia/Shanghai"))
    with clocked(agency) as client:
        assert client.at("2027-03-01T05:00") == 0  # today's tick was before any server knew of it
    with clocked(agency) as client, clocked(agency) as other:
        assert [client.at(f"2027-03-02T{when}") for when in ("01:59:59", "02:00:00", "02:00:01")] == [0, 1, 0]
        assert other.at("2027-03-02T02:00:02") == 0
        assert client.at("2027-03-02T01:00") == client.at("2027-03-02T02:30") == 0  # the clock was set back
    with clocked(agency) as client:
        assert [client.at(when) for when in ("2027-06-09T12:00", "2027-06-09T12:01", "2027-06-10T02:00")] == [1, 0, 1]
        assert client.wait(client.runs()[0]["run"])["output"] == "hello"


@pytest.mark.parametrize(
    ("cron", "day", "expected"),
    [
        ("30 2 * * *", "2027-03-14", ["07:00"]),  # 02:30 is skipped
        ("30 1 * * *", "2027-11-07", ["05:30"]),  # 01:30 comes twice
        ("0 * * * *", "2027-11-07", ["05:00", "06:00", "07:00", "08:00"]),
    ],
)
def test_daylight_saving(team, cron, day, expected):
    with clocked(team(daily(cron, "America/New_York"))) as client:
        times = [f"{hour:02}:{minute}" for hour in range(4, 9) for minute in ("00", "10", "30")]
        assert [when for when in times if client.at(f"{day}T{when}")] == expected


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(["30 2 * * *", "0,30 1-3 * * *", "*/20 * * * *", "15 * * * *", "0 0 * * 0"]),
    st.sampled_from(["America/New_York", "Australia/Lord_Howe", "America/Havana"]),
    st.sampled_from(["2027-03-14T00:00", "2027-11-07T00:00", "2027-04-03T10:00", "2027-10-02T10:00"]),
    st.integers(0, 600),
    st.integers(0, 3000),
)
def test_the_last_tick_is_the_last_of_all_the_ticks(cron, zone, day, minutes, down):
    schedule, since = Schedule(cron=cron, timezone=zone), utc(day) + 60 * minutes
    now = since + 60 * down
    every = takewhile(lambda tick: tick <= now, ticks(schedule, since - 86400))
    assert last_tick(schedule, since, now) == max((tick for tick in every if tick > since), default=None)


def test_ticks_do_not_overlap(team):
    with clocked(team(daily("0 * * * *", flow="input: {text: string}\nflow: {tone: {ask: 'Tone?'}}\n"))) as client:
        assert [client.at(f"2027-03-01T0{hour}:30") for hour in (1, 2, 3, 4)] == [0, 1, 0, 0]
        assert "is held until" in client.said[0]
        (question,) = client.get("/api/questions").json
        client.post(f"/api/questions/{question['id']}/answer", {"choice": "skip"})
        client.wait(question["run"])
        assert client.at("2027-03-01T04:40") == 1


def test_a_question_that_nobody_answers_does_not_stop_a_daily_run(team):
    with clocked(team(daily(flow="input: {text: string}\nflow: {tone: {ask: 'Tone?'}}\n"))) as client:
        assert [client.at(f"2027-03-0{day}T10:00") for day in (1, 2, 3, 4)] == [0, 1, 1, 1]
        assert len(client.get("/api/questions").json) == 3


def test_a_run_that_is_answered_days_late_takes_turns_with_a_later_one(team):
    flow = "input: {text: string}\nflow: {tone: {ask: 'Tone?'}, draft: {role: writer, reads: [tone]}}\n"
    model = Script(writer=held(lambda _: {"text": "done"}, gate := threading.Event()))
    with clocked(team(daily(flow=flow), writer="Write."), model) as client:
        assert [client.at(f"2027-03-0{day}T10:00") for day in (1, 2, 3)] == [0, 1, 1]
        late, today = client.get("/api/questions").json
        client.post(f"/api/questions/{today['id']}/answer", {"choice": "answer", "value": "dry"})
        until(lambda: model.requests)
        client.post(f"/api/questions/{late['id']}/answer", {"choice": "answer", "value": "warm"})
        with client.open("GET", f"/api/runs/{late['run']}/events") as stream:
            assert b'"wait"' in next(line for line in stream if b'"wait"' in line or b"CallStarted" in line)
        gate.set()
        assert client.wait(late["run"])["output"] == {"text": "done"}


def test_a_tick_that_could_not_start_is_not_lost_and_an_edit_invents_none(team):
    agency = team(daily())
    with clocked(agency) as client:
        client.at("2027-03-01T09:00")
        client.service.draining = True
        with pytest.raises(Exception, match="shutting down"):
            client.at("2027-03-01T10:00")
    with clocked(agency) as client:
        assert client.at("2027-03-01T10:05") == 1
        agency.write("agency.yaml", daily("0 8 * * *"))
        assert [client.at(when) for when in ("2027-03-02T09:00", "2027-03-02T10:00", "2027-03-03T08:00")] == [0, 0, 1]


def test_two_servers_share_a_schedule_on_the_real_clock(team):
    folder, began = team(daily("* * * * * *")).folder, time.time()
    with served_here(folder) as one, served_here(folder):
        until(lambda: len(one.runs()) >= 2)
        assert len(one.runs()) <= time.time() - began + 1
        assert one.get("/api/agencies").json[0]["next_tick"] > began


def test_a_schedule_must_be_able_to_start_a_run(team):
    agency = team(FLOW + "schedule: 0 10 * * *")
    assert agency.problems() == []
    with pytest.raises(UsageError, match=r"agency.yaml:3: .* 'text' is missing"), served_here(agency.folder):
        pass


@pytest.mark.parametrize(
    ("schedule", "said"),
    [
        ("cron: daily", "wrong number of fields"),
        ("cron: '0 0 31 2 *'", "bad day-of-month"),
        ("cron: '0 10 * * *', timezone: Asia/Shangai", "change it to 'Asia/Shanghai'"),
        ("cron: '0 10 * * *', timezone: Asia", "no time zone"),
        ("cron: '0 10 * * *', timezone: ''", "no time zone"),
        ("cron: '0 10 * * *', input: {txt: a}", "change it to 'text'"),
        ("cron: '0 10 * * *', input: {text: [a]}", "does not fit"),
        ("timezone: UTC", "'cron' is missing"),
    ],
)
def test_mistakes_in_a_schedule(team, schedule, said):
    (problem,) = team(FLOW + f"schedule: {{{schedule}}}").problems()
    assert problem.line == 3 and said in str(problem)
