"""Usage: engines.py stock|jitsan|extras|hot

The first two print the same results, from MLIR's engine and from jitsan's. `extras` asserts what only jitsan's does,
and `hot` stays in JIT code for a while.
"""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from mlir import ir, runtime
from mlir.passmanager import PassManager

if sys.argv[1] == "stock":
    from mlir.execution_engine import ExecutionEngine
else:
    from jitsan import Cache, ExecutionEngine

PASSES = """builtin.module(async-to-async-runtime, async-runtime-ref-counting, convert-async-to-llvm,
    convert-linalg-to-loops, convert-scf-to-cf, convert-to-llvm, reconcile-unrealized-casts)"""
IS_MLIR_19 = os.environ["MLIR_VERSION"] == "19"
EXPORTED = "attributes {llvm.emit_c_interface}"


def lowered(text):
    with ir.Context():
        module = ir.Module.parse(text.replace("EXPORTED", EXPORTED))
        PassManager.parse(PASSES).run(module.operation)
    return module


def library(name):
    return f"{os.environ['MLIR_LIBRARIES']}/libmlir_{name}.so"


def memref(array):
    return ctypes.pointer(ctypes.pointer(runtime.get_ranked_memref_descriptor(array)))


def call(engine, name, *numbers):
    result = ctypes.c_int64()
    engine.invoke(name, *[ctypes.pointer(ctypes.c_int64(number)) for number in numbers], ctypes.pointer(result))
    return result.value


def scaling(factor):
    return lowered(f"""func.func @scale(%n: i64) -> i64 EXPORTED {{
        %factor = arith.constant {factor} : i64
        %product = arith.muli %n, %factor : i64
        return %product : i64
    }}""")


def triple(number):
    return call(ExecutionEngine(scaling(number)), "scale", 3)


def memrefs():
    module = lowered("""func.func @multiply(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %c: memref<?x?xf32>) EXPORTED {
        linalg.matmul ins(%a, %b : memref<?x?xf32>, memref<?x?xf32>) outs(%c : memref<?x?xf32>)
        return
    }""")
    a, b = np.arange(6, dtype=np.float32).reshape(2, 3), np.arange(12, dtype=np.float32).reshape(3, 4)
    for level in range(4):
        product = np.zeros((2, 4), np.float32)
        ExecutionEngine(module, opt_level=level).invoke("multiply", memref(a), memref(b), memref(product))
        print("memrefs", product.tolist())


ASKS = """func.func private @ask(i64) -> i64 EXPORTED
    func.func @relay(%n: i64) -> i64 EXPORTED {
        %answer = call @ask(%n) : (i64) -> i64
        return %answer : i64
    }"""
Callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def callbacks():
    engine, callback = ExecutionEngine(lowered(ASKS)), Callback(lambda n: triple(n) + 1)
    engine.register_runtime("ask", callback)
    print("callbacks", call(engine, "relay", 5))
    try:
        engine.lookup("absent")
    except RuntimeError as error:
        print(error)
    with tempfile.TemporaryDirectory() as folder:
        engine.dump_to_object_file(f"{folder}/relay.o")
        print(Path(folder, "relay.o").read_bytes()[:4])


def libraries():
    module = lowered("""func.func private @printI64(i64)
        func.func private @printNewline()
        func.func @later(%n: i64) -> i64 EXPORTED {
            %token, %value = async.execute -> !async.value<i64> { async.yield %n : i64 }
            %result = async.await %value : !async.value<i64>
            call @printI64(%result) : (i64) -> ()
            call @printNewline() : () -> ()
            return %result : i64
        }""")
    engine = ExecutionEngine(module, shared_libs=[library("c_runner_utils"), library("async_runtime")])
    sys.stdout.flush()
    result = call(engine, "later", 77)
    ctypes.CDLL(None).fflush(None)
    print("libraries", result)


def constructors():
    text = """llvm.mlir.global @state(0 : i64) : i64
        llvm.mlir.global_ctors LIST
        llvm.func @set_up() {
            %state = llvm.mlir.addressof @state : !llvm.ptr
            %n = llvm.mlir.constant(9 : i64) : i64
            llvm.store %n, %state : i64, !llvm.ptr
            llvm.return
        }
        llvm.func @_mlir_ciface_read() -> i64 {
            %state = llvm.mlir.addressof @state : !llvm.ptr
            %n = llvm.load %state : !llvm.ptr -> i64
            llvm.return %n : i64
        }"""
    if IS_MLIR_19:
        return lowered(text.replace("LIST", "{ctors = [@set_up], priorities = [0 : i32]}"))
    return lowered(text.replace("LIST", "ctors = [@set_up], priorities = [0 : i32], data = [#llvm.zero]"))


def both():
    memrefs()
    callbacks()
    with ThreadPoolExecutor(4) as threads:
        print("threads", list(threads.map(triple, range(24))))
    sys.stdout.flush()
    with multiprocessing.get_context("fork").Pool(2) as workers:
        print("workers", workers.map(triple, range(8)))
        workers.close()
        workers.join()
    libraries()
    if not IS_MLIR_19:
        engine = ExecutionEngine(constructors(), opt_level=0)
        before = call(engine, "read")
        engine.initialize()
        print("constructors", before, call(engine, "read"))


def failure(kind, action):
    try:
        action()
    except kind as error:
        return f"{error} {error.__cause__}"
    raise AssertionError("it has not failed")


def errors():
    assert "takes an ir.Module" in failure(TypeError, lambda: ExecutionEngine("module {}"))
    assert "0 to 3" in failure(ValueError, lambda: ExecutionEngine(scaling(1), 4))
    assert "missing _mlir_ciface_ask" in failure(RuntimeError, lambda: ExecutionEngine(lowered(ASKS)).lookup("relay"))
    assert "missing _mlir_ciface_ask" in failure(RuntimeError, lambda: ExecutionEngine(lowered(ASKS)).initialize())
    assert "/absent/f.o" in failure(OSError, lambda: ExecutionEngine(scaling(1)).dump_to_object_file("/absent/f.o"))
    with ir.Context() as context:
        unlowered = ir.Module.parse("func.func @f() { return }")
        assert "`func.func` has not been lowered" in failure(RuntimeError, lambda: ExecutionEngine(unlowered))
        context.allow_unregistered_dialects = True
        ExecutionEngine(ir.Module.parse('module @theirs attributes {other.note = #other.thing<"a">} {}'))
    if IS_MLIR_19:
        message = failure(RuntimeError, lambda: ExecutionEngine(constructors()))
        assert "jitsan's MLIR 22." in message and "as MLIR 19.1.7 has printed it" in message, message


def caches():
    with tempfile.TemporaryDirectory() as folder:
        for expected in [(1, 2), (3, 0)]:
            cache = Cache(folder)
            assert [call(ExecutionEngine(scaling(n), cache=cache), "scale", 2) for n in (4, 5, 4)] == [8, 10, 8]
            assert (cache.hits, cache.misses) == expected


def lifetimes():
    engine = ExecutionEngine(lowered(ASKS))
    engine.register_runtime("ask", Callback(lambda n: n + 1))
    relay, number, result = engine.lookup("relay"), ctypes.c_int64(1), ctypes.c_int64()
    del engine
    gc.collect()
    relay((ctypes.c_void_p * 2)(ctypes.addressof(number), ctypes.addressof(result)))
    assert result.value == 2


def tiers():
    """Only the optimiser can tell that `nothing` is a constant, so this loop ends once it has been optimised."""
    module = lowered("""func.func @wait(%n: i64) -> i64 EXPORTED {
        cf.br ^again
    ^again:
        %product = llvm.mul %n, %n : i64
        %nothing = llvm.sub %product, %product : i64
        %is_known = "llvm.intr.is.constant"(%nothing) : (i64) -> i1
        cf.cond_br %is_known, ^done, ^again
    ^done:
        return %product : i64
    }""")
    engine = ExecutionEngine(module, tiered=True)
    assert call(engine, "wait", 6) == 36
    assert "tiered engine has no object" in failure(OSError, lambda: engine.dump_to_object_file("/dev/null"))


def slow_to_compile():
    steps = "".join(f"%n{n + 1} = arith.divui %a, %n{n} : i64\n" for n in range(300))
    return lowered(f"func.func @long(%a: i64, %n0: i64) -> i64 {{ {steps} return %n300 : i64 }}")


def the_gil_is_released():
    module, turns, is_done = slow_to_compile(), [], threading.Event()

    def take_turns():
        while not is_done.wait(0.001):
            turns.append(None)

    # Python then never takes the GIL from a thread, so the other runs only while this one has released it.
    sys.setswitchinterval(1000)
    (other := threading.Thread(target=take_turns)).start()
    before = len(turns)
    engine = ExecutionEngine(module)
    assert engine and len(turns) > before
    is_done.set()
    other.join()


def forks_during_compilations():
    module = slow_to_compile()
    is_done, has_compiled = threading.Event(), threading.Event()

    def compile_until_done():
        while not is_done.is_set():
            ExecutionEngine(module)
            has_compiled.set()

    compilers = [threading.Thread(target=compile_until_done) for _ in range(2)]
    for thread in compilers:
        thread.start()
    has_compiled.wait()
    for number in range(10):
        if (child := os.fork()) == 0:
            os._exit(triple(number))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3 * number
        time.sleep(0.002)
    is_done.set()
    for thread in compilers:
        thread.join()


def interrupts():
    module = slow_to_compile()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for delay in range(1, 40):
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, delay / 10_000)
            ExecutionEngine(module)
            time.sleep(60)
    with ThreadPoolExecutor(1) as other:
        child = other.submit(lambda: os.fork() or os._exit(triple(2))).result()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6


def extras():
    errors()
    caches()
    lifetimes()
    tiers()
    the_gil_is_released()
    forks_during_compilations()
    interrupts()
    print("done")


def hot():
    module = lowered("""func.func @spin(%n: i64) -> i64 EXPORTED {
        %one = arith.constant 1 : i64
        %last = scf.for %i = %one to %n step %one iter_args(%x = %n) -> i64 : i64 {
            %next = arith.remui %n, %x : i64
            %sum = arith.addi %next, %i : i64
            scf.yield %sum : i64
        }
        return %last : i64
    }""")
    call(ExecutionEngine(module, opt_level=0), "spin", 50_000_000)


{"stock": both, "jitsan": both, "extras": extras, "hot": hot}[sys.argv[1]]()
