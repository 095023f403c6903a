"""Writing a package."""

import time
import zipfile
from collections.abc import Iterable
from typing import IO

from agency_agents.core import events as ev
from agency_agents.core.state import RunState
from agency_agents.errors import StoreError
from agency_agents.store import codec, journals
from agency_agents.store.store import Store
from agency_agents.values import pretty
from agency_agents.views.audit import changes, package, summary
from agency_agents.views.audit.package import Head, Manifest
from agency_agents.views.audit.signing import Signer
from agency_agents.views.result import result_of


def export(
    store: Store, runs: Iterable[str], file: IO[bytes], selection: str = "", signer: Signer | None = None
) -> str:
    """Returns the package's fingerprint. `selection` says in words how several runs were chosen."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        writer = _Writer(store, archive)
        rows = [writer.add_run(run, own_page=bool(selection)) for run in runs]
        if selection:
            writer.add(package.SUMMARY, summary.index_page(selection, rows))
        selection, key = selection or f"run {', '.join(writer.heads)}", signer.fingerprint if signer else None
        manifest = Manifest(package.FORMAT, changes.utc(time.time()), selection, key, writer.heads, writer.files)
        closing = {package.MANIFEST: (pretty(manifest) + "\n").encode()}
        if signer:
            closing[package.SIGNATURE] = signer.sign(closing[package.MANIFEST])
        for name, data in (closing | {package.SEAL: package.seal(closing)}).items():
            archive.writestr(name, data)
    return package.sha256(closing[package.MANIFEST])


class _Writer:
    def __init__(self, store: Store, archive: zipfile.ZipFile) -> None:
        self._store, self._archive = store, archive
        self.files: dict[str, str] = {}
        self.heads: dict[str, Head] = {}

    def add(self, name: str, data: bytes) -> None:
        if name not in self.files:
            self.files[name] = package.sha256(data)
            self._archive.writestr(name, data)

    def add_run(self, run: str, own_page: bool) -> str:
        """Returns its row in the index. Every file comes from one reading, since the run may be going on."""
        owned, entries = self._store.is_owned(run), self._entries(run)
        self.add(package.journal_name(run), package.journal_file(entries))
        events = codec.decode([entry.data for entry in entries], self._payload)
        state = RunState.fold(run, events)
        for name, data in package.copies(state).items():
            self.add(name, data)
        asked = {e.question.value["id"]: (e.key, e.at) for e in events if isinstance(e, ev.Asked)}
        said, result = changes.decisions(state, asked), result_of(state, owned)
        made = changes.operations(state, said)
        self.add(f"runs/{run}/approvals.json", (pretty(said) + "\n").encode())
        self.add(f"runs/{run}/operations.json", (pretty(made) + "\n").encode())
        page = summary.run_page(state, result, self.heads[run], said, made)
        self.add(f"runs/{run}/{package.SUMMARY}" if own_page else package.SUMMARY, page)
        return summary.index_row(result, said, made)

    def _entries(self, run: str) -> list[journals.Entry]:
        """A store that was tampered with must not come out as a package that verifies."""
        count = self._store.db.query("SELECT seq FROM runs WHERE id = ?", run)[0][0]
        entries = journals.entries(self._store.db, run)
        self.heads[run] = head = Head(max(count, len(entries)), entries[-1].hash.hex() if entries else "")
        if fault := next(package.chain_faults(entries, head), None):
            raise self._damaged(f"in the journal of {run}, {fault}")
        return entries

    def _payload(self, hash: bytes) -> bytes:
        self.add(name := package.payload_name(hash), data := journals.payload(self._store.db, hash))
        if self.files[name] != hash.hex():
            raise self._damaged(f"the payload {hash.hex()} was changed")
        return data

    def _damaged(self, how: str) -> StoreError:
        return StoreError("damaged-store", f"the store in {self._store.db.place} is damaged: {how}", "restore a backup")
