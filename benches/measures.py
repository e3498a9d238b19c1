"""The ways to get one figure out of one command."""

import contextlib
import functools
import math
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

# A figure, and what the work computed, which both sides must agree on.
Sample = tuple[float, str]
Measure = Callable[[], Sample]


def run(command: str, has_jit: bool = True) -> str:
    done = subprocess.run(command.split(), capture_output=True, text=True, check=False)
    is_blind = "not checked: frees" in done.stderr or (has_jit and "no JIT was seen" in done.stderr)
    if done.returncode != 0 or is_blind:
        sys.exit(f"{command} ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def printed(command: str, has_jit: bool = True) -> Measure:
    """The command's own figure, which begins a line. All else that it prints is its result."""

    def measure() -> Sample:
        output = run(command, has_jit)
        line = re.findall(r"^([\d.]+) ?(.*)\n", output, re.MULTILINE)
        others = re.sub(r"^[\d.]+ ?.*\n", "", output, flags=re.MULTILINE)
        ((figure, result),) = line
        return float(figure), others + result

    return measure


def result_in(output: str, pattern: str, command: str) -> str:
    found = re.search(pattern, output)
    return found[0] if found else sys.exit(f"{command} did not print {pattern}:\n{output}")


def timed(command: str, times: int = 1, result: str = "") -> Measure:
    """Nanoseconds for the whole process. Its result is what it prints of the pattern `result`, which must be there."""

    def measure() -> Sample:
        start = time.perf_counter_ns()
        outputs = [run(command) for _ in range(times)]
        taken = (time.perf_counter_ns() - start) / times
        return taken, result_in(outputs[-1], result, command)

    return measure


def peak_memory(command: str, result: str = "") -> Measure:
    """Bytes in the largest of its processes. Its result is as for `timed`."""

    def measure() -> Sample:
        output = run(f"time --format=%M --output=peak {command}")
        return 1024 * float(Path("peak").read_text()), result_in(output, result, command)

    return measure


def cpu_time(command: str, result: str) -> Measure:
    """Nanoseconds on any core, for all of its processes. Its result is as for `timed`."""

    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return 1e9 * (usage.ru_utime + usage.ru_stime)

    def measure() -> Sample:
        before, output = used(), run(command, has_jit=False)
        return used() - before, result_in(output, result, command)

    return measure


def quickest(commands: list[str], result: str) -> Measure:
    """As `timed`, for whichever of the commands wins a trial. Each is stopped once it has lost."""

    def trial(command: str, limit: float) -> float:
        start = time.perf_counter()
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(command.split(), capture_output=True, check=True, timeout=limit)
        return time.perf_counter() - start

    @functools.cache
    def winner() -> Measure:
        times = {commands[0]: trial(commands[0], 3600)}
        # A short run is noisy, and cheap to try again.
        for command in commands * 3 if times[commands[0]] < 2 else commands[1:]:
            times[command] = min(times.get(command, math.inf), trial(command, 1.1 * min(times.values())))
        print(f"  the quickest is {(best := min(times, key=times.__getitem__))}", flush=True)
        return timed(best, result=result)

    return lambda: winner()()
