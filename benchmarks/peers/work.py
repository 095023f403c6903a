"""The flows and tools that every framework is given. It imports none of them."""

import os
import random
import signal
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

MODEL, URL = os.environ.get("BENCH_MODEL", ""), os.environ.get("BENCH_URL", "")
NOTE = {"title": str, "body": str, "tags": list[str]}
ARTICLE = {"title": str, "paragraphs": list[str]}
EFFECTS = Path("effects.log")


class Node(NamedTuple):
    instructions: str
    output: dict | None = NOTE
    """Fields and their types. None is plain text."""
    reads: tuple[str, ...] = ()
    """Earlier nodes. With none, it reads the input."""
    tools: tuple[Callable, ...] = ()
    turns: int | None = None
    """Only where the work needs more than a framework's default."""


def record(text: str) -> str:
    """Add a line to the ledger."""
    first = not EFFECTS.exists()
    with EFFECTS.open("a") as ledger:
        print(text, file=ledger)
    if first:
        time.sleep(0.5)  # for any framework that saves in the background
        os.kill(os.getpid(), signal.SIGKILL)
    return "recorded"


def look_up(entry: str) -> str:
    """Read an entry of the almanac."""
    return prose(entry, 150)


def fetch(page: int) -> str:
    """Read one page of the survey, from 1 to 10."""
    chance = random.Random(page)
    paragraphs = [prose(f"{page} {n}", 100) for n in range(30)]
    wanted, *decoys = chance.sample(range(30), 3)
    paragraphs[wanted] += f" {FACTS[page - 1]}"
    for n in decoys:
        paragraphs[n] += " Nobody has mapped where the limpets shelter."
    return "\n\n".join(paragraphs)


@cache
def _words():
    """Made up, so that text compresses no better than English does."""
    chance = random.Random(0)
    return ["".join(chance.choices(ascii_lowercase, k=chance.randint(2, 8))) for _ in range(5000)]


def prose(seed, length):
    chance = random.Random(seed)
    return " ".join(" ".join(chance.choices(_words(), k=10)).capitalize() + "." for _ in range(length // 10))


def _chain():
    flow, reads = {}, ()
    for name in ("scout", "planner", "author", "checker", "printer"):
        instructions = (
            f"You are the {name} of a nature newsletter. You are handed a note by a colleague, and you pass on a "
            "better one. Leave in whatever the note can back up, and take out whatever it cannot. Write so that a "
            "child could follow, and add no figures of your own. Give a title, one paragraph and some tags."
        )
        flow[name], reads = Node(instructions, reads=reads), (name,)
    return flow


def _graph():
    """Twenty tasks in five ranks. Each takes from 0.1 to 1.5 s, and reads one or two of the rank before."""
    chance, seconds, flow, before = random.Random(0), {}, {}, []
    for rank, width in enumerate((1, 6, 6, 6, 1)):
        names = [f"task_{rank}_{n}" for n in range(width)]
        for n, name in enumerate(names):
            reads = before if width == 1 else {before[n % len(before)], chance.choice(before)}
            ms = chance.randrange(100, 1600, 100)
            flow[name] = Node(f"Improve the notes. Take {ms} ms.", reads=tuple(sorted(reads)))
            seconds[name] = ms / 1000 + max((seconds[read] for read in reads), default=0)
        before = names
    return flow, max(seconds.values())


CHAIN = _chain()
GRAPH, CRITICAL_SECONDS = _graph()
PUBLISH = {"draft": Node("Draft a note."), "publish": Node("Record the note.", reads=("draft",), tools=(record,))}
CONSULT = {"consult": Node("Consult the almanac, then write a note.", tools=(look_up,))}
LONG_CONSULT = {"consult": CONSULT["consult"]._replace(turns=50)}
WRITER = Node("You are the writer. Write 1,500 words on the topic, and revise them when asked.", ARTICLE)
REVIEWER = "You are the reviewer. Pass the article, or list the changes that it needs."
MISSPELT = {2: "recieve", 6: "seperate", 9: "occured", 13: "definately"}
"""By paragraph of the first draft."""
FACTS = [f"Site {n} had {n * 37 + 100} limpets." for n in range(1, 11)]
RESEARCH = {"research": Node("Read all ten pages, and report the facts asked for.", {"facts": list[str]}, (), (fetch,))}
