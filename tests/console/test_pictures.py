"""The graph, its layout, the timeline, and the commands that print or save them."""

import asyncio
import random
import re
import sys
import time
from contextlib import closing
from itertools import combinations

import pytest
from console_support import launch_team
from support import cli

from agency_agents import Script
from agency_agents.definition.agency import Step
from agency_agents.store.store import Store
from agency_agents.views import graph, layout
from agency_agents.views.timeline import timeline

DIAMOND = """
flow:
  start: {role: quick}
  slow: {role: slow, reads: [start]}
  fast: {role: quick, reads: [start]}
  end: {ask: Fine?, output: {text: string}, reads: [start, slow, fast], when: 'start.text != "<b>"'}
"""


def read(run):
    with closing(Store()) as store:
        return store.state(run), store.events(run)


def test_check_prints_the_flow_as_mermaid(team):
    folder = team(DIAMOND, quick="Go.", slow="Go.").folder
    assert cli("check", folder, "--graph").stdout.splitlines() == [
        "flowchart TD",
        '    s0(["start<br>quick"])',
        '    s1(["slow<br>slow"])',
        '    s2(["fast<br>quick"])',
        '    s3["end<br>person<br>when start.text #33;#61; #34;#60;b#62;#34;"]',
        *(f"    s{a} --> s{b}" for a, b in ("01", "02", "03", "13", "23")),
    ]
    assert cli("check", folder, "--graph", "--json").json["graph"].startswith("flowchart")


def test_the_critical_path_takes_the_slow_branch_and_waiting_takes_no_time(team):
    agency = team(DIAMOND, quick="Go.", slow="Go.")

    async def slow(request):
        while len(model.requests) < 3:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.3)
        return {"text": "late"}

    waiting = agency.run(model=(model := Script(quick=lambda _: {"text": "soon"}, slow=slow)))
    time.sleep(0.3)
    state, events = read(agency.answer(waiting, "answer", "yes", model).run)
    rows = {row.name: row for row in timeline(state, events)}
    assert [name for name, row in rows.items() if row.critical] == ["start", "slow", "end"]
    assert rows["fast"].spans[0].start < rows["slow"].spans[0].end
    assert rows["end"].spans[-1].end <= state.worked <= state.last_at - state.start.at - 0.3


def test_a_plan_lies_between_its_step_and_the_next(tmp_path):
    team, replies = launch_team(tmp_path / "launch")
    state, _ = read(team.run("a lamp", Script(**replies)).run)
    nodes = graph.of_run(state)
    edges = {(nodes[a].step.name, nodes[b].step.name) for a, b in graph.direct_edges(nodes)}
    planned = ("market", "pricing", "feedback")
    assert edges == {*(("research", id) for id in planned), *((id, "draft") for id in planned), ("draft", "post")}


@pytest.mark.parametrize("has_extra", [True, False])
def test_no_boxes_overlap_and_every_edge_joins_its_two_boxes(has_extra, monkeypatch):
    if not has_extra:
        monkeypatch.setitem(sys.modules, "fast_sugiyama", None)
    layout._laid_out.cache_clear()
    chance = random.Random(1)
    for size in [1, 2, *(chance.randint(3, 30) for _ in range(100))]:
        nodes = [graph.Node("", Step(), chance.sample(range(n), chance.randint(0, min(n, 3)))) for n in range(size)]
        found = layout.layout(nodes)
        for (x1, y1), (x2, y2) in combinations(found.corners, 2):
            assert abs(x1 - x2) >= layout.WIDTH or abs(y1 - y2) >= layout.HEIGHT
        numbers = [list(map(int, re.findall(r"\d+", path))) for path in found.paths]
        middles = [(x, y + layout.HEIGHT // 2) for x, y in found.corners]
        joined = [(middles.index((n[0] - layout.WIDTH, n[1])), middles.index((n[-3] + 6, n[-2]))) for n in numbers]
        assert sorted(joined) == sorted(graph.direct_edges(nodes))
        assert all(middles[a] < middles[b] for a, b in joined)


def test_show_writes_one_page_that_needs_nothing_else(tmp_path):
    run = cli("run", "content", "智能家居的趋势", "--twin", "--json").json["run"]
    assert cli("show", run, "--html", "out/run.html").stdout == ""
    page = (tmp_path / "out" / "run.html").read_text("utf-8")
    assert '<html lang="zh">' in page and 'id="task-draft"' in page and "<mark>" in page
    assert not re.search(r"<script|<link|<form|<img| src=|@import", page)
    assert {href[0] for href in re.findall(r' href="([^"]+)"', page)} == {"#"}
    assert cli("show", "r-1", "--html", "none.html").returncode == 2
    assert not (tmp_path / "none.html").exists()
