//! A compiled module, as its users hold it.

#![expect(unsafe_code, reason = "runs constructors and destructors")]

use std::ffi::c_void;
use std::fmt;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use super::dylib::{Compiled, Hold, Kind, Owner};
use super::engine::Engine;
use super::error::Error;
use super::function::{Function, Lookup, Signature};
use super::run::lifetime;

/// One compiled source. Clones, and the [`Function`]s taken from them, refer to the same code.
///
/// A module from [`Jit::add`](super::Jit::add) stands alone, and one from a [`Namespace`](super::Namespace) shares its
/// names with the others there. It is linked and registered when a symbol is first asked for, so host symbols and
/// imports can be supplied until then. When nothing holds it any more, its destructors run, it is unregistered, and its
/// code is freed, in that order.
#[derive(Clone)]
pub struct Module(Inner);

#[derive(Clone)]
struct Inner {
    hold: Arc<Hold>,
    compiled: Arc<Compiled>,
}

/// A section of a [`Module`], which has been loaded and relocated. It stays for as long as the module does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SectionInfo {
    /// As it is in the object.
    pub name: String,
    /// Where it starts.
    pub address: usize,
    /// In bytes.
    pub size: usize,
}

impl Module {
    pub(super) fn new(hold: Arc<Hold>, compiled: Arc<Compiled>) -> Self {
        Self(Inner { hold, compiled })
    }

    pub(super) fn hold(&self) -> &Hold {
        &self.0.hold
    }

    pub(super) fn add(owner: &Arc<Owner>, compiled: Arc<Compiled>) -> Result<Self, Error> {
        Ok(Self::new(owner.add(&compiled)?, compiled))
    }

    pub(super) fn alone(engine: &Arc<Engine>, compiled: Arc<Compiled>) -> Result<Self, Error> {
        Self::add(&Owner::new(Arc::clone(engine), String::new(), Kind::Alone), compiled)
    }

    /// The name of its source.
    pub fn name(&self) -> &str {
        &self.0.compiled.name
    }

    /// The object file that it was compiled to. [`Source::object`](super::Source::object) takes it back.
    ///
    /// That of a lazy module lacks the lazy functions, and that of a tiered one lacks the counters that it refers to.
    pub fn object(&self) -> &[u8] {
        &self.0.compiled.object
    }

    /// Whether its [`object`](Self::object) can be linked elsewhere.
    #[cfg(feature = "_mlir")]
    pub(crate) fn has_whole_object(&self) -> bool {
        self.0.compiled.lazy.is_none()
    }

    /// Lets this module use what `other` exports, ahead of any host symbol, and keeps `other` loaded for it.
    ///
    /// `other` is linked now and this module must not be linked yet, so imports cannot form a cycle. Neither may be in
    /// a namespace, for which there is [`Namespace::import`](super::Namespace::import).
    pub fn import(&self, other: &Self) -> Result<(), Error> {
        self.0.hold.import(&other.0.hold)
    }

    /// Links and registers the module now, if that has not been done. After a failure it can be tried again.
    pub fn link(&self) -> Result<(), Error> {
        self.0.hold.link()
    }

    pub(super) fn look_up<'a>(&'a self, name: &'a str) -> Result<Lookup<'a>, Error> {
        let found = self.0.hold.export(name)?.map(|symbol| (symbol, Arc::clone(&self.0.hold)));
        Ok(Lookup { file: self.name(), name, found })
    }

    /// The function called `name`, to be called as an `F`, such as `unsafe extern "C" fn(i32) -> i32`.
    ///
    /// Choose `extern "C-unwind"` if a panic or a C++ exception may come out of it.
    pub fn function<F: Signature>(&self, name: &str) -> Result<Function<F>, Error> {
        self.look_up(name)?.function()
    }

    /// Where a function or a variable is, for as long as this module lives. It runs no constructors.
    ///
    /// It has the cost that [`Function::as_raw`] describes, since a variable too may hold pointers to functions.
    pub fn address(&self, name: &str) -> Result<NonNull<c_void>, Error> {
        self.look_up(name)?.address()
    }

    /// The bytes of memory that its code and data take, once it is linked. A lazy module's size grows as it is called.
    ///
    /// That leaves out its [`object`](Self::object), and the copy of that which debuggers read.
    pub fn memory_size(&self) -> Option<u64> {
        self.0.hold.objects(|_, loaded| loaded.size()).into_iter().reduce(|sum, size| sum + size)
    }

    /// Its sections that are in memory, such as `.llvm_stackmaps`. There are none until it is linked.
    ///
    /// Several may have one name. A lazy module gains the sections of each function as that is compiled.
    pub fn sections(&self) -> Vec<SectionInfo> {
        let sections = self.0.hold.objects(|object, loaded| loaded.sections(object));
        let describe = |(name, range): (String, Range<u64>)| SectionInfo {
            name,
            address: range.start as usize,
            size: (range.end - range.start) as usize,
        };
        sections.into_iter().flatten().map(describe).collect()
    }

    /// Its entry in the registry, once it is linked. Unregistering that hides the module from debuggers early.
    pub fn key(&self) -> Option<crate::Key> {
        self.0.hold.loaded().map(|loaded| loaded.key())
    }

    /// Runs the constructors now, by priority and after those of the imports. Otherwise the first call runs them.
    ///
    /// In a namespace, those of all the modules that it uses run along with its own.
    ///
    /// # Panics
    ///
    /// If one of them has unwound before. So does every later call into the module.
    ///
    /// # Safety
    ///
    /// The constructors must be safe to run now, and the destructors when the last handle is dropped.
    pub unsafe fn initialize(&self) -> Result<(), Error> {
        self.link()?;
        // SAFETY: the caller guarantees that the constructors and the destructors are safe to run.
        unsafe { self.0.hold.initialize() };
        Ok(())
    }

    /// Runs the module's `atexit` handlers and destructors now, as at the end of a program, and leaves it loaded.
    /// Otherwise dropping the last handle runs them.
    ///
    /// # Safety
    ///
    /// Whatever of its code runs afterwards must be safe to run with its globals destroyed.
    pub unsafe fn finalize(&self) {
        if let Some(loaded) = self.0.hold.loaded() {
            // SAFETY: the caller guarantees that no code relies on the globals once they are destroyed.
            unsafe { lifetime::finalize(&[&loaded.lifetime]) };
        }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("name", &self.name()).field("linked", &self.key().is_some()).finish()
    }
}
