"""What is measured, against what, and the goal for each."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from measures import Measure, cpu_time, peak_memory, printed, quickest, timed
from measures import run as run_once

HERE = Path(__file__).resolve().parent

# The pattern for all that a command prints.
ALL = "(?s).+"

# scripts/bench makes a matmul of each of these sizes.
MATRIX_SIZES = (100, 440, 1900)

# The two sides of one workload.
Pair = tuple[Measure, Measure]


@dataclass
class Figure:
    """The geometric mean of its pairs' ratios, first over second. It is a speedup unless the goal is a ceiling."""

    name: str
    pairs: list[Pair]
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "ns"
    # A cost that this one counts towards, as the worst of all that do.
    part_of: str | None = None


def jit_layer(divisor: int, large: list[str]) -> list[Figure]:
    kernels = [file.name for file in sorted(HERE.glob("kernels/*.mlir"))]
    modules = [f"{file.stem}.bc" for file in sorted(HERE.glob("kernels/*.c"))]
    run, live, cycles = "./jitsan-with-llvm run", 20_000 // divisor, 100 // divisor
    matmul = "matmul.mlir -entry-point-result=i32"

    def engines(work: str) -> Pair:
        return printed(f"./engine-mlir {work}"), printed(f"./engine-jitsan {work}")

    def inkwell(file: str) -> Pair:
        return printed(f"./cycles mcjit {cycles} {file}"), printed(f"./cycles jitsan {cycles} {file}")

    def first_call(lli: str, ours: str, ending: str = "bc") -> list[Pair]:
        files = [file.replace(".bc", f"-optimised.{ending}") for file in large]
        return [(timed(f"{lli} {file}", result=ALL), timed(f"{run} {ours} {file}", result=ALL)) for file in files]

    def beside_lljit(theirs: str, ours: str, files: list[str]) -> list[Pair]:
        return [(printed(f"./lljit {theirs} {file}"), printed(f"{ours} {file}")) for file in files]

    def from_python(work: str) -> Pair:
        # The bindings bring an LLVM of their own.
        script = f"env -u LD_LIBRARY_PATH PYTHONPATH=wheel python/bin/python -B {HERE}/engine.py"
        return printed(f"{script} mlir {work}"), printed(f"{script} jitsan {work}")

    def first_result(file: str) -> Pair:
        return printed(f"./engine-mlir cycle {file} 0 {cycles}"), printed(f"./engine-jitsan tiered {file} 2 {cycles}")

    cached = engines("cycle matmul.mlir 2 10")[0], printed("./cycles cached 200 matmul.mlir")
    # One has no data, and the other has a variable.
    small = ["answer.bc", "sieve.bc"]
    return [
        Figure("engine-first-result", [first_result(file) for file in kernels], at_least=5),
        Figure("engine-python", [from_python(f"cycle named-{file} {cycles // 2}") for file in kernels], at_least=2),
        Figure("engine-small", [engines(f"cycle {file} 0 {cycles // 4}") for file in kernels], at_least=3),
        Figure("engine-matmul", [engines("cycle matmul.mlir 2 10")], at_least=1.1),
        Figure("cache-matmul", [cached], at_least=75),
        Figure("mcjit-small", [inkwell(file) for file in modules], at_least=1.5),
        *(Figure(f"code-O{level}", [engines(f"call kernel.mlir {level} {cycles}")], 0.95) for level in range(4)),
        Figure("invoke-c", [engines(f"invoke named-scalar.mlir 0 {1000 * cycles}")], at_least=2),
        Figure("invoke-python", [from_python(f"invoke named-scalar.mlir {1000 * cycles}")], at_least=2),
        Figure("first-call", first_call("lli-22", "--lazy"), at_least=12),
        Figure("first-call-text", first_call("lli-22", "--lazy", "ll"), at_least=5),
        Figure("first-call-lazy", first_call("lli-22 --jit-kind=orc-lazy", "--lazy --codegen-level=2"), at_least=3),
        Figure("big-module", beside_lljit("whole 1", "./cycles whole 2", large), at_least=1.6),
        Figure("live-modules", beside_lljit(f"live {live}", f"./cycles live {live}", small), at_least=3.5, unit="B"),
        Figure("host-throw", beside_lljit(f"throw {live}", f"./lljit throw-on-jitsan {live}", small[:1]), at_least=30),
        Figure(
            "run-memory",
            [(peak_memory(f"{run} {matmul}", ALL), peak_memory(f"mlir-runner-22 {matmul}", ALL))],
            at_most=1,
            unit="B",
        ),
    ]


def tiers(is_smoke: bool) -> list[Figure]:
    """Each amount of work takes optimised code about as long as its name says."""
    run, lengths = "./jitsan-with-llvm run", ["1ms"] if is_smoke else ["1ms", "100ms", "5s"]
    for_llvm = ["--lazy -O2", "-O2", "--lazy --codegen-level=2", "--lazy", "-O0"]
    for_mlir = ["-O2", "-O3", "-O0", "--codegen-level=0"]
    programs = {
        "lua": ([f"env WORK={rounds} {run} lua.bc" for rounds in (4, 450, 22_000)], for_llvm),
        "matmul": ([f"{run} matmul-{size}.mlir -entry-point-result=i32" for size in MATRIX_SIZES], for_mlir),
        "sqlite": ([f"env WORK={rows} {run} sqlite.bc" for rows in (700, 70_000, 2_800_000)], for_llvm),
    }
    return [
        Figure(
            f"tiered-{name}-{length}",
            [(timed(f"{work} --tiered", result=ALL), quickest([f"{work} {it}" for it in modes], ALL))],
            at_most=1.3,
            part_of="tiered-worst",
        )
        for name, (works, modes) in programs.items()
        for length, work in zip(lengths, works, strict=False)
        if not is_smoke or name != "sqlite"
    ]


def registry(divisor: int) -> list[Figure]:
    million = 1_000_000 // divisor
    crash = f"-batch -nx -ex run -ex backtrace {{}} ./listener crash {4000 // divisor} {{}}"
    frames = r"in f7 \(\)"

    def listeners(functions: int) -> list[Pair]:
        return [(printed(f"./listener pair llvm {functions}"), printed(f"./listener pair jitsan {functions}"))]

    def dumps(functions: int) -> list[Pair]:
        # LLVM's listener does nothing unless the path is absolute.
        listener = "env JITDUMPDIR=/proc/self/cwd/dumps ./listener dump"
        return [(printed(f"{listener} llvm {functions}"), printed(f"{listener} jitsan {functions}"))]

    many, few = (printed(f"./cycles symbolize {count // divisor} answer.bc") for count in (10_000, 1000))
    plain = timed("gdb " + crash.format("--args", "llvm"), result=frames)
    on_demand = timed("./jitsan gdb " + crash.format("--", "jitsan"), result=frames)
    return [
        Figure("listener-2kb", listeners(13), at_least=2),
        Figure("listener-200kb", listeners(2100), at_least=1),
        Figure("jitdump-2kb", dumps(13), at_least=1),
        Figure("jitdump-200kb", dumps(2100), at_least=1),
        Figure("growth-symbolize", [(many, few)], at_most=3),
        Figure("gdb-4000", [(plain, on_demand)], at_least=20),
        Figure("entry-bytes", [(printed(f"./listener bytes {million}"), lambda: (200, ""))], at_most=1, unit="B"),
    ]


def detector(divisor: int, large: list[str]) -> list[Figure]:
    check, numba = "./jitsan check --", f"python/bin/python {HERE.parent}/tests/subjects/runtimes/numba_ten.py"
    million, events = 1_000_000 // divisor, 20_000 // divisor
    lli = "lli-22 --jit-linker=rtdyld empty.ll"

    def watched(work: str, has_jit: bool = True) -> Pair:
        return printed(f"{check} {work}", has_jit), printed(work)

    def tenfold(scenario: str, count: int) -> Figure:
        more, fewer = (printed(f"{check} ./growth {scenario} {count // divisor // part}") for part in (1, 10))
        return Figure(f"growth-{scenario}", [(more, fewer)], at_most=12)

    # With twice as many, not every entry's frees could be watched.
    many, few = (f"{check} ./events keep {count // divisor}" for count in (100_000, 10_000))
    stops = printed(f"{check} ./events churn {events}"), printed(f"./events bare {events}")
    spin = f"./events spin {20_000 // divisor**2}"
    sampling = printed(f"{check} {spin}"), printed(f"./jitsan check --sample-rate 0 -- {spin}")
    nulls, emulated = f"java Nulls {2000 // divisor} 100", f"env WORK={1000 // divisor} qemu-x86_64 ./lua"
    signals = [(cpu_time(f"{check} {work}", ALL), cpu_time(work, ALL)) for work in (nulls, emulated)]
    return [
        Figure("check-numba", [(timed(f"{check} {numba}", result=ALL), timed(numba, result=ALL))], at_most=1.1),
        Figure("check-startup", [(timed(f"{check} {lli}", 10), timed(lli, 10))], at_most=1.25),
        Figure("check-signals-jvm", signals[:1], at_most=1.5, part_of="check-signals"),
        Figure("check-signals-qemu", signals[1:], at_most=1.5, part_of="check-signals"),
        Figure("check-event", [stops], at_most=2),
        Figure("check-sampling", [sampling], at_most=1.02),
        Figure("check-frees", [watched(f"./listener compile 1000 {file}") for file in large], at_most=1.1),
        Figure("check-frees-compile", [watched("./listener compile 100 lua.bc")], at_most=1.15),
        Figure("check-frees-loop", [watched(f"./listener malloc 100 {20 * million}")], at_most=2),
        Figure("check-scaling", [(timed(many), timed(few))], at_most=12),
        Figure("check-scaling-memory", [(peak_memory(many), peak_memory(few))], at_most=10, unit="B"),
        Figure("check-throws", [watched(f"./throws {million // 5}", has_jit=False)], at_most=1.1),
        tenfold("libraries", 2000),
        tenfold("mappings", 40_000),
        tenfold("forks", 20_000),
        tenfold("threads", 4000),
    ]


def commands(divisor: int) -> list[Figure]:
    @functools.cache
    def page(entries: int) -> str:
        run_once(f"./jitsan check --trace {entries}.trace -- ./events keep {entries}")
        return f"./jitsan report {entries}.trace --html page.html"

    def pages(measure: Callable[[str], Measure]) -> list[Pair]:
        return [(lambda: measure(page(762_000 // divisor))(), lambda: measure(page(76_200 // divisor))())]

    def stress(tests: int) -> Figure:
        settings = f"env -u LD_LIBRARY_PATH TESTS={tests // divisor} PYTHONPATH={HERE}"
        suite = "python/bin/python -B -m unittest suite"
        five_rounds = timed(f"{settings} ./jitsan stress --rounds 5 --jobs 1 -- {suite}")
        return Figure(
            f"stress-{tests}", [(lambda: (five_rounds()[0] / 5, ""), timed(f"{settings} {suite}"))], at_most=2
        )

    many, few = (printed(f"./events inspect {count // divisor}") for count in (100_000, 10_000))
    return [
        Figure("growth-inspect", [(many, few)], at_most=12),
        Figure("growth-report", pages(timed), at_most=12),
        Figure("report-memory", pages(peak_memory), at_most=10, unit="B"),
        Figure("growth-doctor", [(timed("./jitsan doctor ./lljit"), timed("./jitsan doctor ./events"))], at_most=3),
        stress(100),
        stress(1000),
    ]


def figures(is_smoke: bool) -> list[Figure]:
    divisor, large = (20, ["lua.bc"]) if is_smoke else (1, ["lua.bc", "sqlite.bc"])
    return (
        jit_layer(divisor, large) + tiers(is_smoke) + registry(divisor) + detector(divisor, large) + commands(divisor)
    )
