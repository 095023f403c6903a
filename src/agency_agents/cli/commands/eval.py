import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from agency_agents.cli.options import FOLDER, budget_of, budget_option, by_tier, json_option, model_choice, model_option
from agency_agents.cli.output import out, out_json, say, table
from agency_agents.cli.progress import bar
from agency_agents.cli.runners import looking, using_runner
from agency_agents.definition import code
from agency_agents.definition.agency import Agency
from agency_agents.definition.cases import FOLDER as EVALS
from agency_agents.definition.cases import Case, load_cases
from agency_agents.errors import UsageError, suggest
from agency_agents.runtime.runner import Runner
from agency_agents.services.evaluation import Evaluation
from agency_agents.views.result import money
from agency_agents.views.scores import Score


@click.command("eval")
@click.argument("agencies", metavar="AGENCY...", nargs=-1, required=True)
@model_option
@click.option("--judge-model", metavar="MODEL", help="The judge's model. By default it is one of the first column's.")
@click.option("--evals", type=FOLDER, metavar="DIR", help="The cases, instead of the first agency's evals/.")
@click.option("--case", "names", multiple=True, metavar="NAME", help="Only this case.")
@click.option("--repeat", default=1, type=click.IntRange(1, 1000), show_default=True, help="Runs of each case.")
@click.option(
    "--threshold", default=1.0, type=click.FloatRange(0, 1), show_default=True, metavar="SHARE",
    help="Exit with 1 if the last column's pass rate is below this.",
)  # fmt: skip
@click.option("--twin", is_flag=True, help="Use stand-ins for models and outside tools. No judge is asked.")
@budget_option
@click.option("--concurrency", default=4, type=click.IntRange(1), show_default=True, help="Runs at once.")
@click.option("--keep", type=FOLDER, metavar="DIR", help="Keep the runs in a new store in this folder.")
@json_option
def command(agencies: tuple[str, ...], models: tuple[str, ...], threshold: float, as_json: bool, **given: Any) -> None:
    """Run the cases in an agency's evals/, with writes shadowed, and score them.

    Name two agencies, or two models, to compare them side by side.

    \b
      agency eval content --twin
      agency eval my-team --model openai:gpt-4.1 --model openai:gpt-4.1-mini --repeat 3
      agency eval ../main/my-team my-team --threshold 0.8
    """
    tiers, general = by_tier(models)
    columns = [(agency, one) for agency in agencies for one in [[model] for model in general] or [[]]]
    keep, twin, budget = given["keep"], given["twin"], budget_of(given["budgets"])
    if keep and keep.exists() and any(keep.iterdir()):
        raise click.BadParameter("name a new or empty folder", param_hint="--keep")

    async def load(runner: Runner) -> tuple[list[Agency], Agency]:
        loaded = [await runner.load(agency, twin=twin, model=model_choice((*one, *tiers))) for agency, one in columns]
        judges = given["judge_model"] and await runner.load(agencies[0], twin=twin, model=given["judge_model"])
        return loaded, judges or loaded[0]

    loaded, judges = looking(load)
    cases = _cases(loaded, given["evals"], given["names"])

    async def run_all(runner: Runner) -> list[Score]:
        each = (Evaluation(runner, agency, judges, twin, budget) for agency in loaded)
        return [await one.run(cases, given["repeat"], given["concurrency"], lambda _: advance("")) for one in each]

    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        bar(len(loaded) * len(cases) * given["repeat"], "runs") as advance,
    ):
        scores = using_runner(run_all, store=keep or scratch)
    passes = scores[-1].pass_rate >= threshold
    labels = [" ".join([agency] * (len(agencies) > 1 or not one) + one) for agency, one in columns]
    if as_json:
        out_json({"ok": passes, "threshold": threshold, "results": scores})
    else:
        out(_in_words(labels, scores))
    if not twin and (names := [case.name for case in cases if case.twin]):
        say(f"note: these cases ask for twins, so no real model or outside tool ran: {', '.join(names)}")
    if any(case.judge and (twin or case.twin) for case in cases):
        say("note: on twins no judge was asked")
    if any(score.passed < score.runs for score in scores):
        say(f"Look at a run: AGENCY_STORE={keep} agency show RUN" if keep else "To look at the runs, add --keep DIR.")
    if not passes:
        say(f"The pass rate of {scores[-1].pass_rate:.1%} is below the threshold of {threshold:.1%}.")
    click.get_current_context().exit(int(not passes))


def _cases(agencies: list[Agency], folder: Path | None, names: tuple[str, ...]) -> list[Case]:
    """They must suit every column."""
    home = Path(agencies[0].folder)
    functions = [name for name, value in code.load_code(home).items() if callable(value)]
    found, *_ = [load_cases(folder or home / EVALS, agency, functions) for agency in agencies]
    known = [case.name for case in found]
    for name in (name for name in names if name not in known):
        raise UsageError("unknown-case", f"there is no case '{name}'", suggest(name, known, "cases"))
    return [case for case in found if not names or case.name in names]


def _in_words(labels: list[str], scores: list[Score]) -> str:
    def cell(passes: list[bool]) -> str:
        return f"{sum(passes)}/{len(passes)}" if len(passes) > 1 else "pass" if passes[0] else "FAIL"

    by_case: dict[str, list[list[bool]]] = defaultdict(lambda: [[] for _ in scores])
    for column, score in enumerate(scores):
        for trial in score.trials:
            by_case[trial.case][column].append(not trial.faults)
    rows = [
        ["", *labels],
        *([name, *map(cell, columns)] for name, columns in by_case.items()),
        [""] * (1 + len(scores)),
    ]
    rows += [
        ["pass rate", *(f"{s.pass_rate:.0%} ({s.passed} of {s.runs})" for s in scores)],
        ["95% interval", *(f"{s.interval[0]:.0%} to {s.interval[1]:.0%}" for s in scores)],
        ["cost", *(f"{money(s.cost_usd)}, {s.tokens:,} tokens" for s in scores)],
        *([["judging", *(money(s.judge_cost_usd) for s in scores)]] * any(s.judge_cost_usd != 0 for s in scores)),
        ["latency", *(", ".join(f"{k} {v:.1f}s" for k, v in s.latency_seconds.items()) for s in scores)],
        ["failed most", *(next((f"{r} ({n})" for r, n in s.failed_by_role.items()), "nobody") for s in scores)],
    ]
    faults = [
        f"{f'{label}: ' * (len(labels) > 1)}{trial.case} ({trial.run}): {fault}"
        for label, score in zip(labels, scores, strict=True)
        for trial in score.trials
        for fault in trial.faults
    ]
    return "\n".join([table(rows), *[""] * bool(faults), *faults])
