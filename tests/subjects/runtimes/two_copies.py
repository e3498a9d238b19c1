"""Uses llvmlite, and unless given `fixed` wasmtime too. Each brings its own descriptor and hook."""

import runpy
import sys
from pathlib import Path

import llvmlite.binding as llvm

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
engine = llvm.create_mcjit_compiler(llvm.parse_assembly("define void @f() { ret void }"), machine)
engine.finalize_object()

if "fixed" not in sys.argv:
    runpy.run_path(str(Path(__file__).with_name("wasmtime_twenty.py")))
