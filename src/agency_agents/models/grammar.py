"""A JSON Schema as an llguidance grammar.

llama.cpp drops a grammar that does not compile and then writes freely, so this keeps to keywords
that are known to compile. The reply is validated against the whole contract afterwards.
"""

import re
from typing import Any

from agency_agents.core.choices import FIGURES
from agency_agents.patterns import regex
from agency_agents.values import Schema, dumps

_KEPT = frozenset(
    {"type", "enum", "const", "required", "minItems", "maxItems", "minLength", "maxLength"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
)
_FORMATS = ("date", "time", "date-time", "email", "uuid")
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}
_MAX_ITEMS = 30
"""Without a bound, a small model can repeat an element until its tokens run out."""
_NEVER = r"0-9\x00-\x1f"
_STOPS = ".!?。！？"
_LOOKAROUND = regex(r"\(\?[=!<]|\\[1-9bB]")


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
        kept["additionalProperties"] = not set(kept.get("required", ())) <= kept["properties"].keys()
    elif isinstance(schema.get("additionalProperties"), dict):
        kept["additionalProperties"] = _decodable(schema["additionalProperties"])
    if "prefixItems" in schema:
        kept["prefixItems"] = [_decodable(item) for item in schema["prefixItems"]]
    if "items" in schema:
        kept["items"] = _decodable(schema["items"])
        kept.setdefault("maxItems", max(_MAX_ITEMS, kept.get("minItems", 0)))
    if schema.get("format") in _FORMATS:
        return kept | {"format": schema["format"]}
    pattern = schema.get("pattern") or (FIGURES in schema and _prose(schema))
    if pattern and not _LOOKAROUND.search(pattern):
        # A pattern together with a length often fails to compile.
        return {k: v for k, v in kept.items() if not k.endswith("Length")} | {"pattern": pattern}
    return kept


def _prose(schema: Schema) -> str:
    """Text in which digits occur only as one of the permitted figures.

    Once it is half its maxLength, it ends with its current sentence, instead of in mid-word.
    """
    permitted = [re.sub(r"[.\\]", r"\\\g<0>", f) for f in schema[FIGURES] if re.search(r"\d", f)]
    figure = f"({'|'.join(permitted)})?" if permitted else ""
    least, most = schema.get("minLength", 0), schema.get("maxLength")
    unit = rf"({figure}[^{_NEVER}])"
    if most is None or least > most // 2:
        return f"^{unit}{{{least},{most or ''}}}$"
    # A figure counts once here, however long it is, so the second half is kept short.
    ending = f"({figure}[^{_NEVER}{_STOPS}]){{0,{most * 2 // 5}}}({figure}[{_STOPS}])?"
    return f"^({unit}{{{least},{most // 2}}}|{unit}{{{most // 2}}}{ending})$"
