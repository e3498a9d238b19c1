//! Forty Rust tests. FAULT says what is wrong with them, if anything.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

static DIRTY: AtomicBool = AtomicBool::new(false);

fn fault(name: &str) -> bool {
    std::env::var("FAULT").is_ok_and(|fault| fault == name)
}

/// The version with the action, the relevant entry and the first.
#[unsafe(no_mangle)]
static mut __jit_debug_descriptor: [usize; 3] = [1, 0, 0];

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn __jit_debug_register_code() {
    std::hint::black_box(&raw const __jit_debug_descriptor);
}

/// Registers an image for a custom reader, for good.
fn register(image: &[u8]) {
    static LOCK: Mutex<()> = Mutex::new(());
    let _held = LOCK.lock();
    // SAFETY: the lock is held, and entries are never freed.
    unsafe {
        let first = __jit_debug_descriptor[2];
        let entry = Box::into_raw(Box::new([first, 0, image.as_ptr() as usize, image.len()])) as usize;
        if first != 0 {
            (*(first as *mut [usize; 4]))[1] = entry;
        }
        __jit_debug_descriptor = [1 | 1 << 32, entry, entry];
    }
    __jit_debug_register_code();
}

mod with_a_long_name {
    use super::*;

    #[test]
    fn polluter() {
        DIRTY.store(true, SeqCst);
        if fault("stale") {
            let image = vec![1; 64].leak();
            std::thread::scope(|scope| drop(scope.spawn(|| register(image))));
            image.fill(std::hint::black_box(2));
        }
    }

    #[test]
    fn victim_été() {
        assert!(!(fault("pair") && DIRTY.load(SeqCst)), "polluted");
        assert!(!fault("runner") || std::env::var("RUNNER").is_ok_and(|name| name == "a b"));
        assert!(!fault("variable") || std::env::var("RUSTC_BOOTSTRAP").is_err());
        if fault("nightly") {
            let rustc =
                std::process::Command::new("rustc").args(["-Zunstable-options", "--print=sysroot"]).output().unwrap();
            assert!(!rustc.status.success(), "rustc takes unstable options");
        }
        if fault("stale") {
            register(b"another image");
        }
    }

    static USERS: AtomicUsize = AtomicUsize::new(0);

    /// Whether libtest's main thread is waiting for the calling test alone, and so will start no other beside it.
    fn is_last_running() -> bool {
        let is_only_test = || std::fs::read_dir("/proc/self/task").unwrap().count() <= 2;
        let main_sleeps = || std::fs::read_to_string("/proc/self/stat").unwrap().contains(") S ");
        is_only_test() && main_sleeps() && is_only_test()
    }

    /// Two tests meet here if they can, and then both fail.
    fn use_alone() {
        if fault("together") {
            USERS.fetch_add(1, SeqCst);
            while USERS.load(SeqCst) == 1 && !is_last_running() {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            assert!(USERS.compare_exchange(1, 0, SeqCst, SeqCst).is_ok());
        }
    }

    #[test]
    fn left() {
        for _ in 0..if fault("noisy") { 200_000 } else { 0 } {
            std::io::Write::write_all(&mut std::io::stderr(), b"past the capture\n").unwrap();
        }
        use_alone();
    }

    #[test]
    fn right() {
        print!("{}", "x".repeat(if fault("noisy") { 4 << 20 } else { 0 }));
        use_alone();
    }
}

#[test]
#[ignore]
fn ignored() {
    panic!();
}

macro_rules! plain {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {}
    )*};
}

plain!(a b c d e f g h i j k l m n o p q r s t u v w x y z aa ab ac ad ae af ag ah ai);
