"""Whether to send spans: only where the environment names a receiver."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from agency_agents.errors import SetupError

if TYPE_CHECKING:
    from agency_agents.runtime.spans import Spans


def configured(say: Callable[[str], None]) -> "Spans | None":
    """These variables may be meant for other programs, so what is lacking or wrong never stops a run."""

    def setting(name: str) -> str:
        return os.environ.get(f"OTEL_{name}", "").strip().lower()

    if not (setting("EXPORTER_OTLP_TRACES_ENDPOINT") or setting("EXPORTER_OTLP_ENDPOINT")):
        return None
    if setting("SDK_DISABLED") == "true" or "otlp" not in (setting("TRACES_EXPORTER") or "otlp"):
        return None
    if (setting("EXPORTER_OTLP_TRACES_PROTOCOL") or setting("EXPORTER_OTLP_PROTOCOL")) == "grpc":
        say("warning: no spans are sent over gRPC; set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, and use port 4318")
        return None
    try:
        from agency_agents.runtime.spans import Spans
    except ImportError:
        say(f"warning: {SetupError.missing_extra('otel', 'sending spans')}")
        return None
    capture = setting("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    try:
        return Spans(with_content=capture in ("true", "span_only", "span_and_event"))
    except (ValueError, RuntimeError, OSError) as error:
        say(f"warning: no spans are sent, since an OTEL_ variable is wrong: {error}")
        return None
