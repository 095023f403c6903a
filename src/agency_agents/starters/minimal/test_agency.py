"""Run with `pytest`. Twins stand in for the models, so it needs no key and costs nothing."""

from pathlib import Path

from agency_agents import Agency


def test_a_request_ends_in_a_reviewed_text(tmp_path: Path) -> None:
    agency = Agency.load(Path(__file__).parent, store=tmp_path)

    result = agency.run("Announce our new opening hours.", twin=True)

    assert result.status == "succeeded"
    assert set(result.output or ()) == {"title", "body"}
