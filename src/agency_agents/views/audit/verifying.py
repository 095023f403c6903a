"""Checking a package, with nothing but the file and perhaps a public key. Nothing in it is unpacked or run."""

import hashlib
import lzma
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

import msgspec
from msgspec import Struct

from agency_agents.core.state import RunState
from agency_agents.store import codec
from agency_agents.views.audit import package
from agency_agents.views.audit.package import MANIFEST, SEAL, SIGNATURE, Manifest
from agency_agents.views.audit.signing import PublicKey

MAX_FILE_BYTES = 2**30
_UNREADABLE = (BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError, ValueError)


class Verdict(Struct):
    intact: bool
    problems: list[str]
    runs: int = 0
    fingerprint: str | None = None
    signature: str = "none"
    """`none`, `unchecked` where no key was given, `valid` or `invalid`."""
    signer: str | None = None
    """The fingerprint of the given key, where the signature is valid."""


def verify(file: Path | IO[bytes], key: PublicKey | None = None, fingerprint: str | None = None) -> Verdict:
    verdict = Verdict(False, [])
    try:
        with ZipFile(file) as archive:
            for problem in _Reader(archive, verdict).problems(key, fingerprint):
                verdict.problems.append(problem)
    except _UNREADABLE as error:
        verdict.problems.append(f"the package cannot be read: {error}")
    verdict.intact = not verdict.problems
    return verdict


class _Reader:
    def __init__(self, archive: ZipFile, verdict: Verdict) -> None:
        self._archive, self._verdict = archive, verdict
        # Unpacking it and zipping it again adds folders, which hold nothing.
        self._names = Counter(info.filename for info in archive.infolist() if info.file_size or not info.is_dir())

    def problems(self, key: PublicKey | None, fingerprint: str | None) -> Iterator[str]:
        if large := next((i for i in self._archive.infolist() if i.file_size > MAX_FILE_BYTES), None):
            raise ValueError(f"{large.filename} is over the limit of 1 GiB for one file")
        if MANIFEST not in self._names:
            yield f"{MANIFEST} was removed"
            return
        closing = {name: self._archive.read(name) for name in (MANIFEST, SIGNATURE) if name in self._names}
        if SEAL not in self._names:
            yield f"{SEAL} was removed"
        elif self._archive.read(SEAL) != package.seal(closing):
            yield f"{' or '.join(closing)} was changed: {SEAL} does not match"
        manifest = msgspec.json.decode(closing[MANIFEST], type=Manifest)
        if manifest.format > package.FORMAT:
            raise ValueError(f"it has format {manifest.format}, which needs a newer release")
        self._verdict.runs, self._verdict.fingerprint = len(manifest.runs), package.sha256(closing[MANIFEST])
        if fingerprint is not None and fingerprint.strip().lower() != self._verdict.fingerprint:
            yield f"it is not the package with that fingerprint: its own is {self._verdict.fingerprint}"
        yield from self._signature(manifest, closing, key)
        yield from self._contents(manifest)

    def _signature(self, manifest: Manifest, closing: dict[str, bytes], key: PublicKey | None) -> Iterator[str]:
        if SIGNATURE not in closing:
            if manifest.signer or key:
                yield f"{SIGNATURE} was removed" if manifest.signer else "it is not signed, though a key was given"
        elif key is None:
            self._verdict.signature = "unchecked"
        elif key.signed(closing[MANIFEST], closing[SIGNATURE]):
            self._verdict.signature, self._verdict.signer = "valid", key.fingerprint
        else:
            self._verdict.signature = "invalid"
            yield f"the key {key.fingerprint} did not sign this {MANIFEST}: it was changed, or another key signed it"

    def _contents(self, manifest: Manifest) -> Iterator[str]:
        yield from (f"{name} is there {count} times" for name, count in self._names.items() if count > 1)
        known = {*manifest.files, MANIFEST, SIGNATURE, SEAL}
        yield from (f"{name} was added" for name in self._names if name not in known)
        there = {name.split("/")[1] for name in self._names if name.startswith("runs/")}
        gone = manifest.runs.keys() - there
        yield from (f"run {run} was removed" for run in sorted(gone))
        yield from (f"run {run} is not in the manifest" for run in sorted(there - manifest.runs.keys()))
        faults = {name: fault for name, hash in manifest.files.items() if (fault := self._fault(name, hash))}
        yield from (f"{name} {fault}" for name, fault in faults.items() if gone.isdisjoint(name.split("/")[1:2]))
        for run in (run for run in manifest.runs if run in there):
            yield from (f"run {run}: {fault}" for fault in self._run(manifest, run, faults))

    def _fault(self, name: str, hash: str) -> str | None:
        if name not in self._names:
            return "was removed"
        try:
            with self._archive.open(name) as member:
                found = hashlib.file_digest(member, "sha256").hexdigest()  # type: ignore[call-overload]
        except _UNREADABLE as error:
            return f"is damaged ({error})"
        return None if found == hash else "was changed"

    def _run(self, manifest: Manifest, run: str, named: dict[str, str]) -> Iterator[str]:
        """What only the journal can tell: where it was changed, and whether the copies still agree with it."""
        if named.get(name := package.journal_name(run), "was changed") != "was changed":
            return
        entries = []
        for n, line in enumerate(self._archive.read(name).splitlines() if name in self._names else (), 1):
            try:
                entries.append(package.read_entry(line))
            except ValueError:
                yield f"line {n} of its journal cannot be read"
        if faults := list(package.chain_faults(entries, manifest.runs[run])):
            yield from faults
            return
        try:
            state = RunState.fold(run, codec.decode([entry.data for entry in entries], self._payload))
        except (ValueError, LookupError, TypeError, AssertionError, RecursionError) as error:
            yield f"its journal cannot be followed: {error}"
            return
        for name, data in package.copies(state).items():
            if name not in named and manifest.files.get(name) != package.sha256(data):
                yield f"{name} is not what its journal holds"

    def _payload(self, hash: bytes) -> bytes:
        name = package.payload_name(hash)
        if name not in self._names or package.sha256(data := self._archive.read(name)) != hash.hex():
            raise ValueError(f"{name} was changed or removed")
        return data
