"""One measurement of one framework, in a process and a folder of its own.

Usage: trial.py ADAPTER TRIAL [ARGUMENT ...], with each argument as JSON. It writes result.json.

An adapter has `team(flow)`, an async context manager that gives `run(text, name=None, resume=False)`.
That returns the last node's output, or raises if the framework says that the run did not succeed.
"""

import asyncio
import importlib
import json
import sys
import time
from contextlib import closing
from pathlib import Path

import work


async def checked(run, job, hops=5, more=""):
    output = await run(f"job-{job} hop-0{more}: a note on tide pools")
    if output["title"] != f"job-{job} hop-{hops}":
        raise ValueError(f"the wrong result: {output}")


def stored_bytes():
    """Of a database, its pages: the size that it has once its log is folded in."""
    import sqlite3

    total = 0
    for file in Path().rglob("*"):
        if file.suffix == ".db":
            with closing(sqlite3.connect(file)) as db:
                total += db.execute(
                    "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                ).fetchone()[0]
        elif file.is_file() and not file.name.endswith(("-wal", "-shm", ".log")):
            total += file.stat().st_size
    return total


async def measured(one, count, together=False):
    """After one run to warm up."""
    await one(0)
    jobs, failures = map(one, range(1, count + 1)), 0
    stored, wall, cpu = stored_bytes(), time.perf_counter(), time.process_time()
    if together:
        failures = sum(map(bool, await asyncio.gather(*jobs, return_exceptions=True)))
    for job in jobs:
        await job
    spent = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}
    return spent | {"failures": failures, "disk": (stored_bytes() - stored) / count}


async def cold(adapter):
    async with adapter.team(work.CHAIN) as run:
        await checked(run, 0)
    return {}


async def chains(adapter, count, together):
    async with adapter.team(work.CHAIN) as run:
        return await measured(lambda job: checked(run, job), count, together)


async def turns(adapter, count, length):
    async with adapter.team(work.LONG_CONSULT) as run:
        return await measured(lambda job: checked(run, job, 1, f" in {length} turns"), count)


async def graph(adapter):
    async with adapter.team(work.GRAPH) as run:
        return await measured(lambda job: checked(run, job), 1)


async def fault(adapter, flow, resume):
    async with adapter.team(getattr(work, flow)) as run:
        try:
            return {"succeeded": True, "said": repr(await run("job-0 hop-0: tide pools", "fault", resume))[:200]}
        except Exception as error:
            return {"succeeded": False, "said": repr(error)[:200]}


async def revise(adapter):
    article = await getattr(adapter, "reviewed", lambda topic: review_loop(adapter, topic))("Tide pools")
    if article["paragraphs"] != [work.prose(n, 100) for n in range(15)]:
        raise ValueError(f"not the corrected article: {article}")
    return {}


async def review_loop(adapter, topic):
    """The loop that the peers' docs show, with no history: the writer gets the last draft and the changes."""
    from adapters.typed import Change

    reviewer = work.Node(work.REVIEWER, {"verdict": str, "changes": list[Change]})
    async with adapter.team({"writer": work.WRITER}) as write, adapter.team({"reviewer": reviewer}) as review:
        article = await write(topic)
        while changes := (await review(json.dumps(article)))["changes"]:
            article = await write(json.dumps({"draft": article, "changes": changes}))
    return article


async def research(adapter):
    async with adapter.team(work.RESEARCH) as run:
        found = await run("How many limpets did each site have?")
    if found["facts"] != work.FACTS:
        raise ValueError(f"not the ten facts: {found}")
    return {}


async def real(adapter, cases):
    import real_model

    return {case["id"]: await real_model.attempt(adapter, case) for case in cases}


if __name__ == "__main__":
    adapter, trial, *arguments = sys.argv[1:]
    result = asyncio.run(globals()[trial](importlib.import_module(f"adapters.{adapter}"), *map(json.loads, arguments)))
    Path("result.json").write_text(json.dumps(result))
