//! What a link reaches outside its namespace's lock: other namespaces, and the calls of lazy functions.

use std::io;
use std::sync::{Arc, Weak};

use super::graph::Id;
use super::handles::{Dylib, Hold, Kind, Owner};
use super::linker::Surroundings;
use crate::jit::engine::Engine;
use crate::jit::error::Error;
use crate::jit::hot::{Heat, Shape};
use crate::jit::link::stub::Stub;
use crate::jit::link::{Inquiry, Symbol};
use crate::jit::run::lifetime::KeepAlive;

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
        let dylib = move || dylib.upgrade().expect("a namespace outlives the calls into it");
        self.engine.loader.stubs.lazy(Box::new(move |_| dylib().first_call(unit, part)))
    }

    fn heat(&self, unit: Id, part: usize, shape: &Shape) -> Arc<Heat> {
        let (dylib, tiering) =
            (Weak::clone(&self.itself), self.engine.tiering.expect("only a tiered JIT has baselines"));
        let optimise = move |heat: &Heat, site| {
            if let Some(dylib) = dylib.upgrade() {
                dylib.optimise(unit, part, heat, site);
            }
        };
        Heat::new(shape, tiering, Box::new(optimise))
    }

    fn keeper(&self, unit: Id) -> impl Fn(&[u64]) -> Option<KeepAlive> + Send + Sync + 'static {
        let owner = Weak::clone(&self.owner);
        move |addresses| Some(Arc::new(owner.upgrade()?.keep(unit, addresses)?))
    }

    fn expose(hold: &Arc<Hold>) {
        hold.expose();
    }
}
