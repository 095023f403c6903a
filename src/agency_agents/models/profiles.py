"""What each provider is known to accept. A model's `profile` setting overrides any of it."""

import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from agency_agents.definition.agency import ModelSpec
from agency_agents.errors import UsageError, suggest

Mode = Literal["schema", "tool", "json", "prompt"]
Objects = Literal["open", "closed", "strict"]
_AnyProfile = TypeVar("_AnyProfile", bound=Struct)

_COUNTS = ("minimum", "maximum", "minItems", "maxItems")
_STRICT = (*_COUNTS, "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern", "format")
_LENGTHS = ("minLength", "maxLength")


class Profile(Struct, frozen=True, kw_only=True):
    modes: tuple[Mode, ...] = ("schema", "tool", "json", "prompt")
    """Ways to bind a reply to its schema, strongest first. `prompt` is always the last resort."""
    objects: Objects = "open"
    """In `schema` mode: `closed` objects list every field, and `strict` ones also require all."""
    keywords: tuple[str, ...] = _COUNTS
    """The constraints that a schema may hold. Any other becomes part of a description."""
    sees_schema: bool = True
    """False where the schema drives the decoder but is not shown to the model."""
    schema_with_tools: bool = False
    """It can still call a tool while its text is bound to JSON."""
    choices: bool = False
    """It compiles a new schema cheaply, so the run's real quotes can go into one."""
    doubt_calls: bool = False
    """It is asked about a first call whose arguments look made up."""
    tools: bool = True
    """False emulates tool calls with JSON replies."""
    force_tool: bool = True
    temperature: bool = True
    cap_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    slots: Annotated[int, Meta(gt=0)] | None = 500
    """Requests in flight at once. Each holds a socket, and a process often may open only 1,024 files."""
    body: dict[str, Any] = {}
    """More fields for every request."""


class Provider(Struct, frozen=True):
    """Not part of a profile, so that no override can send a key somewhere else."""

    url: str = ""
    key_env: str = ""
    url_env: str = ""
    """With this variable the user, not an agency, names the host: the key goes there too."""
    prices: str | None = None
    """Its id in genai-prices. None for a server of your own, which is free."""
    profile: dict[str, Any] = {}


_OWN_SERVER = {"sees_schema": False, "keywords": (*_COUNTS, *_LENGTHS)}
_LLAMA_CPP = _OWN_SERVER | {"modes": ("schema", "json", "prompt"), "choices": True, "doubt_calls": True}
PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        "openai",
        {"schema_with_tools": True, "keywords": (*_STRICT, *_LENGTHS)},
    ),
    "anthropic": Provider(
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        "anthropic",
        {
            "modes": ("schema", "tool", "prompt"),
            "objects": "closed",
            "keywords": ("format",),
            "schema_with_tools": True,
        },
    ),
    "gemini": Provider("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", prices="google"),
    "deepseek": Provider(
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        prices="deepseek",
        profile={"modes": ("tool", "json", "prompt"), "force_tool": False},
    ),
    "qwen": Provider(
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        "DASHSCOPE_API_KEY",
        "DASHSCOPE_BASE_URL",
        "alibaba",
        {"modes": ("json", "prompt"), "force_tool": False},
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        prices="openrouter",
        # Without this, an upstream that lacks a feature ignores it instead of saying so.
        profile={"body": {"provider": {"require_parameters": True}}},
    ),
    "ollama": Provider(
        "http://127.0.0.1:11434", url_env="OLLAMA_HOST", profile=_LLAMA_CPP | {"force_tool": False, "slots": 1}
    ),
    "vllm": Provider("http://127.0.0.1:8000/v1", profile=_OWN_SERVER),
    "llamacpp": Provider("http://127.0.0.1:8080/v1", profile=_LLAMA_CPP),
}
_BY_HOST: dict[str, dict[str, Any]] = {
    # Its imitators may ignore max_completion_tokens, and then nothing would cap a reply.
    "api.openai.com": {"cap_field": "max_completion_tokens", "objects": "strict", "keywords": _STRICT}
}
_BY_NAME: dict[str, dict[str, Any]] = {
    r"[:/](o\d|gpt-([5-9]|\d\d(?!-turbo)))": {"temperature": False},
    r"claude-(?!3|haiku-4|sonnet-4|opus-4(?![-.][7-9]))": {"temperature": False},
    r"^qwen:qwen-plus": {"modes": ("schema", "json", "prompt")},
    r"^ollama:.*[:-]cloud$": {"modes": ("prompt",), "choices": False, "doubt_calls": False, "slots": 500},
}


def known_profile(use: str, host: str | None) -> Profile:
    fields = PROVIDERS.get(use.partition(":")[0], Provider()).profile | _BY_HOST.get(host or "", {})
    for pattern, more in _BY_NAME.items():
        fields |= more if re.search(pattern, use) else {}
    return Profile(**fields)


def overridden(profile: _AnyProfile, spec: ModelSpec) -> _AnyProfile:
    fields = msgspec.structs.asdict(profile)
    for key in spec.profile.keys() - fields.keys():
        cause = f"the profile of '{spec.use}' has no key '{key}'"
        raise UsageError("unknown-key", cause, suggest(key, fields, "keys"))
    try:
        return msgspec.convert(fields | spec.profile, type(profile))
    except msgspec.ValidationError as error:
        cause = f"the profile of '{spec.use}' is wrong: {error}"
        raise UsageError("bad-profile", cause, "see Profiles in docs/models.md") from None
