//! One compiled MLIR module with its libraries.

#![expect(unsafe_code, reason = "calls JIT code")]

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, io};

use parking_lot::Mutex;

use super::arguments::{self, Arguments, Output, Return};
use super::diagnostics::ContextOwner;
use super::library::{self, Hooked};
use super::module::Module;
use super::sys::Operation;
use super::text::Text;
use super::translate::Translation;
use super::wrappers::{self, C_INTERFACE, DESTRUCTORS, PACKED, TYPE};
use crate::jit::generated::Generator;
use crate::jit::{self, Builder, Error, Jit, Namespace, generated, inkwell};

/// A function that takes an array of pointers: one to each argument, and then one to the place for the result.
pub type PackedFunction = unsafe extern "C-unwind" fn(*mut *mut c_void);

/// Compiles one MLIR module, and runs its functions. Any threads may use it at once.
///
/// It is linked at the first lookup or invocation, so symbols and libraries can be supplied until then, and again after
/// one has failed. Dropping it runs the module's destructors if it has been initialised, then the libraries' destroy
/// hooks, and then unregisters and frees the code.
pub struct ExecutionEngine {
    libraries: Mutex<Vec<Hooked>>,
    owes_destructors: AtomicBool,
    code: jit::Module,
    namespace: Option<Namespace>,
    jit: Jit,
}

impl ExecutionEngine {
    /// Compiles a lowered module with the default options of [`Jit::builder`].
    pub fn new(module: &Module) -> Result<Self, Error> {
        Self::with_options(module, Jit::builder())
    }

    /// Compiles a lowered module with an optimisation level, a transformer, a cache or any other option of the JIT's.
    pub fn with_options(module: &Module, options: Builder) -> Result<Self, Error> {
        Self::compile(&module.translation(), options)
    }

    /// Compiles a lowered module into a namespace, with the options of that namespace's JIT. It can then call, and be
    /// called by, the other engines and modules there.
    ///
    /// Symbols and libraries that are given to the engine go to that JIT. Dropping the engine
    /// [removes](Namespace::remove) its module, whose destructors run, in LLVM's order, once nothing uses it.
    ///
    /// A library's destroy hook runs when the namespace ends. Its threads may be in any module until then, so a
    /// namespace that has such a library frees no module before that.
    pub fn in_namespace(module: &Module, namespace: &Namespace) -> Result<Self, Error> {
        Self::join(module, namespace, false)
    }

    pub(crate) fn join(module: &Module, namespace: &Namespace, is_lazy: bool) -> Result<Self, Error> {
        let mut translation = module.translation();
        translation.gathers_destructors = false;
        let code = generated::add_to(namespace, &translation, is_lazy)?;
        Ok(Self::assemble(code, Some(namespace.clone()), generated::jit_of(namespace)))
    }

    /// Compiles IR that the caller has translated. It replaces the options' transform.
    pub(crate) fn from_ir(ir: &inkwell::module::Module<'_>, options: Builder) -> Result<Self, Error> {
        let jit = options.transform(|module| wrappers::add(module, true)).build()?;
        Ok(Self::assemble(jit.add(ir)?, None, jit))
    }

    /// Compiles a lowered module that another copy of MLIR has printed.
    pub(crate) fn from_text(name: &str, text: &[u8], options: Builder) -> Result<Self, Error> {
        Self::compile(&Text { name, text }, options)
    }

    /// Compiles a module of your own context: the `ptr` of an `MlirModule`, such as melior's `module.to_raw().ptr`.
    ///
    /// # Safety
    ///
    /// It must be such a pointer, from the one MLIR in this program. Nothing else may use the module during this call.
    pub unsafe fn from_raw(module: NonNull<c_void>, options: Builder) -> Result<Self, Error> {
        // SAFETY: the caller guarantees that nothing else uses the module meanwhile. An `MlirModule` is its operation.
        Self::compile(&unsafe { Translation::new(Operation(module.as_ptr()), ContextOwner::Caller) }, options)
    }

    fn compile(generator: &impl Generator, options: Builder) -> Result<Self, Error> {
        let jit = options.build()?;
        Ok(Self::assemble(generated::add(&jit, generator)?, None, jit))
    }

    fn assemble(code: jit::Module, namespace: Option<Namespace>, jit: Jit) -> Self {
        Self { libraries: Mutex::default(), owes_destructors: false.into(), code, namespace, jit }
    }

    /// Offers a host function or variable to the module.
    ///
    /// # Safety
    ///
    /// `address` must be what the module takes `name` for, for as long as this engine lives.
    pub unsafe fn register_symbol(&self, name: impl Into<String>, address: *const c_void) {
        // SAFETY: the caller guarantees that `address` stays what the module takes `name` for.
        unsafe { self.jit.define(name, address) };
    }

    /// Offers a shared library's symbols to the module. Its `__mlir_execution_engine_init` runs now, and its
    /// `__mlir_execution_engine_destroy` when the engine, or the namespace that it is in, is dropped.
    ///
    /// # Safety
    ///
    /// The library's constructors and hooks must be safe to run, and its symbols must be what the module takes them
    /// for. No other namespace of the same JIT may use them after the destroy hook has run.
    pub unsafe fn load_library(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        // SAFETY: the caller guarantees that the library's constructors and hooks are safe to run.
        let hooked = unsafe { library::load(&self.jit, path.as_ref())? };
        match &self.namespace {
            Some(namespace) => hooked.into_iter().for_each(|hooked| generated::keep_runtime(namespace, hooked)),
            None => self.libraries.lock().extend(hooked),
        }
        Ok(())
    }

    /// Where a function or a global is, for as long as this engine lives. It runs no constructors.
    ///
    /// A name that the module lacks is looked for among the registered symbols, the libraries and the process.
    pub fn lookup(&self, name: &str) -> Result<NonNull<c_void>, Error> {
        self.code.link()?;
        self.code.address(name).or_else(|error| generated::host_symbol(&self.jit, name).ok_or(error))
    }

    /// The packed form of the function `name`, for as long as this engine lives. It runs no constructors.
    pub fn lookup_packed(&self, name: &str) -> Result<PackedFunction, Error> {
        let address = self.code.address(&format!("{PACKED}{name}")).map_err(|error| unpacked(error, name))?;
        // SAFETY: it is not null, and only an unsafe call can do anything with the pointer.
        Ok(unsafe { std::mem::transmute::<NonNull<c_void>, PackedFunction>(address) })
    }

    /// Runs the module's constructors, if that has not been done. Otherwise the first invocation runs them.
    ///
    /// # Safety
    ///
    /// The constructors must be safe to run now, and the destructors when the engine is dropped.
    pub unsafe fn initialize(&self) -> Result<(), Error> {
        // SAFETY: the caller guarantees that the constructors and the destructors are safe to run.
        unsafe { self.code.initialize().map(|()| self.owe_destructors()) }
    }

    /// Calls the function `name` with a pointer to each argument, followed by one to the place for the result.
    ///
    /// # Safety
    ///
    /// The pointers must suit the function's type, and it must be safe to call so. See [`Self::initialize`] too.
    pub unsafe fn invoke_packed(&self, name: &str, arguments: &mut [*mut c_void]) -> Result<(), Error> {
        let function = self.code.function::<PackedFunction>(&format!("{PACKED}{name}"));
        let function = function.map_err(|error| unpacked(error, name))?;
        // SAFETY: the caller guarantees that the pointers suit the function's type, and that it is safe to call.
        unsafe {
            self.initialize()?;
            function.call(arguments.as_mut_ptr());
        }
        Ok(())
    }

    /// Calls a function that has the attribute `llvm.emit_c_interface`, with a tuple of arguments.
    ///
    /// The scalars' types and the memrefs' ranks are checked against the function's, as far as lowering keeps them.
    /// Several results come back as a tuple.
    ///
    /// # Safety
    ///
    /// Each memref must have the element type, sizes and layout that the function expects, and one that it writes to
    /// must come from a `&mut MemRef`. A returned memref must be newly allocated. See [`Self::initialize`] too.
    pub unsafe fn invoke<R: Output>(&self, name: &str, mut arguments: impl Arguments) -> Result<R, Error> {
        self.check_type::<_, R>(name, &arguments)?;
        let mut result = MaybeUninit::<R::Raw>::uninit();
        let mut place = result.as_mut_ptr();
        let mut slots: Vec<_> = arguments.slots().collect();
        match R::RETURN {
            Return::Nothing => {}
            Return::Value => slots.push(place.cast()),
            Return::Descriptor => slots.insert(0, (&raw mut place).cast()),
        }
        // SAFETY: the slots suit the type, the caller vouches for the rest, and the call has written the result.
        unsafe {
            self.invoke_packed(&format!("{C_INTERFACE}{name}"), &mut slots)?;
            Ok(R::from_raw(result.assume_init()))
        }
    }

    fn check_type<A: Arguments, R: Output>(&self, name: &str, _: &A) -> Result<(), Error> {
        let mut pairs = self.lowered_types(name)?.into_iter().zip(arguments::lowered_types::<A, R>());
        let mismatch = pairs.find(|(expected, given)| expected != given);
        mismatch.map_or(Ok(()), |(expected, given)| Err(Error::Signature { name: name.to_owned(), expected, given }))
    }

    /// The types of a function and of its C interface, as LLVM prints them.
    pub(crate) fn lowered_types(&self, name: &str) -> Result<Vec<String>, Error> {
        let text = generated::plain_data(&self.code, &format!("{TYPE}{name}")).map_err(|error| match error {
            Error::NotFound { file, .. } => Error::NoInterface { file, name: name.to_owned() },
            other => other,
        })?;
        // SAFETY: the wrappers have put a C string there.
        Ok(unsafe { CStr::from_ptr(text.as_ptr().cast()) }.to_string_lossy().lines().map(str::to_owned).collect())
    }

    /// Has the destructors run when the engine is dropped. The module must be linked.
    ///
    /// # Safety
    ///
    /// They must be safe to run then.
    pub(crate) unsafe fn owe_destructors(&self) {
        self.owes_destructors.store(true, Ordering::Relaxed);
    }

    /// The object file that the module was compiled to.
    pub fn object(&self) -> &[u8] {
        self.code.object()
    }

    /// Writes [`object`](Self::object) to a file. A tiered engine refuses, since nothing else could link its object.
    pub fn dump_to_object_file(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        if !self.code.has_whole_object() {
            let cause = io::Error::new(io::ErrorKind::Unsupported, "a tiered engine has no object that stands alone");
            return Err(Error::Io { path: path.as_ref().to_owned(), cause });
        }
        std::fs::write(&path, self.object()).map_err(|cause| Error::Io { path: path.as_ref().to_owned(), cause })
    }
}

/// An error about a packed function names the function that the caller has asked for.
fn unpacked(error: Error, name: &str) -> Error {
    match error {
        Error::NotFound { file, .. } => Error::NotFound { file, name: name.to_owned() },
        other => other,
    }
}

impl Drop for ExecutionEngine {
    fn drop(&mut self) {
        if let Some(namespace) = &self.namespace {
            namespace.remove(&self.code);
            return;
        }
        // The destructors may need the libraries, whose threads may run the code until their hooks have returned.
        let destructors = || self.code.address(&DESTRUCTORS.to_string_lossy()).ok();
        let destructors = self.owes_destructors.load(Ordering::Relaxed).then(destructors).flatten();
        // SAFETY: nothing can invoke the module any more, and whoever ran it has vouched for its destructors.
        unsafe {
            self.code.finalize();
            destructors.inspect(|&all| std::mem::transmute::<NonNull<c_void>, unsafe extern "C" fn()>(all)());
        }
        self.libraries.get_mut().clear();
    }
}

impl fmt::Debug for ExecutionEngine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ExecutionEngine").field(&self.code).finish()
    }
}
