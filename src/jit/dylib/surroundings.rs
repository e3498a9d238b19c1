//! What a link reaches outside its namespace's lock: other namespaces, and the first calls of lazy functions.

use std::io::{self, Write};
use std::process;
use std::sync::{Arc, Weak};

use super::construction::Batch;
use super::graph::Id;
use super::handles::{Dylib, Hold, Kind, Owner};
use super::linker::Surroundings;
use crate::jit::engine::Engine;
use crate::jit::error::{AfterFailure, Error};
use crate::jit::link::stub::{Destination, Stub};
use crate::jit::link::{Inquiry, Symbol};
use crate::jit::run::lifetime::KeepAlive;
use crate::jit::stack;

impl Surroundings for Dylib {
    type Hold = Arc<Hold>;

    fn engine(&self) -> &Engine {
        &self.engine
    }

    fn find_imported(&self, name: &str, inquiry: &Inquiry) -> Result<Option<(Symbol, Arc<Hold>)>, Error> {
        let find = |import: &Arc<Owner>| match self.kind {
            Kind::Alone => import.find_alone(name).map(Ok),
            Kind::Shared => import.find_own(name, false, inquiry).transpose(),
        };
        self.imports().iter().find_map(find).transpose()
    }

    fn places(&self) -> Vec<String> {
        let own = (self.kind == Kind::Shared).then(|| format!("the namespace {}", self.name));
        own.into_iter().chain(self.imports().iter().map(|import| import.description())).collect()
    }

    fn lazy_stub(&self, unit: Id, part: usize) -> io::Result<Stub> {
        let dylib = Weak::clone(&self.itself);
        self.engine.loader.stubs.lazy(Box::new(move || {
            let dylib = dylib.upgrade().expect("a namespace outlives the calls into it");
            loop {
                let error = match dylib.first_call(unit, part) {
                    Ok(destination) => return destination,
                    Err(error) => error,
                };
                if dylib.engine.on_lazy_failure.as_ref().is_none_or(|handler| handler(&error) == AfterFailure::Abort) {
                    let _ = writeln!(io::stderr(), "jitsan: a lazy function was called, and {error}");
                    process::abort();
                }
            }
        }))
    }

    fn keeper(&self, unit: Id) -> impl Fn(&[u64]) -> Option<KeepAlive> + Send + Sync + 'static {
        let owner = Weak::clone(&self.owner);
        move |addresses| Some(Arc::new(owner.upgrade()?.keep(unit, addresses)?))
    }

    fn expose(hold: &Arc<Hold>) {
        hold.expose();
    }
}

impl Dylib {
    /// Compiles and links a part of a lazy module, which a call has just reached, and says where it is.
    #[expect(unsafe_code, reason = "runs constructors")]
    fn first_call(self: &Arc<Self>, unit: Id, part: usize) -> Result<Destination, Error> {
        let module = self.state.lock().units[unit].compiled().cloned();
        let (module, lazy) = module.as_ref().and_then(|it| Some((it, it.lazy.as_ref()?))).expect("a lazy module");
        let function = &lazy.split.parts[part].name;
        let name = format!("`{function}` in {}", module.name);
        // The caller may be a fibre with a few pages of stack.
        let entry = Inquiry::conduct(|inquiry| {
            let link = |object: &Arc<[u8]>| {
                self.linker(&mut self.state.lock(), inquiry).link_part(unit, &name, function, object)
            };
            stack::run(|| lazy.entry(&self.engine, &name, part, link)).map_err(|why| Error::compile(&name, why))?
        })?;

        let imports = if entry.has_late_imports { self.state.lock().units[unit].imports.clone() } else { Vec::new() };
        // SAFETY: whoever has made the call vouches for the constructors of all that it needs.
        let is_ready = unsafe { Batch::new(self, entry.late, imports).run() };
        Ok(if is_ready { Destination::Settled(entry.address) } else { Destination::ForNow(entry.address) })
    }
}
