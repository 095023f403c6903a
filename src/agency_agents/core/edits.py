"""Places in an output, and changes that are held to them."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

from agency_agents.core.contracts import Contract, Delivery, Shortcut, Violation
from agency_agents.core.evidence import mark_of
from agency_agents.definition.schemas import PathError, closed, items_of, properties_of, schema_at
from agency_agents.values import Schema, Steps, digest, join_path, lookup, split_path

WHOLE = "all"
"""The place that is the whole output, unless a field has that name."""


def steps_of(place: str, value: Any) -> Steps:
    is_field = isinstance(value, dict) and place in value
    return (place,) if is_field else () if place == WHOLE else split_path(place.removeprefix("$"))


def exists(place: str, value: Any, shape: Schema) -> bool:
    """Whether something can be written there: a field, an element, or one past a list's end."""
    if not (steps := steps_of(place, value)):
        return place == WHOLE
    holder, last = lookup(value, steps[:-1]), steps[-1]
    if isinstance(holder, list):
        return isinstance(last, int) and last <= len(holder)
    try:
        schema_at(shape, steps)
    except PathError:
        return False
    return isinstance(holder, dict)


def small_places(value: Any, schema: Schema, at: Steps = ()) -> Iterator[str]:
    """The smallest places worth revising: prose is revised together with the quote beside it."""
    fields = properties_of(schema)
    if isinstance(value, dict) and (not at or not any(map(mark_of, fields.values()))):
        for key, part in value.items():
            yield from small_places(part, fields.get(key, {}), (*at, key))
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for index, part in enumerate(value):
            yield from small_places(part, items_of(schema), (*at, index))
    else:
        yield join_path(at) or WHOLE


def outermost(places: Iterable[str], value: Any) -> list[str]:
    """Places in one spelling, without those that lie inside another."""
    paths = dict.fromkeys(steps_of(place, value) for place in places)
    kept = (path for path in paths if not any(path[:n] in paths for n in range(len(path))))
    return [join_path(path) or WHOLE for path in kept]


class Revision(Shortcut):
    """Asks for just the listed places, and delivers the whole output with them replaced."""

    def __init__(self, whole: Contract, old: Any, places: list[str]) -> None:
        super().__init__(closed({p: schema_at(whole.shape, steps_of(p, old)) for p in places}), whole)
        self._old = old

    def expand(self, reply: Delivery) -> Any:
        value = apply(self._old, reply.value, self.whole.shape)
        if faults := self.whole.violations(value):
            raise Violation("; ".join(faults))
        return value


def apply(value: Any, edits: dict[str, Any], shape: Schema) -> Any:
    """A copy with each place replaced. Raises KeyError for a place that does not exist."""
    result = copy.deepcopy(value)
    for place, new in edits.items():
        if not exists(place, result, shape):
            raise KeyError(place)
        if not (steps := steps_of(place, result)):
            result = new
        elif isinstance(holder := lookup(result, steps[:-1]), list):
            holder[int(steps[-1]) : int(steps[-1]) + 1] = [new]
        else:
            holder[str(steps[-1])] = new
    return result


def changed_outside(old: Any, new: Any, places: list[str]) -> list[str]:
    """Where `new` differs from `old`, other than at these places."""
    allowed = {join_path(steps_of(place, old)) for place in places}
    return [join_path(path) or WHOLE for path in _differences(old, new, allowed, ())]


def _differences(old: Any, new: Any, allowed: set[str], at: Steps) -> Iterator[Steps]:
    if join_path(at) in allowed or old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), allowed, (*at, key))
    elif isinstance(old, list) and isinstance(new, list):
        for i in range(max(len(old), len(new))):
            yield from _differences(lookup(old, (i,)), lookup(new, (i,)), allowed, (*at, i))
    else:
        yield at


def merged(old: Any, new: Any) -> Any:
    """More material added to what there was: lists grow, and anything else is replaced."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merged(old.get(key), part) for key, part in new.items()}
    if isinstance(old, list) and isinstance(new, list):
        there = set(map(digest, old))
        return old + [part for part in new if digest(part) not in there]
    return new
