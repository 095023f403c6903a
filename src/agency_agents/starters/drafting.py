"""An agency that drafts an agency. The model fills in a form; code writes the files, and none is Python."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from agency_agents.api.agency import Agency
from agency_agents.api.parts import Role, Step
from agency_agents.definition.agency import PERSON
from agency_agents.definition.schemas import closed
from agency_agents.errors import DefinitionError
from agency_agents.models.base import Model
from agency_agents.models.script import Script
from agency_agents.runtime.loading import ModelChoice
from agency_agents.runtime.runner import Runner
from agency_agents.starters.files import Files, role_text, write, yaml_text
from agency_agents.values import Schema

_INSTRUCTIONS = """\
You design a small team of AI roles for the job that is described. The team gets one text, called `input`. \
Split the job into two to four steps, in order. Each step has a role of its own, which has no tools, sees only what \
its step reads, and delivers a few named fields. The last step delivers the result. \
Write the instructions in the language of the description, and the names in English."""
_TYPES = {"text": "string", "list": ["string"], "number": "number", "yes or no": "boolean"}


def _name(meaning: str) -> Schema:
    """The pattern also keeps a name from being a path."""
    return {"type": "string", "pattern": "^[a-z][a-z0-9_]{0,29}$", "description": meaning}


def _list(items: Schema, most: int) -> Schema:
    return {"type": "array", "items": items, "minItems": 1, "maxItems": most}


_STEP = closed(
    {
        "name": _name("what the step does"),
        "instructions": {"type": "string", "minLength": 20, "maxLength": 600, "description": "what its role must do"},
        "reads": _list(_name("input, or a field that an earlier step delivers"), 4),
        "delivers": _list(closed({"field": _name("its name"), "type": {"enum": list(_TYPES)}}), 4),
    }
)
_FORM = closed(
    {
        "steps": _list(_STEP, 6),
        "person_reviews": {"type": "boolean", "description": "whether the description wants a person to approve"},
    }
)


def drafter(model: ModelChoice | Model) -> Agency:
    designer = Role("designer", _INSTRUCTIONS, output_schema=_FORM, temperature=0.3, checks=_passes_check)
    step = Step(designer, reads=["input.job"], on_failure="fail")
    return Agency({"draft": step}, name="new", input={"job": str}, model=model, folder=Path(__file__).parent)


def files_of(draft: Any, description: str = "", model: ModelChoice = None) -> Files:
    files, flow = {}, {}
    paths: dict[str, str] = {}
    for step in draft["steps"]:
        output = {field["field"]: _TYPES[field["type"]] for field in step["delivers"]}
        files[f"roles/{step['name']}.md"] = role_text({"output": output}, step["instructions"])
        reads = (name if name == "input" else paths.get(name, name) for name in step["reads"])
        flow[step["name"]] = {"role": step["name"], "reads": list(dict.fromkeys(reads))}
        paths |= {field: f"{step['name']}.{field}" for field in output}
    if draft["person_reviews"]:
        flow[draft["steps"][-1]["name"]]["review"] = PERSON
    keys = {"description": description, "input": {"request": "string"}}
    keys |= {"models": {"default": model} if isinstance(model, str) else model} if model else {}
    comment = "A model drafted this. Read it, and the files in roles/, before you rely on it."
    return files | {"agency.yaml": yaml_text(keys | {"flow": flow}, [comment])}


async def _passes_check(draft: Any) -> list[str]:
    """What `agency check` says of the files goes back to the designer."""
    counts = Counter(step["name"] for step in draft["steps"])
    if twice := [f"two steps are named '{name}'; rename one" for name, n in counts.items() if n > 1]:
        return twice
    if all("input" not in step["reads"] for step in draft["steps"]):
        return ["no step reads `input`; the first one must"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        write(folder := Path(scratch, "draft"), files_of(draft))
        try:
            async with Runner(Path(scratch, "store"), model=Script()) as runner:
                await runner.check(folder)
        except DefinitionError as error:
            return [f"{problem.cause}; {problem.fix}" for problem in error.problems]
    return []
