//! Debug files from debuginfod's cache, and from the servers that `DEBUGINFOD_URLS` names.

#![expect(unsafe_code, reason = "calls into elfutils' client, which gdb uses too")]

use std::env;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use libloading::Library;

type Begin = unsafe extern "C" fn() -> *mut c_void;
type Find = unsafe extern "C" fn(*mut c_void, *const u8, c_int, *mut *mut c_char) -> c_int;
type End = unsafe extern "C" fn(*mut c_void);

/// Whether the user has named a server. Debuggers do not look in the cache otherwise.
pub(super) fn is_enabled() -> bool {
    env::var_os("DEBUGINFOD_URLS").is_some_and(|urls| !urls.as_bytes().trim_ascii().is_empty())
}

/// Where the cache has this build's debug file, if it has it.
pub(super) fn cached(build_id: &[u8]) -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = |name| env::home_dir().map(|home| home.join(name));
    let cache = variable("DEBUGINFOD_CACHE_PATH")
        .or_else(|| in_home(".debuginfod_client_cache").filter(|folder| folder.is_dir()))
        .or_else(|| Some(variable("XDG_CACHE_HOME").or_else(|| in_home(".cache"))?.join("debuginfod_client")))?;
    Some(cache.join(hex::encode(build_id)).join("debuginfo"))
}

/// Has the file downloaded into the cache. It waits as long as `DEBUGINFOD_TIMEOUT` and `DEBUGINFOD_MAXTIME` allow.
pub(super) fn fetch(build_id: &[u8]) -> Option<PathBuf> {
    // SAFETY: its constructors only set libcurl up.
    static CLIENT: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new("libdebuginfod.so.1") }.ok());
    let library = is_enabled().then(|| CLIENT.as_ref())??;
    // SAFETY: these are the types in `debuginfod.h`. On success, the descriptor and the path are the caller's.
    unsafe {
        let (begin, end) = (library.get::<Begin>("debuginfod_begin").ok()?, library.get::<End>("debuginfod_end").ok()?);
        let (find, mut path) = (library.get::<Find>("debuginfod_find_debuginfo").ok()?, std::ptr::null_mut());
        let (length, client) = (build_id.len().try_into().ok()?, Some(begin()).filter(|client| !client.is_null())?);
        let file = find(client, build_id.as_ptr(), length, &raw mut path);
        end(client);
        (file >= 0).then(|| {
            drop(OwnedFd::from_raw_fd(file));
            let found = OsStr::from_bytes(CStr::from_ptr(path).to_bytes()).into();
            libc::free(path.cast());
            found
        })
    }
}
