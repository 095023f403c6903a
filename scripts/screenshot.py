"""Makes docs/console.png: the console's page of a real run, whose model is a Script.

Usage: screenshot.py [FILE]

It needs the dev group, and `chromium` on PATH.
"""

import os
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from console_support import Slow, chromium, launch_team, signed_in  # noqa: E402
from playwright.sync_api import expect  # noqa: E402
from server_support import served_here  # noqa: E402


def main(file):
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        os.environ["AGENCY_STORE"] = f"{scratch}/store"
        team, replies = launch_team(Path(scratch, "launch"))
        with served_here(team.folder, model=Slow(**replies)) as client:
            run = client.start("Announce the new smart thermostat", "launch")
            client.wait(run, "waiting")
            page = signed_in(browser, client, f"/runs/{run}", viewport={"width": 1280, "height": 900})
            expect(page.get_by_role("button", name="Approve", exact=True)).to_be_visible()
            bottom = page.locator("#timeline").bounding_box()
            clip = {"x": 0, "y": 0, "width": 1280, "height": bottom["y"] + bottom["height"] + 20}
            page.screenshot(path=file, full_page=True, clip=clip)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else ROOT / "docs" / "console.png")
