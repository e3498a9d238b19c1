"""Runs one Halide pipeline. Its LLVM is linked in with the debugger symbols stripped."""

import halide

x = halide.Var("x")
ramp = halide.Func("ramp")
ramp[x] = x * 3
print(ramp.realize([8])[7])
