from pathlib import Path

import pytest
from aiohttp import web
from monitor_site import mail_server
from support import Team, cli, serving

from agency_agents import Call, Script

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated:DeprecationWarning")
WATCH = Path(__file__).resolve().parents[2] / "examples/watch"
FACT = {"quote": "A pilot line opened in Nagoya.", "source": "https://example.com/pilot"}


def test_it_runs_on_twins():
    assert cli("run", WATCH, "--twin", "--json").json["status"] == "succeeded"


def test_the_second_day_begins_from_the_first_day_s_report(tmp_path, monkeypatch):
    async def search(request):
        return web.json_response({"results": [{"url": FACT["source"], "title": "Pilot", "content": FACT["quote"]}]})

    def day(report):
        task = {"id": "look", "to": "scout", "goal": "Who is building a line?", "acceptance": [], "reads": []}
        model = Script(
            watcher=[{"tasks": [task]}, report], scout=[Call("search", {"query": "pilot line"}), {"facts": [FACT]}]
        )
        result = agency.run(None, model)
        assert (result.status, result.reason, model.unused()) == ("succeeded", None, {})
        return model.prompts("watcher")[0]

    with serving(search) as url, mail_server() as mail:
        monkeypatch.setenv("WATCH_MAIL", mail.url)
        roles = {path.stem: path.read_text("utf-8") for path in (WATCH / "roles").iterdir()}
        main = (WATCH / "agency.yaml").read_text("utf-8").replace("web.search,", f"web.search, url: '{url}',")
        agency = Team(tmp_path / "watch", main, **roles)
        first = day({"findings": [FACT | {"claim": "Production is near."}], "open_questions": ["Who buys them?"]})
        second = day({"findings": [], "open_questions": []})
    assert "Keep us up to date on solid-state batteries" in first
    assert ("Who buys them?" in first, "Who buys them?" in second) == (False, True)
    assert [message.text.strip().splitlines() for message in mail.inbox] == [
        ["- Production is near.", "  https://example.com/pilot", "", "Next: Who buys them?"],
        ["Nothing new today."],
    ]
