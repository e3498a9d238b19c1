"""An execution engine for MLIR that takes the place of `mlir.execution_engine.ExecutionEngine`.

The package also installs the `jitsan` command. If it was built without MLIR, asking for the engine raises `ImportError`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Cache", "ExecutionEngine"]

if TYPE_CHECKING:
    from ._cache import Cache
    from ._engine import ExecutionEngine
else:

    def __getattr__(name: str) -> type:
        homes = {"Cache": "._cache", "ExecutionEngine": "._engine"}
        if name not in homes:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(homes[name], __name__), name)
