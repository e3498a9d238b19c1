"""Compiles as many modules as its argument says in one engine, and keeps them all."""

import sys

import llvmlite.binding as llvm

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
machine = llvm.Target.from_default_triple().create_target_machine()
engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
for number in range(int(sys.argv[1])):
    engine.add_module(llvm.parse_assembly(f"define i32 @f{number}() {{ ret i32 {number} }}"))
    engine.finalize_object()
