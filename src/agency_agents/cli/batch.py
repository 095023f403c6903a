"""`run` with rows: a progress bar, then a results file."""

from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import click

from agency_agents.cli.output import out_json, say, writing_to
from agency_agents.cli.progress import bar
from agency_agents.cli.report import save
from agency_agents.cli.runners import using_runner
from agency_agents.definition.agency import Agency
from agency_agents.definition.rows import JSON_LINES, TABLES, inputs_in
from agency_agents.errors import UsageError
from agency_agents.runtime.loading import ModelChoice
from agency_agents.runtime.runner import Runner
from agency_agents.services.batch import Batch
from agency_agents.views import sheet
from agency_agents.views.result import Result, mode_of, money, total_cost


def follow_batch(
    load: Callable[[Runner], Awaitable[tuple[Agency, dict[int, Any]]]],
    file: Path,
    *,
    name: str | None,
    total: dict[str, Any],
    concurrency: int,
    results: Path | None,
    out_dir: Path | None,
    as_json: bool,
    model: ModelChoice,
    **options: Any,
) -> None:
    """Prints how the rows stand, and exits with the code of the worst."""
    name = name or str(file.resolve())

    async def work(runner: Runner) -> list[dict[str, Any]]:
        loaded, rows = await load(runner)
        inputs = {line: inputs_in(row, loaded) for line, row in rows.items()}
        if spare := {key for line, row in rows.items() for key in row.keys() - inputs[line].keys()}:
            say(f"Not inputs, so only copied to the results: {', '.join(sorted(spare))}")
        batch = Batch(runner, loaded, inputs, name, total, **options)
        words = [Path(loaded.name).name, *mode_of(options["twin"], options["shadow"]), "results"]
        usual = f"{file.stem}.{'-'.join(words)}{file.suffix}"
        path = _usable(results or (out_dir or file.parent) / usual, file)
        if earlier := len(rows) - len(batch.unfinished):
            say(f"{earlier} of {len(rows)} rows finished earlier. A new --name runs them afresh.")
        try:
            with bar(len(rows), "rows", earlier) as advance:
                await batch.run(concurrency, lambda line, result: advance(_mishap(line, result)))
        finally:
            records = sheet.records(rows, batch.results)
            with writing_to(path):
                sheet.write(path, records)
            for result in batch.results.values() if out_dir else ():
                save(out_dir, runner.store.state(result.run), result)
            say(f"{_summary(batch, records, options['twin'])}\nResults: {path}")
        return records

    records = using_runner(work, model=model)
    if as_json:
        out_json(records)
    statuses = {record["status"] for record in records} - {"succeeded"}
    click.get_current_context().exit(3 if statuses == {"waiting"} else 1 if statuses else 0)


def _usable(path: Path, input: Path) -> Path:
    """Found out now, not after the rows have been paid for."""
    if path.suffix.lower() not in (*TABLES, *JSON_LINES) or path.resolve() == input.resolve():
        fix = "give --results another file, whose name ends in .csv or .jsonl"
        raise UsageError("bad-file", f"the results cannot go to {path}", fix)
    with writing_to(path):
        path.touch()
    return path


def _mishap(line: int, result: Result) -> str:
    if result.status == "succeeded":
        return ""
    why = result.reason or "".join(q.text.partition("\n")[0] for q in result.questions[:1])
    return f"line {line}: {result.run} {result.status}: {why}"


def _summary(batch: Batch, records: list[dict[str, Any]], twin: bool) -> str:
    counts = Counter(record["status"] for record in records)
    standing = ", ".join(f"{n} {status}" for status, n in counts.most_common())
    used = [result.usage for result in batch.results.values()]
    tokens, cost = sum(one.tokens for one in used), money(total_cost(one.cost_usd for one in used))
    lines = [f"{len(records)} rows{' on twins' if twin else ''}: {standing}; {tokens:,} tokens, {cost}"]
    if batch.pool.over:
        lines.append(f"The overall budget of {batch.pool.over} is spent: raise --total-budget.")
    if counts["waiting"]:
        lines.append("See the questions with `agency inbox`.")
    if counts.keys() - {"succeeded", "failed"}:
        lines.append("The same command continues the rows that have not finished.")
    return "\n".join(lines)
