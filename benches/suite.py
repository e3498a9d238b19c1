"""A unittest suite of TESTS tests, each of which compiles and calls a function with llvmlite."""

import ctypes
import importlib
import os
import unittest

llvm = importlib.import_module("llvmlite.binding")
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


class Query(unittest.TestCase):
    def compile_and_call(self) -> None:
        module = llvm.parse_assembly("define i32 @f() { ret i32 42 }")
        engine = llvm.create_mcjit_compiler(module, llvm.Target.from_default_triple().create_target_machine())
        self.assertEqual(ctypes.CFUNCTYPE(ctypes.c_int32)(engine.get_function_address("f"))(), 42)


for number in range(int(os.environ["TESTS"])):
    setattr(Query, f"test_{number}", Query.compile_and_call)
