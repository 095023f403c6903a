"""`agency new`: a copy of a bundled agency, to make one's own."""

from pathlib import Path

import click

from agency_agents.cli.common import json_option, out_json, say, writing_to


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--from", "source", default="content", show_default=True, help="The agency to copy.")
@json_option
def new(folder: Path, source: str, as_json: bool) -> None:
    """Start an agency from a bundled one.

    \b
      agency new my-team --from content
    """
    import shutil

    from agency_agents.definition.load import find
    from agency_agents.errors import UsageError

    if folder.exists() and any(folder.iterdir()):
        raise UsageError("not-empty", f"{folder} has files in it", "name a new or empty folder")
    with writing_to(folder):
        left_out = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(find(source), folder, ignore=left_out, dirs_exist_ok=True)
    say(f"Made {folder}. Next: agency check {folder}")
    if as_json:
        out_json({"folder": str(folder)})


COMMANDS = (new,)
