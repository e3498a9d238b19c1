//! Registers one function. It is linked as a static executable, which can load no library.

use jitsan::{Registry, image};

/// A debugger stops here while the function is registered.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn probe() {
    std::hint::black_box(Registry::global().len());
}

fn main() {
    let registration = Registry::global().register(image::for_function("ours_fn", 0x7000_0000..0x7000_0010));
    probe();
    drop(registration.unwrap());
}
