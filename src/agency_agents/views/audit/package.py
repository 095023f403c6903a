"""What a package holds, and the check of one journal, which both exporting and verifying make."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import msgspec
from msgspec import Struct

from agency_agents.core.state import RunState
from agency_agents.store import codec
from agency_agents.store.journals import Entry
from agency_agents.values import pretty
from agency_agents.views.artifacts import artifact_files

FORMAT = 1
MANIFEST, SIGNATURE, SEAL, SUMMARY = "manifest.json", "manifest.sig", "manifest.sha256", "summary.html"


class Head(Struct, frozen=True):
    """The end of a journal, so that a dropped tail shows."""

    entries: int
    hash: str


class Manifest(Struct, frozen=True):
    format: int
    made: str
    selection: str
    signer: str | None
    """The fingerprint of the key. It is a claim: only a key that the verifier supplies proves anything."""
    runs: dict[str, Head]
    files: dict[str, str]
    """The SHA-256 of every other file, but for the signature and the seal."""


class _Line(Struct, frozen=True):
    seq: int
    hash: str
    events: msgspec.Raw
    """The very bytes that were hashed."""


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def seal(files: Mapping[str, bytes]) -> bytes:
    """As `sha256sum` writes it."""
    return "".join(f"{sha256(data)}  {name}\n" for name, data in files.items()).encode()


def journal_name(run: str) -> str:
    return f"runs/{run}/journal.jsonl"


def payload_name(hash: bytes) -> str:
    return f"payloads/{hash.hex()}.json"


def journal_file(entries: Sequence[Entry]) -> bytes:
    return b"".join(msgspec.json.encode(_Line(e.seq, e.hash.hex(), msgspec.Raw(e.data))) + b"\n" for e in entries)


def read_entry(line: bytes) -> Entry:
    """Raises ValueError."""
    read = msgspec.json.decode(line, type=_Line)
    return Entry(read.seq, bytes(read.events), bytes.fromhex(read.hash))


def chain_faults(entries: Sequence[Entry], head: Head) -> Iterator[str]:
    hashes = {0: b""} | {entry.seq: entry.hash for entry in entries}
    present = sorted(seq for seq in hashes if 0 <= seq <= head.entries)
    for before, after in pairwise([*present, head.entries + 1]):
        if after - before > 1:
            which = f"entry {after - 1} was" if after - before == 2 else f"entries {before + 1} to {after - 1} were"
            yield f"{which} removed" + (" from the end" if after > head.entries else "")
    for earlier, later in pairwise(entries):
        if later.seq <= earlier.seq:
            moved = f"entries were reordered: {earlier.seq} comes before {later.seq}"
            yield f"entry {later.seq} was repeated" if later.seq == earlier.seq else moved
    for entry in entries:
        if not 0 < entry.seq <= head.entries:
            yield f"entry {entry.seq} was added"
        elif entry.seq - 1 in hashes and codec.chain(hashes[entry.seq - 1], entry.data) != entry.hash:
            yield f"entry {entry.seq} was changed"
        elif entry.seq == head.entries and entry.hash.hex() != head.hash:
            yield "its chain was rewritten: it does not end in the hash that the manifest has"


def copies(state: RunState) -> dict[str, bytes]:
    """The files that repeat the journal's own values. Every release makes the same ones of it."""
    texts = {f"artifacts/{name}": text for name, text in artifact_files(state).items()}
    texts["definition.json"] = pretty(state.start.agency.value) + "\n"
    return {f"runs/{state.id}/{name}": text.encode() for name, text in texts.items()}
