"""Has cargo build the command, and the engine's library if MLIR 22 is installed, and puts them into the wheel.

JITSAN_PROFILE names cargo's profile. The default is release.
"""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilderConfig

CHECKOUT = Path(__file__).resolve().parent.parent


def has_mlir() -> bool:
    """Looks where the crate's build script will."""
    prefix = os.environ.get("MLIR_SYS_220_PREFIX") or os.environ.get("LLVM_SYS_221_PREFIX")
    candidates = [f"{prefix}/bin/llvm-config"] if prefix else ["llvm-config-22", "llvm-config"]
    for program in filter(shutil.which, candidates):
        version, headers = subprocess.check_output([program, "--version", "--includedir"], text=True).splitlines()
        if version.startswith("22.") and Path(headers, "mlir-c/IR.h").exists():
            return True
    return False


def build(command: str, *arguments: str) -> str:
    """Gives the last file that cargo has built."""
    if not shutil.which("cargo"):
        raise RuntimeError("building jitsan needs Rust, and there is no cargo on PATH; get it from https://rustup.rs")
    profile = os.environ.get("JITSAN_PROFILE", "release")
    options = ["--locked", f"--profile={profile}", "--message-format=json-render-diagnostics"]
    printed = subprocess.check_output(["cargo", command, *options, *arguments], cwd=CHECKOUT)
    artifacts = [message for message in map(json.loads, printed.splitlines()) if "filenames" in message]
    return str(artifacts[-1]["filenames"][0])


class CargoHook(BuildHookInterface[WheelBuilderConfig]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # The library is loaded through ctypes, so one wheel suits every Python.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
        build_data["pure_python"] = False
        build_data["shared_scripts"][build("build", "--package=jitsan", "--bin=jitsan")] = "jitsan"
        if has_mlir():
            library = build("rustc", "--package=jitsan-python", "--", "-Cstrip=symbols")
            build_data["force_include"][library] = "jitsan/libjitsan_python.so"
        else:
            self.app.display_warning("MLIR 22 is not installed, so this wheel lacks jitsan.ExecutionEngine")
