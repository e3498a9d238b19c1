//! What our own signals were set to by whoever started us.

use procfs::process::Process;

pub fn is_ignored(signal: i32) -> bool {
    Process::myself().and_then(|it| it.status()).is_ok_and(|status| status.sigign & 1 << (signal - 1) != 0)
}
