"""The execution engine."""

import ctypes
import os
from collections.abc import Callable, Sequence
from ctypes import c_bool, c_void_p
from typing import Any

from . import _bindings, _native
from ._cache import Cache
from ._native import StringRef

_C_INTERFACE = "_mlir_ciface_"
_PackedFunction = ctypes.CFUNCTYPE(None, c_void_p)


class ExecutionEngine:
    """Compiles a module that has been lowered to the LLVM dialect, and runs its functions. Threads may share it.

    It releases the GIL while it compiles and while the code runs. The object is always kept and is always
    position-independent, so `enable_object_dump` and `enable_pic` change nothing.

    If it is `tiered`, its code starts unoptimised, and gets `opt_level` in the background once it is hot. It then has no
    object to dump.
    """

    _handle = _native.Engine()

    def __init__(
        self,
        module: _bindings.Module,
        opt_level: int = 2,
        shared_libs: Sequence[str | os.PathLike[str]] = (),
        enable_object_dump: bool = True,
        enable_pic: bool = False,
        *,
        cache: Cache | None = None,
        tiered: bool = False,
    ) -> None:
        if isinstance(shared_libs, str):
            raise TypeError("shared_libs is a sequence of paths, and not one path")
        if opt_level not in range(4):
            raise ValueError(f"opt_level is {opt_level!r}, and not 0 to 3")
        # This is needed while the interpreter shuts down, when a module's names may have gone.
        self._destroy = _native.destroy_engine
        self._handle = _native.Engine()
        self._functions: dict[str, Callable[[Any], None]] = {}
        self._callbacks: list[object] = []
        text, name = _bindings.text_of(module), StringRef(_bindings.name_of(module))
        self._initializes_itself = b"llvm.mlir.global_ctors" in text and _bindings.runs_constructors_unasked(module)
        paths, is_unreadable = (StringRef * len(shared_libs))(*map(StringRef, shared_libs)), c_bool()
        _native.create_engine(
            self._handle,
            name,
            StringRef(text),
            opt_level,
            tiered,
            paths,
            len(paths),
            cache and cache._handle,
            is_unreadable,
        )
        if not self._handle:
            reason = _native.last_error()
            if is_unreadable:
                ours, theirs = _native.mlir_version(), _bindings.mlir_version_of(module)
                reason = f"jitsan's MLIR {ours} cannot read the module as MLIR {theirs} has printed it: {reason}"
            raise RuntimeError(f"Failure while creating the ExecutionEngine: {reason}")

    def __del__(self) -> None:
        if self._handle:
            self._destroy(self._handle)

    def __reduce__(self) -> str:
        raise TypeError("an ExecutionEngine cannot be copied or pickled")

    def initialize(self) -> None:
        """Runs the module's constructors. Register every symbol that it needs first."""
        if not _native.initialize(self._handle):
            raise RuntimeError(_native.last_error())

    def raw_lookup(self, func_name: str) -> int:
        """The address of a function's packed form, or 0. It lasts as long as the engine."""
        if self._initializes_itself:
            self.initialize()
        return int(_native.lookup_packed(self._handle, StringRef(func_name)))

    def _address_of(self, name: str) -> int:
        address = self.raw_lookup(_C_INTERFACE + name)
        if not address:
            raise RuntimeError(f"Unknown function {name}") from RuntimeError(_native.last_error())
        return address

    def lookup(self, name: str) -> Callable[[Any], None]:
        """A function that has the attribute `llvm.emit_c_interface`. It takes an array of pointers to its arguments.

        The result keeps the engine alive.
        """
        function = _PackedFunction(self._address_of(name))
        vars(function)["engine"] = self
        return function

    def invoke(self, name: str, *ctypes_args: Any) -> None:
        """Calls such a function with a ctypes pointer to each argument, and then to the place for its result."""
        if name not in self._functions:
            self._functions[name] = _PackedFunction(self._address_of(name))
        self._functions[name]((c_void_p * len(ctypes_args))(*[ctypes.cast(it, c_void_p) for it in ctypes_args]))

    def raw_register_runtime(self, name: str, callback: Any) -> None:
        """Offers the module the address in `callback`, a `c_void_p`, as the symbol `name`."""
        if not callback.value:
            raise ValueError(f"the address for {name} is null")
        self._callbacks.append(callback)
        _native.register_symbol(self._handle, StringRef(name), callback.value)

    def register_runtime(self, name: str, ctypes_callback: Any) -> None:
        """Offers a ctypes callback as the C interface of the function `name`. The engine keeps it alive."""
        self._callbacks.append(ctypes_callback)
        self.raw_register_runtime(_C_INTERFACE + name, ctypes.cast(ctypes_callback, c_void_p))

    def dump_to_object_file(self, file_name: str | os.PathLike[str]) -> None:
        """Writes the object file that the module was compiled to."""
        if not _native.dump_to_object_file(self._handle, StringRef(file_name)):
            raise OSError(_native.last_error())
