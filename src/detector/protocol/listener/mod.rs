//! LLVM's GDB listener, which says under which key each entry is loaded and freed.
//!
//! A stripped LLVM has no symbols for its listener. So we wait to see what its factory returns, and find the listener's
//! destructor and two methods in the vtable of that.

mod existing;
mod symbols;

use std::collections::HashMap;
use std::io;
use std::ops::Range;

use self::existing::ExistingListener;
use self::symbols::Factories;
pub use self::symbols::is_hidden_in;
use crate::detector::target::Memory;
use crate::detector::trace::{Address, BlindSpot, ListenerKey, Site};
use crate::detector::watch::{Call, Context, LoadedModule, Stopped};

/// Where these are in a `JITEventListener`'s vtable. The deleting destructor lies between them.
const DESTRUCTOR: (u64, BreakpointAt) = (0, BreakpointAt::Destructor);
const METHODS: [(u64, BreakpointAt); 2] =
    [(2 * 8, BreakpointAt::NotifyObjectLoaded), (3 * 8, BreakpointAt::NotifyFreeingObject)];

/// Where a breakpoint is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BreakpointAt {
    Factory,
    FactoryReturn,
    NotifyObjectLoaded,
    NotifyFreeingObject,
    Destructor,
    DestructorReturn,
}

/// A call of one of the listener's two methods.
pub struct MethodCall {
    pub key: ListenerKey,
    pub is_free: bool,
    /// Where the listener was destroyed, if it has been.
    pub destroyed: Option<Site>,
}

/// The calls that one thread was last seen to enter.
#[derive(Default)]
struct Calls {
    factory: Option<Call>,
    /// With the listener, and where the call was made.
    destructor: Option<(Call, Address, Site)>,
    /// These two are kept until the call reaches the hook.
    load: Option<(ListenerKey, Call)>,
    free: Option<(ListenerKey, Call)>,
}

/// The listeners of one address space.
#[derive(Default)]
pub struct Listeners {
    breakpoints: HashMap<Address, BreakpointAt>,
    /// By the thread's number.
    calls: HashMap<u32, Calls>,
    /// The listeners that are static objects, each with where it was destroyed. The memory of one on the heap may be
    /// used for another.
    statics: HashMap<Address, Option<Site>>,
}

impl Listeners {
    /// Call this only for a file that uses a descriptor. In any other, a factory returns some other listener than
    /// LLVM's.
    pub fn loaded(&mut self, module: &LoadedModule, context: &mut Context<'_, '_>) -> io::Result<()> {
        let factories = context.session.symbols(&module.binary, Factories::of);
        factories.0.iter().try_for_each(|&factory| self.plant(module.at(factory), BreakpointAt::Factory, context))
    }

    /// Watches the listeners that were made before jitsan came, and returns them.
    pub fn find_existing(&mut self, context: &mut Context<'_, '_>) -> Vec<ExistingListener> {
        let factories = self.breakpoints.iter().filter(|&(_, &place)| place == BreakpointAt::Factory);
        let found = Vec::from_iter(factories.filter_map(|(&factory, _)| {
            let module = context.space.module_at(factory)?;
            existing::find(module, factory.0.wrapping_sub(module.bias), &*context.space.target)
        }));
        found.iter().for_each(|listener| self.created(listener.address, None, context));
        found
    }

    pub fn unloaded(&mut self, span: &Range<Address>) {
        self.breakpoints.retain(|at, _| !span.contains(at));
        self.statics.retain(|at, _| !span.contains(at));
    }

    /// The copy in a forked child.
    pub fn fork(&self) -> Self {
        Self { breakpoints: self.breakpoints.clone(), calls: HashMap::new(), statics: self.statics.clone() }
    }

    pub fn thread_left(&mut self, thread: u32) {
        self.calls.remove(&thread);
    }

    fn plant(&mut self, at: Address, place: BreakpointAt, context: &mut Context<'_, '_>) -> io::Result<()> {
        context.plant(at)?;
        self.breakpoints.entry(at).or_insert(place);
        Ok(())
    }

    /// Handles a stop at one of these breakpoints.
    pub fn breakpoint(&mut self, stop: &Stopped<'_>, context: &mut Context<'_, '_>) -> Option<MethodCall> {
        let place = *self.breakpoints.get(&stop.registers.pc())?;
        let [listener, key, ..] = stop.registers.arguments().map(Address);
        let (key, call) = (ListenerKey { listener, key }, Call::entered(&*context.space.target, stop.registers));
        let calls = self.calls.entry(stop.thread.number).or_default();
        let has_returned = |call: &Call| call.has_returned(stop.registers);
        match place {
            BreakpointAt::NotifyObjectLoaded => calls.load = call.map(|call| (key, call)),
            BreakpointAt::NotifyFreeingObject => calls.free = call.map(|call| (key, call)),
            BreakpointAt::Factory => {
                calls.factory = call;
                self.plant(call?.returns_to, BreakpointAt::FactoryReturn, context).ok()?;
            }
            BreakpointAt::FactoryReturn => {
                let call = calls.factory.take_if(|call| has_returned(call))?;
                self.created(Address(stop.registers.result()), Some(call), context);
            }
            BreakpointAt::Destructor if self.statics.contains_key(&listener) => {
                calls.destructor = Some((call?, listener, stop.site(context.space)));
                self.plant(call?.returns_to, BreakpointAt::DestructorReturn, context).ok()?;
            }
            BreakpointAt::Destructor => {}
            BreakpointAt::DestructorReturn => {
                let (call, listener, site) = calls.destructor.take_if(|(call, ..)| has_returned(call))?;
                self.statics.insert(listener, Some(site));
                self.breakpoints.remove(&call.returns_to);
                context.retire(call.returns_to);
                // An unoptimised destructor leaves the base class's vtable behind.
                self.watch_methods(context.space.target.pointer(listener)?, &METHODS, context);
            }
        }
        let (is_free, destroyed) =
            (place == BreakpointAt::NotifyFreeingObject, self.statics.get(&listener).cloned().flatten());
        (is_free || place == BreakpointAt::NotifyObjectLoaded).then_some(MethodCall { key, is_free, destroyed })
    }

    /// Moves the breakpoints from the factories, whose `call` has returned `listener`, to that listener's methods.
    fn created(&mut self, listener: Address, call: Option<Call>, context: &mut Context<'_, '_>) {
        let Some(vtable) = context.space.target.pointer(listener) else { return };
        self.watch_methods(vtable, &METHODS, context);
        if context.space.module_at(listener).is_some() {
            self.statics.entry(listener).or_default();
            self.watch_methods(vtable, &[DESTRUCTOR], context);
        }
        let span = context.space.module_at(vtable).map(|module| module.span.clone()).unwrap_or_default();
        let has_served = |at: &Address, place: &mut BreakpointAt| match place {
            BreakpointAt::Factory => span.contains(at),
            BreakpointAt::FactoryReturn => call.is_some_and(|call| *at == call.returns_to),
            _ => false,
        };
        self.breakpoints.extract_if(has_served).for_each(|(at, _)| context.retire(at));
    }

    fn watch_methods(&mut self, vtable: Address, methods: &[(u64, BreakpointAt)], context: &mut Context<'_, '_>) {
        for &(offset, place) in methods {
            if let Some(method) = context.space.target.pointer(vtable.offset(offset))
                && let Err(why) = self.plant(method, place, context)
            {
                context.session.run.unchecked.within(context.space).add_because(
                    BlindSpot::ListenerMethods,
                    1,
                    &why.to_string(),
                );
            }
        }
    }

    /// The call of `notifyObjectLoaded` that the thread is inside. One that had no image to register has returned.
    pub fn take_load(&mut self, stop: &Stopped<'_>, memory: &dyn Memory) -> Option<(ListenerKey, Call)> {
        self.calls.get_mut(&stop.thread.number)?.load.take().filter(|(_, call)| call.is_active(memory, stop.registers))
    }

    /// The key of the call of `notifyFreeingObject` that the thread is inside.
    pub fn take_free(&mut self, stop: &Stopped<'_>, memory: &dyn Memory) -> Option<ListenerKey> {
        let (key, call) = self.calls.get_mut(&stop.thread.number)?.free.take()?;
        call.is_active(memory, stop.registers).then_some(key)
    }
}
