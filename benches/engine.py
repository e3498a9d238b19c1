"""Usage: engine.py mlir|jitsan cycle|invoke FILE COUNT

Prints the nanoseconds for one cycle of create, compile, call and destroy, or for one call, and then what `main` returned.
Each engine has the options that give its first result soonest.
"""

import ctypes
import importlib
import sys
import time
from pathlib import Path
from typing import Any


def main() -> None:
    side, mode, file, count = sys.argv[1:]
    ir = importlib.import_module("mlir.ir")
    engines = importlib.import_module("jitsan" if side == "jitsan" else "mlir.execution_engine")
    options = {"tiered": True} if side == "jitsan" else {"opt_level": 0}
    module, result = ir.Module.parse(Path(file).read_text(), ir.Context()), ctypes.pointer(ctypes.c_int32())

    def create() -> Any:
        return engines.ExecutionEngine(module, **options)

    kept = create()
    kept.invoke("main", result)
    start = time.perf_counter_ns()
    for _ in range(int(count)):
        (create() if mode == "cycle" else kept).invoke("main", result)
    print((time.perf_counter_ns() - start) / int(count), result[0])


main()
