"""Named tokens for the server. Only hashes are kept; tokens are random, so a fast hash is enough."""

import hashlib
import re
import secrets
import time
from collections.abc import Collection

from msgspec import Struct

from agency_agents.errors import UsageError, suggest
from agency_agents.store.database import Database

SCOPES = ("start", "read", "answer")
ADMIN = "admin"
"""The name of AGENCY_TOKEN, or of the token that a server makes for itself."""


class Token(Struct, frozen=True):
    name: str
    scopes: tuple[str, ...]
    created: float = 0


def new_secret() -> str:
    return "agency_" + secrets.token_urlsafe(32)


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def add(db: Database, name: str, scopes: Collection[str]) -> str:
    """Returns the secret, which cannot be had again."""
    if name == ADMIN or not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        fix = f"use up to 64 letters, digits and . @ _ -, and not '{ADMIN}'"
        raise UsageError("bad-name", f"a token cannot be named '{name}'", fix)
    for unknown in (scope for scope in scopes if scope not in SCOPES):
        raise UsageError("unknown-scope", f"there is no scope '{unknown}'", suggest(unknown, SCOPES, "scopes"))
    secret = new_secret()
    row = (name, hash_of(secret), " ".join(scope for scope in SCOPES if scope in scopes), time.time())
    with db.transaction():
        if not db.change("INSERT INTO tokens VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", *row):
            raise UsageError("name-taken", f"there is already a token '{name}'", f"agency tokens remove {name}")
    return secret


def remove(db: Database, name: str) -> None:
    with db.transaction():
        if not db.change("DELETE FROM tokens WHERE name = ?", name):
            raise UsageError("unknown-token", f"there is no token '{name}'", "list them with `agency tokens`")


def find(db: Database, hash: str) -> Token | None:
    return next(iter(_select(db, "WHERE hash = ?", hash)), None)


def every(db: Database) -> list[Token]:
    return _select(db, "ORDER BY name")


def _select(db: Database, rest: str, *values: str) -> list[Token]:
    rows = db.query(f"SELECT name, scopes, created FROM tokens {rest}", *values)
    return [Token(name, tuple(scopes.split()), created) for name, scopes, created in rows]
