"""What a provider's error means. Statuses differ between providers, so its words count too."""

import re
from typing import Any

from agency_agents.errors import CallError
from agency_agents.patterns import regex
from agency_agents.values import as_text, lookup, shorten

_BALANCE = regex(r"insufficient.(quota|balance)|credit balance|billing_error|arrearage", re.I)
_WINDOW = regex(
    r"context.(length|window|size|limit)|prompt (is )?too long|input token count|input length"
    r"|maximum model length",
    re.I,
)
_MODERATION = regex(r"data_inspection|content.(filter|policy|exists risk)|moderation", re.I)
_NO_GRAMMAR = regex(r"schema|grammar|--jinja", re.I)
"""llama.cpp and Ollama call these their own failure, though the request is at fault."""


class Rejection(CallError):
    """The endpoint will not take the request in this form. Another form may do."""

    def __init__(self, cause: str, words: str) -> None:
        super().__init__("rejected", cause, unsent=True)
        self.words = words


def fault(status: int, error: Any, retry_after: float = 0) -> CallError:
    words = as_text(error)[:8000]
    message = lookup(error, ("message",)) or words
    upstream = lookup(error, ("metadata", "raw")) or ""  # OpenRouter's own message says little
    said = excerpt(f"{message} {upstream}")
    inside = status < 300
    if inside:
        code = str(lookup(error, ("code",)))
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else 502
    said = f"({'an error inside a 200' if inside else status}): {said}"
    if wait := re.search(r'"retryDelay":"(\d+(?:\.\d+)?)s"', words):
        retry_after = retry_after or float(wait[1])
    if (status == 402 or _BALANCE.search(words)) and not retry_after:
        return CallError("balance", f"the account is out of money; top it up {said}")
    if status in (402, 429):
        cause = f"it is limiting the rate {said}"
        return CallError("rate-limit", cause, transient=True, retry_after=retry_after)
    if known := _final(status, words, said):
        return known
    transient = status in (408, 409) or status >= 500
    cause = f"it reported an error {said}"
    # After a 200 the model had started, so the tokens may be charged.
    return CallError("provider", cause, transient=transient, unknown=inside, retry_after=retry_after)


def excerpt(text: str) -> str:
    """The start of a provider's words, never cut inside one: half a key would not be hidden."""
    return re.sub(r"[A-Za-z0-9_.+/=-]+…$", "…", shorten(text.strip(), 600))


def _final(status: int, words: str, said: str) -> CallError | None:
    """The errors that waiting does not cure."""
    if status == 413 or _WINDOW.search(words):
        # vLLM and OpenAI count the reply's cap too, however short the reply would be.
        return CallError("window", f"the prompt, with limits.output_tokens, does not fit its window {said}")
    if status < 500 and _MODERATION.search(words):
        return CallError("refusal", f"the provider's moderation refused it {said}")
    if status in (401, 403) or "valid API key" in words:  # Gemini's is a 400
        return CallError("auth", f"it denied access; check the key and api_key_env {said}")
    if status == 404:
        return Rejection(f"it found no such model; check the name and base_url {said}", words)
    if status in (400, 422) or (status in (500, 501) and _NO_GRAMMAR.search(words)):
        return Rejection(f"it rejected the request {said}", words)
    return None
