"""The `agency` command: parse, call, render. `agency NAME` is in `commands/NAME.py`."""

import click

from agency_agents.cli.group import Group

SECTIONS = {
    "Make an agency": {
        "new": "Start from a minimal agency, a copy, a crew or a model's draft.",
        "check": "Report every mistake, or what it may do and spend.",
        "doctor": "Test the store, and each model and tool.",
        "tools": "Keep tools that every agency can name.",
        "schema": "Print a JSON Schema for an editor.",
    },
    "Run it": {
        "run": "Run it once, or for each row of a file.",
        "inbox": "List the questions that wait for a person.",
        "answer": "Answer a question, and continue its run.",
        "note": "Give a task further instructions.",
        "stop": "Halt a run.",
        "resume": "Continue a run that was stopped or killed.",
    },
    "Look into runs": {
        "runs": "List them.",
        "show": "Show a run, or everything that one task did.",
        "trace": "Walk back from a result to its sources.",
        "stats": "Show how each role, model and tool has fared.",
        "audit": "Export runs for an auditor, and check such a package.",
        "memory": "See and edit what agencies remember.",
    },
    "Improve it": {
        "replay": "Run a run's code again, with no model or tool call.",
        "fork": "Run again from one step, reusing the rest.",
        "feedback": "Mark a run good or bad.",
        "eval": "Score it on its cases.",
        "simulate": "Run it many times on twins, with faults.",
    },
    "Serve it": {
        "serve": "Serve a console, an HTTP API, webhooks and schedules.",
        "tokens": "List, add and remove the server's tokens.",
        "mcp": "Serve agencies as MCP tools.",
        "worker": "Work on runs as one of many machines.",
    },
    "Look after this machine": {
        "prune": "Remove finished runs by age.",
        "store": "Copy a store.",
        "completion": "Print a shell's completion script.",
    },
}


@click.group(cls=Group, sections=SECTIONS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="agency-agents")
def main() -> None:
    """Run teams of LLM agents whose job descriptions are enforced.

    \b
    Example:
      agency run content "a trend article on smart homes"

    Runs are kept in .agency/, or in the folder or PostgreSQL database that AGENCY_STORE names.
    Settings come from the environment, and then from .env in the working folder.

    Exit codes: 0 succeeded, 1 failed or stopped, 2 bad usage or definition,
    3 waiting for a person, 130 interrupted.
    """
