"""An agency's files as text, written from plain values."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.scalarstring import LiteralScalarString

Files = dict[str, str]
"""Text by path within the agency."""


def yaml_text(keys: Mapping[str, Any], comments: Iterable[str] = ()) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 1_000_000  # folding can change the spaces in a text
    yaml.dump(_styled(keys), text)
    lines = ("".join(char if char.isprintable() else " " for char in comment) for comment in comments)
    return "".join(f"# {line}\n" for line in lines) + text.getvalue()


def _styled(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _styled(part) for key, part in value.items()}
    if isinstance(value, list):
        (listed := CommentedSeq(map(_styled, value))).fa.set_flow_style()
        return listed
    is_block = isinstance(value, str) and "\n" in value and value.replace("\n", "").isprintable()
    return LiteralScalarString(value) if is_block else value


def role_text(keys: Mapping[str, Any], instructions: str) -> str:
    return f"---\n{yaml_text(keys) if keys else ''}---\n{instructions.strip()}\n"


def write(folder: Path, files: Files) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
