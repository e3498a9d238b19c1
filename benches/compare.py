"""Runs each piece of work on jitsan and on its peer in turn, and prints the ratios. scripts/bench builds them."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# A figure, and what the work computed, which both sides must agree on.
Sample = tuple[float, str]
Measure = Callable[[], Sample]


def run(command: str, has_jit: bool = True) -> str:
    done = subprocess.run(command.split(), capture_output=True, text=True, check=False)
    if done.returncode != 0 or (has_jit and "no JIT was seen" in done.stderr):
        sys.exit(f"{command} ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def printed(command: str, has_jit: bool = True) -> Measure:
    """The command's own figure."""

    def measure() -> Sample:
        figure, *result = run(command, has_jit).split()
        return float(figure), " ".join(result)

    return measure


def timed(command: str, times: int = 1) -> Measure:
    """Nanoseconds for the whole process."""

    def measure() -> Sample:
        start = time.perf_counter_ns()
        for _ in range(times):
            run(command)
        return (time.perf_counter_ns() - start) / times, ""

    return measure


def peak_memory(command: str) -> Measure:
    """Bytes in the largest of its processes."""

    def measure() -> Sample:
        run(f"time --format=%M --output=peak {command}")
        return 1024 * float(Path("peak").read_text()), ""

    return measure


@dataclass
class Pair:
    """The ratio is `first` over `second`. It is a speedup unless the goal is a ceiling."""

    name: str
    first: Measure
    second: Measure
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "ns"
    rounds: int | None = None


def pairs(divisor: int) -> list[Pair]:
    """The longest pieces of work are divided by `divisor`."""
    check, numba = "./jitsan check --", f"python/bin/python {ROOT}/tests/subjects/numba_ten.py"
    million, entries, events = 1_000_000 // divisor, 4000 // divisor, 20_000 // divisor
    lli = "lli-22 --jit-linker=rtdyld empty.ll"

    def listeners(functions: int) -> tuple[Measure, Measure]:
        return printed(f"./listener pair llvm {functions}"), printed(f"./listener pair jitsan {functions}")

    def engines(work: str) -> tuple[Measure, Measure]:
        return printed(f"./engine-mlir {work}"), printed(f"./engine-jitsan {work}")

    def flat(threads: int) -> tuple[Measure, Measure]:
        return printed(f"./listener flat {million} {threads}"), printed(f"./listener flat 0 {threads}")

    def watched(work: str) -> tuple[Measure, Measure]:
        return printed(f"{check} ./listener {work}"), printed(f"./listener {work}")

    def tenfold(scenario: str, count: int) -> Pair:
        more, fewer = (printed(f"{check} ./growth {scenario} {count // divisor // part}") for part in (1, 10))
        return Pair(f"growth-{scenario}", more, fewer, at_most=12, rounds=3)

    many, few = (f"{check} ./events keep {count}" for count in (10 * events, events))
    return [
        Pair("listener-2kb", *listeners(13), at_least=2),
        Pair("listener-200kb", *listeners(2100), at_least=1),
        Pair("engine-tiny", *engines("cycle tiny.mlir 0 100"), at_least=4),
        Pair("engine-matmul", *engines("cycle matmul.mlir 2 10"), at_least=1.1),
        Pair("mcjit-tiny", printed("./cycles mcjit 200"), printed("./cycles jitsan 200"), at_least=1.7),
        Pair("cache-matmul", engines("cycle matmul.mlir 2 10")[0], printed("./cycles cached 200 matmul.mlir"), 25),
        *(Pair(f"code-O{level}", *engines(f"call kernel.mlir {level} 100"), at_least=0.95) for level in range(4)),
        Pair("code-tiny", *engines("call scalar.mlir 0 30000000"), at_least=0.95),
        Pair("million-entries", *flat(1), at_most=2, rounds=3),
        Pair("million-entries-2-threads", *flat(2), at_most=2, rounds=3),
        Pair("entry-bytes", printed(f"./listener bytes {million}"), lambda: (200, ""), at_most=1, unit="B", rounds=1),
        Pair("check-numba", timed(f"{check} {numba}"), timed(numba), at_most=1.1),
        Pair("check-startup", timed(f"{check} {lli}", 10), timed(lli, 10), at_most=1.5),
        Pair("check-frees-compile", *watched(f"compile {events // 4}"), at_most=1.15),
        Pair("check-frees-loop", *watched(f"malloc {20 * million}"), at_most=2),
        Pair(
            "check-against-gdb",
            timed(f"gdb -batch -nx -ex run --args ./listener keep {entries}"),
            timed(f"{check} ./listener keep {entries}"),
            at_least=40,
            rounds=3,
        ),
        Pair("check-scaling", timed(many), timed(few), at_most=12, rounds=3),
        Pair("check-scaling-memory", peak_memory(many), peak_memory(few), at_most=10, unit="B", rounds=1),
        Pair(
            "check-throws",
            printed(f"{check} ./throws {million // 5}", has_jit=False),
            printed(f"./throws {million // 5}"),
            at_most=1.1,
        ),
        tenfold("libraries", 2000),
        tenfold("mappings", 40_000),
        tenfold("forks", 20_000),
        tenfold("threads", 4000),
        Pair("check-event", printed(f"{check} ./events churn {events}"), printed(f"./events bare {events}"), at_most=3),
    ]


def show(figures: list[float], unit: str) -> str:
    """The median, and half the range as a share of it."""
    median = statistics.median(figures)
    steps = {"ns": ("ns", "us", "ms", "s"), "B": ("B", "kB", "MB", "GB")}[unit]
    step = min(3, (len(str(int(median))) - 1) // 3)
    return f"{median / 1000**step:7.3g} {steps[step]:2} ±{(max(figures) - min(figures)) / 2 / median:4.0%}"


def compare(pair: Pair, rounds: int) -> float:
    """The median of the rounds' ratios, since the machine's speed drifts more between rounds than within one."""
    firsts, seconds = [], []
    for number in range(min(rounds, pair.rounds or rounds)):
        first, second = (pair.first(), pair.second()) if number % 2 else reversed((pair.second(), pair.first()))
        if first[1] != second[1]:
            sys.exit(f"{pair.name}: one side computed {first[1]} and the other {second[1]}")
        firsts.append(first[0])
        seconds.append(second[0])
    ratio = statistics.median(first / second for first, second in zip(firsts, seconds, strict=True))
    goal = f">= {pair.at_least}" if pair.at_least else f"<= {pair.at_most}"
    met = (pair.at_least or 0) <= ratio <= (pair.at_most or ratio)
    figures = f"{show(firsts, pair.unit)}  {show(seconds, pair.unit)}"
    print(f"{pair.name:26} {figures}  {ratio:6.2f}x  {goal:8} {'met' if met else 'MISSED'}", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description="Measures jitsan beside its peers.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="only those whose names begin so")
    parser.add_argument("--rounds", type=int, default=9, choices=range(1, 1000), metavar="N", help="9 by default")
    parser.add_argument("--json", type=argparse.FileType("w"), metavar="FILE", help="also write the ratios to FILE")
    parser.add_argument("--smoke", action="store_true", help="only show that each runs: once, small and unoptimised")
    options = parser.parse_args()
    everything, rounds = (pairs(20), 1) if options.smoke else (pairs(1), options.rounds)
    chosen = [pair for pair in everything if pair.name.startswith(tuple(options.names or [""]))]
    if not chosen:
        parser.error(f"the names are {', '.join(pair.name for pair in everything)}")

    os.chdir(os.environ["BENCH_FOLDER"])
    # MLIR's engine leaves perf dumps there.
    os.environ["JITDUMPDIR"] = os.getcwd()
    print("A speedup (>=) is the peer's figure over ours. A cost (<=) is ours over its baseline.")
    ratios: dict[str, dict[str, float]] = {"speedups": {}, "costs": {}}
    for pair in chosen:
        ratios["speedups" if pair.at_least else "costs"][pair.name] = round(compare(pair, rounds), 3)
    if options.json:
        print(json.dumps(ratios, indent=2), file=options.json, flush=True)


main()
