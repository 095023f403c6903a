"""The monitor for three days against a changing site on loopback, with a real mail server.

Usage: monitor.py [--model MODEL] [--input profile=TEXT]

It prints each day's email, to be read. The model is the embedded one unless another is named.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from monitor_site import DAYS, competitors, mail_server
from support import cli


def main(options):
    with tempfile.TemporaryDirectory() as scratch, mail_server() as mail, competitors(Path(scratch, "monitor")) as site:
        env = os.environ | {"AGENCY_STORE": str(Path(scratch, "store")), "MONITOR_MAIL": mail.url}
        given = Path(scratch, "input.json")
        given.write_text(json.dumps(site.input | {"board": True}))
        for day, site.today in enumerate(DAYS, 1):
            start = time.perf_counter()
            done = cli("run", site.folder, "--input-file", given, "--json", *options, env=env, timeout=1800)
            if not done.json or done.json["status"] != "succeeded":
                sys.exit(f"day {day} did not succeed:\n{done.stdout}{done.stderr}")
            usage, seconds = done.json["usage"], time.perf_counter() - start
            print(
                f"== Day {day}: {seconds:.0f} s, {usage['model_calls']} model calls, {usage['input_tokens']} tokens "
                f"in, {usage['output_tokens']} out; so far {len(mail.inbox)} emails and {len(site.board)} board entries"
            )
            print(
                *done.json["caveats"], f"Subject: {mail.inbox[-1].subject}", mail.inbox[-1].text, sep="\n", flush=True
            )


if __name__ == "__main__":
    main(sys.argv[1:])
