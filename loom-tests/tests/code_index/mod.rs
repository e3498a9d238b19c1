//! The shipped source by which a signal handler reads the index of JIT code while another thread changes it.

#![expect(unsafe_code, reason = "is the one writer")]

#[expect(dead_code, reason = "a model cannot fork")]
#[path = "../../../src/code_index/left_right.rs"]
mod left_right;

mod primitives {
    pub use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::AtomicUsize;
    pub use loom::thread::yield_now as pause;
}

use loom::sync::Arc;
use loom::sync::atomic::AtomicBool;
use loom::sync::atomic::Ordering::Relaxed;
use loom::thread;

use self::left_right::LeftRight;
use self::primitives::UnsafeCell;

#[test]
fn no_reader_meets_a_change_or_an_image_that_has_been_freed() {
    loom::model(|| {
        let is_listed =
            Arc::new(LeftRight::new([false; 2].map(UnsafeCell::new), Default::default(), Default::default()));
        let image = Arc::new(AtomicBool::new(true));
        let handler = thread::spawn({
            let (is_listed, image) = (Arc::clone(&is_listed), Arc::clone(&image));
            move || {
                for _ in 0..2 {
                    is_listed.read(|&is_listed| assert!(!is_listed || image.load(Relaxed), "a freed image was read"));
                }
            }
        });
        for value in [true, false] {
            // SAFETY: only this thread writes.
            unsafe { is_listed.write(|is_listed| *is_listed = value) };
        }
        image.store(false, Relaxed);
        handler.join().unwrap();
    });
}
