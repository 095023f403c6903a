"""A JSON Schema as an llguidance grammar.

llama.cpp drops a grammar that does not compile and then writes freely, so this keeps to keywords
that are known to compile. The reply is validated against the whole contract afterwards.
"""

import re
from typing import Any

from agency_agents.core.choices import FIGURES
from agency_agents.values import Schema, dumps

_KEPT = frozenset(
    {"type", "enum", "const", "required", "minItems", "maxItems", "minLength", "maxLength"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
)
_FORMATS = ("date", "time", "date-time", "email", "uuid")
_LAYOUT = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "lenient": True,
}
_MAX_ITEMS = 30
"""Without a bound, a small model can repeat an element until its tokens run out."""
_LOOKAROUND = re.compile(r"\(\?[=!<]|\\[1-9bB]")


def grammar(schema: Schema) -> str:
    return "%llguidance {}\nstart: %json " + dumps(_decodable(schema) | {"x-guidance": _LAYOUT})


def _decodable(schema: Any) -> Schema:
    if not isinstance(schema, dict):
        return {}
    if "properties" not in schema and (forms := schema.get("anyOf") or schema.get("oneOf")):
        return {"anyOf": [_decodable(form) for form in forms]}
    kept = {key: value for key, value in schema.items() if key in _KEPT and value != []}
    if "properties" in schema:
        kept["properties"] = {name: _decodable(part) for name, part in schema["properties"].items()}
        kept["additionalProperties"] = (
            not set(kept.get("required", ())) <= kept["properties"].keys()
        )
    elif isinstance(schema.get("additionalProperties"), dict):
        kept["additionalProperties"] = _decodable(schema["additionalProperties"])
    if "prefixItems" in schema:
        kept["prefixItems"] = [_decodable(item) for item in schema["prefixItems"]]
    if "items" in schema:
        kept["items"] = _decodable(schema["items"])
        kept.setdefault("maxItems", max(_MAX_ITEMS, kept.get("minItems", 0)))
    if schema.get("format") in _FORMATS:
        return kept | {"format": schema["format"]}
    pattern = schema.get("pattern") or (FIGURES in schema and _only_figures(schema))
    if pattern and not _LOOKAROUND.search(pattern):
        # A pattern together with a length often fails to compile.
        return {k: v for k, v in kept.items() if not k.endswith("Length")} | {"pattern": pattern}
    return kept


def _only_figures(schema: Schema) -> str:
    """Text in which digits occur only as one of the permitted figures."""
    permitted = [re.sub(r"[.\\]", r"\\\g<0>", f) for f in schema[FIGURES] if re.search(r"\d", f)]
    figure = f"({'|'.join(permitted)})?" if permitted else ""
    # A figure counts once here, however long it is, so leave room under the real limit.
    most = (
        schema["maxLength"] * 9 // 10
        if permitted and "maxLength" in schema
        else schema.get("maxLength", "")
    )
    least = min(schema.get("minLength", 0), most or schema.get("minLength", 0))
    return rf"^({figure}[^0-9\x00-\x09\x0b-\x1f]){{{least},{most}}}$"
