"""Has the oneDNN library that its argument names generate the kernels for a matrix product."""

import ctypes
import sys

size, one = ctypes.c_int64(64), ctypes.c_float(1)
a, b, c = ((ctypes.c_float * 64**2)() for _ in range(3))
plain = ctypes.c_char(b"N")
sys.exit(ctypes.CDLL(sys.argv[1]).dnnl_sgemm(plain, plain, size, size, size, one, a, size, b, size, one, c, size))
