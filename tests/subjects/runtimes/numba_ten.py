"""Compiles ten functions with numba. A correct JIT: there is nothing to report."""

import numba

for k in range(10):
    f = numba.njit(debug=True)(lambda x, k=k: x * x + k)
    print(f(3, k))
