"""The console in a real Chromium."""

import threading
import zipfile

import pytest
from aiohttp import web
from console_support import asking_team, chromium, launch_team, signed_in
from playwright.sync_api import expect
from server_support import held, new_token, reserved_port, served, served_here, until
from support import cli

from agency_agents import Script
from agency_agents.server.app import PARTS

PLANTED = (
    """"'></textarea></title></a></svg><planted><script>window.ran=true</script>"""
    "<img src=/planted onerror='window.ran=true'> [link](javascript:alert`x`) ![image](/planted) {{ key }}"
)
PAYING = """
input: {amount: integer}
flow:
  paid: {tool: pay, with: {amount: "{{ input.amount }}"}}
"""
PAY = """
@tool()
def pay(amount: int) -> int:
    "Pays."
    with open("paid", "a") as file:
        file.write(f"{amount} ")
    return amount
"""


@pytest.fixture
def browser():
    """One for each test: while Playwright is open, this thread can run no other event loop."""
    with chromium() as opened:
        yield opened


@pytest.fixture
def port():
    with reserved_port() as reserved:
        yield reserved


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def send(within, name):
    """The page shows what a form did before it is replaced, and whatever is done in between is lost with it."""
    with getattr(within, "page", within).expect_navigation():
        press(within, name)


def unfold(within, name):
    within.locator("summary").get_by_text(name, exact=True).click()


def has_status(page, word):
    expect(page.locator("#status")).to_have_text(word)


def test_start_a_run_watch_it_grow_approve_it_and_see_it_finish(browser, tmp_path):
    team, replies = launch_team(tmp_path / "launch")
    planning, working = threading.Event(), threading.Event()
    model = Script(**replies | {"lead": held(replies["lead"], planning), "analyst": held(replies["analyst"], working)})
    with served_here(team.folder, model=model) as client:
        page = signed_in(browser, client)
        page.get_by_role("link", name="Start a run").click()
        page.get_by_label("request").fill("新恒温器")
        send(page, "Start")
        has_status(page, "running")
        expect(page.locator("h1")).to_have_text("新恒温器")
        expect(page.locator(".node .name")).to_have_text(["research", "draft", "post"])
        page.evaluate("window.sameDocument = true")

        unfold(page, "Add a note")
        page.locator("#note select").select_option("draft")
        page.locator("#note textarea").fill("Mention the price.")
        planning.set()
        expect(page.locator(".node.running .name")).to_contain_text(["market", "pricing", "feedback"])
        assert page.evaluate("window.sameDocument")
        expect(page.locator("#note textarea")).to_be_focused()
        send(page, "Send")
        assert page.url.endswith("tab=conversation")
        working.set()

        expect(page.locator(".question .proposal")).to_contain_text("It turns the heat down")
        expect(page.locator("#conversation")).to_contain_text("@writer Please revise draft.")
        assert "Mention the price." in model.prompts("writer")[0]
        send(page, "Approve")
        has_status(page, "succeeded")
        expect(page.locator(".deliverable h1")).to_have_text("A thermostat that learns your week")
        assert page.faults == []


def test_look_into_a_task_mark_the_run_and_download_its_audit_package(browser, tmp_path):
    team, replies = launch_team(tmp_path / "launch")
    with served_here(team.folder, model=Script(**replies)) as client:
        question = client.wait(run := client.start("a lamp", "launch"), "waiting")["questions"][0]["id"]
        client.post(f"/api/questions/{question}/answer", {"choice": "approve"})
        client.wait(run)
        page = signed_in(browser, client, f"/runs/{run}")
        page.locator(".graph a", has_text="draft").click()
        expect(page.locator(".task ins")).to_contain_text("It turns the heat down")
        expect(page.locator(".timeline [aria-current]")).to_contain_text("draft")
        page.locator(".timeline [aria-current]").press("ArrowDown")
        expect(page.locator(".task h2")).to_contain_text("draft/review-1/editor")
        page.go_back()
        expect(page.locator(".task ins")).to_be_visible()
        page.locator(".call > summary").first.click()
        expect(page.locator(".call[open]")).to_contain_text("Buyers care most about comfort")

        page.goto(f"/runs/{run}")
        unfold(page, "Mark it")
        page.get_by_label("Why").fill("Too short.")
        send(page, "Bad")
        expect(page.locator("#marks")).to_contain_text("bad admin Too short.")
        with page.expect_download() as download:
            page.get_by_role("link", name="Audit package").click()
        assert zipfile.is_zipfile(download.value.path())
        assert cli("audit", "verify", download.value.path()).returncode == 0
        assert page.faults == []


def test_each_kind_of_question_is_answered_from_the_inbox(browser, tmp_path):  # noqa: PLR0915
    team, replies = asking_team(tmp_path / "team")
    with served_here(team.folder, model=Script(**replies)) as client:
        client.wait(run := client.start("Dear all,\r\nabout the\u200b lamps"), "waiting")
        page = signed_in(browser, client, viewport={"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        def card(kind):
            return page.locator(".question", has=page.locator("header .status", has_text=kind))

        review = card("Review")
        expect(review).to_contain_text("It was rejected 2 times")
        expect(review.locator(".changes")).to_have_text("title Mend: Which tone?")
        expect(review.locator(".deliverable h1")).to_have_text("A second title")
        review.locator(".cite").click()
        expect(page.locator(".passage:target mark")).to_have_text("Lamps save power.")
        expect(page.locator(".passage:target")).to_contain_text("It is spring. Lamps save power. The end.")
        page.keyboard.press("Escape")
        unfold(review, "Edit it first")
        expect(review.get_by_role("button", name="Accept", exact=True)).to_be_hidden()
        review.locator("[name='value.title']").fill("By hand")
        send(review, "Accept with these edits")

        expect(card("Approval").locator(".odd-note")).to_be_visible()
        unfold(card("Approval"), "Edit it first")
        card("Approval").get_by_role("spinbutton").fill("2.5")
        card("Approval").locator("[name='value.to']").fill("ann\ncy")
        press(card("Approval"), "Approve with these edits")
        expect(card("Approval").get_by_role("alert")).to_contain_text("does not fit")
        card("Approval").get_by_role("spinbutton").fill("3")
        send(card("Approval"), "Approve with these edits")

        card("Your input").locator("[name='value.name']").fill("007")
        card("Your input").locator("[name='value.age']").fill("0")
        card("Your input").locator("[name='value.member']").select_option("false")
        send(card("Your input"), "Send")
        expect(card("divided")).to_contain_text("In dispute: Whose fault it is.")
        send(card("divided"), "Adopt the answer of right")
        expect(card("A role asks").locator(".proposal")).to_contain_text("Which tone?")
        unfold(card("A role asks"), "Give an answer of your own")
        card("A role asks").get_by_label("Your words").fill("{warm}")
        send(card("A role asks"), "Send")
        unfold(card("failed"), "Retry with instructions")
        card("failed").get_by_label("Your words").fill("Be brave")
        send(card("failed"), "Send")
        send(card("Plan"), "Approve")
        expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()

        output = client.wait(run)["output"]
    body = "Dear all,\r\nabout the\u200b lamps"
    assert output["sent"] == {"to": ["ann", "cy"], "body": body, "copies": 3, "options": {"urgent": False}}
    assert output["details"] == {"name": "007", "age": 0, "member": False, "tags": []}
    assert (output["draft"]["title"], output["route"]["queue"]) == ("By hand", "tech")
    assert "{warm}" in output["guess"]["text"]
    assert output["broken"] == {"text": "mended"}
    assert page.faults == []


def test_of_two_people_one_wins_and_the_other_is_told(browser, team, tmp_path):
    agency = team(PAYING, tools=PAY)
    token = new_token("bo", "read", "answer")
    with served_here(agency.folder) as client:
        client.wait(first := client.start({"amount": 5}), "waiting")
        client.wait(client.start({"amount": 900}), "waiting")
        winner, watcher = signed_in(browser, client, token=token), signed_in(browser, client)
        loser = signed_in(browser, client, java_script_enabled=False)
        expect(winner.locator(".odd-note").first).to_be_hidden()
        press(winner.locator(".question").first, "Approve")
        client.wait(first)

        expect(watcher.locator(".question").first).to_have_attribute(
            "data-closed", "This question has been closed elsewhere."
        )
        expect(watcher.get_by_role("button", name="Approve", exact=True).first).to_be_disabled()
        press(loser.locator(".question").first, "Reject")
        expect(loser.get_by_role("alert")).to_contain_text("answered first, and chose “approve”")
        expect(loser.get_by_role("alert")).to_contain_text("bo answered")
    assert (tmp_path / "paid").read_text() == "5 "


def test_a_question_that_has_just_appeared_takes_no_tap(browser, team):
    with served_here(team(PAYING, tools=PAY).folder) as client:
        page = signed_in(browser, client)
        page.evaluate("""() => void new MutationObserver(() => {
            const button = document.querySelector(".question button");
            if (button) window.atFirst ??= getComputedStyle(button).pointerEvents;
        }).observe(document.body, {subtree: true, childList: true})""")
        run = client.start({"amount": 5})
        expect(page.locator(".question")).to_be_visible()
        assert page.evaluate("window.atFirst") == "none"
        send(page, "Approve")
        client.wait(run)
        expect(page.locator("#answered")).to_be_visible()


def test_an_open_page_waits_for_news_outside_the_browsers_cache(browser, team):
    """Within it, Chromium would hold up another tab at the same address for 20 s."""

    @web.middleware
    async def watch(request, handler):
        if "Seen" in request.headers:
            waits.append(request.headers.get("Cache-Control"))
        return await handler(request)

    waits, parts = [], [*PARTS, lambda service: service.app.middlewares.append(watch)]
    with served_here(team(PAYING, tools=PAY).folder, parts=parts) as client:
        signed_in(browser, client)
        assert until(lambda: waits)[0] == "no-cache"


def test_fork_from_a_task_and_with_its_output_edited(browser, team):
    agency = team("flow:\n  one: {role: first}\n  two: {role: second, reads: [one]}", first="Go.", second="Go on.")
    model = Script(first=[{"text": "Once."}], second=[{"text": "Old."}, {"text": "New."}, {"text": "Newer."}])
    with served_here(agency.folder, model=model) as client:
        client.wait(run := client.start())
        page = signed_in(browser, client, f"/runs/{run}?task=two")
        send(page, "Fork from here")
        expect(page.locator("#changes .value")).to_have_text("one reused two redone", use_inner_text=True)
        expect(page.locator("#changes ins")).to_contain_text("New.")

        page.locator("#heading").get_by_role("link", name=run).click()
        page.wait_for_url(f"/runs/{run}")
        page.locator(".graph a", has_text="first").click()
        unfold(page, "Fork with its output edited")
        page.locator("#fork textarea").fill("Twice.")
        send(page, "Fork with these edits")
        expect(page.locator(".deliverable")).to_contain_text("Newer.")
    assert "Twice." in model.prompts("second")[-1]


def test_a_link_leads_through_signing_in_and_the_page_outlives_its_server(browser, team, port):
    agency = team(PAYING, tools=PAY)
    with served(agency.folder, port=port) as client:
        client.wait(run := client.start({"amount": 5}), "waiting")
        page = signed_in(browser, client, f"/runs/{run}")
        assert page.url == f"{client.url}/runs/{run}"
        page.evaluate("window.sameDocument = true")
    expect(page.locator("#connection")).to_contain_text("cannot be reached")
    assert cli("stop", run).returncode in (0, 1)
    with served(agency.folder, port=port) as client:
        has_status(page, "stopped")
        expect(page.locator("#connection")).to_be_empty()
        question = client.get("/api/questions").json[0]["id"]
        assert client.post(f"/api/questions/{question}/answer", {"choice": "approve"}).status == 202
        has_status(page, "succeeded")
        assert page.evaluate("window.sameDocument")


def test_stop_a_run_and_resume_one_with_more_budget(browser, team):
    agency = team("budget: {model_calls: 1}\nflow:\n  one: {role: w}\n  two: {role: w, reads: [one]}", w="Work.")
    gate = threading.Event()
    with served_here(agency.folder, model=(model := Script(w=held(lambda _: {"text": "Done."}, gate)))) as client:
        page = signed_in(browser, client, f"/runs/{client.start()}")
        until(lambda: model.requests)
        send(page, "Stop")
        expect(page.locator("#reason")).to_contain_text("admin stopped it")
        gate.set()
        unfold(page, "Resume")
        page.get_by_label("Model calls").fill("9")
        send(page, "Resume the run")
        has_status(page, "succeeded")
        expect(page.locator("#figures")).to_contain_text("/ 9")


def test_planted_markup_stays_text_on_every_page(browser, tmp_path):
    team, replies = asking_team(tmp_path / "team", PLANTED)
    for file, more in (
        ("agency.yaml", f"description: |\n  {PLANTED}\n"),
        ("roles/worker.md", f"---\nname: |\n  {PLANTED}\ndescription: |\n  {PLANTED}\n---\n{PLANTED}"),
    ):
        (team.folder / file).write_text(more + (team.folder / file).read_text())
    with served_here(team.folder, model=Script(**replies)) as client:
        waiting = client.wait(run := client.start(PLANTED), "waiting")
        # Without the policy, so that escaping alone is on trial.
        page = signed_in(browser, client, bypass_csp=True)

        def inspect(path, shown=True):
            page.goto(path)
            assert ("<planted>" in page.locator("main").text_content()) or not shown, path
            planted = "planted, main script, main img, [onerror], a[href^='javascript']"
            assert (page.locator(planted).count(), page.evaluate("window.ran")) == (0, None), path

        for path in ("/", "/runs", "/agencies", "/agencies/team", f"/runs/{run}", f"/runs/{run}?task=<planted>"):
            inspect(path)
        inspect('/runs?since=&agency="><planted>', shown=False)
        assert client.post(f"/api/runs/{run}/notes", {"task": "broken", "text": PLANTED}).status == 202
        details = {"name": PLANTED, "age": 1, "member": True, "tags": [PLANTED]}
        answers = {"ask": ("answer", details), "panel": ("left", PLANTED), "failure": ("skip", PLANTED)}
        for question in waiting["questions"]:
            choice, value = answers.get(question["kind"], (question["choices"][0], None))
            sent = client.post(f"/api/questions/{question['id']}/answer", {"choice": choice, "value": value})
            assert sent.status == 202, sent.text
        client.wait(run)
        assert cli("feedback", run, "bad", "--note", PLANTED).returncode == 0
        for task in cli("show", run, "--json", "--html", "shared.html").json["tasks"]:
            inspect(f"/runs/{run}?task={task['id']}")
        for tab in ("result", "conversation"):
            inspect(f"/runs/{run}?tab={tab}")
        assert page.faults == []
    inspect((tmp_path / "shared.html").as_uri())
    assert page.faults == [(tmp_path / "shared.html").as_uri()]
    page.locator(".timeline a", has_text="draft").click()
    expect(page.locator(".task:target h2")).to_contain_text("draft")


def test_language_and_time_zone_follow_the_browser(browser, team):
    with served_here(team(PAYING, tools=PAY).folder) as client:
        client.wait(client.start({"amount": 5}), "waiting")
        east = signed_in(browser, client, locale="zh-CN", timezone_id="Pacific/Kiritimati", color_scheme="dark")
        west = signed_in(browser, client, timezone_id="Pacific/Pago_Pago")
        expect(east.locator(".question h2")).to_have_text("步骤 paid 请求调用 pay")
        days = [page.locator(".question > header time").inner_text()[:10] for page in (east, west)]
        assert days[0] > days[1]
        east.get_by_role("link", name="English").click()
        expect(east.locator("h1")).to_have_text("Inbox")
        east.goto(f"/runs?since={days[0]}&until={days[0]}")
        expect(east.locator(".runs .status")).to_have_text("waiting")
        east.goto(f"/runs?until={days[1]}")
        expect(east.get_by_text("No run matches")).to_be_visible()
