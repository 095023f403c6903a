"""Finding the embedded model's weights: a GGUF on disk, one on the hub, or one converted once."""

import os
from collections.abc import Callable
from pathlib import Path

from agency_agents.errors import SetupError

DEFAULTS = ("Qwen/Qwen3-4B-GGUF/Qwen3-4B-Q4_K_M.gguf", "HuggingFaceTB/SmolLM2-1.7B-Instruct")
"""For a bare `local:`, the first that can be had."""
_SAFETENSORS = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
_FORMS = "write local:FILE.gguf, or local:OWNER/REPOSITORY/FILE.gguf for one on huggingface.co"


def check(name: str) -> None:
    on_hub = name.count("/") >= 1 + name.endswith(".gguf") and name[0] not in "./~"
    if name and not on_hub and not Path(name).expanduser().is_file():
        raise SetupError("no-model", f"there is no model file '{name}'", _FORMS)


def obtain(name: str, say: Callable[[str], None]) -> tuple[str, Path]:
    """Which model was found, and its GGUF. Blocks; the hub's client draws download progress."""
    causes = []
    for candidate in (name,) if name else DEFAULTS:
        try:
            return candidate, _gguf(candidate, say)
        except Exception as error:  # a download that breaks off raises whatever the hub's HTTP client does
            causes.append(f"{candidate} could not be had ({_first_cause(error)})")
            say(causes[-1])
    fix = f"check the connection (HF_ENDPOINT names a mirror), or {_FORMS}"
    raise SetupError("no-model", "; ".join(causes), fix)


def _first_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _gguf(name: str, say: Callable[[str], None]) -> Path:
    if Path(name).expanduser().is_file():
        return Path(name).expanduser()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub as hub

    owner, repository, *file = name.split("/", 2)
    repo = f"{owner}/{repository}"
    if file:
        cached = hub.try_to_load_from_cache(repo, file[0])
        return Path(cached if isinstance(cached, str) else hub.hf_hub_download(repo, file[0]))
    target = hub.cached_assets_path("agency-agents", owner, repository) / "Q8_0.gguf"
    if not target.exists():
        from agency_agents.models.convert import check_family, convert

        check_family(Path(hub.hf_hub_download(repo, "config.json")))  # before gigabytes are downloaded
        folder = Path(hub.snapshot_download(repo, allow_patterns=_SAFETENSORS))
        say(f"Converting {repo} to GGUF, once")
        unfinished = target.with_suffix(f".{os.getpid()}.part")
        try:
            convert(folder, unfinished)
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)
    return target
