"""What is measured, against what, and the goal for each."""

from dataclasses import dataclass
from pathlib import Path

from measures import Measure, peak_memory, printed, timed

HERE = Path(__file__).resolve().parent

# The pattern for all that a command prints.
ALL = "(?s).+"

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

    cached = engines("cycle matmul.mlir 2 10")[0], printed("./cycles cached 200 matmul.mlir")
    # One has no data, and the other has a variable.
    small = ["answer.bc", "sieve.bc"]
    return [
        Figure("engine-small", [engines(f"cycle {file} 0 {cycles // 4}") for file in kernels], at_least=3),
        Figure("engine-tiny", [engines(f"cycle tiny.mlir 0 {cycles // 2}")], at_least=4),
        Figure("engine-matmul", [engines("cycle matmul.mlir 2 10")], at_least=1.1),
        Figure("cache-matmul", [cached], at_least=25),
        Figure("mcjit-small", [inkwell(file) for file in modules], at_least=1.5),
        Figure("mcjit-tiny", [inkwell("answer.bc")], at_least=1.7),
        *(Figure(f"code-O{level}", [engines(f"call kernel.mlir {level} {cycles}")], 0.95) for level in range(4)),
        Figure("code-tiny", [engines("call scalar.mlir 0 30000000")], at_least=0.95),
        Figure("first-call", first_call("lli-22", "--lazy"), at_least=5),
        Figure("first-call-text", first_call("lli-22", "--lazy", "ll"), at_least=5),
        Figure("first-call-lazy", first_call("lli-22 --jit-kind=orc-lazy", "--lazy --codegen-level=2"), at_least=1.5),
        Figure("big-module", beside_lljit("whole 1", "./cycles whole 2", large), at_least=1.6),
        Figure("live-modules", beside_lljit(f"live {live}", f"./cycles live {live}", small), at_least=1.5, unit="B"),
        Figure("host-throw", beside_lljit(f"throw {live}", f"./lljit throw-on-jitsan {live}", small[:1]), at_least=10),
        Figure(
            "run-memory",
            [(peak_memory(f"{run} {matmul}", ALL), peak_memory(f"mlir-runner-22 {matmul}", ALL))],
            at_most=1,
            unit="B",
        ),
    ]


def registry(divisor: int) -> list[Figure]:
    million = 1_000_000 // divisor
    crash = f"-batch -nx -ex run -ex backtrace {{}} ./listener crash {4000 // divisor} {{}}"
    frames = r"in f7 \(\)"

    def listeners(functions: int) -> list[Pair]:
        return [(printed(f"./listener pair llvm {functions}"), printed(f"./listener pair jitsan {functions}"))]

    plain = timed("gdb " + crash.format("--args", "llvm"), result=frames)
    on_demand = timed("./jitsan gdb " + crash.format("--", "jitsan"), result=frames)
    return [
        Figure("listener-2kb", listeners(13), at_least=2),
        Figure("listener-200kb", listeners(2100), at_least=1),
        Figure("gdb-4000", [(plain, on_demand)], at_least=20),
        Figure("entry-bytes", [(printed(f"./listener bytes {million}"), lambda: (200, ""))], at_most=1, unit="B"),
    ]


def detector(divisor: int, large: list[str]) -> list[Figure]:
    check, numba = "./jitsan check --", f"python/bin/python {HERE.parent}/tests/subjects/runtimes/numba_ten.py"
    million, events = 1_000_000 // divisor, 20_000 // divisor
    lli, keep = "lli-22 --jit-linker=rtdyld empty.ll", f"./listener keep {4000 // divisor}"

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
    # gdb succeeds whatever becomes of the program, which prints this as its last act.
    ended = r"(?m)^0\.0+$"
    under_gdb = timed(f"gdb -batch -nx -ex run --args {keep}", result=ended), timed(f"{check} {keep}", result=ended)
    return [
        Figure("check-numba", [(timed(f"{check} {numba}", result=ALL), timed(numba, result=ALL))], at_most=1.08),
        Figure("check-startup", [(timed(f"{check} {lli}", 10), timed(lli, 10))], at_most=1.3),
        Figure("check-event", [stops], at_most=2),
        Figure("check-sampling", [sampling], at_most=1.02),
        Figure("check-frees", [watched(f"./listener compile 1000 {file}") for file in large], at_most=1.15),
        Figure("check-frees-compile", [watched("./listener compile 100 lua.bc")], at_most=1.15),
        Figure("check-frees-loop", [watched(f"./listener malloc 100 {20 * million}")], at_most=2),
        Figure("check-against-gdb", [under_gdb], at_least=40),
        Figure("check-scaling", [(timed(many), timed(few))], at_most=12),
        Figure("check-scaling-memory", [(peak_memory(many), peak_memory(few))], at_most=10, unit="B"),
        Figure("check-throws", [watched(f"./throws {million // 5}", has_jit=False)], at_most=1.1),
        tenfold("libraries", 2000),
        tenfold("mappings", 40_000),
        tenfold("forks", 20_000),
        tenfold("threads", 4000),
    ]


def figures(is_smoke: bool) -> list[Figure]:
    divisor, large = (20, ["lua.bc"]) if is_smoke else (1, ["lua.bc", "sqlite.bc"])
    return jit_layer(divisor, large) + registry(divisor) + detector(divisor, large)
