"""Expressions and `{{ templates }}`: MiniJinja, on frozen data and with limited fuel."""

import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from agency_agents.errors import AgencyError
from agency_agents.values import PATH, as_text, leaves, lookup, split_path

if TYPE_CHECKING:
    from minijinja import Environment

FILE = "file:"
STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
DOTTED = r"(?<![\w.\]])[^\W\d]\w*(?:\.\w+|\[\d+\])*"
_LONE = re.compile(r"\{\{((?:(?!\{\{|\}\}).)*)\}\}", re.DOTALL)
_TAG = re.compile(r"\{\{(.*?)\}\}|\{%(.*?)%\}", re.DOTALL)
_BUILT_IN = {"true", "false", "none", "True", "False", "None", "null", "range", "dict"}
_HABITS = {
    "&&": "and",
    "||": "or",
    "===": "==",
    "!==": "!=",
    "${{": "the bare expression",
    "!": "not",
}
_HABIT = re.compile(r"&&|\|\||[=!]==|\$\{\{|!(?!=)")


class ExpressionError(AgencyError):
    pass


@cache
def _environment() -> "Environment":
    from minijinja import Environment

    return Environment(
        fuel=50_000_000,
        debug=False,
        undefined_behavior="chainable",  # a field of a skipped step is null; `check` finds typos
        keep_trailing_newline=True,
        finalizer=lambda value: "" if value is None else _printed(value),
        globals={"null": None},
    )


def _printed(value: Any) -> Any:
    return value if isinstance(value, str | int | float) else as_text(_thaw(value))


def _is_path(expression: str) -> bool:
    return bool(PATH.fullmatch(expression)) and expression not in _BUILT_IN


@lru_cache(maxsize=4096)
def paths_in(expression: str) -> tuple[str, ...]:
    """The paths that an expression uses. Raises ExpressionError when it does not parse."""
    expression = expression.strip()
    if _is_path(expression):
        return (expression,)
    code = re.sub(STRING, "''", expression)
    if habit := _HABIT.search(code):
        fix = f"write {_HABITS[habit[0]]} instead"
        raise ExpressionError("bad-expression", f"'{habit[0]}' is not used here", fix)
    if code.startswith("{{"):
        raise ExpressionError("bad-expression", "this is already an expression", "remove {{ and }}")
    return _paths("{{ " + expression + " }}")


@lru_cache(maxsize=4096)
def paths_in_template(template: str) -> tuple[str, ...]:
    if template.startswith("$") and _LONE.fullmatch(template[1:]):
        fix = "remove the $; for a dollar sign, write {{ '$' }}"
        raise ExpressionError("bad-expression", "'${{' is not used here", fix)
    if lone := _LONE.fullmatch(template.strip()):
        return paths_in(lone[1])
    return _paths(template) if _TAG.search(template) or "{{" in template else ()


def _paths(template: str) -> tuple[str, ...]:
    from minijinja import TemplateError

    try:
        roots = _environment().undeclared_variables_in_str(template) - _BUILT_IN
    except TemplateError as error:
        fix = "write it like: score > 3 and verdict == 'pass'"
        raise ExpressionError("bad-expression", f"it does not parse: {error.detail}", fix) from None
    # MiniJinja's own list stops at subscripts, so the paths are read from the text.
    code = re.sub(STRING, "''", " ; ".join(a or b for a, b in _TAG.findall(template)))
    found = (
        path.rpartition(".")[0] if call else path  # `name.lower()` uses `name`
        for path, call in re.findall(rf"({DOTTED})(\s*\()?", code)
    )
    return tuple(dict.fromkeys(path for path in found if path and split_path(path)[0] in roots))


def templates_in(value: Any) -> Iterator[str]:
    return (leaf for _, leaf in leaves(value) if isinstance(leaf, str))


def evaluate(expression: str, scope: Mapping[str, Any]) -> Any:
    expression = expression.strip()
    if _is_path(expression):
        root, *steps = split_path(expression)
        return lookup(scope.get(str(root)), tuple(steps))
    return _thaw(_run("eval_expr", expression, paths_in(expression), scope))


def render(value: Any, scope: Mapping[str, Any]) -> Any:
    """Fill in the templates anywhere in a value. A lone `{{ path }}` keeps its type."""
    if isinstance(value, dict):
        return {key: render(part, scope) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [render(part, scope) for part in value]
    if not isinstance(value, str) or not _TAG.search(value):
        return value
    if lone := _LONE.fullmatch(value.strip()):
        return evaluate(lone[1], scope)
    return _run("render_str", value, paths_in_template(value), scope)


def _run(method: str, source: str, paths: tuple[str, ...], scope: Mapping[str, Any]) -> Any:
    from minijinja import TemplateError

    roots = {str(split_path(path)[0]) for path in paths}
    try:
        return getattr(_environment(), method)(source, **{r: _freeze(scope.get(r)) for r in roots})
    except (TemplateError, AttributeError, TypeError, ValueError) as error:
        cause = f"'{source}' could not be worked out: {str(error).splitlines()[0]}"
        raise ExpressionError("expression", cause) from None


def _freeze(value: Any) -> Any:
    """MiniJinja can call any method of what it is given, `clear` included."""
    if isinstance(value, dict):
        return MappingProxyType({key: _freeze(part) for key, part in value.items()})
    return tuple(map(_freeze, value)) if isinstance(value, list) else value


def _thaw(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): _thaw(part) for key, part in value.items()}
    if callable(value):  # a missing field that shares its name with a method, such as `items`
        return None
    return [_thaw(part) for part in value]
