"""Runs each piece of work on jitsan and on its peer in turn, and prints the ratios. scripts/bench builds them."""

import argparse
import json
import math
import os
import sys
import time
from statistics import geometric_mean

from figures import Figure, figures
from intervals import Interval

# Fewer rounds than this may agree by chance.
FEWEST_ROUNDS = 3


def show(figure: float, unit: str) -> str:
    steps = {"ns": ("ns", "us", "ms", "s"), "B": ("B", "kB", "MB", "GB")}[unit]
    step = min(3, (len(str(int(figure))) - 1) // 3)
    return f"{figure / 1000**step:6.4g} {steps[step]:2}"


def one_round(figure: Figure, is_swapped: bool) -> tuple[float, float]:
    """Each side's geometric mean over the workloads."""
    firsts, seconds = [], []
    for measure_first, measure_second in figure.pairs:
        first, second = (
            reversed((measure_second(), measure_first())) if is_swapped else (measure_first(), measure_second())
        )
        if first[1] != second[1]:
            sys.exit(f"{figure.name}: one side computed {first[1]} and the other {second[1]}")
        firsts.append(first[0])
        seconds.append(second[0])
    return geometric_mean(firsts), geometric_mean(seconds)


def compare(figure: Figure, most_rounds: int, seconds: float) -> float:
    """Takes rounds until the goal can be judged. Each has its own ratio, since the machine's speed drifts."""
    rounds: list[tuple[float, float]] = []
    deadline = time.monotonic() + seconds
    while True:
        rounds.append(one_round(figure, len(rounds) % 2 == 1))
        ratio = Interval.of([first / second for first, second in rounds])
        verdict = ratio.verdict(figure.at_least or 0, figure.at_most or math.inf)
        may_end = verdict != "unclear" or time.monotonic() > deadline
        if len(rounds) == most_rounds or (len(rounds) >= FEWEST_ROUNDS and may_end):
            break
    sides = "  ".join(show(geometric_mean(side), figure.unit) for side in zip(*rounds, strict=True))
    goal = f">= {figure.at_least}" if figure.at_least else f"<= {figure.at_most}"
    interval = f"{ratio.low:.3g} to {ratio.high:.3g}"
    print(f"{figure.name:26} {sides} {ratio.mean:7.2f}x  {interval:18} {len(rounds):3}  {goal:8} {verdict}", flush=True)
    return ratio.mean


def is_named(figure: Figure, starts: tuple[str, ...]) -> bool:
    return figure.name.startswith(starts) or (figure.part_of or "").startswith(starts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description="Measures jitsan beside its peers.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="only those whose names begin so")
    parser.add_argument("--rounds", type=int, default=100, choices=range(1, 1000), metavar="N", help="at most; 100")
    parser.add_argument("--seconds", type=float, default=120, help="then an unclear figure gets no more rounds; 120")
    parser.add_argument("--json", type=argparse.FileType("w"), metavar="FILE", help="also write the ratios to FILE")
    parser.add_argument("--smoke", action="store_true", help="only show that each runs: once, small and unoptimised")
    options = parser.parse_args()
    everything, rounds = figures(options.smoke), 1 if options.smoke else options.rounds
    chosen = [figure for figure in everything if is_named(figure, tuple(options.names or [""]))]
    if not chosen:
        parser.error(f"the names are {', '.join(figure.name for figure in everything)}")

    os.chdir(os.environ["BENCH_FOLDER"])
    # Neither engine is to write perf dumps. MLIR's C API has no switch for them, but gives up if it cannot make their folder.
    os.environ["JITDUMPDIR"] = os.devnull
    print("A speedup (>=) is the peer's figure over ours. A cost (<=) is ours over its baseline.")
    print(f"{'':26} {'first':9}  {'second':9} {'ratio':>8}  {'99% interval':15} rounds  goal")
    ratios: dict[str, dict[str, float]] = {"speedups": {}, "costs": {}}
    for figure in chosen:
        ratio = compare(figure, rounds, options.seconds)
        ratios["speedups" if figure.at_least else "costs"][figure.name] = round(ratio, 3)
        if figure.part_of:
            ratios["costs"][figure.part_of] = max(ratios["costs"].get(figure.part_of, 0), round(ratio, 3))
    if options.json:
        print(json.dumps(ratios, indent=2), file=options.json, flush=True)


main()
