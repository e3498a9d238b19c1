"""Compiles and runs numba functions on four threads at once."""

from concurrent.futures import ThreadPoolExecutor

import numba


def work(k):
    @numba.njit(debug=True, nogil=True)
    def total(n):
        result = 0
        for i in range(n):
            result += i * k
        return result

    return total(1000)


with ThreadPoolExecutor(4) as pool:
    print(sum(pool.map(work, range(16))))
