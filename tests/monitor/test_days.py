import json
import re
import subprocess
import time

import pytest
from monitor_site import DAYS, HELLO, OFFLINE, competitors, feed, mail_server, mail_url, pricing
from server_support import reserved_port, served, until
from support import AGENCY, Team, cli

from agency_agents import Script

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated:DeprecationWarning")


@pytest.fixture
def mail(monkeypatch):
    with mail_server() as mail:
        monkeypatch.setenv("MONITOR_MAIL", mail.url)
        yield mail


@pytest.fixture
def site(tmp_path):
    with competitors(tmp_path / "monitor") as site:
        site.team = Team(site.folder, (site.folder / "agency.yaml").read_text("utf-8"))

        def day(today, model=None, **input):
            site.today = today
            return site.team.run(site.input | input, model or Script())

        site.day = day
        yield site


def models(site, **replies):
    links = {"$15 a month": "/pricing", "79元/年": "/jiage", "work offline": "/blog/offline"}

    def analyst(request):
        quote = next(words for words in links if words in request.messages[0].text)
        return {"quote": quote, "meaning": "This may cost us customers." + " It was $20." * ("$" in quote)}

    def adviser(request):
        quote, team = analyst(request)["quote"], re.search(r"our (\w+) team", request.messages[0].text)[1]
        return {"quote": quote, "source": site.url + links[quote], "action": f"Our {team} team should answer."}

    return Script(**{"analyst": analyst, "adviser": adviser} | replies)


def test_three_days_and_then_a_source_comes_back(site, mail):
    first = site.day(DAYS[0], board=True)
    assert (first.status, first.usage.model_calls) == ("succeeded", 0)
    assert mail.inbox[0].subject.endswith("baseline set")

    second = site.day(DAYS[1], models(site), board=True)
    assert (second.status, second.caveats, second.usage.model_calls) == ("succeeded", [], 6)
    today = time.strftime("%Y-%m-%d", time.gmtime(second.started))  # the schedule's time zone
    assert mail.inbox[1].subject == f"Competitor report, {today}: 3 changes"
    assert mail.inbox[1].text.replace(site.url, "").replace(today, "today").strip().splitlines() == [
        "Price changes",
        "- Acme pricing · Team plan (today)",
        "  $20 a month → $15 a month",
        "  /pricing",
        "  For us: This may cost us customers. It was $20.",
        "- 云笔记价格 (today)",
        "  专业版 · 99元/年 → 专业版 · 79元/年",
        "  /jiage",
        "  For us: This may cost us customers.",
        "",
        "New features",
        "- Introducing offline mode (2027-01-04)".replace(today, "today"),
        "  Acme notes now work offline, with our new SyncBox engine.",
        "  /blog/offline",
        "  For us: This may cost us customers.",
        "",
        "New keywords",
        "- SyncBox, offline",
        "",
        "Suggestions",
        "- Our sales team should answer.",
        "  /pricing",
        "- Our marketing team should answer.",
        "  /jiage",
        "- Our product team should answer.",
        "  /blog/offline",
        "",
        "Compared with the last report",
        "- /pricing",
        "- /jiage",
        "- /feed",
    ]

    third = site.day(DAYS[2], board=True)
    assert (third.status, third.usage.model_calls) == ("succeeded", 0)
    assert mail.inbox[2].subject.endswith("no change, 1 of 3 sources missing")
    assert f"- {site.url}/pricing (last read on {today})" in mail.inbox[2].text
    assert "Removed" not in mail.inbox[2].text
    assert [entry["title"] for entry in site.board] == [message.subject for message in mail.inbox]

    # It is compared with the day on which it was last read, and an entry that returns is not new.
    site.day(DAYS[1] | {"/pricing": pricing("$17")})
    assert mail.inbox[3].subject.endswith(": 1 change")
    assert "$15 a month → $17 a month" in mail.inbox[3].text
    assert len(site.board) == 3


def test_invented_links_and_figures_never_reach_the_report(site, mail):
    site.day(DAYS[0])
    meanings = ["They have 5000 new users.", "See https://example.com/made-up for more.", "It costs them €18."]
    meanings += ["Offline mode is now available for Acme notes, with our new SyncBox engine."]
    advice = {"quote": "work offline", "source": "https://example.com/made-up", "action": "We should follow them."}
    for n, meaning in enumerate(meanings):
        entry = (f"offline-{n}", *OFFLINE[1:])
        invented = {
            "analyst": lambda _, m=meaning: {"quote": "work offline", "meaning": m},
            "adviser": lambda _: advice,
        }
        result = site.day(DAYS[0] | {"/feed": feed(entry, HELLO)}, models(site, **invented))
        text = mail.inbox[-1].text
        assert (result.status, len(result.caveats)) == ("succeeded", 4)
        assert f"{site.url}/blog/offline-{n}" in text
        assert ("made-up" in text, "5000" in text, text.count("no usable")) == (False, False, 4)


def test_the_baseline_waits_for_delivery(site, mail, monkeypatch):
    site.day(DAYS[0])
    with reserved_port() as port:
        monkeypatch.setenv("MONITOR_MAIL", mail_url(port))
        for choice in ("skip", "abort"):
            unsent = site.day(DAYS[1], models(site), board=True)
            assert [question.kind for question in unsent.questions] == ["failure"]
            site.team.answer(unsent, choice, model=Script())
    monkeypatch.setenv("MONITOR_MAIL", mail.url)
    assert site.team.run(site.input, models(site), shadow=True).status == "succeeded"
    assert (len(mail.inbox), site.board) == (1, [])

    site.board_status = 403  # the people have their report, so it is not told again for the board's sake
    assert "posted: skipped after it failed" in site.day(DAYS[1], models(site), board=True).caveats[0]
    site.day(DAYS[1])
    assert [message.subject.partition(": ")[2] for message in mail.inbox] == ["baseline set", "3 changes", "no change"]


@pytest.mark.parametrize("moment", ["before the send", "as the mail is refused", "as the mail is kept", "after it"])
def test_one_email_however_it_is_killed(site, mail, tmp_path, moment):
    def kill():
        process.kill()
        process.wait()

    class Pages(dict):
        def __getitem__(self, path):
            kill()
            return DAYS[0][path]

    class Board(list):
        def append(self, entry):
            kill()

    if moment == "before the send":
        site.today = Pages()
    elif moment == "after it":
        site.board = Board()
    else:
        mail.before = lambda message: kill() or ("451 Try later" if "refused" in moment else None)
    (tmp_path / "input.json").write_text(json.dumps(site.input | {"board": True}))
    # No model is called on a first day, so this one need not exist.
    model = ["--model", "unused"]
    main = site.folder / "agency.yaml"
    unused = f"models: {{unused: {{use: 'openai:none', base_url: '{site.url}', price: {{input: 0, output: 0}}}}}}\n"
    main.write_text(unused + main.read_text("utf-8"), "utf-8")
    command = [*AGENCY, "run", site.folder, "--input-file", "input.json", "--name", "today", *model]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    assert process.wait(120) < 0
    if moment == "as the mail is kept":
        until(lambda: mail.inbox)

    site.today, site.board, mail.before = DAYS[0], [], lambda message: None
    result = site.team.run(site.input, name="today", model=Script())
    assert [question.kind for question in result.questions] == ([] if moment == "before the send" else ["outcome"])
    if result.questions:
        result = site.team.answer(result, "retry" if "refused" in moment else "happened", model=Script())
    assert (result.status, len(mail.inbox)) == ("succeeded", 1)
    site.day(DAYS[0])
    assert mail.inbox[1].subject.endswith("no change")


def test_a_late_answer_does_not_move_the_baseline_back(site, mail):
    site.day(DAYS[0])
    mail.before = lambda message: "451 try again later"
    late = site.day(DAYS[1], models(site))
    mail.before = lambda message: None
    site.day(later := DAYS[1] | {"/pricing": pricing("$17")})
    while late.questions:
        choice = next(one for one in ("retry", "keep", "happened") if one in late.questions[0].choices)
        late = site.team.answer(late, choice, model=Script())
    site.day(later)
    assert mail.inbox[-1].subject.endswith("no change")


def test_with_nothing_supplied(monkeypatch, tmp_path):
    monkeypatch.delenv("MONITOR_MAIL", raising=False)
    assert cli("check", "monitor").returncode == 0
    runs = [cli("run", "monitor", "--twin", "--seed", seed, "--json").json for seed in (0, 1)]
    assert [(run["status"], run["usage"]["model_calls"] > 0) for run in runs] == [("succeeded", n > 0) for n in (0, 1)]
    refused = cli("run", "monitor")
    assert (refused.returncode, "MONITOR_MAIL" in refused.stderr, "mailtos://" in refused.stderr) == (2, True, True)


def test_a_caller_of_the_server_cannot_choose_the_sources(site):
    with served(site.folder, "--twin") as server:
        assert server.post("/api/runs", {"agency": "monitor", "input": {"pages": [site.url]}}).status == 400
        assert server.wait(server.start(agency="monitor"))["output"]["title"].endswith("baseline set")


def test_a_real_run_says_what_to_supply(site, mail):
    for command in ("run", "serve"):  # before any model is loaded, and not at the first tick
        refused = cli(command, "monitor")
        assert refused.returncode == 2 and all(word in refused.stderr for word in ("profile", "`pages` or `feeds`"))
    assert "`pages` or `feeds`" in site.team.run("We sell notes.", Script()).reason
    assert "address for 'example.com'" in site.day(DAYS[0], pages=["example.com"]).reason
    assert mail.inbox == []
