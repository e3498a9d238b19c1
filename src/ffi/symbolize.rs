//! The functions of `jitsan.h` that name JIT code.

#![expect(unsafe_code, reason = "called from C")]

use std::ffi::c_void;

use crate::symbolize::{Frame, SignalSafe};

/// `jitsan_text`.
#[repr(C)]
struct Text(*const u8, usize);

/// `jitsan_frame`.
#[repr(C)]
pub struct GivenFrame {
    function: Text,
    module: Text,
    file: Text,
    line: u32,
    column: u32,
}

/// `jitsan_visitor`.
pub type Visitor = Option<unsafe extern "C" fn(&GivenFrame, *mut c_void)>;

/// # Safety
///
/// `visit` must be safe to call with `data`.
unsafe fn show(frame: &Frame<impl AsRef<str>>, visit: Visitor, data: *mut c_void) {
    let [function, module, file] = [Some(&frame.function), frame.module.as_ref(), frame.file.as_ref()].map(|text| {
        let text = text.map_or(&b"\0"[..0], |text| text.as_ref().as_bytes());
        Text(text.as_ptr(), text.len())
    });
    if let Some(visit) = visit {
        // SAFETY: the caller vouches for the call, and the text outlives it.
        unsafe { visit(&GivenFrame { function, module, file, line: frame.line, column: frame.column }, data) };
    }
}

pub unsafe fn symbolize(address: usize, visit: Visitor, data: *mut c_void) -> usize {
    let frames = crate::symbolize(address).map(|symbol| symbol.frames).unwrap_or_default();
    // SAFETY: the header says that `visit` is called with `data`.
    frames.iter().for_each(|frame| unsafe { show(frame, visit, data) });
    frames.len()
}

pub fn prepare_for_signals() {
    SignalSafe::prepare();
}

pub unsafe fn symbolize_in_signal(address: usize, visit: Visitor, data: *mut c_void) -> usize {
    // SAFETY: the header says that `visit` is called with `data`.
    SignalSafe::get().map_or(0, |names| names.symbolize(address, |frame| unsafe { show(&frame, visit, data) }))
}
