"""Classes by name: our own, and those that other packages add through entry points. Imported only when used."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from importlib import import_module
from typing import Any

from agency_agents.errors import SetupError


class Classes(Mapping[str, str]):
    """From a name to `module:Class`. A package cannot replace one of ours."""

    def __init__(self, package: str, own: dict[str, str], group: str, allowed: Callable[[str], bool]) -> None:
        self._own = {name: f"{package}.{place}" for name, place in own.items()}
        self._group, self._allowed = group, allowed

    @cached_property
    def _all(self) -> dict[str, str]:
        from importlib.metadata import entry_points

        added = {point.name: point.value for point in entry_points(group=self._group) if self._allowed(point.name)}
        return self._own | added | self._own

    def __getitem__(self, name: str) -> str:
        return (self._all if name not in self._own and self._allowed(name) else self._own)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def load(self, name: str, base: type) -> Any:
        module, _, cls = self[name].partition(":")
        try:
            found = getattr(import_module(module), cls)
            if not issubclass(found, base):
                raise TypeError(f"it is not a subclass of {base.__name__}")
        except Exception as error:
            if name in self._own:
                raise
            cause = f"'{name}' is {self[name]}, which failed to load: {type(error).__name__}: {error}"
            raise SetupError(
                "bad-plugin", cause, f"repair or remove the package that adds it to {self._group}"
            ) from error
        return found
