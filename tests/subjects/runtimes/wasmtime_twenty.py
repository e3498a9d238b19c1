"""Loads and frees twenty wasm modules. A correct JIT: there is nothing to report."""

import gc

import wasmtime

config = wasmtime.Config()
config.debug_info = True
engine = wasmtime.Engine(config)
for k in range(20):
    store = wasmtime.Store(engine)
    module = wasmtime.Module(engine, f'(module (func (export "f") (result i32) i32.const {k}))')
    print(wasmtime.Instance(store, module, []).exports(store)["f"](store))
    del store, module
    gc.collect()
