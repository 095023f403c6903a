import os
import sys
import tempfile
from pathlib import Path

import click

from agency_agents.cli.options import FILE, NEW_FILE, Moment, json_option
from agency_agents.cli.output import out, out_json, writing_to
from agency_agents.cli.progress import counting
from agency_agents.cli.stores import require_store, store_if_any
from agency_agents.errors import UsageError
from agency_agents.store import listing
from agency_agents.values import counted
from agency_agents.views.audit import exporting, signing, verifying
from agency_agents.views.audit.changes import utc

_PROVED = {
    "none": "It is not signed, so this does not show who made it, or that it was not rebuilt as a whole.",
    "unchecked": "Its signature was NOT checked. Give the signer's public key with --key.",
    "valid": "It was signed with the key {signer}.",
}


@click.group("audit")
def command() -> None:
    """Export runs for an auditor, and check such a package."""


@command.command()
@click.argument("run", required=False)
@click.option("--since", type=Moment(), help="Every run that started from then on: 2026-03-01, or 30d.")
@click.option("--until", type=Moment(end=True), help="And up to then. A date includes its day.")
@click.option("--agency", metavar="NAME", help="Only this agency's runs.")
@click.option("--out", "path", type=NEW_FILE, required=True, metavar="FILE", help="The zip to write.")
@click.option("--key", type=Path, metavar="FILE", help="Sign it with this OpenSSH or PEM private key.")
@json_option
def export(
    run: str | None, since: float | None, until: float | None, agency: str | None, path: Path, key: Path | None,
    as_json: bool,
) -> None:  # fmt: skip
    """Write a zip of one run, or of the runs in a range of dates.

    \b
      agency audit export r-5f2c81d09a3e --out run.zip
      agency audit export --since 2026-03-01 --until 2026-03-31 --out march.zip --key ~/.ssh/id_ed25519
    """
    if (run is None) == (since is None and until is None and agency is None):
        raise click.UsageError("give either RUN, or --since, --until or --agency")
    if run:
        require_store("run", run)
    signer = signing.Signer(key, _passphrase) if key else None
    selection = "" if run else _in_words(since, until, agency)
    with store_if_any() as store:
        rows = listing.runs(store.db, sys.maxsize, agency=agency, since=since, until=until) if store and not run else []
        runs = [run] if run else [row.run for row in reversed(rows)]
        if not (store and runs):
            raise UsageError("no-runs", f"there are no {selection}", "list them with `agency runs`")
        # A failed export must leave neither half a package nor a hole where an earlier one was.
        with writing_to(path), tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            with (draft := Path(scratch, "package.zip")).open("wb") as file:
                fingerprint = exporting.export(store, counting(runs, "runs"), file, selection, signer)
            draft.replace(path)
    if as_json:
        out_json({"file": str(path), "runs": runs, "fingerprint": fingerprint, "signer": signer and signer.fingerprint})
    else:
        signed = f"signed with {signer.fingerprint}" if signer else "not signed"
        out(f"Saved {counted(len(runs), 'run')} in {path}, {signed}.\nFingerprint: {fingerprint}")


def _in_words(since: float | None, until: float | None, agency: str | None) -> str:
    limits = [f"{word} {utc(at)}" for word, at in (("from", since), ("before", until)) if at is not None]
    return "runs" + (f" of {agency}" if agency else "") + (f" started {' and '.join(limits)}" if limits else "")


def _passphrase() -> str:
    if not (given := os.environ.get("AGENCY_KEY_PASSWORD")) and not sys.stdin.isatty():
        raise UsageError("bad-key", "the key has a passphrase", "put it in AGENCY_KEY_PASSWORD")
    return given or str(click.prompt("The key's passphrase", hide_input=True, err=True))


@command.command()
@click.argument("file", type=FILE)
@click.option("--key", type=Path, metavar="FILE", help="It must have been signed with this public key.")
@click.option("--fingerprint", metavar="HEX", help="It must have the fingerprint that its export printed.")
@json_option
def verify(file: Path, key: Path | None, fingerprint: str | None, as_json: bool) -> None:
    """Name every change to a package, and exit 1 if there is one. It needs no store and no network.

    \b
      agency audit verify march.zip --key id_ed25519.pub
    """
    verdict = verifying.verify(file, signing.PublicKey.load(key) if key else None, fingerprint)
    if as_json:
        out_json(verdict)
    elif verdict.intact:
        out(f"{file} is intact: {counted(verdict.runs, 'run')}.\nFingerprint: {verdict.fingerprint}")
        matched = fingerprint and verdict.signature == "none"
        out("That is the one you gave." if matched else _PROVED[verdict.signature].format(signer=verdict.signer))
    else:
        out("\n  ".join([f"{file} FAILED the check:", *(" ".join(p.splitlines()) for p in verdict.problems)]))
    click.get_current_context().exit(0 if verdict.intact else 1)
