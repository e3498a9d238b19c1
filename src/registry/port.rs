//! Gets announcements to a debugger that may be watching our pair of symbols, or only another JIT's.

use super::list::{AtHook, Descriptor, Port};
use super::tracer::Tracer;
use crate::sync::Platform;

/// A descriptor and its hook, which live as long as the process.
pub(super) trait Pair<P: Platform>: Send {
    fn descriptor(&self) -> &Descriptor<P>;

    /// Calls the hook, with the descriptor filled in.
    fn call_hook(&self, at_hook: &AtHook<'_, P>);

    /// Announces here what another descriptor has announced, and leaves this one's list alone.
    fn repeat(&self, at_hook: &AtHook<'_, P>);

    /// The debugger that has a breakpoint in the hook.
    fn watcher(&self) -> Option<Tracer>;
}

pub(super) struct Pairs<T> {
    pub own: T,
    pub rival: Option<T>,
}

impl<P: Platform, T: Pair<P>> Port<P> for Pairs<T> {
    fn descriptor(&self) -> &Descriptor<P> {
        self.own.descriptor()
    }

    fn notify(&self, at_hook: AtHook<'_, P>) {
        self.own.call_hook(&at_hook);
        let Some(rival) = &self.rival else { return };
        match rival.watcher() {
            // lldb watches one pair per process, and it will have found that one first.
            Some(Tracer::Lldb) => rival.repeat(&at_hook),
            // gdb 15 cannot find a library's descriptor beside a global one in the executable.
            Some(Tracer::Gdb) if self.own.watcher().is_none() => rival.repeat(&at_hook),
            Some(Tracer::Gdb) | None => {}
        }
    }

    fn is_watched_by_gdb(&self) -> bool {
        self.own.watcher().or_else(|| self.rival.as_ref()?.watcher()) == Some(Tracer::Gdb)
    }
}
