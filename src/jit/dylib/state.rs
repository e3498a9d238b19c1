//! All that a namespace has under its lock, and how units come and go.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::graph::{Graph, Id};
use super::parts::PartCode;
use super::symbols::{Binding, Conflict, Definition, Symbols};
use super::unit::{Body, Compiled, Role, Unit};
use super::versions::{Calls, Retired};
use crate::jit::error::Error;
use crate::jit::link::Symbol;
use crate::jit::link::stub::Stub;
use crate::jit::run::epoch::Ticket;
use crate::jit::source::archive::Archive;

/// The calls that crossbeam's epochs know of.
pub struct Pinned;

impl Calls for Pinned {
    type Ticket = Ticket;

    fn ticket(&self) -> Ticket {
        Ticket::new()
    }

    fn have_returned(&self, ticket: &Ticket) -> bool {
        ticket.is_due()
    }
}

/// `H` is a hold on a unit of another namespace.
pub struct State<H> {
    pub units: Graph<Unit<H>>,
    pub symbols: Symbols,
    pub archives: Vec<Archive>,
    /// What the host offers to this namespace alone.
    pub host_symbols: BTreeMap<String, u64>,
    pub retired: Retired<Pinned>,
    /// The baselines that optimised versions have replaced.
    pub outrun: Retired<Pinned, PartCode>,
}

impl<H> State<H> {
    pub fn new() -> Self {
        Self {
            units: Graph::default(),
            symbols: Symbols::default(),
            archives: Vec::new(),
            host_symbols: BTreeMap::new(),
            retired: Retired::new(Pinned),
            outrun: Retired::new(Pinned),
        }
    }

    /// The name of a module, or of the module that a stub leads to.
    pub fn module_name(&self, unit: Id) -> &str {
        match &self.units[unit].body {
            Body::Module { compiled, .. } => &compiled.name,
            Body::Stub { version, .. } => self.module_name(*version),
        }
    }

    /// The stub that `name` stands for, if it is a function that can be redefined.
    pub fn stub_of(&self, name: &str) -> Option<Id> {
        self.symbols.winner(name).map(|it| it.unit).filter(|&unit| self.units[unit].compiled().is_none())
    }

    /// The lazy module and the part that `name` stands for, if that can be given a stub that can be redefined.
    pub fn part_of(&self, name: &str) -> Option<(Id, usize)> {
        let unit = self.symbols.winner(name)?.unit;
        let module = self.units[unit].compiled()?;
        module.part(name).filter(|&part| !module.parts()[part].is_always_inlined).map(|part| (unit, part))
    }

    /// Adds a module as a member, unless one of its definitions is in conflict. It makes no stubs.
    pub fn add(&mut self, module: &Arc<Compiled>) -> Result<Id, Error> {
        module.definitions.iter().try_for_each(|definition| self.check(module, definition))?;
        let unit = self.units.insert(Unit::new(Body::Module { compiled: Arc::clone(module), linked: None }));
        for definition in
            module.definitions.iter().filter(|it| module.role != Role::Alone && !module.is_behind_stub(it))
        {
            self.symbols.insert(unit, definition);
        }
        Ok(unit)
    }

    pub fn is_redefinable(&self, name: &str) -> bool {
        self.stub_of(name).is_some() || self.part_of(name).is_some()
    }

    fn check(&self, module: &Compiled, definition: &Definition) -> Result<(), Error> {
        let name = &*definition.name;
        match self.symbols.conflict(definition) {
            None => Ok(()),
            Some(_) if module.is_behind_stub(definition) && self.is_redefinable(name) => Ok(()),
            Some(Conflict::Duplicate(other)) => Err(Error::Duplicate {
                name: name.to_owned(),
                first: self.module_name(other).to_owned(),
                second: module.name.clone(),
            }),
            Some(Conflict::TooLate(other)) => {
                let other = self.module_name(other);
                let message =
                    format!("it would override `{name}`, and {other} is linked to a weaker definition already");
                Err(Error::link(&module.name, message))
            }
        }
    }

    /// Gives a stub's name the strength of the definition that it leads to.
    pub fn name_stub(&mut self, unit: Id, definition: &Definition, stub: &Stub) {
        let symbol = Symbol { address: stub.address(), is_code: true };
        self.symbols.remove(unit, &definition.name);
        self.symbols.insert(unit, definition);
        self.symbols.bind(unit, &definition.name, Binding { owner: unit, symbol, strength: definition.strength });
    }

    /// Adds a stub as a member. Linking `version` points it at the function there.
    pub fn add_stub(&mut self, definition: &Definition, stub: Arc<Stub>, version: Id) -> Id {
        let name = Arc::clone(&definition.name);
        let unit = self.units.insert(Unit::new(Body::Stub { name, stub: Arc::clone(&stub), version }));
        self.units.add_use(unit, version);
        self.name_stub(unit, definition, &stub);
        unit
    }

    /// Calls `expose` with the units of other namespaces that newly exposed units use.
    pub fn pass_exposure_on(&mut self, expose: impl Fn(&H)) {
        for unit in self.units.take_newly_exposed() {
            self.units[unit].imports.iter().for_each(&expose);
        }
    }

    /// Takes a unit's definitions out of the table, so that no later link finds them.
    pub fn withdraw(&mut self, unit: Id) {
        for name in self.units[unit].names() {
            self.symbols.remove(unit, name);
        }
    }

    /// Withdraws a module, and the stubs that lead to it. It gives those that were members, whose holds are now the
    /// caller's to release.
    pub fn expel(&mut self, module: Id) -> Vec<Id> {
        let leads_here = |&stub: &Id| self.units[stub].version() == Some(module);
        let stubs = self.units[module].names().into_iter().filter_map(|name| self.stub_of(name)).filter(leads_here);
        let mut units: Vec<_> = stubs.chain([module]).collect();
        units.retain(|&unit| {
            self.withdraw(unit);
            std::mem::take(&mut self.units[unit].is_member)
        });
        units
    }
}
