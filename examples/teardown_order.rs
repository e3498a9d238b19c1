//! A backend's own loom test, which catches a wrong teardown order: `cargo run --example teardown_order --features loom`.
//!
//! In your crate, the one thing to add is a dev-dependency on jitsan with the feature `loom`.

use std::sync::{Arc, Mutex};

use jitsan::model::{Code, Debugger, Loom, Violation, loom};
use jitsan::registry::Platform;
use jitsan::{Registration, Registry};

/// The backend's compiled function. Being generic over the platform and the memory, it is the code that ships.
trait Compiled<P: Platform, Memory>: 'static {
    fn new(memory: Memory, registration: Registration<P>) -> Self;
    fn memory(&self) -> &Memory;
}

/// Fields drop in order, so this frees the code while it is still registered.
struct FreesFirst<P: Platform, Memory> {
    memory: Memory,
    _registration: Registration<P>,
}

struct UnregistersFirst<P: Platform, Memory> {
    _registration: Registration<P>,
    memory: Memory,
}

impl<P: Platform, Memory: 'static> Compiled<P, Memory> for FreesFirst<P, Memory> {
    fn new(memory: Memory, _registration: Registration<P>) -> Self {
        Self { memory, _registration }
    }
    fn memory(&self) -> &Memory {
        &self.memory
    }
}

impl<P: Platform, Memory: 'static> Compiled<P, Memory> for UnregistersFirst<P, Memory> {
    fn new(memory: Memory, _registration: Registration<P>) -> Self {
        Self { _registration, memory }
    }
    fn memory(&self) -> &Memory {
        &self.memory
    }
}

fn unit_test<F: Compiled<Loom, Code>>(debugger: &Debugger, registry: &Registry<Loom>, name: &str) {
    let code = debugger.map_code(name);
    let registration = registry.register(code.image()).unwrap();
    F::new(code, registration).memory().run();
}

/// Runs two unit tests at once, in every interleaving. A test of your own would just unwrap `verify`.
fn model<F: Compiled<Loom, Code>>() -> Result<(), Violation> {
    let verdict = Arc::new(Mutex::new(Ok(())));
    loom::model({
        let verdict = Arc::clone(&verdict);
        move || {
            let debugger = Debugger::new();
            let registry = debugger.registry();
            let other = loom::thread::spawn({
                let (debugger, registry) = (debugger.clone(), registry.clone());
                move || unit_test::<F>(&debugger, &registry, "test_a")
            });
            unit_test::<F>(&debugger, &registry, "test_b");
            other.join().unwrap();

            assert!(registry.is_empty() && registry.verify().is_ok());
            if let Err(violation) = debugger.verify() {
                *verdict.lock().unwrap() = Err(violation);
            }
        }
    });
    verdict.lock().unwrap().clone()
}

fn main() {
    let violation = model::<FreesFirst<Loom, Code>>().expect_err("loom finds the fault");
    assert!(violation.what.contains("which is still listed"));
    println!("Freeing the code first:\n{violation}\n");

    model::<UnregistersFirst<Loom, Code>>().unwrap();
    println!("Unregistering first: no interleaving fails.");
}

#[test]
fn only_the_wrong_order_is_caught() {
    main();
}
