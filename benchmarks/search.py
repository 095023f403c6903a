"""`knowledge.search`: how often it finds the right paragraphs, and how fast it is over many passages.

Usage: search.py CORPORA [--embeddings local:Xenova/all-MiniLM-L6-v2] [--passages 100000]

For speed, the English paragraphs are padded with passages of words drawn from them, so common words are common. With
--embeddings the padding gets random vectors, since embedding it would take hours; queries are really embedded.
"""

import argparse
import asyncio
import json
import random
import statistics
import tempfile
import time
from itertools import product
from pathlib import Path
from unittest.mock import patch

from agency_agents.definition.agency import Tool
from agency_agents.tools import index as ranking
from agency_agents.tools.base import Caller, Setting
from agency_agents.tools.embeddings import EmbeddingsSpec
from agency_agents.tools.knowledge import KnowledgeSearch, Options

TOOL = Tool(name="library", use="knowledge.search", timeout=3600)


def corpus(corpora, language):
    """Paragraphs by title, and each question with the titles that answer it."""
    name = {"en": "hotpotqa", "zh": "cmrc2018"}[language]
    records = [json.loads(line) for line in (corpora / f"qa/{name}.jsonl").read_text("utf-8").splitlines()]
    if language == "zh":
        asked = [(qa["question"], {r["title"]}) for r in records for qa in r["qas"]]
        return {r["title"]: r["context"] for r in records}, asked
    paragraphs = {title: "".join(sentences) for r in records for title, sentences in r["context"]}
    return paragraphs, [(r["question"], {title for title, _ in r["supporting_facts"]}) for r in records]


def written(folder, paragraphs):
    folder.mkdir()
    for n, (title, text) in enumerate(paragraphs.items()):
        (folder / f"{n}.md").write_text(f"# {title}\n\n{text}\n", "utf-8")
    return folder


def library(folder, limit, embeddings):
    options = Options(path=str(folder), limit=limit, embeddings=EmbeddingsSpec(use=embeddings))
    return KnowledgeSearch(TOOL, options, Setting(folder, folder.parent))


async def ask(kind, questions):
    """For each question, whether its paragraphs were all found; and each query's time: wall and CPU."""
    found, wall, cpu = [], [], []
    for question, wanted in questions:
        before = time.perf_counter(), time.process_time()
        hits = await kind.call({"query": question}, Caller(TOOL, "", "", epoch="one run"))
        wall.append(time.perf_counter() - before[0])
        cpu.append(time.process_time() - before[1])
        found.append(wanted <= {hit["title"] for hit in hits})
    return found, wall, cpu


def share(found):
    return f"{sum(found)} of {len(found)} ({sum(found) / len(found):.1%})"


async def cross_validated(kind, questions, splits=200):
    """The weights for headings are chosen on a random half of the questions and scored on the other, both ways."""
    trials = []
    for leaders, named in product((0, 1, 2, 3, 5), (0, 0.1, 0.2, 0.3, 0.5, 1)):
        with patch.multiple(ranking, _LEADERS=leaders, _NAMED=named):
            trials.append((await ask(kind, questions))[0])
    draw, count = random.Random(0), len(questions)

    def held_out(tuning, scoring):
        best = max(trials, key=lambda found: (sum(found[n] for n in tuning), draw.random()))
        return sum(best[n] for n in scoring)

    orders = (draw.sample(range(count), count) for _ in range(splits))
    totals = [held_out(order[::2], order[1::2]) + held_out(order[1::2], order[::2]) for order in orders]
    bounds = f"from {min(totals)} to {max(totals)}"
    return f"mean {statistics.mean(totals):.1f} of {count}, {bounds}; with no such weight, {sum(trials[0])}"


def pad(folder, paragraphs, passages):
    words, draw = " ".join(paragraphs.values()).replace(".", "").split(), random.Random(0).choices
    for file in range(passages // 100):
        sections = (f"# {' '.join(draw(words, k=2))}\n{' '.join(draw(words, k=60))}\n" for _ in range(100))
        (folder / f"padding-{file}.md").write_text("".join(sections), "utf-8")


def with_random_vectors(kind, like):
    import numpy

    (index,), model = kind._indexes.values(), like._embeddings.name
    size = len(next(iter(index._db.execute("SELECT vector FROM vectors")))[0]) // 4
    passages = index.without_vectors(model, 0, -1)
    vectors = numpy.random.default_rng(0).standard_normal((len(passages), size), "float32")
    index.add_vectors(model, passages, vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True))


def spread(seconds):
    median, high = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
    return f"median {median * 1000:.0f} ms, 95th percentile {high * 1000:.0f} ms"


async def main(options, scratch):
    for language, limit in (("zh", 5), ("en", 10)):
        paragraphs, questions = corpus(options.corpora, language)
        kind = library(folder := written(scratch / language, paragraphs), limit, options.embeddings)
        print(f"{language}, {len(paragraphs)} paragraphs, top {limit}: {share((await ask(kind, questions))[0])}")
        if language == "en":
            print(f"cross-validated: {await cross_validated(kind, questions)}", flush=True)
        await kind.close()
    if not options.passages:
        return
    pad(folder, paragraphs, options.passages)
    first, again = library(folder, 10, "none"), library(folder, 10, options.embeddings)
    print(f"indexing {options.passages:,} more passages: {(await ask(first, questions[:1]))[2][0]:.1f} s of CPU")
    if options.embeddings != "none":
        with_random_vectors(first, again)
    print(f"first query of a later run: {(await ask(again, questions[:1]))[2][0]:.2f} s of CPU")
    found, wall, cpu = await ask(again, questions)
    print(f"queries: {spread(wall)}; in CPU time, {spread(cpu)}; both paragraphs found for {share(found)}")
    for kind in (first, again):
        await kind.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--embeddings", default="none")
    parser.add_argument("--passages", type=int, default=100_000)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        asyncio.run(main(parser.parse_args(), Path(scratch)))
