"""A real browser, and agencies to show in it."""

import asyncio
import shutil
from contextlib import contextmanager
from urllib.parse import urlencode

from playwright.sync_api import expect, sync_playwright
from server_support import PATIENCE
from support import Team

from agency_agents import Call, Script

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
PASS = {"verdict": "pass", "score": 9, "changes": []}
expect.set_options(timeout=1000 * PATIENCE)


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "the console's tests need `chromium` on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*FLAGS, "--disable-sync"])


def signed_in(browser, client, path="/", token=None, **options):
    """A page in a browser profile of its own. `.faults` has its script errors and its requests to other hosts."""
    page = browser.new_context(base_url=client.url, **options).new_page()
    page.context.set_default_timeout(1000 * PATIENCE)
    page.faults = []
    page.on("pageerror", lambda error: page.faults.append(str(error)))
    page.on("console", lambda said: "Content Security" in said.text and page.faults.append(said.text))
    page.on("request", lambda sent: sent.url.startswith(client.url) or page.faults.append(sent.url))
    page.goto(path)
    page.locator("[name=token]").fill(token or client.token)
    page.keyboard.press("Enter")
    expect(page.locator("footer")).to_be_attached()
    page.wait_for_load_state()
    return page


def submit(client, path, fields=(), headers=None, **options):
    return client.post(path, urlencode(dict(fields)), headers=FORM | (headers or {}), **options)


def revise(where, fix):
    return {"verdict": "revise", "score": 4, "changes": [{"where": where, "kind": "fact", "fix": fix, "priority": 1}]}


class Slow(Script):
    """Takes a while over each reply, so that a timeline has something to show."""

    async def reply(self, request):
        await asyncio.sleep({"analyst": 0.9, "writer": 0.7}.get(request.frame.role, 0.3) + len(request.key) % 5 / 8)
        return await super().reply(request)


def launch_team(folder):
    """A planner with three parallel tasks, a reviewed draft, and a write. Returns it and the replies by role."""
    team = Team(
        folder,
        """
        description: Researches a product, writes its announcement, and posts it.
        input: {request: string}
        flow:
          research: {role: lead, reads: [input.request], plan: {accepted_by: [], collect: true}}
          draft: {role: writer, reads: [research], review: editor}
          post: {tool: publish, with: {channel: blog, title: "{{ draft.title }}", body: "{{ draft.body }}"}}
        output: draft
        """,
        tools="""
        @tool()
        def publish(channel: str, title: str, body: str) -> str:
            "Publishes a post."
            return "post-1"
        """,
        lead="---\ndescription: Splits the research.\ndelegates: [analyst]\n---\nYou lead the research.",
        analyst="---\ndescription: Looks into one thing.\nnever: [Guess.]\n---\nYou are an analyst.",
        writer="---\ndescription: Writes the post.\noutput: {title: string, body: string}\n---\nYou write.",
        editor="---\ndescription: Holds a draft to the facts.\n---\nYou edit.",
    )
    topics = ("market", "pricing", "feedback")
    draft = {"title": "A thermostat that learns your week", "body": "It halves every heating bill."}
    better = "It turns the heat down while you are out, and up again before you are home."
    return team, {
        "lead": lambda _: {"tasks": [{"id": id, "to": "analyst", "goal": f"Look into the {id}."} for id in topics]},
        "analyst": lambda _: {"text": "Buyers care most about comfort, and then about the bill."},
        "writer": lambda request: {"body": better} if "revision" in request.key else draft,
        "editor": lambda request: PASS if "review-2" in request.key else revise("body", "Nothing supports “halves”."),
    }


def asking_team(folder, text="Which tone?"):
    """Each step asks a question of another kind. `text` is in all that its models and tools say."""
    team = Team(
        folder,
        """
        input: {request: string}
        flow:
          sent: {tool: send, with: {to: [ann, bo], body: "{{ input.request }}", copies: 2, options: {urgent: false}}}
          draft: {role: writer, reads: [input.request], review: {by: editor, revisions: 1}}
          guess: {role: asker, reads: [input.request]}
          route: {panel: {roles: [left, right], field: queue, coordinator: chair}, reads: [input.request]}
          details: {ask: "Who signs it?", output: {name: string, age: integer, member: boolean, tags: [string]}}
          broken: {role: quitter, reads: [input.request]}
          work: {role: boss, reads: [input.request], plan: {review: person, accepted_by: [], collect: true}}
        output: {sent: sent, draft: draft, guess: guess, route: route, details: details, broken: broken, work: work}
        """,
        tools=f"""
        @tool()
        def send(to: list[str], body: str, copies: int = 1, options: dict | None = None) -> dict:
            "Sends a letter."
            return dict(to=to, body=body, copies=copies, options=options)

        @tool(effect="read")
        def look(query: str) -> list[dict]:
            "Searches."
            said = {text!r}
            return [dict(source=said, title=said, text=said + " It is spring. Lamps save power. The end.")]
        """,
        writer="---\ntools: [look]\noutput: {title: string, points: [{claim: string, quote: quote}]}\n---\nWrite.",
        editor="Edit.",
        asker="Answer.",
        left="---\noutput: {queue: {enum: [billing, tech]}, why: string}\n---\nRoute.",
        right="---\noutput: {queue: {enum: [billing, tech]}, why: string}\n---\nRoute.",
        chair="List the disputes.",
        quitter="Try.",
        boss="---\ndelegates: [worker]\n---\nManage.",
        worker="Work.",
    )

    def writer(request):
        if "revision" in request.key:
            return {"title": "A second title", "points": [{"claim": text, "quote": "Lamps save power."}]}
        if request.messages[-1].role != "tool":
            return Call("look", {"query": request.messages[0].text.split()[-1]})
        return {"title": text, "points": [{"claim": text, "quote": "Lamps save power."}]}

    def asker(request):
        if len(request.messages) > 1:
            return {"text": request.messages[-1].text}
        return {"text": text, "_status": "ask", "_note": text}

    def quitter(request):
        return {"text": "mended"} if "Be brave" in str(request.messages) else {"_status": "give_up", "_note": text}

    return team, {
        "writer": writer,
        "editor": lambda _: revise("title", f"Mend: {text}"),
        "asker": asker,
        "left": lambda _: {"queue": "billing", "why": text, "confidence": 0.95},
        "right": lambda _: {"queue": "tech", "why": text, "confidence": 0.97},
        "chair": lambda _: {"disputes": [{"point": "Whose fault it is.", "cause": text}]},
        "quitter": quitter,
        "boss": lambda _: {"tasks": [{"id": "one", "to": "worker", "goal": text.partition("{{")[0]}]},
        "worker": lambda _: {"text": text},
    }
