import click
from click.shell_completion import get_completion_class

from agency_agents.cli.options import json_option
from agency_agents.cli.output import out, out_json


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish", "powershell"]))
@json_option
def command(shell: str, as_json: bool) -> None:
    """Print the script with which a shell completes this command.

    \b
      eval "$(agency completion bash)"
    """
    completer = get_completion_class(shell)
    assert completer
    script = completer(click.get_current_context().find_root().command, {}, "agency", "_AGENCY_COMPLETE").source()
    return out_json({"shell": shell, "script": script}) if as_json else out(script)
