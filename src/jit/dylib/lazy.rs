//! The functions of a lazy module, each of which is compiled when it is first called.

use std::sync::Arc;

use parking_lot::Mutex;

use super::graph::Id;
use crate::jit::compile::split::Split;
use crate::jit::compile::{self, Recipe};
use crate::jit::engine::Engine;
use crate::jit::error::Error;
use crate::jit::source::ir::Ir;
use crate::jit::source::parse::Format;

/// A function's code.
#[derive(Clone)]
pub struct Entry {
    pub address: u64,
    /// The units that were found for it only at its first call. Their constructors must run before it does.
    pub late: Vec<Id>,
    /// Whether any were found in other namespaces.
    pub has_late_imports: bool,
}

#[derive(Default)]
enum Progress {
    #[default]
    Waiting,
    /// It stays at one of these two if the next step fails, so that it can be tried again.
    Taken(Vec<u8>),
    Compiled(Arc<[u8]>),
    Linked(Entry),
}

pub struct LazyFunctions {
    pub split: Split,
    recipe: Recipe,
    /// One for each part. Other callers of that function wait on it, and callers of other functions do not.
    progress: Vec<Mutex<Progress>>,
}

impl LazyFunctions {
    /// Transforms a module, and compiles all but its functions.
    pub fn compile_rest(engine: &Engine, ir: Ir, recipe: Recipe) -> Result<(Arc<[u8]>, Self), Error> {
        engine.apply_transform(&ir)?;
        let name = ir.name.clone();
        let (split, rest) = Split::new(compile::inline_always(ir, &recipe)?)?;
        let object = engine.compile_bytes(&name, Format::TrustedBitcode, &rest, &recipe)?;
        let progress = split.parts.iter().map(|_| Mutex::default()).collect();
        Ok((object, Self { split, recipe, progress }))
    }

    /// Compiles a part and has `link` link it, unless that has been done. `name` is what errors call it.
    pub fn entry(
        &self,
        engine: &Engine,
        name: &str,
        index: usize,
        link: impl Fn(&Arc<[u8]>) -> Result<Entry, Error>,
    ) -> Result<Entry, Error> {
        let mut progress = self.progress[index].lock();
        loop {
            *progress = match &*progress {
                Progress::Waiting => Progress::Taken(self.split.take_part(index)?),
                Progress::Taken(bitcode) => {
                    Progress::Compiled(engine.compile_bytes(name, Format::TrustedBitcode, bitcode, &self.recipe)?)
                }
                Progress::Compiled(object) => Progress::Linked(link(object)?),
                Progress::Linked(entry) => return Ok(entry.clone()),
            };
        }
    }
}
