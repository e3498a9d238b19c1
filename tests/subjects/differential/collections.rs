//! Maps, boxed closures and formatting.

#![no_main]

use std::collections::BTreeMap;

#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    let mut lengths = BTreeMap::new();
    for word in "the quick brown fox".split(' ') {
        *lengths.entry(word.len()).or_insert(0) += 1;
    }
    let scale: Box<dyn Fn(usize) -> f64> = Box::new(|count| count as f64 / 3.0);
    println!("{lengths:?} {:.3}", scale(lengths.len()));
    0
}
