//! Keeps a copy of our library on disk, where a debugger can still read it once the process is a core file.

#![cfg_attr(target_feature = "crt-static", allow(dead_code, reason = "a static executable has the symbols linked in"))]

use std::env;
use std::fs::{self, DirBuilder, File};
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use foldhash::quality::FixedState;
use nix::unistd::{geteuid, gettid};

/// The path of a file with these contents that no other user can change, if there is a place for one.
pub(super) fn copy_of(library: &[u8]) -> Option<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let folders =
        [cache.map(|cache| cache.join("jitsan")), Some(env::temp_dir().join(format!("jitsan-{}", geteuid())))];
    folders.into_iter().flatten().filter(|folder| folder.is_absolute()).find_map(|it| copy_in(&it, library).ok())
}

/// Whether only we or root can rename or replace what is at `path`, which has no links in it.
fn is_ours(path: &Path) -> bool {
    const STICKY: u32 = 0o1000;
    path.ancestors().all(|part| {
        part.symlink_metadata().is_ok_and(|meta| {
            let is_shut = meta.mode() & 0o022 == 0 || (meta.is_dir() && meta.mode() & STICKY != 0);
            is_shut && [0, geteuid().as_raw()].contains(&meta.uid())
        })
    })
}

fn copy_in(folder: &Path, library: &[u8]) -> io::Result<PathBuf> {
    let refuse_unless = |is_safe: bool| is_safe.then_some(()).ok_or(io::ErrorKind::PermissionDenied);
    // Under sudo, the home may be another user's, in which nothing of root's should be left.
    let existing = folder.ancestors().find_map(|part| part.canonicalize().ok());
    refuse_unless(existing.is_some_and(|existing| is_ours(&existing)))?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let path = folder.canonicalize()?.join(format!("jitsan-{:016x}.so", FixedState::default().hash_one(library)));
    refuse_unless(path.parent().is_some_and(is_ours))?;

    if !is_ours(&path) || fs::read(&path).ok().as_deref() != Some(library) {
        // Processes that start together each write their own, so none ever loads half a file.
        let partial = path.with_extension(gettid().to_string());
        let mut file = File::options().write(true).create_new(true).mode(0o500).open(&partial)?;
        file.write_all(library)
            .and_then(|()| fs::rename(&partial, &path))
            .inspect_err(|_| drop(fs::remove_file(&partial)))?;
    }
    Ok(path)
}
