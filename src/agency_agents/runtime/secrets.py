"""The secrets that a process knows of, and keeping them out of journals and prompts."""

import os
import re
from collections.abc import Iterable
from typing import TypeVar
from urllib.parse import quote

import msgspec

from agency_agents.errors import UsageError
from agency_agents.patterns import regex
from agency_agents.values import dumps, plain

T = TypeVar("T")
_SHORTEST = 6
"""Hiding anything shorter would garble ordinary text."""
_SURELY_A_KEY = 12
_NAME = regex(r"(?:^|_)(?:(?:API)?KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)


class Secrets:
    def __init__(self) -> None:
        self._forms: list[str] = []
        """As JSON writes them, the longest first."""
        # Python tools read their keys from the environment without telling us.
        self.add(value for name, value in os.environ.items() if _NAME.search(name) and len(value) >= _SURELY_A_KEY)
        self.add(url for url in [os.environ.get("AGENCY_STORE", "")] if "://" in url)  # it may hold a password

    def add(self, secrets: Iterable[str]) -> None:
        texts = (secret.encode(errors="replace").decode().strip() for secret in secrets)
        forms = {dumps(form)[1:-1] for text in texts if len(text) >= _SHORTEST for form in (text, quote(text, safe=""))}
        self._forms = sorted({*self._forms, *forms}, key=len, reverse=True)

    def found_in(self, value: object) -> str | None:
        """One that is too long to be an ordinary word."""
        text = dumps(value) if self._forms else ""
        return next((form for form in self._forms if len(form) >= _SURELY_A_KEY and form in text), None)

    def refuse(self, value: object, what: str) -> None:
        """For a person's own words. Hiding a secret in them would silently change what was asked for."""
        if secret := self.found_in(value):
            names = (f"the value of {name}" for name, text in os.environ.items() if text.strip() == secret)
            cause = f"{what} holds {next(names, 'a key')}, which would be stored and could be shown to a model"
            fix = "take it out, and let the tool read it from the environment; if it is no secret, rename the variable"
            raise UsageError("secret", cause, fix)

    def redact(self, value: T) -> T:
        """A plain copy without any of them."""
        text = dumps(value)
        for form in self._forms:
            text = text.replace(form, "[secret]")
        try:
            copy: T = msgspec.json.decode(text)
        except msgspec.DecodeError:  # the secret was part of a number
            copy = plain(text)
        return copy
