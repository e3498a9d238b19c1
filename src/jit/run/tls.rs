//! Thread-local variables of JIT code, which is compiled to ask `__emutls_get_address` for them.
//!
//! libgcc has such a function, but it keeps every copy until its thread ends, however many modules come and go.

#![expect(unsafe_code, reason = "JIT code calls it with its own control blocks")]

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CString, c_void};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::errno::Errno;
use nix::unistd::{Pid, getpid, gettid};
use parking_lot::Mutex;

/// The prefix of the symbol that the compiler gives a variable's control block.
const CONTROL_PREFIX: &str = "__emutls_v.";
/// The prefix of the symbol of its initial value.
const INITIAL_PREFIX: &str = "__emutls_t.";

/// The symbols that stand for a thread-local variable in an object. Code refers to the first.
pub fn symbols(variable: &str) -> [String; 2] {
    [CONTROL_PREFIX, INITIAL_PREFIX].map(|prefix| format!("{prefix}{variable}"))
}

/// The block that the compiler emits for each variable.
#[repr(C)]
pub struct Control {
    size: usize,
    /// 0 marks a block of ours that stands for a variable of the host's. `initial` is then its name.
    alignment: usize,
    /// The runtime's own word. We keep a serial number above a slot there, or 0 before the first use.
    ticket: AtomicU64,
    initial: *const u8,
}

const SLOT_BITS: u32 = 24;

fn slot_of(ticket: u64) -> usize {
    (ticket & ((1 << SLOT_BITS) - 1)) as usize
}

/// One thread's copy of one variable.
struct Storage(NonNull<u8>, Layout);

// SAFETY: it is plain memory.
unsafe impl Send for Storage {}

impl Drop for Storage {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr(), self.1) };
    }
}

struct Variable {
    ticket: u64,
    /// By the address of the thread's table.
    copies: BTreeMap<usize, Storage>,
}

struct Variables {
    /// By the address of the control block.
    live: BTreeMap<u64, Variable>,
    free_slots: Vec<usize>,
    serial: u64,
    /// The threads that have begun to end, each with the address of its table.
    ending: Vec<(Pid, usize)>,
    /// The blocks that stand for the host's variables, by name.
    bridges: BTreeMap<CString, u64>,
}

static VARIABLES: Mutex<Variables> = Mutex::new(Variables {
    live: BTreeMap::new(),
    free_slots: Vec::new(),
    serial: 0,
    ending: Vec::new(),
    bridges: BTreeMap::new(),
});

/// A thread's copies by slot, each with its ticket, so that a slot's earlier variable is never taken for its present
/// one.
type Table = Vec<(u64, *mut u8)>;

thread_local! {
    /// It has no destructor, so that it still works inside the destructors of C++'s thread-local objects.
    static TABLE: Cell<*mut Table> = const { Cell::new(ptr::null_mut()) };
}

/// # Safety
///
/// `control` is a compiler's block in a loaded module, or comes from [`bridge`].
pub unsafe extern "C" fn get_address(control: &Control) -> *mut u8 {
    let ticket = control.ticket.load(Ordering::Acquire);
    // SAFETY: only this thread uses its table.
    match unsafe { TABLE.get().as_ref() }.and_then(|table| table.get(slot_of(ticket))) {
        Some(&(known, address)) if known == ticket && ticket != 0 => address,
        // SAFETY: the caller guarantees that `control` is a compiler's block in a loaded module, or a bridge's.
        _ => unsafe { first_use(control) },
    }
}

#[cold]
unsafe fn first_use(control: &Control) -> *mut u8 {
    // SAFETY: a bridge's name is a C string, and `dlsym` gives the calling thread's copy of a thread-local symbol.
    let hosts = (control.alignment == 0).then(|| unsafe { libc::dlsym(libc::RTLD_DEFAULT, control.initial.cast()) });
    let table = own_table();

    let Variables { live, free_slots, serial, .. } = &mut *VARIABLES.lock();
    let next_slot = live.len();
    let variable = live.entry(ptr::from_ref(control).addr() as u64).or_insert_with(|| {
        *serial += 1;
        Variable {
            ticket: *serial << SLOT_BITS | free_slots.pop().unwrap_or(next_slot) as u64,
            copies: BTreeMap::new(),
        }
    });
    control.ticket.store(variable.ticket, Ordering::Release);
    let address = hosts.map(<*mut c_void>::cast).unwrap_or_else(|| {
        let layout = Layout::from_size_align(control.size.max(1), control.alignment).expect("the compiler's layout");
        // SAFETY: the size is not 0, and an initial value, if there is one, has the variable's size.
        unsafe {
            let copy = NonNull::new(alloc::alloc_zeroed(layout)).unwrap_or_else(|| alloc::handle_alloc_error(layout));
            if !control.initial.is_null() {
                copy.as_ptr().copy_from_nonoverlapping(control.initial, control.size);
            }
            variable.copies.insert(table.addr(), Storage(copy, layout));
            copy.as_ptr()
        }
    });

    // SAFETY: only this thread uses its table.
    let (table, slot) = (unsafe { &mut *table }, slot_of(variable.ticket));
    table.resize(table.len().max(slot + 1), (0, ptr::null_mut()));
    table[slot] = (variable.ticket, address);
    address
}

fn is_gone(thread: Pid) -> bool {
    // SAFETY: signal 0 is not sent.
    Errno::result(unsafe { libc::syscall(libc::SYS_tgkill, getpid().as_raw(), thread.as_raw(), 0) })
        == Err(Errno::ESRCH)
}

fn own_table() -> *mut Table {
    /// The destructors of other keys may come later and use the variables, so only the next thread to end frees them.
    extern "C" fn at_thread_exit(table: *mut c_void) {
        let Variables { live, ending, .. } = &mut *VARIABLES.lock();
        for (_, table) in ending.extract_if(.., |&mut (thread, _)| is_gone(thread)) {
            live.values_mut().for_each(|variable| drop(variable.copies.remove(&table)));
            // SAFETY: it is the box made below, and its thread has gone.
            drop(unsafe { Box::from_raw(ptr::with_exposed_provenance_mut::<Table>(table)) });
        }
        ending.push((gettid(), table.expose_provenance()));
    }
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

    if TABLE.get().is_null() {
        TABLE.set(Box::into_raw(Box::default()));
        let mut key = 0;
        // SAFETY: the destructor takes this box. If the process has no key left, the copies go with their modules.
        unsafe {
            let key =
                KEY.get_or_init(|| (libc::pthread_key_create(&raw mut key, Some(at_thread_exit)) == 0).then_some(key));
            key.iter().for_each(|&key| _ = libc::pthread_setspecific(key, TABLE.get().cast()));
        }
    }
    TABLE.get()
}

/// If `symbol` is the control block of a thread-local variable that the process has, a block that leads to it.
///
/// libstdc++'s `std::call_once` needs two.
pub fn bridge(symbol: &str) -> Option<u64> {
    let name = CString::new(symbol.strip_prefix(CONTROL_PREFIX)?).ok()?;
    // SAFETY: the name is a C string.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })?;
    Some(*VARIABLES.lock().bridges.entry(name).or_insert_with_key(|name| {
        let control = Control { size: 0, alignment: 0, ticket: AtomicU64::new(0), initial: name.as_ptr().cast() };
        Box::into_raw(Box::new(control)).expose_provenance() as u64
    }))
}

/// Frees every thread's copies of the variables in the memory of a module that is going.
pub fn free_within(memory: impl Iterator<Item = Range<u64>>) {
    let Variables { live, free_slots, .. } = &mut *VARIABLES.lock();
    for segment in memory {
        free_slots.extend(live.extract_if(segment, |_, _| true).map(|(_, variable)| slot_of(variable.ticket)));
    }
}
