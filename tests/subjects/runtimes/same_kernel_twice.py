"""Compiles one function twice through LLVM's C API, each time in a new LLJIT with JITLink's debugger support."""

import ctypes
from ctypes import byref, c_uint64, c_void_p

LLVM = ctypes.CDLL("libLLVM.so.22.1")
SOURCE = b"define i32 @kernel() { ret i32 1 }"


def call(name, *arguments):
    function = getattr(LLVM, f"LLVM{name}")
    function.restype = c_void_p
    return c_void_p(function(*arguments))


def compile_kernel():
    jit, module, context = c_void_p(), c_void_p(), call("ContextCreate")
    assert not call("OrcCreateLLJIT", byref(jit), None)
    assert not call("OrcLLJITEnableDebugSupport", jit)
    text = call("CreateMemoryBufferWithMemoryRangeCopy", SOURCE, len(SOURCE), b"kernel")
    call("ParseIRInContext", context, text, byref(module), byref(c_void_p()))
    module = call("OrcCreateNewThreadSafeModule", module, call("OrcCreateNewThreadSafeContextFromLLVMContext", context))
    assert not call("OrcLLJITAddLLVMIRModule", jit, call("OrcLLJITGetMainJITDylib", jit), module)
    assert not call("OrcLLJITLookup", jit, byref(c_uint64()), b"kernel")
    call("OrcDisposeLLJIT", jit)


def nested(depth):
    """Calling through `map` gives each level its own frames of the interpreter, as a test harness has."""
    return list(map(nested, [depth - 1])) if depth else compile_kernel()


for part in ["TargetInfo", "Target", "TargetMC", "AsmPrinter"]:
    call(f"InitializeX86{part}")
nested(15)
nested(15)
