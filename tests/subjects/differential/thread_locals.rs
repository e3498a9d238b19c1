//! A thread-local value that is dropped when its thread ends.

#![no_main]

use std::cell::Cell;

struct Counter(Cell<u32>);

impl Drop for Counter {
    fn drop(&mut self) {
        println!("dropped at {}", self.0.get());
    }
}

thread_local!(static COUNTER: Counter = const { Counter(Cell::new(0)) });

#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    std::thread::spawn(|| COUNTER.with(|counter| counter.0.set(5))).join().unwrap();
    COUNTER.with(|counter| counter.0.replace(1)) as i32
}
