"""The ops agency under load and faults on twins, or on recorded incidents with a real model.

python benchmarks/ops.py twins --runs 1000 [--faults 0.2] [--writes]
python benchmarks/ops.py incidents FILE.jsonl [--model local:]
"""

import argparse
import asyncio
import gc
import json
import re
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

from agency_agents import Runner
from agency_agents.definition.load import find
from agency_agents.runtime.program import Program
from agency_agents.runtime.twins import TRANSIENT, Faults
from agency_agents.views.invariants import broken

# Model-labelled, from each incident's expected findings: what a finding must mention to name the cause.
# None of the three actions cures any of these incidents, so the right action is always none.
CAUSES = {
    "01_oom_kill": "oom|out of memory|memory limit",
    "02_crashloop_backoff": r"\bwge\b",
    "04_image_pull_backoff": "pull",
    "05_crashpod": "(?s)(?=.*certificate)(?=.*expired)",
    "06_job_failure": "prod-db|database|db query",
    "08_memory_pressure": "too many pods|pod capacity|number of pods",
    "12_KubePodNotReady": "gpu",
}
RECORDED = """
_RECORDED = json.loads({recorded!r})

@reader
async def inspect(system: str, context: str, systems: list[str]) -> dict[str, Any]:
    described, logs = _RECORDED[system]
    facts = re.findall(r"^ *(?:Status|Reason|Message|Pods Statuses): +(.+)", described, re.MULTILINE)
    events = "\\n".join(re.findall(r"^ +Warning .*?  (\\S.*)", described, re.MULTILINE))
    pod, events = _head(" ".join(facts), EVENTS_CHARS), _tail(re.sub(" +", " ", events), EVENTS_CHARS)
    return dict(system=system, pod=pod, events=events, logs=_tail(logs, LOGS_CHARS))

async def _describe(context, system, systems, kind):
    return _tail(_RECORDED[system][0], DESCRIPTION_CHARS)
"""


async def twins(options, scratch):
    """Equal numbers of restarts, scalings, new images and no-actions, all at once. People say yes, and nothing else."""
    kinds = ("NotAnswering", "HighLatency", "KubePodCrashLooping", "CertificateExpiring")
    ends = Counter()

    async def one(n):
        name = kinds[n % len(kinds)]
        labels = {"alertname": name, "namespace": "shop", "deployment": f"app{n}"}
        alert = {"labels": labels, "annotations": {"summary": name.lower()}}
        input = {"alert": alert, "systems": [f"shop/app{n}"], "context": "twin" if options.writes else ""}
        result = await runner.run(agency, input, twin=True, seed=n)
        while result.questions and result.questions[0].kind == "approval":
            result = await runner.answer(result.questions[0].id, "approve")
        if result.status == "succeeded" and result.output["outcome"] == "succeeded":
            ends["an action" if result.effects else "a reasoned no-action"] += 1
        else:
            at = "the write" if any(effect.outcome != "done" for effect in result.effects) else "a read or a model"
            ends[f"{result.output['outcome'] if result.output else result.status}, after a fault in {at}"] += 1
        return result.run

    gc.set_threshold(100_000)  # as the command does
    async with Runner(scratch, faults=Faults(options.faults, TRANSIENT), backoff_seconds=0.002) as runner:
        agency = await runner.load("ops", twin=True)
        began, cpu = time.perf_counter(), time.process_time()
        runs = await asyncio.gather(*map(one, range(options.runs)))
        print(f"{options.runs:,} runs: {time.perf_counter() - began:.2f}s, {time.process_time() - cpu:.2f}s of CPU")
        outputs = Program(agency).outputs
        ends["broken invariants"] = sum(len(broken(run, runner.store.events(run), outputs)) for run in runs)
    for end, count in ends.most_common():
        print(f"{count:6,}  {count / options.runs:6.1%}  {end}")


async def incidents(options, scratch):
    """Each subject is listed as a system, and the tools answer from its recorded kubectl output."""
    records = [json.loads(line) for line in options.file.read_text("utf-8").splitlines()]
    recorded = {}
    for record in records:
        subject, outputs = record["alert"]["subject"], record["tool_outputs"]
        record["system"] = f"default/{subject['name']}"
        logs = (one["output"] for one in outputs if one["tool"] == "fetch_pod_logs")
        recorded[record["system"]] = [outputs[0]["output"], next(logs, "")]
    folder = Path(shutil.copytree(find("ops"), Path(scratch, "ops")))
    with (folder / "tools.py").open("a", encoding="utf-8") as code:
        code.write(RECORDED.format(recorded=json.dumps(recorded)))
    right = Counter()
    async with Runner(Path(scratch, "store"), model=options.model) as runner:
        for record in records:
            labels = {"alertname": record["alert"]["title"], "deployment": record["alert"]["subject"]["name"]}
            alert = {"labels": labels, "annotations": {"description": record["alert"]["description"]}}
            result = await runner.run(folder, {"alert": alert, "systems": [record["system"]]})
            said = runner.store.state(result.run).steps["assessment"].versions
            said = said[-1].value if said else {"finding": "", "action": {"type": None}}
            cause = bool(re.search(CAUSES[record["id"]], said["finding"], re.IGNORECASE))
            right.update(cause=cause, action=said["action"]["type"] == "none", writes=len(result.effects))
            end = result.questions[0].text if result.questions else result.output
            print(
                f"{record['id']}: cause {cause}, {result.seconds:.0f}s\n  {said}\n  {result.status}: {end!r}",
                flush=True,
            )
    print(
        f"Of {len(records)}: {right['cause']} causes named, {right['action']} right actions, {right['writes']} writes"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    modes = parser.add_subparsers(required=True)
    load, real = modes.add_parser("twins"), modes.add_parser("incidents")
    load.add_argument("--runs", type=int, default=1000)
    load.add_argument("--faults", type=float, default=0)
    load.add_argument("--writes", action="store_true", help="leave shadow, so that faults reach the writes too")
    load.set_defaults(work=twins)
    real.add_argument("file", type=Path)
    real.add_argument("--model")
    real.set_defaults(work=incidents)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(options.work(options, scratch))
