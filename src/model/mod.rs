//! The real registry inside your own `loom::model`, watched by a modelled debugger.
//!
//! ```
//! use jitsan::model::{Debugger, loom};
//!
//! loom::model(|| {
//!     let debugger = Debugger::new();
//!     let registry = debugger.registry();
//!     let test = {
//!         let (debugger, registry) = (debugger.clone(), registry.clone());
//!         move |name| {
//!             let code = debugger.map_code(name);
//!             let registration = registry.register(code.image()).unwrap();
//!             code.run();
//!             drop(registration); // Swap these two lines, and loom finds the fault.
//!             drop(code);
//!         }
//!     };
//!     let other = loom::thread::spawn({
//!         let test = test.clone();
//!         move || test("a")
//!     });
//!     test("b");
//!     other.join().unwrap();
//!     debugger.verify().unwrap();
//! });
//! ```

mod debugger;

use std::sync::Arc;

/// The loom that the models run on, so that no second dependency is needed.
pub use loom;

pub use self::debugger::{Code, Debugger, Violation};
use crate::Registry;
use crate::registry::list::{AtHook, Descriptor, Port};
pub use crate::sync::Loom;

impl Debugger {
    /// A new registry whose hook stops in this debugger. It runs the shipped source on loom's lock and memory.
    ///
    /// The frame rules of a description that is registered there go to a modelled unwinder.
    pub fn registry(&self) -> Registry<Loom> {
        Registry::with_port(
            ModelPort { descriptor: Descriptor::new(), debugger: self.clone() },
            Some(Arc::new(self.clone())),
        )
    }
}

struct ModelPort {
    descriptor: Descriptor<Loom>,
    debugger: Debugger,
}

impl Port<Loom> for ModelPort {
    fn descriptor(&self) -> &Descriptor<Loom> {
        &self.descriptor
    }

    fn notify(&self, at_hook: AtHook<'_, Loom>) {
        let (register, entry, image) = at_hook.read();
        if register {
            self.debugger.registered(entry, image);
        } else {
            self.debugger.unregistered(entry);
        }
        match at_hook.walk() {
            Ok(listed) if listed.contains(&entry) == register => {}
            Ok(_) => self.debugger.fail("the list disagrees with what the hook announced"),
            // Going on would follow the broken link into freed memory.
            Err(error) => panic!("{error}"),
        }
    }
}
