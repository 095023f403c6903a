"""What a shell offers for the arguments that name an agency, a run or a question."""

from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from agency_agents.cli import dotenv
from agency_agents.errors import AgencyError

_RUNS_OFFERED = 50


def _agencies(begun: str) -> Iterable[str]:
    from agency_agents.definition.load import BUNDLED, MAIN

    head = begun[: max(begun.rfind("/"), begun.rfind("\\")) + 1]
    yield from sorted(path.parent.name for path in BUNDLED.glob(f"*/{MAIN}"))
    yield from sorted(head + path.name for path in Path(head).expanduser().glob("[!.]*") if path.is_dir())


def _stored(runs: bool) -> list[str]:
    from agency_agents.store.store import Store, located

    dotenv.load(say=lambda line: None)
    # A key press must not wait for a server, or connect to one.
    if isinstance(located(None), str) or not Store.exists():
        return []
    with closing(Store()) as store:
        return store.runs(_RUNS_OFFERED) if runs else [q.id for q in store.inbox()]


_CHOICES: dict[str, Callable[[str], Iterable[str]]] = {
    "agency": _agencies,
    "agencies": _agencies,
    "run": lambda _: _stored(runs=True),
    "question": lambda _: _stored(runs=False),
}


class _Named(click.types.StringParamType):
    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem[Any]]:
        with suppress(AgencyError, OSError, RuntimeError):
            names = dict.fromkeys(_CHOICES[str(param.name)](incomplete))
            return [CompletionItem(name) for name in names if name.startswith(incomplete)]
        return []


def complete_names(command: click.Command) -> click.Command:
    for param in command.params:
        if isinstance(param, click.Argument) and param.name in _CHOICES and param.type is click.STRING:
            param.type = _Named()
    for inner in command.commands.values() if isinstance(command, click.Group) else ():
        complete_names(inner)
    return command
