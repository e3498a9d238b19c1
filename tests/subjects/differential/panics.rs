//! A panic that drops values on its way, and is caught.

#![no_main]

use std::panic;

struct Noisy(u32);

impl Drop for Noisy {
    fn drop(&mut self) {
        println!("dropped {}", self.0);
    }
}

#[inline(never)]
fn descend(depth: u32) {
    let _here = Noisy(depth);
    if depth == 0 { panic::resume_unwind(Box::new(7_i32)) } else { descend(depth - 1) }
}

#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    *panic::catch_unwind(|| descend(2)).unwrap_err().downcast().unwrap()
}
