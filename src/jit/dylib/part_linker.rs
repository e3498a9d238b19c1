//! Links the versions of a module's parts, one at a time.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::graph::Id;
use super::lazy::PartObject;
use super::linker::{Linker, Surroundings, Uses};
use super::parts::{Entry, LazyCode, LinkedPart, PartCode};
use super::swaps::Version;
use super::unit::Compiled;
use crate::jit::compile::tiers::sites_symbol;
use crate::jit::compile::whole::Order;
use crate::jit::error::Error;
use crate::jit::link::{Placed, Symbol};
use crate::jit::source::object::Object;

impl<S: Surroundings> Linker<'_, S> {
    /// Gives each part its stub, which takes the place of any baseline among the module's `own` definitions.
    pub(super) fn place_parts(
        &self,
        unit: Id,
        module: &Compiled,
        own: &mut HashMap<String, Symbol>,
    ) -> Result<Vec<LinkedPart>, Error> {
        let mut parts = Vec::new();
        for (index, part) in module.parts().iter().enumerate() {
            let stub = Arc::new(self.outside.lazy_stub(unit, index).map_err(|why| Error::link(&module.name, why))?);
            let baseline = own.insert(part.name.clone(), Symbol { address: stub.address(), is_code: true });
            if let Some(baseline) = baseline {
                stub.point_at(baseline.address);
            }
            let shape = module.lazy.as_ref().and_then(|lazy| lazy.split.shapes.get(index));
            let heat = shape.map(|shape| self.outside.heat(unit, index, shape));
            own.extend(heat.iter().map(|heat| (sites_symbol(index), Symbol { address: heat.sites(), is_code: false })));
            parts.push(LinkedPart {
                stub,
                entry: baseline.map(|it| Entry { address: it.address, ..Entry::default() }),
                heat,
            });
        }
        Ok(parts)
    }

    fn lazy_code(&mut self, unit: Id) -> &mut LazyCode {
        self.state.units[unit].lazy_code().expect("only a lazy module that is linked has parts")
    }

    /// Links a part's first version, unless that has been done. `name` is what errors call it.
    pub fn link_first_version(
        &mut self,
        unit: Id,
        part: usize,
        name: &str,
        object: &PartObject,
    ) -> Result<Entry, Error> {
        let (outside, lazy) = (self.outside, self.lazy_code(unit));
        if let Some(entry) = &lazy.parts[part].entry {
            return Ok(entry.clone());
        }
        if let Some(shape) = &object.shape {
            let heat = lazy.parts[part].heat.get_or_insert_with(|| outside.heat(unit, part, shape));
            lazy.scope.insert(sites_symbol(part), heat.sites());
        }
        let (entry, version) = self.link_version(unit, part, name, object, false)?;
        let lazy = self.lazy_code(unit);
        lazy.swaps.add(version);
        Ok(lazy.parts[part].entry.insert(entry).clone())
    }

    /// Links what has been optimised for a part's site, and leads the site's visits there.
    pub fn link_optimised(&mut self, unit: Id, order: &Order, name: &str, object: &PartObject) -> Result<(), Error> {
        let (entry, version) = self.link_version(unit, order.part, name, object, true)?;
        let is_exposed = self.state.units.is_exposed(unit);
        let module = &mut self.state.units[unit];
        // Nobody has vouched for this replacement, so the baseline goes only if no other thread can have been given it.
        let may_free =
            |it: &Arc<Compiled>| it.lazy.as_ref().is_some_and(|it| !it.split.is_one_object() && !it.takes_addresses());
        let are_calls_pinned = !is_exposed && !module.is_shared && module.compiled().is_some_and(may_free);
        let retired = are_calls_pinned.then_some(&mut self.state.outrun);
        module.lazy_code().expect("it has just been linked to").install(version, order.site, entry.address, retired);
        Ok(())
    }

    fn link_version(
        &mut self,
        unit: Id,
        part: usize,
        name: &str,
        PartObject { bytes, symbol, inlined, .. }: &PartObject,
        is_optimised: bool,
    ) -> Result<(Entry, Version<PartCode>), Error> {
        let object = Object::parse_again(bytes).map_err(|message| Error::invalid(name, message))?;
        // Its own address is its stub's, as it is for all other code.
        let placed = Placed::new(name, &object, vec![symbol], false, &self.outside.engine().loader)?;
        let body = object.exports().find(|export| export.name == symbol).map(|export| placed.symbol(&export));
        let address = body.ok_or_else(|| Error::link(name, "the passes have removed the function"))?.address;

        let handle = self.state.units[unit].linked().and_then(|linked| linked.loaded.lifetime.handle());
        let (places, mut uses) = (self.places(), Uses { units: BTreeSet::new(), imports: Vec::new() });
        let mut late = Vec::new();
        let find = |symbol: &str| {
            let lazy = self.lazy_code(unit);
            if let Some(&address) = lazy.scope.get(symbol).or(lazy.late.get(symbol).filter(|_| is_optimised)) {
                return Ok(Some(address));
            }
            let is_weak = object.imports().any(|it| it.is_weak && it.name == symbol);
            let own = self.find(symbol, is_weak)?;
            let address = self.address(symbol, own, handle, &mut uses)?;
            late.extend(address.map(|address| (symbol.to_owned(), address)));
            Ok(address)
        };
        let externals = placed.resolve(find, || places)?;
        self.inquiry.check(name)?;
        let code =
            PartCode { object: Arc::clone(bytes), loaded: placed.load(&externals, &self.outside.engine().loader)? };
        self.lazy_code(unit).late.extend(late);
        let entry =
            Entry { address, late: uses.units.iter().copied().collect(), has_late_imports: !uses.imports.is_empty() };
        self.record(unit, uses);
        Ok((entry, Version { part, inlined: inlined.clone(), code }))
    }
}
