//! Collects the errors that MLIR reports during one call.

#![expect(unsafe_code, reason = "calls into MLIR")]

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ptr;

use super::sys::{self, LogicalResult};

/// A place in a source file. The line is 0 if only the file is known.
pub(super) struct SourceLocation {
    pub file: String,
    pub line: u32,
    pub column: u32,
}

impl SourceLocation {
    /// # Safety
    ///
    /// The location's context must be alive.
    pub unsafe fn of(location: sys::Location) -> Self {
        let (mut line, mut column) = (0, 0);
        // SAFETY: the caller guarantees that the location's context is alive.
        let file = unsafe { sys::jitsan_mlir_place(location, &mut line, &mut column).text() };
        Self { file: if file.is_empty() { "<module>".to_owned() } else { file }, line, column }
    }
}

pub(super) struct Complaint {
    pub place: SourceLocation,
    pub message: String,
}

pub(super) fn describe(complaints: &[Complaint]) -> String {
    let line = |Complaint { place, message }: &Complaint| match place.line {
        0 => message.clone(),
        line => format!("{}:{line}:{}: {message}", place.file, place.column),
    };
    complaints.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Whose context it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ContextOwner {
    Us,
    /// The caller's own handlers see every diagnostic too.
    Caller,
}

thread_local! {
    /// A context's handlers hear from all the threads that use it.
    static COLLECTED: RefCell<Option<(ContextOwner, Vec<Complaint>)>> = const { RefCell::new(None) };
}

unsafe extern "C" fn collect(diagnostic: sys::Diagnostic, _: *mut c_void) -> LogicalResult {
    const ERROR: c_int = 0;
    // SAFETY: MLIR passes a live diagnostic.
    let consumed = COLLECTED.try_with(|collected| unsafe {
        let mut collected = collected.borrow_mut();
        let (owner, complaints) = collected.as_mut().filter(|_| sys::mlirDiagnosticGetSeverity(diagnostic) == ERROR)?;
        let message = sys::printed(|printer, data| sys::mlirDiagnosticPrint(diagnostic, printer, data));
        let place = SourceLocation::of(sys::mlirDiagnosticGetLocation(diagnostic));
        complaints.push(Complaint { place, message: String::from_utf8_lossy(&message).trim_end().to_owned() });
        Some(*owner == ContextOwner::Us)
    });
    LogicalResult((consumed == Ok(Some(true))).into())
}

/// What `work` returns, and the errors that MLIR reported on this thread meanwhile.
///
/// # Safety
///
/// The context must be alive.
pub(super) unsafe fn during<T>(
    context: sys::Context,
    owner: ContextOwner,
    work: impl FnOnce() -> T,
) -> (T, Vec<Complaint>) {
    let outer = COLLECTED.replace(Some((owner, Vec::new())));
    // SAFETY: the caller guarantees that the context is alive. The handler has no data that could dangle.
    let result = unsafe {
        let handler = sys::mlirContextAttachDiagnosticHandler(context, collect, ptr::null_mut(), ptr::null());
        let result = work();
        sys::mlirContextDetachDiagnosticHandler(context, handler);
        result
    };
    (result, COLLECTED.replace(outer).map(|(_, complaints)| complaints).unwrap_or_default())
}
