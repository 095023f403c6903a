"""Models: one interface, and a module for each provider, imported only when it is used."""

from agency_agents.definition.agency import ModelSpec
from agency_agents.errors import UsageError, suggest
from agency_agents.installed import Classes
from agency_agents.models.base import Model

EMBEDDED = ModelSpec(use="local:")
"""What runs when no model is configured. A key in the environment is never a reason to spend."""
_COMPATIBLE = ("openai", "gemini", "deepseek", "qwen", "openrouter", "vllm")
_OWN = {
    "local": "local:LocalModel",
    "anthropic": "anthropic:AnthropicModel",
    "llamacpp": "llamacpp:LlamaCppModel",
    "ollama": "ollama:OllamaModel",
    **dict.fromkeys(_COMPATIBLE, "openai:OpenAIModel"),
    **dict.fromkeys(("bedrock", "vertex", "azure", "pydantic-ai"), "bridge:BridgedModel"),
}
PROVIDERS = Classes(__name__, _OWN, "agency_agents.providers", lambda name: name not in ("script", "twin"))


def open_model(spec: ModelSpec) -> Model:
    """Cheap, and makes no connection."""
    provider, colon, name = spec.use.partition(":")
    if not colon or provider not in PROVIDERS:
        fix = "write provider:name; " + suggest(provider, PROVIDERS, "providers")
        raise UsageError("unknown-provider", f"'{spec.use}' does not name a provider", fix)
    model: Model = PROVIDERS.load(provider, Model)(spec, name)
    return model
