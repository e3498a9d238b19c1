//! The process's one LLJIT, which only links.
//!
//! Making an LLJIT costs more than compiling a small module, so all `Jit`s share one, and each module gets a dylib of
//! its own in it. A link takes a small part of the time that compiling does, so links go one at a time. That keeps all
//! of ORC's work, and so its error reports, on the thread that asked.

#![expect(unsafe_code, reason = "calls into LLVM")]

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::{ptr, slice};

use parking_lot::Mutex;
use sys::error::LLVMErrorRef;
use sys::orc2::{self, LLVMOrcCSymbolMapPair, LLVMOrcExecutionSessionRef, LLVMOrcJITDylibRef, LLVMOrcObjectLayerRef};

use crate::jit::llvm::{self, sys};

/// Names that are no longer used are swept out of LLVM's pool after this many removals.
const REMOVALS_PER_SWEEP: u64 = 64;

struct Session {
    raw: LLVMOrcExecutionSessionRef,
    layer: LLVMOrcObjectLayerRef,
    dylibs_made: u64,
    /// Emptied dylibs are used again. LLVM 22 keeps a kilobyte for every address that a dylib has ever had.
    idle: Vec<LLVMOrcJITDylibRef>,
    removals: u64,
}

// SAFETY: ORC's objects have no tie to a thread.
unsafe impl Send for Session {}

/// It is never torn down, so modules may be dropped at any time up to the end of the process.
static SESSION: Mutex<Option<Session>> = Mutex::new(None);

thread_local! {
    /// A failed lookup says only that linking failed. The reason comes here.
    static REPORTED: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

extern "C" fn on_error(_: *mut c_void, error: LLVMErrorRef) {
    // SAFETY: the reporter owns the error.
    if let Err(message) = unsafe { llvm::take_error(error) } {
        let _ = REPORTED.try_with(|reported| reported.borrow_mut().push(message));
    }
}

type Addresses = HashMap<String, u64>;

extern "C" fn on_lookup(error: LLVMErrorRef, pairs: *mut LLVMOrcCSymbolMapPair, count: usize, out: *mut c_void) {
    // SAFETY: we own the error. Without one, there are `count` pairs with live names. `out` is `look_up`'s result.
    unsafe {
        *out.cast::<Result<Addresses, String>>() = llvm::take_error(error).map(|()| {
            let name = |pair: &LLVMOrcCSymbolMapPair| CStr::from_ptr(orc2::LLVMOrcSymbolStringPoolEntryStr(pair.Name));
            let pairs = slice::from_raw_parts(pairs, count).iter();
            pairs.map(|pair| (name(pair).to_string_lossy().into_owned(), pair.Sym.Address)).collect()
        });
    }
}

impl Session {
    fn new() -> Result<Self, String> {
        llvm::initialize();
        let mut jit = ptr::null_mut();
        // SAFETY: a null builder asks for the defaults, and the LLJIT is never disposed of.
        unsafe {
            llvm::take_error(orc2::lljit::LLVMOrcCreateLLJIT(&raw mut jit, ptr::null_mut()))?;
            let raw = orc2::lljit::LLVMOrcLLJITGetExecutionSession(jit);
            orc2::LLVMOrcExecutionSessionSetErrorReporter(raw, on_error, ptr::null_mut());
            Ok(Self {
                raw,
                layer: orc2::lljit::LLVMOrcLLJITGetObjLinkingLayer(jit),
                dylibs_made: 0,
                idle: Vec::new(),
                removals: 0,
            })
        }
    }

    fn empty_dylib(&mut self) -> LLVMOrcJITDylibRef {
        self.idle.pop().unwrap_or_else(|| {
            self.dylibs_made += 1;
            let name = llvm::c_name(&self.dylibs_made.to_string());
            // SAFETY: the session is alive, and the name is new.
            unsafe { orc2::LLVMOrcExecutionSessionCreateBareJITDylib(self.raw, name.as_ptr()) }
        })
    }

    fn intern(&self, name: &str) -> orc2::LLVMOrcSymbolStringPoolEntryRef {
        // SAFETY: the session is alive.
        unsafe { orc2::LLVMOrcExecutionSessionIntern(self.raw, llvm::c_name(name).as_ptr()) }
    }

    fn define(&self, dylib: LLVMOrcJITDylibRef, symbols: &[(&str, u64)]) -> Result<(), String> {
        if symbols.is_empty() {
            return Ok(());
        }
        let pair = |&(name, address): &(&str, u64)| {
            let flags = orc2::LLVMJITSymbolFlags { GenericFlags: 0, TargetFlags: 0 };
            LLVMOrcCSymbolMapPair {
                Name: self.intern(name),
                Sym: orc2::LLVMJITEvaluatedSymbol { Address: address, Flags: flags },
            }
        };
        let mut pairs: Vec<_> = symbols.iter().map(pair).collect();
        // SAFETY: the unit takes the names over, and the dylib takes the unit over unless that fails.
        unsafe {
            let unit = orc2::LLVMOrcAbsoluteSymbols(pairs.as_mut_ptr(), pairs.len());
            llvm::take_error(orc2::LLVMOrcJITDylibDefine(dylib, unit))
                .inspect_err(|_| orc2::LLVMOrcDisposeMaterializationUnit(unit))
        }
    }

    /// Links whatever defines `names`, and says where they ended up.
    fn look_up(&self, dylib: LLVMOrcJITDylibRef, names: &[String]) -> Result<Addresses, String> {
        let element = |name: &String| orc2::LLVMOrcCLookupSetElement {
            Name: self.intern(name),
            LookupFlags: orc2::LLVMOrcSymbolLookupFlags::LLVMOrcSymbolLookupFlagsRequiredSymbol,
        };
        let mut set: Vec<_> = names.iter().map(element).collect();
        let flags = orc2::LLVMOrcJITDylibLookupFlags::LLVMOrcJITDylibLookupFlagsMatchAllSymbols;
        let mut order = orc2::LLVMOrcCJITDylibSearchOrderElement { JD: dylib, JDLookupFlags: flags };
        let mut result: Result<Addresses, String> = Err("the lookup did not finish".to_owned());
        // SAFETY: the arrays have the lengths given, and the lookup takes the names over.
        // An LLJIT without compile threads works in place, and our lock
        // keeps other threads from picking its work up, so the callback has run by the time that this returns.
        unsafe {
            let (kind, out) = (orc2::LLVMOrcLookupKind::LLVMOrcLookupKindStatic, (&raw mut result).cast());
            orc2::LLVMOrcExecutionSessionLookup(
                self.raw,
                kind,
                &raw mut order,
                1,
                set.as_mut_ptr(),
                set.len(),
                on_lookup,
                out,
            );
        }
        let reported = REPORTED.try_with(RefCell::take).unwrap_or_default();
        result.map_err(|failure| if reported.is_empty() { failure } else { reported.join("\n") })
    }
}

/// One object in memory. Dropping it frees the code.
pub struct Dylib(LLVMOrcJITDylibRef);

// SAFETY: it is touched only under the session's lock.
unsafe impl Send for Dylib {}
// SAFETY: a shared reference can do nothing with it.
unsafe impl Sync for Dylib {}

/// What to link. `jitsan_add_object` in the shim describes `object` and `stub`.
pub struct Link<'a> {
    pub name: &'a str,
    pub object: &'a [u8],
    pub stub: &'a [u8],
    pub imports: &'a [(&'a str, u64)],
    /// The symbols whose addresses are wanted. There must be at least one.
    pub wanted: &'a [String],
}

impl Link<'_> {
    pub fn run(self) -> Result<(Dylib, Addresses), String> {
        let Self { name, object, stub, imports, wanted } = self;
        let mut guard = SESSION.lock();
        let session = match &mut *guard {
            Some(session) => session,
            none => none.insert(Session::new()?),
        };
        let (name, dylib) = (llvm::c_name(name), Dylib(session.empty_dylib()));
        let addresses = session.define(dylib.0, imports).and_then(|()| {
            let (layer, name) = (session.layer, name.as_ptr());
            // SAFETY: the slices have the lengths given, and outlive the lookup and, if that fails, the dylib.
            unsafe {
                let (object, size) = (object.as_ptr(), object.len());
                llvm::take_error(llvm::jitsan_add_object(
                    layer,
                    dylib.0,
                    name,
                    object,
                    size,
                    stub.as_ptr(),
                    stub.len(),
                ))?;
            }
            session.look_up(dylib.0, wanted)
        });
        // A failure drops the dylib, which takes the lock.
        drop(guard);
        Ok((dylib, addresses?))
    }
}

impl Drop for Dylib {
    fn drop(&mut self) {
        let mut guard = SESSION.lock();
        let Some(session) = guard.as_mut() else { return };
        session.removals += 1;
        // SAFETY: the dylib is alive. If its memory cannot be unmapped it leaks, and nothing more can be done.
        unsafe {
            if llvm::take_error(orc2::LLVMOrcJITDylibClear(self.0)).is_ok() {
                session.idle.push(self.0);
            }
            if session.removals.is_multiple_of(REMOVALS_PER_SWEEP) {
                orc2::LLVMOrcSymbolStringPoolClearDeadEntries(orc2::LLVMOrcExecutionSessionGetSymbolStringPool(
                    session.raw,
                ));
            }
        }
    }
}
