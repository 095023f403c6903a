"""Every version of every artifact of a run, as files."""

import re

from agency_agents.core.state import RunState
from agency_agents.values import pretty


def artifact_files(state: RunState) -> dict[str, str]:
    """By name, such as `03-draft.v1.json`.

    A model may have named a step, so a name keeps only plain characters, and its number makes it unique.
    """
    made = [
        (f"{flow.id}/{step}".removeprefix("/"), artifact)
        for flow in state.flows.values()
        for step, progress in flow.steps.items()
        for artifact in progress.versions
        if not artifact.skipped
    ]
    made.sort(key=lambda pair: pair[1].at)
    width = max(2, len(str(len(made))))
    return {
        f"{n:0{width}}-{_plain(name)}.v{artifact.version}.json": pretty(artifact.value) + "\n"
        for n, (name, artifact) in enumerate(made, 1)
    }


def _plain(name: str) -> str:
    return re.sub(r"[^\w-]+", ".", name).strip(".")[-56:]
