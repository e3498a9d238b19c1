"""Runs a loop in wasmtime, with a jitdump. With an argument, a forked child first compiles and runs one of its own."""

import os
import sys

import wasmtime

config = wasmtime.Config()
config.profiler = "jitdump"
config.parallel_compilation = False
engine = wasmtime.Engine(config)


def run(name):
    store = wasmtime.Store(engine)
    loop = "(loop $again (br_if $again (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))"
    module = wasmtime.Module(engine, f'(module (func ${name} (export "f") (param i32) {loop}))')
    wasmtime.Instance(store, module, []).exports(store)["f"](store, 300_000_000)


if len(sys.argv) > 1:
    if os.fork() == 0:
        run("in_child")
        os._exit(0)
    os.wait()
run("in_parent")
