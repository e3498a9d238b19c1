"""Spends its time in Python functions. With an argument, so does a forked child."""

import os
import sys


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def in_child():
    fibonacci(30)


def in_parent():
    fibonacci(30)


if len(sys.argv) > 1:
    if os.fork() == 0:
        in_child()
        sys.exit()
    os.wait()
in_parent()
