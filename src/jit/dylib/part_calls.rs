//! What the calls of a module's parts ask of their namespace: a first version, and later an optimised one.

#![expect(unsafe_code, reason = "runs constructors, and trusts a baseline's sites")]

use std::io::{self, Write};
use std::process;
use std::sync::Arc;

use super::construction::Batch;
use super::graph::Id;
use super::handles::{Dylib, Locked};
use super::lazy::LazyFunctions;
use super::lookahead::Lookahead;
use super::parts::{Entry, LazyCode};
use super::unit::Compiled;
use crate::jit::error::{AfterFailure, Error};
use crate::jit::hot::{ENTRY, Heat};
use crate::jit::run::epoch;
use crate::jit::{exit, stack};

fn functions(module: &Compiled) -> &LazyFunctions {
    module.lazy.as_ref().expect("only a lazy module has parts")
}

/// The caller may be a fibre with a few pages of stack.
fn on_large_stack<T>(name: &str, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    stack::run(work).map_err(|why| Error::compile(name, why))?
}

/// It gives nothing for a module that has gone, or is on its way out.
fn live_code<'a>(state: &'a mut Locked<'_>, unit: Id) -> Option<(Arc<Compiled>, &'a mut LazyCode)> {
    let unit = state.units.get_mut(unit).filter(|unit| !unit.is_finalized)?;
    Some((Arc::clone(unit.compiled()?), unit.lazy_code()?))
}

impl Dylib {
    /// Where a call that has reached an unsettled stub is to go.
    pub(super) fn first_call(self: &Arc<Self>, unit: Id, part: usize) -> u64 {
        loop {
            let error = match self.try_first_call(unit, part) {
                Ok(address) => return address,
                Err(error) => error,
            };
            if self.engine.on_lazy_failure.as_ref().is_none_or(|handler| handler(&error) == AfterFailure::Abort) {
                let _ = writeln!(io::stderr(), "jitsan: a lazy function was called, and {error}");
                process::abort();
            }
        }
    }

    fn try_first_call(self: &Arc<Self>, unit: Id, part: usize) -> Result<u64, Error> {
        let entry = self.first_version(unit, part)?;
        let imports = if entry.has_late_imports { self.state.lock().units[unit].imports.clone() } else { Vec::new() };
        // SAFETY: whoever has made the call vouches for the constructors of all that it needs.
        if unsafe { Batch::new(self, entry.late, imports).run() } {
            self.state.lock().units[unit].lazy_code().inspect(|lazy| lazy.settle(part, entry.address));
        }
        Ok(entry.address)
    }

    fn first_version(&self, unit: Id, part: usize) -> Result<Entry, Error> {
        let mut state = self.state.lock();
        if let Some(entry) = state.units[unit].lazy_code().and_then(|lazy| lazy.parts[part].entry.clone()) {
            return Ok(entry);
        }
        let module = Arc::clone(state.units[unit].compiled().expect("only a module has parts"));
        if let Some(lazy) = state.units[unit].lazy_code().filter(|_| Lookahead::is_worthwhile(&self.engine, &module)) {
            let start = || Lookahead::start(Arc::clone(&self.engine), Arc::clone(&module));
            lazy.lookahead.get_or_insert_with(start).note_first_call(part);
        }
        drop(state);
        let name = module.part_name(part);
        let attempt = |may_be_baseline| {
            let object =
                on_large_stack(&name, || functions(&module).first_version(&self.engine, &name, part, may_be_baseline))?;
            self.with_linker(|linker| on_large_stack(&name, || linker.link_first_version(unit, part, &name, &object)))
        };
        // A function may count on the optimiser to fold an operand of its assembly, or the use of a missing name.
        attempt(true).or_else(|error| if functions(&module).is_tiered() { attempt(false) } else { Err(error) })
    }

    /// Optimises a part for one of the sites of `heat`, which is the part's own. A failure leaves the baseline running.
    pub(super) fn optimise(&self, unit: Id, part: usize, heat: &Heat, site: usize) {
        let wanted = live_code(&mut self.state.lock(), unit)
            .filter(|(_, lazy)| site != ENTRY || !lazy.swaps.is_redefined(part))
            .map(|(module, lazy)| (lazy.order(&functions(&module).split, part, site), module));
        let Some((order, module)) = wanted else { return heat.settle(site, None) };
        let name = format!("optimised {}", module.part_name(part));
        // SAFETY: the site is one of the baseline's.
        let compiled = on_large_stack(&name, || unsafe { functions(&module).optimised(&self.engine, &name, &order) });
        let outcome = compiled.and_then(|object| {
            self.with_linker(|linker| {
                // What is registered after the program's last destructors would never be withdrawn.
                if exit::has_begun() || linker.state.units.get_mut(unit).is_none_or(|unit| unit.is_finalized) {
                    heat.settle(site, None);
                    return Ok(());
                }
                on_large_stack(&name, || linker.link_optimised(unit, &order, &name, &object))
            })
        });
        if let Err(error) = outcome {
            heat.settle(site, None);
            if !exit::has_begun() {
                let _ = writeln!(io::stderr(), "jitsan: hot code stays unoptimised: {error}");
            }
        }
        epoch::advance();
        let _freed_after_the_lock = self.state.lock().outrun.take_expired();
    }
}
