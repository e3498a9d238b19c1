"""The functions of the package's library. ctypes releases the GIL during each."""

import ctypes
import os
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

_PATH = Path(__file__).with_name("libjitsan_python.so")
if not _PATH.exists():
    raise ImportError(
        "jitsan was built without MLIR, so it has no engine. Install MLIR 22 (on Debian: llvm-22-dev, libmlir-22-dev "
        "and libpolly-22-dev; elsewhere, set MLIR_SYS_220_PREFIX), and then install jitsan again."
    )
_library = ctypes.CDLL(str(_PATH), os.RTLD_LOCAL)


class StringRef(ctypes.Structure):
    """`MlirStringRef`, which keeps its bytes alive."""

    _fields_ = (("data", c_char_p), ("size", c_size_t))

    def __init__(self, text: str | bytes | os.PathLike[str]) -> None:
        encoded = os.fsencode(text)
        super().__init__(encoded, len(encoded))


def _declare(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    function = _library[name]
    function.restype, function.argtypes = result, arguments
    return function


Engine = c_uint64

_last_error = _declare("jitsan_python_last_error", c_char_p)
_mlir_version = _declare("jitsan_python_mlir_version", None, c_uint32 * 3)
create_cache = _declare("jitsan_python_create_cache", c_void_p, c_char_p, c_size_t, c_uint64)
cache_counts = _declare("jitsan_python_cache_counts", None, c_void_p, c_uint64 * 2)
destroy_cache = _declare("jitsan_python_destroy_cache", None, c_void_p)
create_engine = _declare(
    "jitsan_python_create_engine",
    None,
    POINTER(Engine),
    StringRef,
    StringRef,
    c_int,
    c_bool,
    POINTER(StringRef),
    c_size_t,
    c_void_p,
    POINTER(c_bool),
)
initialize = _declare("jitsan_python_initialize", c_bool, Engine)
dump_to_object_file = _declare("jitsan_python_dump_to_object_file", c_bool, Engine, StringRef)
lookup_packed = _declare("jitsan_python_lookup_packed", c_size_t, Engine, StringRef)
register_symbol = _declare("jitsan_python_register_symbol", None, Engine, StringRef, c_void_p)
destroy_engine = _declare("jitsan_python_destroy_engine", None, Engine)

_after_fork = _declare("jitsan_python_after_fork", None, c_bool)
os.register_at_fork(
    before=_declare("jitsan_python_before_fork", None),
    after_in_parent=partial(_after_fork, False),
    after_in_child=partial(_after_fork, True),
)


def last_error() -> str:
    """Why this thread's latest call has failed."""
    return os.fsdecode(_last_error())


def mlir_version() -> str:
    _mlir_version(version := (c_uint32 * 3)())
    return ".".join(map(str, version))
