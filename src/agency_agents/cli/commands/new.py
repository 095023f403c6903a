import os
import shutil
from pathlib import Path

import click

from agency_agents import starters
from agency_agents.cli.options import FOLDER, json_option, model_choice, model_option
from agency_agents.cli.output import out_json, say, writing_to
from agency_agents.definition.load import find
from agency_agents.errors import UsageError
from agency_agents.starters.crewai import convert
from agency_agents.starters.crewai_project import find_config
from agency_agents.starters.files import Files, write
from agency_agents.views.result import spent

_MINIMAL = Path(starters.__file__).parent / "minimal"


@click.command("new")
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.option("--from", "source", metavar="NAME", help="An agency to copy, or a CrewAI project to convert.")
@click.option("--describe", "job", metavar="TEXT", help="Have a model draft the roles and the flow for this job.")
@model_option
@json_option
def command(folder: Path, source: str | None, job: str | None, models: tuple[str, ...], as_json: bool) -> None:
    """Start an agency: a minimal one, a copy, a converted crew, or a model's draft.

    \b
      agency new my-team
      agency new my-team --from content
      agency new my-team --describe "Turn meeting notes into minutes and a list of actions"
    """
    if job is not None and (source or not job.strip()):
        raise click.UsageError("--describe takes a description of the job, and no --from")
    if models and not job:
        raise click.UsageError("--model is for --describe")
    with writing_to(folder):  # before a model is paid for
        if folder.exists() and any(folder.iterdir()):
            raise UsageError("not-empty", f"{folder} has files in it", "name a new or empty folder")
    notes: list[str] = []
    if job:
        _write(folder, _drafted(job, model_choice(models)))
    elif source and (config := _crew_in(Path(os.path.expanduser(source)))):  # noqa: PTH111
        files, notes = convert(config)
        _write(folder, files)
    else:
        _copy(source or _MINIMAL, folder)
    for note in notes:
        say(f"note: {note}")
    say(f"Made {folder}. Next: agency check {folder}")
    if as_json:
        out_json({"folder": str(folder), "notes": notes})


def _crew_in(project: Path) -> Path | None:
    if not os.path.isdir(project) or (project / "agency.yaml").exists():  # noqa: PTH112
        return None
    return find_config(project)


def _write(folder: Path, files: Files) -> None:
    with writing_to(folder):
        write(folder, files)


def _copy(source: str | Path, folder: Path) -> None:
    try:
        found = find(source)
    except UsageError as error:
        fix = f"{error.fix}; a crew needs crew.jsonc, or agents.yaml and tasks.yaml"
        raise UsageError(error.code, error.cause, fix) from None
    if folder.resolve().is_relative_to(found):
        raise UsageError("bad-file", f"{folder} lies inside the agency that is copied", "choose another place")
    with writing_to(folder):
        shutil.copytree(found, folder, ignore=shutil.ignore_patterns("__pycache__", ".*"), dirs_exist_ok=True)


def _drafted(job: str, model: str | dict[str, str] | None) -> Files:
    from agency_agents.starters.drafting import drafter, files_of

    for event in drafter(model).stream(job):
        if event.kind == "call":
            say(f"Asking {event.text}")
    result = event.data
    say(f"{result.run} {result.status}: {result.seconds:.1f}s, {spent(result.usage)}")
    if result.status != "succeeded":
        why = result.reason or "; ".join(question.text for question in result.questions)
        say(f"error: no draft passed the check: {why}\n  fix: describe the job more fully, or use a stronger --model")
        click.get_current_context().exit(1)
    return files_of(result.output, job, model)
