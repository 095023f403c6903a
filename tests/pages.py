"""The manual's pages, and the blocks of code in them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
_FILE = r"([\w/-]+\.(?:yaml|md|py))"


class Block(NamedTuple):
    line: int
    language: str
    text: str
    file: str | None
    """Where the page says to save it: in the words just before or after it, or in a comment on its first line."""

    def save(self):
        if self.file:
            Path(self.file).parent.mkdir(parents=True, exist_ok=True)
            Path(self.file).write_text(self.text, "utf-8")


def blocks(page: Path) -> Iterator[Block]:
    text = page.read_text("utf-8")
    for block in re.finditer(r"(?ms)^```(\w*)\n(.*?)^```$", text):
        before, after = text[: block.start()], text[block.end() :]
        named = (
            re.match(rf"# {_FILE}\n", block[2])
            or re.search(rf"`{_FILE}`[:：]\n\n$", before[-200:])
            or re.match(rf"\n\nSave [^`]* as `{_FILE}`[^:]", after)
        )
        is_file = named and block[1] in ("yaml", "markdown", "python") and ("/" in named[1] or block[1] == "python")
        yield Block(before.count("\n") + 1, block[1], block[2], named[1] if is_file else None)
