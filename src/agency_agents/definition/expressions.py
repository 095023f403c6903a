"""Expressions and `{{ templates }}`: MiniJinja, on frozen data and with limited fuel."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from agency_agents.errors import AgencyError
from agency_agents.patterns import regex
from agency_agents.values import PATH, as_text, leaves, lookup, split_path

if TYPE_CHECKING:
    from minijinja import Environment

FILE = "file:"
MAX_EXPRESSION = 5000
"""A far longer chain of operators overflows MiniJinja's stack, which ends the process."""
STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
DOTTED = r"(?<![\w.\]])[^\W\d]\w*(?:\.\w+|\[\d+\])*"
_LONE = regex(r"\{\{-?((?:(?!\{\{|\}\}).)*?)-?\}\}", re.DOTALL)
_TAG = regex(r"\{[{%]((?:(?!\{[{%]).)*?)[}%]\}", re.DOTALL)
_SET = regex(rf"\{{%[-+]?\s*set\s[\w\s.,]*=((?>(?!\{{%)(?:{STRING}|.))*?)[-+]?%\}}", re.DOTALL)
_CODE = regex(
    r"\{#.*?#\}|\{%[-+]?\s*raw\b.*?\{%[-+]?\s*endraw|" rf"(\{{[{{%])((?>{STRING}|.)*?)(?=[}}%]\}})", re.DOTALL
)
"""In a template that parses: a comment or a raw block, or else the start of a tag and its code."""
_SLICE = regex(r"""\[((?:[^][{}'"]|\[[^][:]*\])*)\]""")
_BUILT_IN = {"true", "false", "none", "True", "False", "None", "null", "range", "dict"}
KEYWORDS = _BUILT_IN | {"and", "or", "not", "in", "is", "if", "else", "self"}
_HABITS = {
    "&&": "and", "||": "or", "!": "not", "AND": "and", "OR": "or", "NOT": "not", "===": "==",
    "!==": "!=", "=": "==", "<>": "!=", "${{": "the bare expression", "“": "'", "‘": "'",
    "（": "(", "？": "x if test else y", "?": "x if test else y",
}  # fmt: skip
_HABIT = regex(r"&&|\|\||[=!]==|<>|\$\{\{|!(?!=)|\b(?:AND|OR|NOT)\b|[“‘（？?]|(?<![=!<>])=(?!=)")
_IS_NULL = regex(rf"{STRING}|([=!]=)\s*(?:null|[Nn]one)\b")
_TEXT_FILTER = regex(rf"{STRING}|(\|\s*(?:upper|lower|title|capitalize|trim|replace|indent)\b)")
_SUBSCRIPT = rf"""\[(?:{STRING}|[^][~'"])*\](?:\.\w+)*"""
_OPERANDS = [
    regex(rf"{STRING}|([~|*/%]?)\s*({operand})(?=\s*(is\b|[~|*/%(\[.]?))")
    for operand in (rf"{DOTTED}(?:{_SUBSCRIPT})*", rf"""(?<![\w\]])\((?:{STRING}|[^()'"])*\)""")
]
"""A path or a part in brackets, with whatever binds to it on each side."""
_ORDERED = regex(rf"{STRING}|({DOTTED})\s*[<>]|[<>]=?\s*({DOTTED})(?![\w.\[]|\s*[|(])")
_CALLED = regex(r"(\|\s*|\bis\s+(?:not\s+)?)(\w+)|(\.)?\b([^\W\d]\w*)\s*\(")
_FOR_FUNCTION = {
    "len": "x | length", "size": "x | length", "contains": "'word' in x", "includes": "'word' in x",
    "any": "x | select | list", "all": "not x | reject | list", "str": "x | string",
}  # fmt: skip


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
        finalizer=_printed,
        globals={"null": None},
        # What is missing and what is null are the same thing here.
        tests={"none": lambda value: value is None, "defined": lambda value: value is not None},
        filters={"default": _default, "length": _length, "string": _printed, "join": _join},
    )


def _default(value: Any, other: Any = "", also_if_empty: bool = False) -> Any:
    return other if value is None or (also_if_empty and not value) else value


def _length(value: Any) -> int:
    return 0 if value is None else len(value)


def _join(values: Any, d: Any = "", attribute: Any = "") -> str:
    """The parameters have Jinja's names."""
    return str(d).join(_printed(lookup(value, split_path(str(attribute)))) for value in _thaw(values) or ())


def _printed(value: Any) -> str:
    return "" if (value := _thaw(value)) is None else as_text(value)


def _is_path(expression: str) -> bool:
    return bool(PATH.fullmatch(expression)) and expression not in _BUILT_IN


@lru_cache(maxsize=4096)
def paths_in(expression: str) -> tuple[str, ...]:
    """The paths that an expression uses. Raises ExpressionError when it does not parse."""
    expression = expression.strip()
    if _is_path(expression):
        return (expression,)
    if re.search(r"(?<!\$)\{\{", re.sub(STRING, "''", expression)):
        raise ExpressionError("bad-expression", "this is already an expression", "remove {{ and }}")
    return _paths("{{ " + expression + " }}", expression)


@lru_cache(maxsize=4096)
def paths_in_template(template: str) -> tuple[str, ...]:
    if template.startswith("$") and _LONE.fullmatch(template[1:]):
        fix = "remove the $; for a dollar sign, write {{ '$' }}"
        raise ExpressionError("bad-expression", "'${{' is not used here", fix)
    if lone := _LONE.fullmatch(template.strip()):
        return paths_in(lone[1])
    return _paths(template, code_in(template)) if _TAG.search(template) or "{{" in template else ()


def code_in(template: str) -> str:
    return " ; ".join(_TAG.findall(template))


def _paths(template: str, code: str) -> tuple[str, ...]:
    from minijinja import TemplateError

    code = re.sub(STRING, "''", re.sub(r"""(?<=[\w\]])\[['"](\w+)['"]\]""", r".\1", code))
    if max(map(len, code.split(";"))) > MAX_EXPRESSION:
        cause = f"an expression has over {MAX_EXPRESSION:,} characters, not counting quoted text"
        raise ExpressionError("bad-expression", cause, "split it among `value` steps, or use a function")
    try:
        roots = _environment().undeclared_variables_in_str(_spelt_out(template)) - _BUILT_IN
    except TemplateError as error:
        if habit := _HABIT.search(code):
            cause, fix = f"'{habit[0]}' is not used here", f"write {_HABITS[habit[0]]} instead"
        else:
            cause = f"it does not parse: {error.detail or error.kind}"
            fix = "write an expression like: score > 3 and verdict == 'pass'"
        raise ExpressionError("bad-expression", cause, fix) from None
    _check_calls(code, roots)
    # MiniJinja's own list stops at subscripts, so the paths are read from the text.
    found = (
        path.rpartition(".")[0] if call else path  # `name.lower()` uses `name`
        for path, call in re.findall(rf"({DOTTED})(\s*\()?", code)
    )
    return tuple(dict.fromkeys(path for path in found if path and split_path(path)[0] in roots))


def _spelt_out(template: str) -> str:
    """MiniJinja's list of variables lacks what is sliced, and `a` in `{% set a = a | sum %}`."""
    return _SLICE.sub(_as_subscript, _SET.sub(r"{{ [\1] }}\g<0>", template))


def _as_subscript(found: re.Match[str]) -> str:
    bounds = [bound for bound in found[1].split(":") if bound.strip()]
    return f"[[{', '.join(bounds)}]]" if ":" in found[1] else found[0]


def _check_calls(code: str, undeclared: set[str]) -> None:
    """MiniJinja would find these only when the run reached them."""
    is_a = _environment().eval_expr
    for before, applied, dot, called in _CALLED.findall(code):
        if applied:
            what = "filter" if "|" in before else "test"
            exists = is_a(f"name is {what}", name=applied)
        elif dot:
            what, exists = "method", hasattr(str, called) or hasattr(Mapping, called)
        else:
            what, exists = "function", called not in undeclared
        if not exists:
            name = applied or called
            usual = f"x | {name}" if not applied and is_a("name is filter", name=name) else ""
            ours = _FOR_FUNCTION.get(name, usual) or "a Jinja filter or test, such as x | length"
            raise ExpressionError("bad-expression", f"there is no {what} '{name}'", f"write {ours}")


def templates_in(value: Any) -> Iterator[str]:
    return (leaf for _, leaf in leaves(value) if isinstance(leaf, str))


def evaluate(expression: str, scope: Mapping[str, Any]) -> Any:
    expression = expression.strip()
    if _is_path(expression):
        root, *steps = split_path(expression)
        return lookup(scope.get(str(root)), tuple(steps))
    return _thaw(_run("eval_expr", expression, paths_in(expression), scope))


def orders_null(expression: str, scope: Mapping[str, Any]) -> bool:
    """Whether it asks if a null is greater or less than something, with no test for null beside that."""

    def is_tested(path: str) -> bool:
        name = re.escape(path)
        return bool(re.search(rf"{name}\s*(?:[=!]=\s*(?:null|[Nn]one)\b|is\b|and\s+{name})", expression))

    ordered = {path for sides in _ORDERED.findall(expression) for path in sides}.intersection(paths_in(expression))
    return any(evaluate(path, scope) is None and not is_tested(path) for path in ordered)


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
    code = _null_aware(source) if method == "eval_expr" else _CODE.sub(_null_aware_tag, source)
    try:
        return getattr(_environment(), method)(code, **{r: _freeze(scope.get(r)) for r in roots})
    except (TemplateError, AttributeError, TypeError, ValueError) as error:
        cause = f"'{source}' could not be worked out: {str(error).splitlines()[0]}"
        raise ExpressionError("expression", cause) from None


def _null_aware_tag(found: re.Match[str]) -> str:
    return found[1] + _null_aware(found[2]) if found[1] else found[0]


@lru_cache(maxsize=4096)
def _null_aware(code: str) -> str:
    """To MiniJinja, a missing field does not equal null, and null as text is "None". Our `string` makes it empty."""
    tests = {"==": " is none", "!=": " is not none"}
    code = _IS_NULL.sub(lambda found: tests.get(found[1], found[0]), code)
    code = _TEXT_FILTER.sub(lambda found: f"| string {found[1]}" if found[1] else found[0], code)
    for operand in _OPERANDS:
        code = operand.sub(lambda found: f"{found[0]} | string" if _is_concatenated(found) else found[0], code)
    return code


def _is_concatenated(operand: re.Match[str]) -> bool:
    return {operand[1], operand[3]} - {""} == {"~"}


class _Frozen:
    """A value as MiniJinja may see it, which can call any method of what it is given, `clear` included.

    Only what is reached is wrapped, or each of 10,000 items would copy the list that holds it.
    """

    def __init__(self, value: Any) -> None:
        self._value = value

    def __str__(self) -> str:
        return as_text(self._value)


class _FrozenParts(_Frozen):
    def __getitem__(self, key: Any) -> Any:
        return _freeze(self._value[key])

    def __iter__(self) -> Iterator[Any]:
        return map(_freeze, self._value)

    def __len__(self) -> int:
        return len(self._value)


class _FrozenMapping(_FrozenParts, Mapping[str, Any]):
    pass


class _FrozenList(_FrozenParts, Sequence[Any]):
    pass


class _LongInteger(_Frozen):
    """It is printed and passed on whole, and arithmetic on it fails."""

    def __eq__(self, other: object) -> bool:
        return bool(self._value == _thaw(other))

    def __lt__(self, other: object) -> bool:
        return bool(self._value < _thaw(other))


def _freeze(value: Any) -> Any:
    if isinstance(value, dict):
        return _FrozenMapping(value)
    if isinstance(value, int) and value.bit_length() > 127:  # MiniJinja would round it
        if value < 0:  # and puts any object after every number
            raise ValueError("a negative integer has over 127 bits; use a function")
        return _LongInteger(value)
    return _FrozenList(value) if isinstance(value, list) else value


def _thaw(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, _Frozen):
        return _thaw(value._value)
    if isinstance(value, Mapping):
        return {str(key): _thaw(part) for key, part in value.items()}
    if callable(value):  # a missing field that shares its name with a method, such as `items`
        return None
    return [_thaw(part) for part in value]
