"""The examples in the docs, as they are printed there."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language):
    return re.search(f"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)[1]


def test_the_twins_file_answers_as_described(team):
    agency = team(
        "input: {request: string}\nflow: {note: {role: clerk}, kind: {role: triage}}",
        tools='''
        @tool(effect="read", grounded=False)
        def stock(sku: str) -> dict:
            """Units in stock."""

        @tool(effect="read")
        def convert(text: str) -> str:
            """Convert."""
        ''',
        triage="---\noutput: {category: {enum: [billing, tech]}}\n---\nSort.",
        clerk="---\ntools: [stock]\n---\nHelp.",
    )
    agency.write("twins.yaml", example("twins.md", "yaml").replace("2s", "2ms"))
    result = agency.run("a refund", twin=True)
    assert (result.output, result.usage.tool_calls) == ({"category": "billing"}, 1)
