import datetime
import hashlib
import io
import json
import random
import shutil
import subprocess
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path
from zipfile import ZipFile

import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from explained import newsroom, published, script
from support import cli, tamper

from agency_agents import Script
from agency_agents.store.store import Store
from agency_agents.views.audit.exporting import export
from agency_agents.views.audit.signing import PublicKey, Signer
from agency_agents.views.audit.verifying import verify


def exported(*runs, signer=None):
    with closing(Store()) as store:
        export(store, runs, file := io.BytesIO(), "runs" if len(runs) > 1 else "", signer)
    return unzipped(file)


def unzipped(file):
    with ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(files):
    with ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            if data is not None:
                archive.writestr(name, data)
    return file


def resealed(files):
    """What someone who knows the format can do without the key."""
    manifest = json.loads(files["manifest.json"])
    manifest["files"] = {name: hashlib.sha256(files[name]).hexdigest() for name in manifest["files"]}
    files = files | {"manifest.json": json.dumps(manifest).encode()}
    closing = (name for name in ("manifest.json", "manifest.sig") if name in files)
    return files | {"manifest.sha256": "".join(f"{hashlib.sha256(files[n]).hexdigest()}  {n}\n" for n in closing)}


def key_pair(name, key=None, ssh=True, passphrase=None):
    key = key or ed25519.Ed25519PrivateKey.generate()
    lock = forms.BestAvailableEncryption(passphrase) if passphrase else forms.NoEncryption()
    form = forms.PrivateFormat.OpenSSH if ssh else forms.PrivateFormat.PKCS8
    public = (forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    public = public if ssh else (forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)
    Path(name).write_bytes(key.private_bytes(forms.Encoding.PEM, form, lock))
    Path(f"{name}.pub").write_bytes(key.public_key().public_bytes(*public))
    return Signer(Path(name), lambda: passphrase.decode()), PublicKey.load(Path(f"{name}.pub"))


def test_a_package_tells_who_approved_what_and_verifies_with_no_store(team, tmp_path, monkeypatch):
    run = published(newsroom(team)).run
    made = cli("audit", "export", run, "--out", "run.zip", "--json").json
    files = unzipped("run.zip")
    decided = json.loads(files[f"runs/{run}/approvals.json"])
    assert [(d["kind"], d["by"], d["by_kind"], d["choice"]) for d in decided] == [
        ("review", "editor", "role", "revise"),
        ("review", "editor", "role", "pass"),
        ("approval", "dana", "person", "approve"),
    ]
    (operation,) = json.loads(files[f"runs/{run}/operations.json"])
    assert (operation["status"], [moment["what"] for moment in operation["life"]]) == (
        "done",
        [
            "a person was asked (approval)",
            "dana (person) chose approve",
            'the write was sent: publish({"title":"Locks"})',
            "it returned posted Locks",
            "its task ended as done",
        ],
    )
    assert json.loads(files[f"runs/{run}/definition.json"])["roles"]["writer"]["instructions"] == "Write."
    assert all(part.encode() in files["summary.html"] for part in (operation["id"], "dana", decided[2]["time"]))
    monkeypatch.setenv("AGENCY_STORE", str(tmp_path / "none"))
    checked = cli("audit", "verify", "run.zip", "--fingerprint", made["fingerprint"])
    assert (checked.returncode, (tmp_path / "none").exists()) == (0, False)
    Path("bad.zip").write_bytes(zipped(files | {"summary.html": b"Fine."}).getvalue())
    checked = cli("audit", "verify", "bad.zip")
    assert (checked.returncode, checked.stdout) == (1, "bad.zip FAILED the check:\n  summary.html was changed\n")


def test_every_change_is_named(team):
    agency = newsroom(team)
    run, other = published(agency).run, published(agency).run
    files, journal = exported(run, other), f"runs/{run}/journal.jsonl"
    lines, artifact = files[journal].splitlines(True), next(name for name in files if "post.v1" in name)
    payload, last = next(name for name in files if name.startswith("payloads/")), len(lines)
    changes = {
        f"run {run}: entry {last} was removed from the end": {journal: b"".join(lines[:-1])},
        f"run {run}: entries 2 to 3 were removed": {journal: b"".join(lines[:1] + lines[3:])},
        f"run {run}: entries were reordered: 2 comes before 1": {journal: b"".join([lines[1], lines[0], *lines[2:]])},
        f"run {run}: entry {last} was repeated": {journal: b"".join(lines + lines[-1:])},
        f"run {run}: entry 1 was changed": {journal: files[journal].replace(b'"locks"', b'"bolts"', 1)},
        f"run {run}: line 1 of its journal cannot be read": {journal: b"x" + files[journal]},
        f"run {other} was removed": {name: None for name in files if other in name},
        f"{journal} was removed": {journal: None},
        f"{artifact} was changed": {artifact: b'"posted Bolts"'},
        f"{payload} was changed": {payload: b"{}"},
        f"runs/{run}/summary.html was changed": {f"runs/{run}/summary.html": b""},
        "notes.txt was added": {"notes.txt": b"All is well."},
        "manifest.json was removed": {"manifest.json": None},
        "manifest.json was changed: manifest.sha256 does not match": {"manifest.json": files["manifest.json"] + b" "},
    }
    assert verify(zipped(files)).intact
    for problem, change in changes.items():
        assert problem in verify(zipped(files | change)).problems
    forged = resealed(files | {artifact: b'"posted Bolts"'})
    assert verify(zipped(forged)).problems == [f"run {run}: {artifact} is not what its journal holds"]
    assert not verify(zipped(resealed(files | {journal: b"".join(lines[:-1])}))).intact
    with ZipFile(twice := zipped(files), "a") as archive, pytest.warns(UserWarning):
        archive.writestr("summary.html", files["summary.html"])
    assert verify(twice).problems == ["summary.html is there 2 times"]


def test_no_flipped_byte_goes_unseen_and_no_damage_is_a_crash(team):
    files, chance = exported(published(newsroom(team)).run, signer=key_pair("key")[0]), random.Random(7)

    def flipped(data):
        at = chance.randrange(len(data))
        return data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :]

    for name in [*files] * 3:
        assert not verify(zipped(files | {name: flipped(files[name])})).intact, name
    whole = zipped(files).getvalue()
    for _ in range(100):
        damaged = io.BytesIO(whole[:-2000] + flipped(whole[-2000:]))
        assert not verify(damaged).intact or unzipped(damaged) == files
    assert not any(verify(io.BytesIO(data)).intact for data in (b"", b"hello", whole[:5000]))


@pytest.mark.parametrize("ssh", [True, False])
def test_only_the_verifiers_own_key_shows_a_rebuilt_package(team, ssh):
    run = published(newsroom(team)).run
    forger, _ = key_pair("forger")
    for key in (None, ec.generate_private_key(ec.SECP256R1()), rsa.generate_private_key(65537, 2048)):
        signer, public = key_pair("key", key, ssh)
        files = exported(run, signer=signer)
        assert (verify(zipped(files), public).signature, verify(zipped(files)).signature) == ("valid", "unchecked")
        rebuilt = resealed(files | {"summary.html": b"Fine."})
        assert verify(zipped(rebuilt)).intact
        for bad in (rebuilt, exported(run, signer=forger), exported(run)):
            assert not verify(zipped(bad), public).intact
    assert not verify(zipped(rebuilt), fingerprint=verify(zipped(files)).fingerprint).intact
    assert "manifest.sig was removed" in verify(zipped(files | {"manifest.sig": None})).problems


def test_a_range_is_signed_with_a_key_that_has_a_passphrase(team, monkeypatch):
    agency = newsroom(team)
    runs = [published(agency).run, agency.run("locks", script()).run]
    key_pair("key", passphrase=b"open sesame")
    today = datetime.date.today()
    command = ("audit", "export", "--since", "1d", "--until", today, "--out", "all.zip", "--key", "key")
    assert "AGENCY_KEY_PASSWORD" in cli(*command).stderr
    monkeypatch.setenv("AGENCY_KEY_PASSWORD", "open sesame")
    made = cli(*command, "--json").json
    assert made["runs"] == runs
    assert f"signed with the key {made['signer']}" in cli("audit", "verify", "all.zip", "--key", "key.pub").stdout
    assert "not an Ed25519, ECDSA or RSA public key" in cli("audit", "verify", "all.zip", "--key", "key").stderr
    assert "there are no runs started before" in cli("audit", "export", "--until", "2d", "--out", "all.zip").stderr
    assert all(f'href="runs/{run}/summary.html"'.encode() in unzipped("all.zip")["summary.html"] for run in runs)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_openssl_can_check_the_signature(team):
    signer, _ = key_pair("key", ec.generate_private_key(ec.SECP256R1()), ssh=False)
    for name, data in exported(published(newsroom(team)).run, signer=signer).items():
        Path(Path(name).name).write_bytes(data)
    command = "openssl dgst -sha256 -verify key.pub -signature manifest.sig manifest.json"
    assert subprocess.run(command.split(), capture_output=True).stdout == b"Verified OK\n"


@pytest.mark.sqlite
def test_a_store_that_was_tampered_with_is_not_exported(team, tmp_path):
    run = published(newsroom(team)).run
    tamper(b"dana", b"lena")
    done = cli("audit", "export", run, "--out", "run.zip")
    assert (done.returncode, "was changed" in done.stderr, Path("run.zip").exists()) == (1, True, False)


def test_rejected_unknown_and_undone_writes_have_their_status(team):
    tools = """
        @tool()
        def change(name: str) -> str:
            "Change something."
            if name == "lost":
                raise TimeoutError("no reply")
            return "ok"

        @tool(effect="read")
        def healthy() -> bool:
            "Look."
            return False
        """
    flow = """
        flow:
          refused: {tool: change, with: {name: refused}}
          vetoed: {tool: change, with: {name: "<proposal>vetoed"}, approval: auditor}
          lost: {tool: change, with: {name: lost}, approval: none}
          harmful:
            tool: change
            with: {name: harmful}
            approval: none
            verify: {tool: healthy, assert: output, within: 1ms}
            undo: {tool: change, with: {name: back}}
            on_failure: skip
        """
    agency = team(flow, tools=tools, auditor="Judge.")
    model = Script(auditor=[{"decision": "REJECTED", "reason": "No."}])
    approval = next(question for question in agency.run(model=model).questions if question.kind == "approval")
    run = agency.using(lambda runner: runner.answer(approval.id, "reject", "too risky"), model).run
    operations = json.loads(exported(run)[f"runs/{run}/operations.json"])
    statuses = {operation["arguments"]["name"]: operation["status"] for operation in operations}
    assert statuses.pop("<proposal>vetoed") == "not made"
    assert statuses == {"refused": "not made", "lost": "unknown", "harmful": "undone", "back": "done"}


def test_the_summary_keeps_text_as_text(team):
    nasty = '<script>alert()</script><img src="x.png" onerror=x> ![a](y.png)\u202e'
    page = exported(published(newsroom(team), value=nasty, title=nasty, fix=nasty).run)["summary.html"].decode()
    tags, texts, reader = [], [], HTMLParser()
    reader.handle_starttag, reader.handle_data = lambda *tag: tags.append(tag), texts.append
    reader.feed(page)
    assert not {name for name, _ in tags} & {"script", "img", "link", "iframe"}
    assert not {key for _, attributes in tags for key, _ in attributes} & {"src", "onerror"}
    assert ("<script>alert()</script>" in "".join(texts), "\u202e" in page) == (True, False)
