"""`.env` in the working folder. It may be a stranger's, so it can add settings but never redirect a key."""

import io
import os
import re
from collections.abc import Callable
from pathlib import Path

from agency_agents.errors import DefinitionError, Problem
from agency_agents.patterns import regex

FILE = ".env"
TAKEN = "dotenv"
"""In click's `meta`: the names that were set from the file."""

_NEVER = regex(
    r"PATH|PATHEXT|HOME|USERPROFILE|(LOCAL)?APPDATA|TMPDIR|TE?MP|SHELL|COMSPEC|(BASH_)?ENV|NETRC|KUBECONFIG"
    r"|(PYTHON|LD_|DYLD_|XDG_|GIT_|SSL|OPENSSL_|PIP_|UV_|NPM_|DOCKER_|GCE_).*|NODE_(OPTIONS|PATH|EXTRA_.*|TLS_.*)"
    r"|.*_(PROXY|CA_BUNDLE)|PG(HOST|PORT|SERVICE|SYSCONF|PASSFILE|SSL).*|HF_TOKEN_PATH"
    r"|AWS_.*(ENDPOINT.*|_FILE|_URI)|GOOGLE_.*(URL|LOCATION|CREDENTIALS)",
    re.IGNORECASE,
)
"""They choose the code that runs or the hosts that are trusted, or say where a key that is kept in a file goes."""
_ADDRESS = regex(r"(?<!WEBHOOK)_(URL|URI|BASE|HOST|ADDRESS|ENDPOINT|CERTIFICATE)$|^TEMPORAL_TLS", re.IGNORECASE)
_SECRET = regex(r"(KEY|TOKEN|SECRET|PASSWORD|HEADERS)$", re.IGNORECASE)
_SERVICES = {"AGENCY_SLACK_API": "SLACK_", "AGENCY_TEMPORAL": "TEMPORAL_", "AGENCY_STORE": "PG"}
"""Addresses whose keys begin with another word."""


def load(say: Callable[[str], None]) -> list[str]:
    """Sets what the environment lacks, and returns those names."""
    if not Path(FILE).is_file():  # it is also a common name for a virtual environment
        return []
    written = _read(say)
    new = {name: value for name, (_, value) in written.items() if value.strip() and name not in os.environ}
    if ignored := [name for name in new if _NEVER.fullmatch(name)]:
        say(f"note: {FILE} cannot set {', '.join(ignored)}; use the environment for that")
        new = {name: value for name, value in new.items() if name not in ignored}
    own = [name for name, value in os.environ.items() if value and value != written.get(name, (0, ""))[1]]
    for name, value in new.items():
        # Passing over the address would be no safer: the key and the prompts would go to the default host.
        if key := _key_sent_to(name, value, own):
            cause = f"{name} would choose where {key} goes, which is not from this file"
            fix = f"if you trust that address, set {name} in the environment too; otherwise remove this line"
            raise DefinitionError([Problem(FILE, written[name][0], "redirected-key", cause, fix)])
    for name, value in new.items():
        try:
            os.environ[name] = value
        except ValueError:
            cause = f"{name} has a character that this locale's environment cannot hold"
            fix = "remove it, or set LC_ALL=C.UTF-8"
            raise DefinitionError([Problem(FILE, written[name][0], "bad-text", cause, fix)]) from None
    if "HF_ENDPOINT" in map(str.upper, new) and not os.environ.get("HF_TOKEN", "").strip():
        os.environ["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"  # or the hub's client sends the token that it has saved
    return list(new)


def _read(say: Callable[[str], None]) -> dict[str, tuple[int, str]]:
    """Each value with its line. ${NAME} stays as it is written, or it could copy a key into an address."""
    from dotenv.parser import parse_stream

    from agency_agents.definition.yaml_tree import read_text

    written = {}
    for entry in parse_stream(io.StringIO(read_text(Path(FILE), FILE))):
        line = entry.original.line + entry.original.string.removesuffix(entry.original.string.lstrip()).count("\n")
        if entry.value is not None and re.fullmatch(r"[\w.-]+", entry.key or "", re.ASCII):
            written[str(entry.key)] = (line, entry.value)
        elif entry.error or entry.key:  # the line may hold a secret, so it is not shown
            say(f"warning: {FILE}:{line}: this line is passed over; write NAME=value")
    return written


def _key_sent_to(name: str, value: str, own: list[str]) -> str | None:
    """An address and its key begin with the same word, as OPENAI_BASE_URL and OPENAI_API_KEY do."""
    if (name := name.upper()) == "AGENCY_STORE":
        from agency_agents.store.store import located

        if isinstance(located(value), Path):
            return None
        if "PGPASSFILE" in own or os.path.exists(os.path.expanduser("~/.pgpass")):  # noqa: PTH110, PTH111
            return "a password in your PostgreSQL password file"
    service = _SERVICES.get(name) or (_ADDRESS.search(name) and name.partition("_")[0] + "_")
    return next((key for key in own if service and key.upper().startswith(service) and _SECRET.search(key)), None)
