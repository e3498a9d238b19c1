"""What the engine needs of a module of any MLIR bindings. No object of theirs reaches the library."""

import io
import re
from typing import Any, Protocol


class Module(Protocol):
    """`ir.Module`, of whichever package."""

    @property
    def operation(self) -> Any: ...


def text_of(module: Module) -> bytes:
    """The custom form, which changes less from one version of MLIR to the next than the generic form does."""
    if not hasattr(module, "operation"):
        raise TypeError(f"the engine takes an ir.Module of MLIR's bindings, and not a {type(module).__name__}")
    return bytes(module.operation.get_asm(binary=True, enable_debug_info=True))


def name_of(module: Module) -> str:
    """What errors and profiles call it."""
    attributes = module.operation.attributes
    return str(attributes["sym_name"].value) if "sym_name" in attributes else "module"


def mlir_version_of(module: Module) -> str:
    """The bindings state it nowhere but at the start of the bytecode that they write."""
    module.operation.write_bytecode(bytecode := io.BytesIO())
    found = re.search(rb"MLIR([^\0]+)\0", bytecode.getvalue())
    return found[1].decode(errors="replace") if found else "of an unknown version"


def runs_constructors_unasked(module: Module) -> bool:
    """Whether its bindings' own engine does. That has had `initialize` only since MLIR 22."""
    major = mlir_version_of(module).partition(".")[0]
    return major.isdigit() and int(major) < 22
