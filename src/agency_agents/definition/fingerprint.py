"""A digest of the functions and models in an agency that was built in Python.

It is taken from bytecode, which is what really runs, and which a notebook or a prompt has too.
Comments and line numbers do not count. Data does not either: it may differ between two processes.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from agency_agents.values import digest

_LITERALS = (str, bytes, int, float, complex, type(None), type(...))


def fingerprint(functions: Mapping[str, Any]) -> str | None:
    return digest({name: list(_parts(value, set())) for name, value in functions.items()}) if functions else None


def _parts(value: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(value, _LITERALS):
        yield ascii(value)
    elif isinstance(value, frozenset):  # its order changes from process to process
        yield from sorted(part for member in value for part in _parts(member, seen))
    elif isinstance(value, tuple) or id(value) not in seen:
        seen.add(id(value))
        for inner in _inside(value):
            yield from _parts(inner, seen)


def _inside(value: Any) -> tuple[Any, ...]:
    if isinstance(value, tuple):
        return value
    if isinstance(value, CodeType):
        return (value.co_code, value.co_names, value.co_consts)
    if isinstance(value, FunctionType):
        return (value.__code__, value.__defaults__, *(value.__kwdefaults__ or {}).items(), *_helpers(value))
    if isinstance(value, partial):
        return (value.func,)
    if hasattr(value, "__func__") or hasattr(value, "__wrapped__"):
        return (getattr(value, "__func__", None) or value.__wrapped__,)
    if isinstance(value, type):
        bases = (base for base in value.__mro__ if base.__module__ == value.__module__)
        members = (member for base in bases for name, member in vars(base).items() if not name.startswith("__"))
        methods = (member for member in members if isinstance(member, FunctionType | classmethod | staticmethod))
        return (*getattr(value, "model_fields", ()), *methods)
    return (type(value).__call__,) if callable(value) else ()


def _helpers(function: FunctionType) -> list[Any]:
    """What it wraps, and the functions of its own module that it names."""
    enclosed = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is not assigned yet
            enclosed.append(cell.cell_contents)
    named = (inspect.unwrap(found) for name in _names(function.__code__) if (found := _global(function, name)))
    own = (one for one in named if getattr(one, "__globals__", None) is function.__globals__)
    return [*(one for one in enclosed if inspect.isfunction(one)), *own]


def _global(function: FunctionType, name: str) -> Any:
    found = function.__globals__.get(name)
    return found if inspect.isroutine(found) else None


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
