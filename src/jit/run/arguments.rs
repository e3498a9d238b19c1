//! The `argc`, `argv` and `envp` that the C library gives to constructors and to `main`.

#![expect(unsafe_code, reason = "reads the C library's `environ`")]

use std::ffi::{OsString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;

pub type Strings = *mut *mut c_char;

unsafe extern "C" {
    static mut environ: Strings;
}

/// They last to the end of the process, and C may write to them. The last pointer is null.
static WORDS: OnceLock<Vec<AtomicPtr<c_char>>> = OnceLock::new();

fn for_c(words: impl Iterator<Item = OsString>) -> Vec<AtomicPtr<c_char>> {
    let strings = words.map(|word| [word.into_vec(), vec![0]].concat().leak().as_mut_ptr().cast());
    strings.chain([ptr::null_mut()]).map(AtomicPtr::new).collect()
}

/// Makes JIT code see these in place of the process's own arguments. It must come before any of that code runs.
#[cfg(feature = "cli")]
pub fn replace(words: impl Iterator<Item = OsString>) {
    WORDS.get_or_init(|| for_c(words));
}

pub fn get() -> (c_int, Strings, Strings) {
    let words = WORDS.get_or_init(|| for_c(std::env::args_os()));
    // SAFETY: whoever changes the environment must see to it that no other thread reads it.
    (words.len() as c_int - 1, words.as_ptr().cast_mut().cast(), unsafe { environ })
}

/// A C-style `main`.
#[cfg(feature = "cli")]
pub type Main = unsafe extern "C" fn(c_int, Strings, Strings) -> c_int;
