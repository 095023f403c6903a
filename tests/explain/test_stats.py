import datetime

from explained import newsroom, published
from support import cli

from agency_agents import Script

COUNTS = ("count", "first_pass_rate", "revisions", "retries", "escalations")


def test_each_role_model_and_tool_is_counted(team):
    agency = newsroom(team)
    runs = [published(agency), published(agency)]
    stats = cli("stats", "--per", "all", "--json").json
    assert {(s["kind"], s["name"]): tuple(s[key] for key in COUNTS) for s in stats} == {
        ("role", "analyst"): (2, 0, 0, 2, 0),
        ("role", "chatter"): (2, 1, 0, 0, 0),
        ("role", "editor"): (4, 1, 0, 0, 0),
        ("role", "writer"): (2, 0, 2, 0, 0),
        ("model", "script:"): (10, 0.6, 2, 2, 0),
        ("tool", "forecast"): (2, 1, 0, 0, 0),
        ("tool", "prices"): (2, 0, 0, 2, 0),
        ("tool", "publish"): (2, 1, 0, 0, 0),
        ("tool", "survey"): (2, 1, 0, 0, 0),
    }
    for kind in ("role", "model"):
        tokens = sum(s["usage"]["input_tokens"] for s in stats if s["kind"] == kind)
        assert tokens == sum(run.usage.input_tokens for run in runs)


def test_escalations_count_and_twins_are_kept_apart(team):
    tools = """
        @tool(effect="read", fallback="spare")
        def main() -> str:
            "Main."
            raise ValueError("down")

        @tool(effect="read")
        def spare() -> str:
            "Spare."
            return "up"
        """
    agency = team(
        "flow: {a: {role: clerk}, b: {tool: main}}", tools=tools, clerk="---\noutput: {sum: integer}\n---\nAdd."
    )
    stuck = agency.run(model=Script(clerk=["no", "no"]))
    agency.answer(stuck, "retry", model=Script(clerk=[{"sum": 3}]))
    agency.run(twin=True)
    stats = {(s["agency"], s["name"]): s for s in cli("stats", "team", "--per", "month", "--json").json}
    names = (("team", "clerk"), ("team (twin)", "clerk"), ("team", "main"), ("team", "spare"))
    assert [(stats[n]["first_pass_rate"], stats[n]["escalations"]) for n in names] == [(0, 1), (1, 0), (0, 1), (1, 0)]
    assert stats["team", "clerk"]["period"] == str(datetime.date.fromtimestamp(stuck.started).replace(day=1))
    assert "FIRST PASS" in cli("stats").stdout
    assert cli("stats", "--until", "1h", "--json").json == []
    assert "is not a time" in cli("stats", "--since", "30").stderr
