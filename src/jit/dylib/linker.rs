//! Links a namespace's modules to each other.
//!
//! A link takes the modules that are asked for and all that they need. It places every one before it relocates any,
//! which is what lets them form cycles, and it changes the namespace only once all have been loaded.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::graph::Id;
use super::parts::{LazyCode, LinkedPart};
use super::state::State;
use super::symbols::{Binding, Candidate, Definition};
use super::unit::{Body, Compiled, Linked, Role};
use crate::jit::engine::Engine;
use crate::jit::error::Error;
use crate::jit::hot::{Heat, Shape};
use crate::jit::link::stub::Stub;
use crate::jit::link::{Inquiry, Placed, Symbol};
use crate::jit::run::lifetime::KeepAlive;
use crate::jit::run::support::{self, Rank};
use crate::jit::source::object::{Object, Strength};

/// What a link needs from outside the namespace's lock.
pub trait Surroundings {
    /// A hold on a unit of another namespace.
    type Hold: PartialEq;

    fn engine(&self) -> &Engine;

    /// Looks in the namespaces that this one imports.
    fn find_imported(&self, name: &str, inquiry: &Inquiry) -> Result<Option<(Symbol, Self::Hold)>, Error>;

    /// This namespace and those that it imports, as an error names them.
    fn places(&self) -> Vec<String>;

    /// The stub of a lazy module's part.
    fn lazy_stub(&self, unit: Id, part: usize) -> std::io::Result<Stub>;

    /// The counters of a part's baseline.
    fn heat(&self, unit: Id, part: usize, shape: &Shape) -> Arc<Heat>;

    /// What keeps a unit loaded for its thread-local destructors.
    fn keeper(&self, unit: Id) -> impl Fn(&[u64]) -> Option<KeepAlive> + Send + Sync + 'static;

    /// Tells another namespace that calls which are not pinned can reach a unit of its own.
    fn expose(hold: &Self::Hold);
}

/// Where each module of a link has its own definitions, whether or not they have won.
pub type Addresses = BTreeMap<Id, HashMap<String, Symbol>>;

/// A module whose definitions have their addresses.
struct PlacedModule<'m> {
    placed: Placed<'m>,
    parts: Vec<LinkedPart>,
}

/// The addresses that a placed module is to be linked to.
struct Resolution<H> {
    externals: Vec<u64>,
    /// What each of its definitions has resolved to, in their order.
    bindings: Vec<Binding>,
    /// Of a lazy module, the names that are settled for its functions.
    scope: HashMap<String, u64>,
    uses: Uses<H>,
}

/// What a module has turned out to use.
pub struct Uses<H> {
    pub units: BTreeSet<Id>,
    pub imports: Vec<H>,
}

pub struct Linker<'a, S: Surroundings> {
    pub state: &'a mut State<S::Hold>,
    pub outside: &'a S,
    pub inquiry: &'a Inquiry,
}

impl<S: Surroundings> Linker<'_, S> {
    /// The namespace's own definition of `name`, linked. A weak use takes no member from an archive.
    pub fn find(&mut self, name: &str, is_weak: bool) -> Result<Option<Binding>, Error> {
        if !is_weak {
            self.take_member(name)?;
        }
        let Some(winner) = self.state.symbols.winner(name) else { return Ok(None) };
        self.link([winner.unit])?;
        Ok(self.state.symbols.winner(name).and_then(|winner| winner.binding))
    }

    /// Adds the member of an archive that defines `name`, if no module does, and says whether it has added one.
    fn take_member(&mut self, name: &str) -> Result<bool, Error> {
        if self.state.symbols.winner(name).is_some() {
            return Ok(false);
        }
        let mut members = self.state.archives.iter().enumerate();
        let Some((index, source)) = members.find_map(|(index, it)| Some((index, it.member(name)?))) else {
            return Ok(false);
        };
        let source = source?;
        let object = self.outside.engine().compile(&source)?;
        self.state.add(&Compiled::new(source.name, object, None, Role::Member)?)?;
        self.state.archives[index].forget_member(name);
        Ok(true)
    }

    /// The definition in another unit that takes the place of a module's own.
    fn rival(&self, unit: Id, module: &Compiled, definition: &Definition) -> Option<&Candidate> {
        let can_lose = definition.strength != Strength::Strong || module.is_behind_stub(definition);
        self.state.symbols.winner(&definition.name).filter(|winner| can_lose && winner.unit != unit)
    }

    /// The modules that must be linked for `roots` to be.
    fn plan(&mut self, roots: &[Id]) -> Result<BTreeMap<Id, Arc<Compiled>>, Error> {
        loop {
            let (mut plan, mut waiting, mut has_grown) = (BTreeMap::new(), roots.to_vec(), false);
            while let Some(unit) = waiting.pop() {
                waiting.extend(self.state.awaited_version(unit, roots));
                let Some(module) = self.state.units[unit].unlinked().filter(|_| !plan.contains_key(&unit)).cloned()
                else {
                    continue;
                };
                let object = module.parse()?;
                for (name, is_weak) in object.imports().map(|it| (it.name, it.is_weak)).chain(module.lazy_needs()) {
                    if module.lazy.as_ref().is_none_or(|lazy| !lazy.split.private.contains(name)) {
                        has_grown |= !is_weak && self.take_member(name)?;
                        waiting.extend(self.state.symbols.winner(name).map(|winner| winner.unit));
                    }
                }
                waiting.extend(module.definitions.iter().filter_map(|it| Some(self.rival(unit, &module, it)?.unit)));
                plan.insert(unit, Arc::clone(&module));
            }
            // A member of an archive may win a name that we have already been over.
            if !has_grown {
                return Ok(plan);
            }
        }
    }

    /// Links these units and all that they need, or else none of them.
    pub fn link(&mut self, roots: impl IntoIterator<Item = Id>) -> Result<Addresses, Error> {
        let plan = self.plan(&Vec::from_iter(roots))?;
        let objects = plan.values().map(|module| module.parse()).collect::<Result<Vec<_>, _>>()?;
        let (mut placements, mut addresses) = (Vec::new(), Addresses::new());
        for ((&unit, module), object) in plan.iter().zip(&objects) {
            placements.push(self.place(unit, module, object, addresses.entry(unit).or_default())?);
        }
        // Every module is gone through before an error counts, so that one round has all the questions for the resolver.
        let resolve = |((&unit, module), it): ((_, &Arc<_>), &PlacedModule<'_>)| {
            self.resolve(unit, module, &it.placed, &addresses)
        };
        let resolutions: Vec<_> = plan.iter().zip(&placements).map(resolve).collect();
        let resolutions = resolutions.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut loads = Vec::new();
        for (PlacedModule { placed, parts }, resolution) in placements.into_iter().zip(resolutions) {
            loads.push((placed.load(&resolution.externals, &self.outside.engine().loader)?, parts, resolution));
        }

        for ((&unit, module), (loaded, parts, Resolution { bindings, scope, uses, .. })) in plan.iter().zip(loads) {
            for (definition, &binding) in module.definitions.iter().zip(&bindings) {
                self.state.symbols.bind(unit, &definition.name, binding);
            }
            loaded.lifetime.set_keeper(self.outside.keeper(unit));
            let exports = bindings.iter().map(|binding| binding.symbol).collect();
            let lazy = LazyCode { scope, late: HashMap::new(), parts, swaps: Default::default(), lookahead: None };
            let lazy = module.lazy.is_some().then(|| Box::new(lazy));
            self.state.point_waiting_stubs(module, &addresses[&unit]);
            if let Body::Module { linked, .. } = &mut self.state.units[unit].body {
                *linked = Some(Linked { loaded: Arc::new(loaded), exports, lazy });
            }
            self.record(unit, uses);
        }
        Ok(addresses)
    }

    /// It notes in `own` where the module's definitions are.
    fn place<'m>(
        &self,
        unit: Id,
        module: &'m Compiled,
        object: &'m Object<'m>,
        own: &mut HashMap<String, Symbol>,
    ) -> Result<PlacedModule<'m>, Error> {
        let lost = module.definitions.iter().filter(|definition| self.rival(unit, module, definition).is_some());
        // A lazy module's functions may need the handle, and have none of their own.
        let has_handle = module.lazy.is_some() || support::needs_handle(object);
        let overridden = lost.map(|it| &*it.name).chain(module.parts().iter().map(|it| &*it.name)).collect();
        let placed = Placed::new(&module.name, object, overridden, has_handle, &self.outside.engine().loader)?;
        own.extend(object.exports().map(|it| (it.name.to_owned(), placed.symbol(&it))));
        Ok(PlacedModule { placed, parts: self.place_parts(unit, module, own)? })
    }

    fn resolve(
        &self,
        unit: Id,
        module: &Compiled,
        placed: &Placed<'_>,
        addresses: &Addresses,
    ) -> Result<Resolution<S::Hold>, Error> {
        let bind = |name: &str, owner: Id, strength| Binding { owner, symbol: addresses[&owner][name], strength };
        let settle = |name: &str, it: &Candidate| it.binding.unwrap_or_else(|| bind(name, it.unit, it.strength));
        let bindings: Vec<_> = (module.definitions.iter())
            .map(|it| {
                let rival = self.rival(unit, module, it).map(|rival| settle(&it.name, rival));
                rival.unwrap_or_else(|| bind(&it.name, unit, it.strength))
            })
            .collect();

        let mut uses = Uses { units: bindings.iter().map(|binding| binding.owner).collect(), imports: Vec::new() };
        let mut find = |name: &str| {
            if let Some(own) = module.position(name).map(|index| &bindings[index].symbol).or(addresses[&unit].get(name))
            {
                return Ok(Some(own.address));
            }
            let own = self.state.symbols.winner(name).map(|winner| settle(name, winner));
            self.address(name, own, placed.handle(), &mut uses)
        };
        // Settling these now binds them, and keeps what they name loaded, as for a module that is not lazy.
        let mut scope = HashMap::new();
        let own = module.lazy.iter().flat_map(|_| addresses[&unit].keys()).map(|name| (name.as_str(), false));
        for (name, is_weak) in own.chain(module.lazy_needs()) {
            let address = if let Some(bound) = placed.section_bound(name) { Some(bound) } else { find(name)? };
            scope.extend(address.or(is_weak.then_some(0)).map(|address| (name.to_owned(), address)));
        }
        let externals = placed.resolve(find, || self.places())?;
        self.inquiry.check(&module.name)?;
        Ok(Resolution { externals, bindings, scope, uses })
    }

    /// The address of `name` for a module with this `__dso_handle`. `own` is the namespace's definition, if it has one.
    pub(super) fn address(
        &self,
        name: &str,
        own: Option<Binding>,
        handle: Option<u64>,
        uses: &mut Uses<S::Hold>,
    ) -> Result<Option<u64>, Error> {
        if let Some(ours) = support::find(name, Rank::First, handle) {
            return Ok(Some(ours));
        }
        if let Some(binding) = own {
            uses.units.insert(binding.owner);
            return Ok(Some(binding.symbol.address));
        }
        if let Some((symbol, hold)) = self.outside.find_imported(name, self.inquiry)? {
            if !uses.imports.contains(&hold) {
                uses.imports.push(hold);
            }
            return Ok(Some(symbol.address));
        }
        let in_host = || self.outside.engine().loader.host().resolve(name, handle, self.inquiry);
        Ok(self.state.host_symbols.get(name).copied().or_else(in_host))
    }

    /// Where [`address`](Self::address) looks, in order.
    pub(super) fn places(&self) -> Vec<String> {
        self.outside.places().into_iter().chain(self.outside.engine().loader.host().places()).collect()
    }

    pub(super) fn record(&mut self, unit: Id, uses: Uses<S::Hold>) {
        for used in uses.units.into_iter().filter(|&used| used != unit) {
            self.state.units.add_use(unit, used);
            self.state.units[used].is_shared = true;
        }
        if self.state.units.is_exposed(unit) {
            uses.imports.iter().for_each(S::expose);
        }
        self.state.units[unit].imports.extend(uses.imports);
        self.state.pass_exposure_on(S::expose);
    }
}
