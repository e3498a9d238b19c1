"""Compiles a few expressions with SymEngine. Its LLVM registers unwind tables, and tells debuggers nothing."""

import symengine

x = symengine.Symbol("x")
for power in range(5):
    print(symengine.Lambdify([x], [x**power + 1], backend="llvm")([2.0]))
