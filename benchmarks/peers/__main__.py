"""agency-agents beside other frameworks. Prints Markdown tables; README.md has the method."""

import argparse
import os
import resource
import sys
from pathlib import Path

import rows
from harness import OURS, PEERS, Bench, Unfinished, python_of, serving


def options():
    parser = argparse.ArgumentParser("python benchmarks/peers", description=__doc__)
    add = parser.add_argument
    add("--row", action="append", choices=[*rows.ROWS, "real"], help="only these rows (default: all but real)")
    add("--peer", action="append", choices=PEERS, help="only these, beside ours")
    add("--envs", type=Path, default=Path.home() / ".cache/agency-agents-peers", help="a missing one is built here")
    add("--scale", type=float, default=1, help="multiplies the number of runs, for a quick look")
    add("--corpora", type=Path, help="for the real row: the folder that has tool-calls/ and qa/")
    add("--cases", default="0:57", metavar="FROM:TO", help="for the real row: this part of the seeded order")
    given = parser.parse_args()
    if "real" in (given.row or ()) and not given.corpora:
        parser.error("the real row needs --corpora")
    return given


def main(given):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192 if hard < 0 else min(hard, 8192), hard))  # a socket for each chain
    pythons = {peer: python_of(peer, given.envs.resolve()) for peer in dict.fromkeys([OURS, *(given.peer or PEERS)])}
    figures, unfinished = {peer: {} for peer in pythons}, []
    with serving("stand_in.py") as url:
        benches = [Bench(peer, python, url, given.scale) for peer, python in pythons.items()]
        for row in given.row or rows.ROWS:
            measure = rows.ROWS.get(row) or real_row(benches, given)
            for bench in benches:
                try:
                    figures[bench.peer] |= (found := measure(bench))
                except Unfinished as error:
                    unfinished.append((bench.peer, found := f"{PEERS[bench.peer].title}, row `{row}`: {error}"))
                print(row, bench.peer, found, file=sys.stderr)
    print(*rows.against_the_best(figures), "", *rows.side_by_side(figures), "", sep="\n")
    print(*(f"- {why}" for _, why in unfinished), f"- Scale {given.scale:g}, load {os.getloadavg()[0]:.1f}.", sep="\n")
    return any(peer == OURS for peer, _ in unfinished)


def real_row(benches, given):
    import real_model

    failures = real_model.failures(benches, given.corpora, slice(*map(int, given.cases.split(":"))))
    return lambda bench: failures.get(bench.peer, {})


if __name__ == "__main__":
    sys.exit(main(options()))
