//! Which debugger is tracing this process.

use std::fs;

/// The debuggers that need something special.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tracer {
    Gdb,
    Lldb,
}

/// It reads two files, so ask only once a breakpoint has been seen in a hook.
pub(super) fn tracer() -> Option<Tracer> {
    let status = fs::read("/proc/thread-self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    let pid = status.lines().find_map(|line| line.strip_prefix("TracerPid:"))?.trim();
    let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
    [("gdb", Tracer::Gdb), ("lldb", Tracer::Lldb)].into_iter().find(|(part, _)| name.contains(part)).map(|(_, it)| it)
}
