//! Modules that share their names.

#![expect(unsafe_code, reason = "runs constructors, and changes running code")]

use std::ffi::c_void;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use super::compile::Recipe;
use super::dylib::{self, Compiled, Kind, Owner, Role};
use super::error::Error;
use super::frontend::Jit;
use super::function::{Function, Lookup, Signature};
use super::intake;
use super::module::Module;
use super::source::Source;
use super::source::archive::Archive;
use super::source::object::Strength;
use super::source::parse::Bodies;

/// Modules that are linked to each other as a static linker would link them. Clones refer to the same namespace.
///
/// They may call each other in cycles, and see each other's hidden symbols. Of several definitions of a name, a strong
/// one wins, or else the first. A lookup links just the modules that it needs.
///
/// A module stays until it is [removed](Self::remove), or until the namespace and every [`Module`] and [`Function`] of
/// it have been dropped.
#[derive(Clone)]
pub struct Namespace(pub(super) Arc<Owner>);

/// A version that has been [prepared](Namespace::prepare). Dropping it discards it.
#[must_use]
pub struct Pending {
    namespace: Namespace,
    compiled: Arc<Compiled>,
}

impl Pending {
    /// Redefines its functions, unless any of them has a version that was begun after this one was.
    ///
    /// # Safety
    ///
    /// As for [`Namespace::redefine`].
    pub unsafe fn commit(self) -> Result<Module, Error> {
        // SAFETY: the caller vouches for the constructors and for the new functions.
        Ok(Module::new(unsafe { self.namespace.0.redefine(&self.compiled, true) }?, self.compiled))
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("name", &self.compiled.name).finish_non_exhaustive()
    }
}

/// A name that a [`Namespace`] defines.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SymbolInfo {
    /// As it is in the object, so a C++ name is mangled.
    pub name: String,
    /// The module whose definition wins.
    pub module: String,
    /// Whether it is code.
    pub is_function: bool,
    /// Whether it is weak, `linkonce`, common or in a comdat.
    pub is_weak: bool,
    /// Whether other namespaces are kept from seeing it.
    pub is_hidden: bool,
}

impl Jit {
    /// A new, empty namespace, which has this JIT's options and host symbols. Its name appears in errors.
    pub fn namespace(&self, name: impl Into<String>) -> Namespace {
        Namespace(Owner::new(Arc::clone(&self.0), name.into(), Kind::Shared))
    }
}

impl Namespace {
    /// The name that it was given.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// Compiles a source, as [`Jit::add`] does, and adds it.
    ///
    /// It is refused if it has a strong definition of a name that has one already, or whose weak definition has been
    /// linked.
    pub fn add(&self, source: impl Into<Source>) -> Result<Module, Error> {
        Module::add(&self.0, intake::source(self.0.engine(), source.into(), Role::Member)?)
    }

    /// Compiles an inkwell module, as [`Jit::add_owned`] does, and adds it.
    pub fn add_owned(&self, module: inkwell::module::Module<'_>) -> Result<Module, Error> {
        Module::add(&self.0, intake::owned(self.0.engine(), module, Role::Member)?)
    }

    /// Adds a source whose functions are each compiled, linked and registered when they are first called.
    ///
    /// That happens once, within that call, while other callers of that function wait. A failure then goes to the
    /// handler of [`Builder::on_lazy_failure`](super::Builder::on_lazy_failure). Each function is optimised by itself,
    /// so only `alwaysinline` ones are inlined. The variables are compiled now, and so is a function that has an alias,
    /// prefix data, a section or a large alignment of its own, or a label whose address is taken. An object is added as
    /// by [`add`](Self::add).
    pub fn add_lazy(&self, source: impl Into<Source>) -> Result<Module, Error> {
        let (source, engine) = (source.into(), self.0.engine());
        let Some(format) = source.format else { return self.add(source) };
        let ir = engine.read(&source.name, format, source.bytes()?, Bodies::Later)?;
        Module::add(&self.0, intake::lazily(engine, ir, engine.recipe_for(&source))?)
    }

    /// Adds a static library. A member is added when a link or a lookup needs a name that only it defines.
    pub fn add_archive(&self, name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Result<(), Error> {
        Archive::new(name.into(), bytes.into(), false).map(|archive| self.0.add_archive(archive))
    }

    /// As [`add_archive`](Self::add_archive), but members are taken as by [`Source::detect_unchecked`].
    ///
    /// # Safety
    ///
    /// The members that are bitcode must be as LLVM wrote them.
    pub unsafe fn add_archive_unchecked(
        &self,
        name: impl Into<String>,
        bytes: impl Into<Vec<u8>>,
    ) -> Result<(), Error> {
        Archive::new(name.into(), bytes.into(), true).map(|archive| self.0.add_archive(archive))
    }

    /// Adds a source whose exported functions replace those of the same names, for existing callers too.
    ///
    /// A function's first version must come through here as well, or be lazy or tiered. The source is linked and its
    /// constructors are run before any call is redirected, so a failure changes nothing. One that replaces nothing that
    /// can be called may use names that come later, and is then linked at its first lookup.
    ///
    /// Calls that are under way finish in the old version, which is freed by a later redefinition or by
    /// [`reclaim`](Self::reclaim), once they have all returned.
    ///
    /// A weak function replaces another weak version, and gives way to any other definition. One that is `linkonce_odr`
    /// in a comdat, as C++'s inline functions are, may still be inlined. Variables are added as by [`add`](Self::add),
    /// so keep shared ones in another module.
    ///
    /// An object's functions may have been inlined into each other, so they can only be replaced all together.
    ///
    /// # Safety
    ///
    /// Each function must be safe to call wherever its old version is, and nothing may keep a pointer into the old
    /// version's own code or data. A thread that can reach it must have come through [`Function::call`], or through a
    /// pointer from [`Function::as_raw`] or `address`, or from a table that `address` has given and that its own
    /// module has filled in. A thread that JIT code has started has done neither. See [`Module::initialize`] too.
    pub unsafe fn redefine(&self, source: impl Into<Source>) -> Result<Module, Error> {
        let Pending { compiled, .. } = self.prepare(source)?;
        // SAFETY: the caller vouches for the constructors and for the new functions.
        Ok(Module::new(unsafe { self.0.redefine(&compiled, false) }?, compiled))
    }

    /// Compiles a source as [`redefine`](Self::redefine) does, and changes nothing until it is committed.
    pub fn prepare(&self, source: impl Into<Source>) -> Result<Pending, Error> {
        let (source, engine) = (source.into(), self.0.engine());
        let role = Role::Version { is_precompiled: source.format.is_none(), serial: dylib::next_serial() };
        let object = engine.compile_by(&source, &Recipe { is_replaceable: true, ..engine.recipe_for(&source) })?;
        Ok(Pending { namespace: self.clone(), compiled: Compiled::new(source.name, object, None, role)? })
    }

    /// Frees the replaced versions that no call can still be in, and says how many must wait.
    ///
    /// A version waits for every call into any namespace that began before it was replaced.
    pub fn reclaim(&self) -> usize {
        self.0.reclaim()
    }

    /// Takes a module's names out of the namespace, and says whether it was there.
    ///
    /// The code stays for as long as a handle, or a module that has been linked to it, can reach it.
    pub fn remove(&self, module: &Module) -> bool {
        self.0.remove(module.hold())
    }

    /// Puts `other` last in the search order, which comes after this namespace's own modules and before the host.
    ///
    /// Its hidden symbols are not seen, and nor are its own imports. Namespaces cannot import each other in a cycle.
    pub fn import(&self, other: &Self) -> Result<(), Error> {
        self.0.import(&other.0)
    }

    /// Offers a host function or variable to the modules of this namespace that are linked from now on. It comes after
    /// the search order, and before the JIT's own [host symbols](Jit::define).
    ///
    /// # Safety
    ///
    /// As for [`Jit::define`].
    pub unsafe fn define(&self, name: impl Into<String>, address: *const c_void) {
        self.0.define(name.into(), Some(address.expose_provenance() as u64));
    }

    /// Undoes a [`define`](Self::define), and says whether there was one. Modules that are linked keep the address.
    pub fn undefine(&self, name: &str) -> bool {
        self.0.define(name.to_owned(), None)
    }

    fn look_up<'a>(&'a self, name: &'a str) -> Result<Lookup<'a>, Error> {
        Ok(Lookup { file: self.name(), name, found: self.0.find(name)? })
    }

    /// The function called `name`, here or in the search order. See [`Module::function`].
    pub fn function<F: Signature>(&self, name: &str) -> Result<Function<F>, Error> {
        self.look_up(name)?.function()
    }

    /// Where a function or a variable is, for as long as its module is not removed. See [`Module::address`].
    pub fn address(&self, name: &str) -> Result<NonNull<c_void>, Error> {
        self.look_up(name)?.address()
    }

    /// The names that its modules define, in order. It links nothing, and leaves out the untaken members of archives.
    pub fn symbols(&self) -> Vec<SymbolInfo> {
        let mut symbols = self.0.symbols(|definition, module| SymbolInfo {
            name: definition.name.to_string(),
            module: module.to_owned(),
            is_function: definition.is_code,
            is_weak: definition.strength != Strength::Strong,
            is_hidden: definition.is_hidden,
        });
        symbols.sort_by(|one, other| one.name.cmp(&other.name));
        symbols
    }

    /// Links every module now, or none that was not linked before. After a failure it can be tried again.
    pub fn link(&self) -> Result<(), Error> {
        self.0.link(|_| true).map(drop)
    }

    /// Runs the constructors of every module, as at the start of a program: by priority, and then in the order in which
    /// the modules were added. Otherwise a call runs those of the modules that it can reach.
    ///
    /// It links the modules that have constructors or destructors, and what those need.
    ///
    /// # Safety
    ///
    /// As for [`Module::initialize`], for every module.
    pub unsafe fn initialize(&self) -> Result<(), Error> {
        // SAFETY: the caller guarantees that the constructors and the destructors are safe to run.
        unsafe { self.0.initialize() }
    }

    /// Runs every destructor and hides all code from debuggers, as at the end of a program. Nothing is freed.
    ///
    /// # Safety
    ///
    /// As for [`Module::finalize`], for every module. No module may be freed meanwhile.
    #[cfg(feature = "cli")]
    pub(crate) unsafe fn shut_down(&self) {
        // SAFETY: the caller guarantees that no code relies on the globals once they are destroyed.
        unsafe { self.0.finalize() };
        for key in self.0.keys() {
            _ = self.0.engine().loader.registry.unregister(key);
        }
        self.0.engine().loader.stubs.hide();
    }
}

impl fmt::Debug for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Namespace").field("name", &self.name()).finish_non_exhaustive()
    }
}
