"""A tool's `auth`: the variable that holds a key, and the key's place in a request."""

import os
import re

from agency_agents.definition.agency import Tool
from agency_agents.errors import UsageError
from agency_agents.patterns import regex

HEADER_NAME = regex(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FORMS = [{"env"}, {"env", "query"}, {"env", "header"}, {"env", "header", "prefix"}]


class Auth:
    def __init__(self, tool: Tool) -> None:
        self._written = {"env": tool.auth} if isinstance(tool.auth, str) else tool.auth or {}
        self.env = self._written.get("env", "")
        self.query = self._written.get("query")
        """The parameter that carries the key, where no header does."""

    def check(self) -> None:
        written = self._written
        if written and (set(written) not in _FORMS or not HEADER_NAME.fullmatch(written.get("header", "-"))):
            fix = "write auth: MY_KEY, {env: MY_KEY, header: X-Key} or {env: MY_KEY, query: key}"
            raise UsageError("bad-auth", "`auth` does not name a variable and a place for it", fix)

    @property
    def key(self) -> str:
        return os.environ.get(self.env, "").strip()

    def headers(self) -> dict[str, str]:
        if not self.env or self.query:
            return {}
        prefix = self._written.get("prefix", "" if "header" in self._written else "Bearer")
        return {self._written.get("header", "Authorization"): f"{prefix} {self.key}".strip()}
