//! The JIT as its users hold it.

use std::ffi::c_void;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, thread};

use crossbeam::queue::SegQueue;
use inkwell::targets::{TargetData, TargetTriple};

use super::dylib::Role;
use super::engine::Engine;
use super::error::Error;
use super::link::host::HostLibrary;
use super::module::Module;
use super::source::Source;
use super::{intake, target};

/// A transform may run LLVM's passes, which expect the stack that a main thread has.
const HELPER_STACK: usize = 8 << 20;

/// Compiles sources into [`Module`]s. It is cheap to make, and clones share their options and host symbols.
///
/// Any threads may add, look up, call and drop at once. Modules may outlive the `Jit`.
#[derive(Clone)]
pub struct Jit(pub(super) Arc<Engine>);

impl Jit {
    /// Compiles a [`Source`] or a borrowed inkwell module, on this thread.
    ///
    /// IR is trusted not to crash LLVM or to make it take all memory, which some IR that passes the verifier does. That
    /// would end the process. For IR that you do not trust, see [`Builder::isolate`](super::Builder::isolate).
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
        Module::alone(&self.0, intake::source(&self.0, source.into(), Role::Alone)?)
    }

    /// As [`add`](Self::add), but uses an inkwell module up, which saves copying it.
    ///
    /// It is compiled in its own context, whose diagnostic handler is replaced meanwhile.
    pub fn add_owned(&self, module: inkwell::module::Module<'_>) -> Result<Module, Error> {
        Module::alone(&self.0, intake::owned(&self.0, module, Role::Alone)?)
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
            (0..helpers).for_each(|_| drop(thread::Builder::new().stack_size(HELPER_STACK).spawn_scoped(scope, work)));
            work();
        });
        let mut results: Vec<_> = done.into_iter().collect();
        results.sort_by_key(|&(index, _)| index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// A source's IR as text, after the transform and the optimiser, as code generation would get it from
    /// [`add`](Self::add) on one thread. Nothing is added.
    ///
    /// ```
    /// use jitsan::jit::{Jit, Source};
    ///
    /// let source = Source::ir("f.ll", "define i32 @f() { %n = mul i32 6, 7  ret i32 %n }");
    /// assert!(Jit::new()?.optimized_ir(source)?.contains("ret i32 42"));
    /// # Ok::<(), jitsan::jit::Error>(())
    /// ```
    pub fn optimized_ir(&self, source: impl Into<Source>) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.0.optimised_text(&source.into())?).into_owned())
    }

    /// The triple that code is generated for.
    pub fn triple(&self) -> TargetTriple {
        TargetTriple::create(crate::arch::TRIPLE)
    }

    /// The data layout that a module gets if it states none. A front end must take sizes and offsets from this one,
    /// since LLVM's default layout aligns an `i64` differently.
    ///
    /// ```
    /// use jitsan::jit::{Jit, inkwell};
    ///
    /// let (jit, context) = (Jit::new()?, inkwell::context::Context::create());
    /// let pair = context.struct_type(&[context.i32_type().into(), context.i64_type().into()], false);
    /// assert_eq!(jit.target_data()?.get_abi_size(&pair), 16);
    ///
    /// let module = context.create_module("query");
    /// module.set_triple(&jit.triple());
    /// module.set_data_layout(&jit.target_data()?.get_data_layout());
    /// # Ok::<(), jitsan::jit::Error>(())
    /// ```
    pub fn target_data(&self) -> Result<TargetData, Error> {
        Ok(TargetData::create(&target::layout()?.to_string_lossy()))
    }

    /// Offers a host function or variable to the modules that are linked from now on, also those already added.
    ///
    /// A name is looked for in a module's imports or its namespace, then here, then through the resolver, then in the
    /// libraries, then in the process.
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
        Arc::make_mut(&mut self.0.loader.host.lock()).symbols.insert(name, address.expose_provenance() as u64);
    }

    /// Undoes a [`define`](Self::define), and says whether there was one. Modules that are linked keep the address.
    pub fn undefine(&self, name: &str) -> bool {
        Arc::make_mut(&mut self.0.loader.host.lock()).symbols.remove(name).is_some()
    }

    /// Has `resolver` asked for each name that a link finds neither in a module nor among those that were defined.
    ///
    /// It replaces any earlier resolver. It runs on the thread that needs the link, with no lock held, so it may
    /// compile the missing function into the same namespace.
    ///
    /// # Safety
    ///
    /// As for [`define`](Self::define), for every address that it returns. It must not unwind.
    #[expect(unsafe_code, reason = "the caller vouches for the symbols")]
    pub unsafe fn set_resolver(&self, resolver: impl Fn(&str) -> Option<NonNull<c_void>> + Send + Sync + 'static) {
        // The earlier resolver is dropped after the lock, since it may own modules.
        let _earlier = Arc::make_mut(&mut self.0.loader.host.lock()).resolver.replace(Arc::new(resolver));
    }

    /// Loads a shared library into the process for good, with `RTLD_GLOBAL`, and offers its symbols like
    /// [`define`](Self::define).
    ///
    /// # Safety
    ///
    /// The library's constructors must be safe to run, and its symbols must be what modules take them for.
    #[expect(unsafe_code, reason = "the caller vouches for the library")]
    pub unsafe fn load_library(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        // SAFETY: the caller guarantees that the library's constructors are safe to run.
        let library = unsafe { HostLibrary::load(path.as_ref())? };
        Arc::make_mut(&mut self.0.loader.host.lock()).libraries.push(library);
        Ok(())
    }
}

impl fmt::Debug for Jit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jit")
            .field("cpu", &self.0.recipe.target.cpu)
            .field("level", &self.0.recipe.target.level)
            .finish_non_exhaustive()
    }
}
