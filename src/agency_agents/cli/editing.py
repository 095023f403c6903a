"""`agency schema` and `agency completion`: help from editors and shells."""

from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agency_agents.cli.common import json_option, out, out_json, say, writing_to

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_RUNS_OFFERED = 50


@click.command()
@click.argument("file", default="agency", type=click.Choice(["agency", "role", "twins", "case"]))
@click.option("--out", "path", type=click.Path(dir_okay=False, path_type=Path), help="Save it in this file.")
@json_option
def schema(file: str, path: Path | None, as_json: bool) -> None:
    """Print the JSON Schema of a kind of file, for an editor.

    \b
      agency schema --out my-team/agency.schema.json

    \b
    Then begin agency.yaml with:
      # yaml-language-server: $schema=agency.schema.json
    """
    from agency_agents.definition.editor_schema import editor_schema
    from agency_agents.tools import KINDS, kind_of
    from agency_agents.values import pretty

    made = editor_schema(file, {use: kind_of(use).options_class for use in KINDS})
    if path:
        with writing_to(path):
            path.write_text(pretty(made) + "\n", "utf-8")
        say(f"Saved {path}")
    if as_json or not path:
        out_json(made)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish", "powershell"]))
@json_option
def completion(shell: str, as_json: bool) -> None:
    """Print the script with which a shell completes this command.

    \b
      eval "$(agency completion bash)"
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    script = completer(click.get_current_context().find_root().command, {}, "agency", "_AGENCY_COMPLETE").source()
    return out_json({"shell": shell, "script": script}) if as_json else out(script)


def _agencies(begun: str) -> Iterable[str]:
    from agency_agents.definition.load import BUNDLED, MAIN

    head = begun[: max(begun.rfind("/"), begun.rfind("\\")) + 1]
    yield from sorted(path.parent.name for path in BUNDLED.glob(f"*/{MAIN}"))
    yield from sorted(head + path.name for path in Path(head).expanduser().glob("[!.]*") if path.is_dir())


def _stored(runs: bool) -> list[str]:
    from agency_agents.cli import dotenv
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
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> "list[CompletionItem[Any]]":
        from click.shell_completion import CompletionItem

        from agency_agents.errors import AgencyError

        with suppress(AgencyError, OSError, RuntimeError):
            names = dict.fromkeys(_CHOICES[str(param.name)](incomplete))
            return [CompletionItem(name) for name in names if name.startswith(incomplete)]
        return []


def complete_names(command: click.Command) -> None:
    """Every argument that names an agency, a run or a question offers those that there are."""
    for param in command.params:
        if isinstance(param, click.Argument) and param.name in _CHOICES and param.type is click.STRING:
            param.type = _Named()
    for inner in command.commands.values() if isinstance(command, click.Group) else ():
        complete_names(inner)


COMMANDS = (schema, completion)
