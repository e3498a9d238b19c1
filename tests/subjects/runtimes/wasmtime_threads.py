"""Loads and frees wasm modules on three threads at once. wasmtime guards its list with a Rust lock."""

from concurrent.futures import ThreadPoolExecutor

import wasmtime

config = wasmtime.Config()
config.debug_info = True
engine = wasmtime.Engine(config)


def work(k):
    return len(wasmtime.Module(engine, f'(module (func (export "f") (result i32) i32.const {k}))').exports)


with ThreadPoolExecutor(3) as pool:
    print(sum(pool.map(work, range(30))))
