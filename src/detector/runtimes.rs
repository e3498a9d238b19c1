//! The common runtimes: how each is recognised, and how it is made to describe its code.
//!
//! `check` and `doctor` advise from this table, and a test holds `docs/runtimes.md` to it.

use self::Support::{Always, Never, Switch};

/// What a runtime tells one consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    /// It describes whatever it compiles.
    Always,
    /// It does so with this option, variable or call.
    Switch(&'static str),
    Never,
}

/// A program or a library that has a JIT.
#[derive(Debug)]
pub struct Runtime {
    pub name: &'static str,
    /// The names of its files, without a version and `.so`. A `*` at the end stands for any text.
    pub files: &'static [&'static str],
    /// Its `__jit_debug_register_code`, or that of a JIT that it hosts, is in no file that it starts with.
    pub loads_hook_later: bool,
    pub debuggers: Support,
    pub unwinder: Support,
    pub perf_map: Support,
    pub jitdump: Support,
    /// What it cannot do, in whole sentences.
    pub limits: &'static str,
}

/// A runtime comes before those that it is built on, and Python, which starts many of the others, is last.
pub const RUNTIMES: &[Runtime] = &[
    Runtime {
        name: "PostgreSQL",
        files: &["postgres", "llvmjit"],
        loads_hook_later: true,
        debuggers: Switch("`jit_debugging_support = on`"),
        unwinder: Always,
        perf_map: Never,
        jitdump: Switch("`jit_profiling_support = on`"),
        limits: "It compiles only queries that cost more than `jit_above_cost`.",
    },
    Runtime {
        name: "Julia",
        files: &["julia", "libjulia"],
        loads_hook_later: true,
        debuggers: Switch("`ENABLE_GDBLISTENER=1`"),
        unwinder: Always,
        perf_map: Never,
        jitdump: Switch("`ENABLE_JITPROFILING=1`"),
        limits: "Code from its system image is in a library, and is not JIT code.",
    },
    Runtime {
        name: "cling",
        files: &["cling", "libcling", "libCling"],
        loads_hook_later: false,
        debuggers: Switch("`CLING_DEBUG=1`"),
        unwinder: Always,
        perf_map: Switch("`CLING_PROFILE=1`"),
        jitdump: Never,
        limits: "Under cppyy, its listener is destroyed before its last use.",
    },
    Runtime {
        name: "numba",
        files: &["libllvmlite"],
        loads_hook_later: false,
        debuggers: Always,
        unwinder: Always,
        perf_map: Never,
        jitdump: Never,
        limits: "Debuggers get source lines only under `NUMBA_DEBUGINFO=1`.",
    },
    Runtime {
        name: "wasmtime",
        files: &["wasmtime", "libwasmtime", "_libwasmtime"],
        loads_hook_later: false,
        debuggers: Switch("`-D debug-info` or `Config::debug_info(true)`"),
        unwinder: Always,
        perf_map: Switch("the profiler `perfmap`"),
        jitdump: Switch("the profiler `jitdump`"),
        limits: "gdb puts the symbols of version 51 at the wrong addresses.",
    },
    Runtime {
        name: "node",
        files: &["node", "nodejs", "libnode"],
        loads_hook_later: false,
        debuggers: Switch("`--gdbjit-full`"),
        unwinder: Never,
        perf_map: Switch("`--perf-basic-prof`"),
        jitdump: Switch("`--perf-prof`"),
        limits: "Only a build with `v8_enable_gdbjit` tells debuggers anything.",
    },
    Runtime {
        name: "Java",
        files: &["java", "libjvm"],
        loads_hook_later: false,
        debuggers: Never,
        unwinder: Never,
        perf_map: Switch("`-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit`"),
        jitdump: Switch("perf's agent `-agentpath:libperf-jvmti.so`"),
        limits: "Its map is a snapshot, which lacks the code that has been unloaded.",
    },
    Runtime {
        name: ".NET",
        files: &["dotnet", "libcoreclr"],
        loads_hook_later: false,
        debuggers: Never,
        unwinder: Never,
        perf_map: Switch("`DOTNET_PerfMapEnabled=3 DOTNET_EnableWriteXorExecute=0`"),
        jitdump: Switch("`DOTNET_PerfMapEnabled=2`"),
        limits: "By default its code is in a memfd, which perf does not look up in the map.",
    },
    Runtime {
        name: "Mono",
        files: &["mono", "mono-sgen"],
        loads_hook_later: false,
        debuggers: Switch("`MONO_XDEBUG=gdb`"),
        unwinder: Never,
        perf_map: Switch("`--jitmap`"),
        jitdump: Never,
        limits: "The frame rules in its images lose the saved registers.",
    },
    Runtime {
        name: "Ruby",
        files: &["ruby", "libruby"],
        loads_hook_later: false,
        debuggers: Never,
        unwinder: Never,
        perf_map: Switch("`--yjit --yjit-perf`"),
        jitdump: Never,
        limits: "Its map needs version 3.3, and has the same addresses more than once.",
    },
    Runtime {
        name: "PHP",
        files: &["php", "libphp", "opcache"],
        loads_hook_later: true,
        debuggers: Switch("`-d opcache.jit_debug=256`"),
        unwinder: Never,
        perf_map: Switch("`-d opcache.jit_debug=16`"),
        jitdump: Switch("`-d opcache.jit_debug=32`"),
        limits: "It compiles only once `opcache.jit` and `opcache.jit_buffer_size` are set.",
    },
    Runtime {
        name: "Erlang",
        files: &["beam.smp", "erl", "erlexec"],
        loads_hook_later: true,
        debuggers: Always,
        unwinder: Never,
        perf_map: Switch("`+JPperf map`"),
        jitdump: Switch("`+JPperf dump`"),
        limits: "gdb needs Erlang's own reader for its images, and OTP 25 never unregisters purged code.",
    },
    Runtime {
        name: "QEMU",
        files: &["qemu-*"],
        loads_hook_later: false,
        debuggers: Always,
        unwinder: Never,
        perf_map: Switch("`-perfmap`"),
        jitdump: Switch("`-jitdump`"),
        limits: "Debuggers get one function for all its code. The options for perf need version 8.",
    },
    Runtime {
        name: "LuaJIT",
        files: &["luajit", "libluajit"],
        loads_hook_later: false,
        debuggers: Switch("the build flag `-DLUAJIT_USE_GDBJIT`"),
        unwinder: Always,
        perf_map: Switch("the build flag `-DLUAJIT_USE_PERFTOOLS`"),
        jitdump: Never,
        limits: "Distributions build it with neither flag, and strip it.",
    },
    Runtime {
        name: "oneDNN",
        files: &["libdnnl"],
        loads_hook_later: false,
        debuggers: Never,
        unwinder: Never,
        perf_map: Switch("`ONEDNN_JIT_PROFILE=2`"),
        jitdump: Switch("`ONEDNN_JIT_PROFILE=4`"),
        limits: "Its map has the same addresses more than once.",
    },
    Runtime {
        name: "MLIR",
        files: &["mlir-runner", "libMLIR", "libMLIRExecutionEngineShared", "_mlirExecutionEngine*"],
        loads_hook_later: false,
        debuggers: Always,
        unwinder: Always,
        perf_map: Never,
        jitdump: Switch("`enablePerfNotificationListener`, if LLVM was built with `LLVM_USE_PERF`"),
        limits: "Its engine tells debuggers nothing if `enableGDBNotificationListener` is off.",
    },
    Runtime {
        name: "LLVM",
        files: &["libLLVM", "lli"],
        loads_hook_later: false,
        debuggers: Switch("`enableDebuggerSupport(jit)`, or on RuntimeDyld `createGDBRegistrationListener`"),
        unwinder: Always,
        perf_map: Never,
        jitdump: Switch("`PerfSupportPlugin`, or on RuntimeDyld `createPerfJITEventListener`"),
        limits: "JITLink never unregisters its code from debuggers.",
    },
    Runtime {
        name: "CPython",
        files: &["python", "libpython"],
        loads_hook_later: true,
        debuggers: Never,
        unwinder: Never,
        perf_map: Switch("`-X perf` (3.12 or later)"),
        jitdump: Switch("`-X perf_jit` (3.13 or later)"),
        limits: "It tells perf only of its trampolines. JITs such as numba come as libraries, and speak for themselves.",
    },
];

impl Runtime {
    pub fn named(name: &str) -> Option<&'static Self> {
        RUNTIMES.iter().find(|runtime| runtime.name == name)
    }

    /// The runtime that a file belongs to, by the last part of its path.
    pub fn of_file(name: &str) -> Option<&'static Self> {
        RUNTIMES.iter().find(|runtime| runtime.has_file(name))
    }

    /// The first runtime in the table that one of the files belongs to.
    pub fn among<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Option<&'static Self> {
        RUNTIMES.iter().find(|runtime| names.clone().any(|name| runtime.has_file(name)))
    }

    fn has_file(&self, name: &str) -> bool {
        let stem = name.split(".so").next().unwrap_or(name);
        let stem = stem.trim_end_matches(|letter| matches!(letter, '.' | '-' | '0'..='9'));
        self.files.iter().any(|file| file.strip_suffix('*').map_or(*file == stem, |start| name.starts_with(start)))
    }

    /// How to have it tell debuggers of its code.
    pub fn for_debuggers(&self) -> String {
        self.advice("registers its code", "tells debuggers nothing", self.debuggers)
    }

    pub fn for_unwinder(&self) -> String {
        self.advice("registers tables", "registers no tables", self.unwinder)
    }

    pub fn for_perf(&self) -> String {
        match (self.perf_map, self.jitdump) {
            (Switch(map), Switch(dump)) => format!("{} writes a jitdump with {dump}, and a map with {map}", self.name),
            (map, Never) => self.advice("writes a map", "tells perf nothing", map),
            (_, dump) => self.advice("writes a jitdump", "tells perf nothing", dump),
        }
    }

    fn advice(&self, does: &str, never: &str, support: Support) -> String {
        match support {
            Always => format!("{} {does} whenever it compiles", self.name),
            Switch(switch) => format!("{} {does} with {switch}", self.name),
            Never => format!("{} {never}", self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_known_by_its_whole_stem() {
        let name = |file| Runtime::of_file(file).map(|runtime| runtime.name);
        let known = ["python3.11", "libLLVM-22.so", "qemu-x86_64", "beam.smp"].map(name);
        assert_eq!(known, ["CPython", "LLVM", "QEMU", "Erlang"].map(Some));
        assert_eq!(["inode_test", "node-tests", "monotonic", "javac", ""].map(name), [None; 5]);
    }

    #[test]
    fn a_runtime_wins_over_its_host_and_its_llvm() {
        let runtime = Runtime::among(["python3", "libLLVM.so.22.1", "libllvmlite.so"].into_iter());
        assert_eq!(runtime.map(|runtime| runtime.name), Some("numba"));
    }
}
