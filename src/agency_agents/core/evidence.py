"""The evidence rules: every source exists, every quote is in it, and every figure is too.

They prove where a claim came from, not that it is true.
"""

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import Any

from agency_agents.core.figures import figures, known_figures
from agency_agents.core.sources import Source, core_of, misfit
from agency_agents.definition.schemas import EVIDENCE, branches, cites, items_of, properties_of
from agency_agents.values import Schema, Steps, join_path, shorten

Text = tuple[Steps, str]
_MANY_SOURCES = 20
_input_figures = lru_cache(maxsize=16)(known_figures)


def mark_of(schema: Schema) -> str | None:
    """`quote` or `source`, for such a field or a list of them."""
    if EVIDENCE in schema or schema.keys().isdisjoint(("items", "anyOf", "oneOf", "allOf")):
        return schema.get(EVIDENCE)
    either = (*branches(schema), *branches(items_of(schema)))
    return next((branch[EVIDENCE] for branch in either if EVIDENCE in branch), None)


def is_prose(schema: Schema) -> bool:
    """Whether the model words this string itself, instead of choosing it."""
    return not any("enum" in branch or "const" in branch for branch in branches(schema))


def find_quote(quote: str, sources: Iterable[Source]) -> tuple[Source, str] | None:
    """The source of a quote, and the quote widened. The closest fit wins."""
    found = ((source, wide) for source in sources if (wide := source.widen(quote)))
    return min(found, key=lambda pair: misfit(quote, pair[1]), default=None)


class Shelf:
    """Sources to look citations up in. Trying each of many on each of many citations would take quadratic time."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self.sources = list(sources)

    def named(self, name: str) -> list[Source]:
        return self._by_name.get(name, [])

    def find(self, quote: str, named: list[Source]) -> tuple[Source, str] | None:
        """As `find_quote`, in the sources that are named, or else in all."""
        if len(sources := named or self.sources) <= _MANY_SOURCES:
            return find_quote(quote, sources)
        for opening in () if named else Source("", "", quote).sentences[:1]:
            for source in self._by_sentence.get(opening, ()):
                if source.widen(quote) == quote:  # nothing fits closer
                    return source, quote
        core = core_of(quote)
        return find_quote(quote, [source for source in sources if core in source.letters])

    @cached_property
    def _by_name(self) -> dict[str, list[Source]]:
        return self._index(lambda source: (source.address, source.id))

    @cached_property
    def _by_sentence(self) -> dict[str, list[Source]]:
        return self._index(lambda source: source.sentences)

    def _index(self, keys: Callable[[Source], Iterable[str]]) -> dict[str, list[Source]]:
        found: dict[str, list[Source]] = {}
        for source in self.sources:
            for key in set(keys(source)):
                found.setdefault(key, []).append(source)
        return found


class Evidence:
    """One output, held against the sources that reached its task."""

    def __init__(self, value: Any, shape: Schema, sources: list[Source], input_text: str) -> None:
        self._shelf, self._input = Shelf(sources), input_text
        self.problems: list[str] = []
        self.value, cited = self._walk(value, shape, ())
        """With each quote widened to whole sentences of its source."""
        self.cited = tuple(dict.fromkeys(source.id for source in cited))

    def _walk(self, value: Any, schema: Schema, at: Steps) -> tuple[Any, list[Source]]:
        if mark_of(schema):  # a contract that is nothing but quotes
            wrapped, cited = self._object({"": value}, {"": schema}, at)
            return wrapped[""], cited
        if isinstance(value, dict):
            return self._object(value, properties_of(schema), at)
        if isinstance(value, list):
            walked = [self._walk(part, items_of(schema), (*at, i)) for i, part in enumerate(value)]
            return [part for part, _ in walked], [s for _, cited in walked for s in cited]
        return value, []

    def _object(self, value: dict[str, Any], fields: dict[str, Schema], at: Steps) -> tuple[Any, list[Source]]:
        result, before = dict(value), len(self.problems)
        marks = {key: mark_of(fields.get(key, {})) for key in value}
        named = [
            source
            for key in value if marks[key] == "source"
            for where, name in _texts(value[key], {}, (*at, key))
            for source in self._named(name, where)
        ]  # fmt: skip
        quoted: list[Source] = []
        for key in value if len(self.problems) == before else ():
            if marks[key] == "quote":
                result[key] = self._widened(value[key], named, (*at, key), quoted)
        addresses = {source.address for source in quoted}
        cited = quoted + [source for source in named if source.address not in addresses]
        prose: list[Text] = []
        for key in (key for key in value if not marks[key]):
            if cites(fields.get(key)):
                result[key], below = self._walk(value[key], fields[key], (*at, key))
                cited += below
            else:
                prose += _texts(value[key], fields.get(key, {}), (*at, key))
        if len(self.problems) == before:
            cited += self._check_figures(prose, cited, named)
        return result, cited

    def _named(self, name: str, at: Steps) -> list[Source]:
        if not (found := self._shelf.named(name)):
            known = ", ".join(list(dict.fromkeys(s.address for s in self._shelf.sources))[:20])
            hint = f"use one of: {known}" if known else "no tool has returned any"
            self._fault(at, f"'{shorten(name, 80)}' is not a source that you were given; {hint}")
        return found

    def _widened(self, quote: Any, named: list[Source], at: Steps, quoted: list[Source]) -> Any:
        if isinstance(quote, list):
            return [self._widened(q, named, (*at, i), quoted) for i, q in enumerate(quote)]
        if not isinstance(quote, str):
            return quote
        if found := self._shelf.find(quote, named):
            quoted.append(found[0])
            return found[1]
        where = named[0].address if named else "any source that you were given"
        self._fault(at, f"“{shorten(quote, 80)}” does not occur in {where}; copy it word for word")
        return quote

    def _check_figures(self, prose: list[Text], cited: list[Source], named: list[Source]) -> list[Source]:
        """Returns the sources that vouched: another passage of a named file may be among them."""
        sources, vouched = list({s.id: s for s in (*cited, *named)}.values()), []
        for at, text in prose:
            for written, figure in dict.fromkeys(figures(text)):
                if source := next((s for s in sources if figure in s.figures), None):
                    vouched.append(source)
                elif figure not in _input_figures(self._input):
                    fault = f"the figure '{shorten(written, 40)}' is not in the cited source"
                    self._fault(at, f"{fault}; leave it out")
        return vouched

    def _fault(self, at: Steps, text: str) -> None:
        self.problems.append(f"{join_path(at).strip('.')}: {text}")


def _texts(value: Any, schema: Schema, at: Steps) -> list[Text]:
    if isinstance(value, dict):
        fields = properties_of(schema)
        return [t for key, part in value.items() for t in _texts(part, fields.get(key, {}), (*at, key))]
    if isinstance(value, list):
        return [t for i, part in enumerate(value) for t in _texts(part, items_of(schema), (*at, i))]
    return [(at, value)] if isinstance(value, str) and is_prose(schema) else []


def own_words(value: Any, schema: Schema) -> Any:
    """The value without its quotes and sources."""
    if mark_of(schema):
        return None
    if isinstance(value, dict):
        fields = properties_of(schema)
        return {key: own_words(part, fields.get(key, {})) for key, part in value.items()}
    return [own_words(v, items_of(schema)) for v in value] if isinstance(value, list) else value
