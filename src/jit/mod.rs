//! An ORC JIT whose code debuggers see for exactly as long as it is loaded.
//!
//! ```
//! use jitsan::jit::{Jit, Source};
//!
//! let jit = Jit::new()?;
//! let module = jit.add(Source::ir("add.ll", "
//!     define i32 @add(i32 %a, i32 %b) {
//!       %sum = add i32 %a, %b
//!       ret i32 %sum
//!     }"))?;
//! let add = module.function::<unsafe extern "C" fn(i32, i32) -> i32>("add")?;
//! // SAFETY: that is the function's type, and it only adds.
//! assert_eq!(unsafe { add.call(2, 3) }, 5);
//! # Ok::<(), jitsan::jit::Error>(())
//! ```

mod elf;
mod engine;
mod error;
mod host;
mod ir;
mod lifetime;
mod linked;
mod llvm;
mod module;
mod orc;
mod source;
mod target;

use std::ffi::c_void;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// The inkwell that this JIT takes modules from, set up for the same LLVM.
pub use inkwell;

use self::engine::{Engine, Transform};
pub use self::error::Error;
use self::host::Library;
pub use self::module::{Function, Module, Signature};
pub use self::source::Source;
pub use self::target::OptLevel;
use self::target::Target;
use crate::Registry;

/// Compiles sources into [`Module`]s. It is cheap to make, and clones share their options and host symbols.
///
/// Any threads may add, look up, call and drop at once. Modules may outlive the `Jit`.
#[derive(Clone)]
pub struct Jit(Arc<Engine>);

const _: () = {
    const fn send_and_sync<T: Send + Sync>() {}
    send_and_sync::<(Jit, Builder, Source, Module, Function<unsafe extern "C" fn(*mut u8)>, Error)>();
};

impl Jit {
    /// A JIT with the default options: `O2`, position-independent, for the host's CPU.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Starts from the default options.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Compiles a [`Source`] or a borrowed inkwell module, on this thread.
    ///
    /// ```
    /// use jitsan::jit::{Jit, inkwell};
    ///
    /// let context = inkwell::context::Context::create();
    /// let (module, builder, int) = (context.create_module("answer"), context.create_builder(), context.i32_type());
    /// let function = module.add_function("answer", int.fn_type(&[], false), None);
    /// builder.position_at_end(context.append_basic_block(function, "entry"));
    /// builder.build_return(Some(&int.const_int(42, false)))?;
    ///
    /// let answer = Jit::new()?.add(&module)?.function::<unsafe extern "C" fn() -> i32>("answer")?;
    /// // SAFETY: that is the function's type.
    /// assert_eq!(unsafe { answer.call() }, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn add(&self, source: impl Into<Source>) -> Result<Module, Error> {
        let (name, object) = self.0.compile(source.into())?;
        Ok(Module::new(Arc::clone(&self.0), name, object))
    }

    /// Offers a host function or variable to the modules that are linked from now on, also those already added.
    ///
    /// A name is looked for in a module's imports, then here, then in the libraries, then in the process.
    ///
    /// # Safety
    ///
    /// `address` must be what those modules take `name` for, for as long as they can run.
    #[expect(unsafe_code, reason = "the caller vouches for the symbol")]
    pub unsafe fn define(&self, name: impl Into<String>, address: *const c_void) {
        let name = name.into();
        Arc::make_mut(&mut self.0.host.lock()).symbols.insert(name, address.expose_provenance() as u64);
    }

    /// Loads a shared library for good, and offers its symbols like [`define`](Self::define).
    ///
    /// # Safety
    ///
    /// The library's constructors must be safe to run, and its symbols must be what modules take them for.
    #[expect(unsafe_code, reason = "the caller vouches for the library")]
    pub unsafe fn load_library(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        let library = unsafe { Library::load(path.as_ref())? };
        Arc::make_mut(&mut self.0.host.lock()).libraries.push(library);
        Ok(())
    }
}

impl fmt::Debug for Jit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jit")
            .field("cpu", &self.0.target.cpu)
            .field("level", &self.0.target.level)
            .finish_non_exhaustive()
    }
}

/// The options of a [`Jit`].
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    level: OptLevel,
    cpu: Option<String>,
    features: String,
    not_pic: bool,
    transform: Option<Arc<Transform>>,
    registry: Option<Registry>,
}

impl Builder {
    /// How hard to optimise. The default is [`OptLevel::O2`].
    pub fn opt_level(self, level: OptLevel) -> Self {
        Self { level, ..self }
    }

    /// The CPU to generate code for, such as `x86-64-v3`. The default is `native`: the host, with all its features.
    pub fn cpu(self, name: impl Into<String>) -> Self {
        Self { cpu: Some(name.into()), ..self }
    }

    /// Changes to the CPU's features, such as `+avx2,-fma`.
    pub fn features(self, features: impl Into<String>) -> Self {
        Self { features: features.into(), ..self }
    }

    /// Whether code is position-independent, as by default. If not, it uses the large code model.
    pub fn pic(self, pic: bool) -> Self {
        Self { not_pic: !pic, ..self }
    }

    /// Runs `transform` on a private copy of each IR module, before the optimiser.
    pub fn transform(
        self,
        transform: impl Fn(&inkwell::module::Module<'_>) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        Self { transform: Some(Arc::new(transform)), ..self }
    }

    /// Where code is registered. The default is [`Registry::global`]; a detached one hides the code from debuggers.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry: Some(registry), ..self }
    }

    /// Checks the options.
    pub fn build(self) -> Result<Jit, Error> {
        Ok(Jit(Arc::new(Engine {
            target: Target::new(self.cpu.as_deref(), &self.features, self.level, !self.not_pic)?,
            transform: self.transform,
            registry: self.registry.unwrap_or_else(Registry::global),
            host: Default::default(),
        })))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("cpu", &self.cpu).field("level", &self.level).finish_non_exhaustive()
    }
}
