"""One run through every part of the spine."""

from support import cli

from agency_agents import Call, Script

LAMPS = "Dimmable lamps cut evening use by 30% in the trial. Nobody missed the old switches."
LOCKS = "A door lock's battery lasts 9 months. It does not work without one."


def test_a_request_becomes_a_reviewed_cited_and_published_article(team):
    agency = team(
        """
        input: {request: string}
        tools:
          library: {use: knowledge.search}
        flow:
          brief: {role: strategist, reads: [input.request]}
          facts: {role: researcher, each: brief.gaps}
          draft:
            role: writer
            reads: [facts]
            review: {by: reviewer, may_reopen: [facts]}
          post: {tool: publish, with: {title: "{{ draft.title }}"}}
        output: {article: draft, link: post}
        """,
        tools='''
        @tool
        def publish(title: str) -> str:
            """Publish an article."""
            return f"posted {title}"
        ''',
        strategist="---\noutput: {gaps: [string]}\n---\nPlan.",
        researcher="---\ntools: [library]\noutput: {facts: [{quote: quote, source: source}]}\n---\nFind.",
        writer="---\noutput: {title: string, paragraphs: [{text: string, quote: quote}]}\n---\nWrite.",
        reviewer="Review.",
    )
    agency.write("knowledge/lamps.md", LAMPS)
    agency.write("knowledge/locks.md", LOCKS)
    change = {"where": "paragraphs[1]", "kind": "missing", "fix": "locks", "priority": "high", "reopen": "facts"}
    model = Script(
        strategist=[{"gaps": ["lamps"]}],
        researcher=[
            Call("library", {"query": "lamps"}),
            {"facts": [{"quote": "cut evening use", "source": "lamps.md"}]},
            Call("library", {"query": "lock"}),
            {"facts": [{"quote": "lasts 9 months", "source": "locks.md"}]},
        ],
        writer=[
            {"title": "Home", "paragraphs": [{"text": "Save 50%.", "quote": "Dimmable lamps"}]},
            {"title": "Home", "paragraphs": [{"text": "Save 30%.", "quote": "Dimmable lamps"}]},
            {"paragraphs.1": {"text": "Nine months a battery.", "quote": "A door lock"}},
        ],
        reviewer=[
            {"verdict": "revise", "score": 5, "changes": [change]},
            {"verdict": "pass", "score": 9, "changes": []},
        ],
    )

    waiting = agency.run("smart homes", model)
    assert [question.kind for question in waiting.questions] == ["approval"]
    assert "the figure '50%' is not in the cited source" in model.prompts("writer")[1]

    result = agency.answer(waiting, "approve", model=model)
    assert (result.status, result.output["link"], model.unused()) == ("succeeded", "posted Home", {})
    shown = cli("show", result.run).stdout
    assert "Save 30%. [1]\n\nNine months a battery. [2]" in shown
    assert "2. locks.md, locks: “A door lock's battery lasts 9 months.”" in shown
