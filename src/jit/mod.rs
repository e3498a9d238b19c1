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

mod cache;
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
mod outputs;
mod rehearsal;
mod source;
mod target;
mod tls;
mod unwind_tables;

use std::ffi::c_void;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use crossbeam::queue::SegQueue;
/// The inkwell that this JIT takes modules from, set up for the same LLVM.
pub use inkwell;

pub use self::cache::{Cache, CacheStats};
use self::engine::{Engine, Transform};
pub use self::error::Error;
use self::host::Library;
pub use self::module::{Function, Module, Signature};
pub use self::source::Source;
pub use self::target::OptLevel;
use self::target::Target;
use crate::Registry;

/// LLVM recurses deeply, and expects the stack that a main thread has.
const COMPILER_STACK: usize = 8 << 20;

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

    /// Compiles a batch on as many threads as there are cores. The results are in the order of the sources.
    ///
    /// ```
    /// use jitsan::jit::{Jit, Source};
    ///
    /// let sources = (0..8).map(|n| Source::ir(format!("{n}.ll"), format!("define i32 @f() {{ ret i32 {n} }}")));
    /// let modules = Jit::new()?.add_all(sources).into_iter().collect::<Result<Vec<_>, _>>()?;
    /// assert_eq!(modules[7].name(), "7.ll");
    /// # Ok::<(), jitsan::jit::Error>(())
    /// ```
    pub fn add_all(&self, sources: impl IntoIterator<Item = impl Into<Source>>) -> Vec<Result<Module, Error>> {
        let (waiting, done) = (SegQueue::<(usize, Source)>::new(), SegQueue::new());
        sources.into_iter().map(Into::into).enumerate().for_each(|job| waiting.push(job));
        let work =
            || std::iter::from_fn(|| waiting.pop()).for_each(|(index, source)| done.push((index, self.add(source))));
        let helpers = thread::available_parallelism().map_or(1, usize::from).min(waiting.len()).saturating_sub(1);
        thread::scope(|scope| {
            // If a thread cannot be had, the others do its share.
            (0..helpers)
                .for_each(|_| drop(thread::Builder::new().stack_size(COMPILER_STACK).spawn_scoped(scope, work)));
            work();
        });
        let mut results: Vec<_> = done.into_iter().collect();
        results.sort_by_key(|&(index, _)| index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Offers a host function or variable to the modules that are linked from now on, also those already added.
    ///
    /// A name is looked for in a module's imports, then here, then in the libraries, then in the process.
    ///
    /// ```
    /// use jitsan::jit::{Error, Jit, Source};
    ///
    /// extern "C" fn seven() -> i32 {
    ///     7
    /// }
    ///
    /// let jit = Jit::new()?;
    /// let text = "declare i32 @seven()  define i32 @f() { %n = call i32 @seven()  ret i32 %n }";
    /// let module = jit.add(Source::ir("f.ll", text))?;
    /// assert!(matches!(module.link(), Err(Error::Unresolved { .. })));
    ///
    /// // SAFETY: both functions have the types that the IR gives them.
    /// unsafe {
    ///     jit.define("seven", seven as *const _);
    ///     assert_eq!(module.function::<unsafe extern "C" fn() -> i32>("f")?.call(), 7);
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// `address` must be what those modules take `name` for, for as long as they can run.
    #[expect(unsafe_code, reason = "the caller vouches for the symbol")]
    pub unsafe fn define(&self, name: impl Into<String>, address: *const c_void) {
        let name = name.into();
        Arc::make_mut(&mut self.0.host.lock()).symbols.insert(name, address.expose_provenance() as u64);
    }

    /// Loads a shared library into the process for good, with `RTLD_GLOBAL`, and offers its symbols like [`define`](Self::define).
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
    cache: Option<Cache>,
    dump_folder: Option<PathBuf>,
    perf_map: bool,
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

    /// Looks in `cache` before compiling, and keeps what is compiled there. By default nothing is cached.
    ///
    /// ```
    /// use jitsan::jit::{Cache, Jit, Source};
    ///
    /// let cache = Cache::in_memory(64 << 20);
    /// for _ in 0..3 {
    ///     Jit::builder().cache(cache.clone()).build()?.add(Source::ir("f.ll", "define void @f() { ret void }"))?;
    /// }
    /// assert_eq!((cache.stats().misses, cache.stats().hits), (1, 2));
    /// # Ok::<(), jitsan::jit::Error>(())
    /// ```
    pub fn cache(self, cache: Cache) -> Self {
        Self { cache: Some(cache), ..self }
    }

    /// Writes each module's object into `folder`, as `NAME-HASH.o`. See also [`Module::object`].
    pub fn dump_objects(self, folder: impl Into<PathBuf>) -> Self {
        Self { dump_folder: Some(folder.into()), ..self }
    }

    /// Lists each function in `/tmp/perf-PID.map`, so that `perf report` names it.
    ///
    /// That format cannot say when code was freed, so an address that is reused gets one of its names.
    pub fn perf_map(self, perf_map: bool) -> Self {
        Self { perf_map, ..self }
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
            cache: self.cache,
            dump_folder: self.dump_folder,
            perf_map: self.perf_map,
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
