//! The options of a JIT.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::compile::Recipe;
use super::compile::cache::Cache;
use super::compile::isolation::Isolation;
use super::engine::{Engine, FailureHandler, Inspector, Transform};
use super::error::{AfterFailure, Error};
use super::exit;
use super::frontend::Jit;
use super::hot::Tiering;
use super::link::Loader;
use super::link::host::Host;
use super::link::stub::Stubs;
use super::target::{OptLevel, Target};
use crate::Registry;
use crate::describe::Formats;

impl Jit {
    /// A JIT with the default options: `O2`, position-independent, for the host's CPU.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Starts from the default options.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

/// The options of a [`Jit`].
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    level: OptLevel,
    codegen: Option<OptLevel>,
    tiering: Option<Tiering>,
    threads: usize,
    passes: Option<String>,
    cpu: Option<String>,
    features: String,
    not_pic: bool,
    transform: Option<Arc<Transform>>,
    inspector: Option<Arc<Inspector>>,
    cache: Option<Cache>,
    isolation: Option<Isolation>,
    on_lazy_failure: Option<Arc<FailureHandler>>,
    dump_folder: Option<PathBuf>,
    profile: Formats,
    frame_pointers: bool,
    registry: Option<Registry>,
    hides_process: bool,
}

impl Builder {
    /// How hard to optimise. The default is [`OptLevel::O2`].
    pub fn opt_level(self, level: OptLevel) -> Self {
        Self { level, ..self }
    }

    /// How hard code generation tries, whatever the level of the IR passes. By default it follows that level.
    pub fn codegen_level(self, level: OptLevel) -> Self {
        Self { codegen: Some(level), ..self }
    }

    /// Whether functions start unoptimised, and get the JIT's level on a background thread once they are hot.
    ///
    /// A function's address stays the same, and a call that is in a long loop moves to the new code there. A module that
    /// has [`passes`](Self::passes) of its own is not tiered, and nor is one that comes through `redefine`.
    ///
    /// ```
    /// use jitsan::jit::{Jit, Source};
    ///
    /// let jit = Jit::builder().tiered(true).build()?;
    /// let module = jit.add(Source::ir("f.ll", "define i32 @f() { ret i32 7 }"))?;
    /// let f = module.function::<unsafe extern "C" fn() -> i32>("f")?;
    /// // SAFETY: that is the function's type.
    /// assert!((0..100_000).all(|_| unsafe { f.call() } == 7));
    /// # Ok::<(), jitsan::jit::Error>(())
    /// ```
    pub fn tiered(self, tiered: bool) -> Self {
        Self { tiering: tiered.then_some(Tiering::InBackground), ..self }
    }

    /// As [`tiered`](Self::tiered), but the thread that reaches a function or a loop this often optimises it, and waits.
    ///
    /// Each run then changes tiers at the same points, which suits tests. No such code may run in a signal handler.
    pub fn tier_after(self, visits: u32) -> Self {
        Self { tiering: Some(Tiering::After(visits)), ..self }
    }

    /// How many threads may optimise and compile one module. By default only the caller's does.
    ///
    /// A thread gets at least 20,000 instructions, and a copy of the whole module to take them from. Only small
    /// functions are inlined from one thread's share into another's. A module is not shared out under
    /// [`passes`](Self::passes) or [`isolate`](Self::isolate), or if it has assembly.
    ///
    /// For a large lazy module, one more thread compiles the functions that are likely to be called next.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// The IR passes to run in place of the level's, written as for `opt -passes`, such as `mem2reg,instcombine`.
    ///
    /// The level still says how hard code generation tries. A pipeline that LLVM refuses fails each compilation.
    pub fn passes(self, pipeline: impl Into<String>) -> Self {
        Self { passes: Some(pipeline.into()), ..self }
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

    /// Shows `inspector` each IR module. It must change nothing, and the functions' bodies may not have been read.
    #[cfg(feature = "cli")]
    pub(crate) fn inspect(self, inspector: impl Fn(&inkwell::module::Module<'_>) + Send + Sync + 'static) -> Self {
        Self { inspector: Some(Arc::new(inspector)), ..self }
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

    /// Reads and compiles IR in a worker process, so that a crash, a hang or a lack of memory there is only an error.
    ///
    /// By default LLVM runs in this process, and trusts its IR. A transform and the splitting of a lazy module still
    /// run here, on IR that the worker has read and verified.
    pub fn isolate(self, isolation: Isolation) -> Self {
        Self { isolation: Some(isolation), ..self }
    }

    /// Calls `handler` when a [lazy](super::Namespace::add_lazy) function cannot be compiled or linked.
    ///
    /// It runs on the thread that made the call, in the function's place, and with no lock held. It may mend the cause
    /// and ask for another try, or end the process. It may also panic. That reaches the caller of a function of an
    /// `extern "C-unwind"` type if no JIT function on the way is `nounwind`, and otherwise aborts the process, as a
    /// failure does by default.
    pub fn on_lazy_failure(self, handler: impl Fn(&Error) -> AfterFailure + Send + Sync + 'static) -> Self {
        Self { on_lazy_failure: Some(Arc::new(handler)), ..self }
    }

    /// Writes each module's object into `folder`, as `NAME-HASH.o`. See also [`Module::object`](super::Module::object).
    pub fn dump_objects(self, folder: impl Into<PathBuf>) -> Self {
        Self { dump_folder: Some(folder.into()), ..self }
    }

    /// Lists each function in `/tmp/perf-PID.map`, so that `perf report` names it.
    ///
    /// That format cannot say when code was freed, so an unloaded module's addresses are never used again. Its
    /// memory is given back all the same.
    pub fn perf_map(self, perf_map: bool) -> Self {
        Self { profile: Formats { map: perf_map, ..self.profile }, ..self }
    }

    /// Writes each function into `jit-PID.dump`, with its code, its lines and its frame rules, for `perf inject --jit`.
    ///
    /// The file is in the folder that `JITDUMPDIR` names, or else in the current one. All the JITs of a process share it.
    /// If it cannot be written, it ends with a warning on standard error. Each function takes 512 bytes more.
    pub fn jitdump(self, jitdump: bool) -> Self {
        Self { profile: Formats { dump: jitdump, ..self.profile }, ..self }
    }

    /// Has every function keep a frame pointer, so that `perf record -g` finds its callers.
    pub fn frame_pointers(self, frame_pointers: bool) -> Self {
        Self { frame_pointers, ..self }
    }

    /// Where code is registered. The default is [`Registry::global`]; a detached one hides the code from debuggers.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry: Some(registry), ..self }
    }

    /// Whether a name that nothing else defines is looked for in the whole process, as by default.
    ///
    /// Without that, modules reach only what the host has offered them. Code generation may call `memcpy`, `memset`
    /// and other functions of the C library where the IR names none, so offer those too.
    pub fn search_process(self, search: bool) -> Self {
        Self { hides_process: !search, ..self }
    }

    /// Checks the options.
    pub fn build(self) -> Result<Jit, Error> {
        exit::set_up();
        let mut target = Target::new(self.cpu.as_deref(), &self.features, self.level, !self.not_pic)?;
        target.codegen = self.codegen.unwrap_or(self.level);
        // Each thread's stack would count towards the worker's limit.
        let threads = if self.isolation.is_some() { 1 } else { self.threads.max(1) };
        let registry = self.registry.unwrap_or_else(Registry::global);
        Ok(Jit(Arc::new(Engine {
            recipe: Recipe {
                target,
                passes: self.passes,
                is_replaceable: false,
                threads,
                frame_pointers: self.frame_pointers,
                spreads_functions: self.profile.dump,
                is_optional: false,
            },
            codegen: self.codegen,
            tiering: self.tiering,
            isolation: self.isolation,
            on_lazy_failure: self.on_lazy_failure,
            transform: self.transform,
            inspector: self.inspector,
            cache: self.cache,
            dump_folder: self.dump_folder,
            loader: Loader {
                stubs: Stubs::new(registry.clone(), self.profile),
                registry,
                profile: self.profile,
                host: Arc::new(Host::new(!self.hides_process)).into(),
            },
        })))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("cpu", &self.cpu).field("level", &self.level).finish_non_exhaustive()
    }
}
