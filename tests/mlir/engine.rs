//! The engine, from Rust.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jitsan::Registry;
use jitsan::jit::{Cache, Error, Jit, OptLevel, Source};
use jitsan::mlir::{Bf16, ExecutionEngine, F16, MemRef, MemRefView, Module, OwnedMemRef, OwnedUnrankedMemRef};

use crate::support::*;
use crate::{LOWER, Program, library};

fn lowered(text: &str) -> Module {
    Module::parse("test.mlir", text).unwrap().lower(LOWER).unwrap()
}

fn engine(text: &str) -> ExecutionEngine {
    ExecutionEngine::new(&lowered(text)).unwrap()
}

const ADD: &str = "func.func @add(%a: i32, %b: i32) -> i32 attributes {llvm.emit_c_interface} {
                     %r = arith.addi %a, %b : i32  return %r : i32 }";

#[test]
fn a_function_can_be_reached_in_every_way() {
    let registry = Registry::detached();
    let engine = ExecutionEngine::with_options(&lowered(ADD), Jit::builder().registry(registry.clone())).unwrap();
    let (mut a, mut b, mut sum) = (2, 3, 0);
    let mut slots = [&raw mut a, &raw mut b, &raw mut sum].map(|slot: *mut i32| slot.cast());
    unsafe {
        assert_eq!(engine.invoke::<i32>("add", (40, 2)).unwrap(), 42);
        engine.invoke_packed("add", &mut slots).unwrap();
        assert_eq!(sum, 5);
        slots[0].cast::<i32>().write(7);
        engine.lookup_packed("_mlir_ciface_add").unwrap()(slots.as_mut_ptr());
        assert_eq!(sum, 10);
        let add: extern "C" fn(i32, i32) -> i32 = std::mem::transmute(engine.lookup("add").unwrap());
        assert_eq!(add(1, 1), 2);
    }
    assert!(matches!(engine.lookup_packed("gone"), Err(Error::NotFound { name, .. }) if name == "gone"));
    assert_eq!(registry.len(), 1);
    drop(engine);
    assert!(registry.is_empty());
}

#[test]
fn memrefs_go_in_and_come_out() {
    let matmul = engine(&Program::named("matmul.mlir").text);
    let (mut a, mut b, mut c) = (std::array::from_fn::<_, 32, _>(|n| n as f32), [1.0_f32; 32], [0.0_f32; 16]);
    let (left, right) = (MemRef::new(&mut a, [4, 8]).unwrap(), MemRef::new(&mut b, [8, 4]).unwrap());
    unsafe { matmul.invoke::<()>("matmul", (&left, &right, &mut MemRef::new(&mut c, [4, 4]).unwrap())).unwrap() };
    assert_eq!([c[0], c[15]], [28.0, 220.0]);

    let copy = engine(
        "!view = memref<?x?xi64, strided<[?, ?], offset: ?>>
         #same = affine_map<(i, j) -> (i, j)>
         func.func @copy(%from: !view, %rows: index, %columns: index) -> memref<?x?xi64>
             attributes {llvm.emit_c_interface} {
           %to = memref.alloc(%rows, %columns) : memref<?x?xi64>
           linalg.copy ins(%from : !view) outs(%to : memref<?x?xi64>)
           return %to : memref<?x?xi64>
         }",
    );
    let mut data = [1_i64, 2, 3, 4, 5, 6];
    let turned = MemRef::strided(&mut data, 2, [3, 2], [-1, 3]).unwrap();
    let copied: OwnedMemRef<i64, 2> = unsafe { copy.invoke("copy", (&turned, 3_usize, 2_usize)).unwrap() };
    assert_eq!((copied.sizes(), copied.strides()), ([3, 2], [2, 1]));
    assert_eq!(copied.iter().copied().collect::<Vec<_>>(), [3, 6, 2, 5, 1, 4]);
    assert!(turned.iter().eq(copied.iter()) && copied.get([3, 0]).is_none());
}

#[test]
fn a_shape_must_fit_its_slice() {
    let mut data = [0_u8; 6];
    assert!(MemRef::new(&mut data, [2, 2]).unwrap_err().to_string().contains("[2, 2]"));
    assert!(MemRef::new(&mut data, [usize::MAX, 2]).is_err());
    for (offset, strides) in [(1, [3, 1]), (0, [-3, 1]), (0, [isize::MAX, isize::MAX]), (usize::MAX, [0, 0])] {
        assert!(MemRef::strided(&mut data, offset, [2, 3], strides).is_err());
    }
    assert_eq!(MemRef::new(&mut data[..1], []).unwrap().iter().count(), 1);
    assert_eq!(MemRef::new(&mut data[..0], [3, 0]).unwrap().iter().count(), 0);
}

#[test]
fn wrong_types_and_ranks_are_refused() {
    let engine = engine(&format!("{ADD} {}", Program::named("matmul.mlir").text));
    let mut data = [0.0_f32; 32];
    let flat = MemRef::new(&mut data, [32]).unwrap();
    let errors = unsafe {
        [
            engine.invoke::<i32>("add", (1,)).map(drop),
            engine.invoke::<i32>("add", (1, 2.0)).map(drop),
            engine.invoke::<i64>("add", (1, 2)).map(drop),
            engine.invoke::<()>("matmul", (&flat, &flat, &flat)),
        ]
    };
    assert!(errors.iter().all(|error| matches!(error, Err(Error::Signature { .. }))), "{errors:?}");
    assert_eq!(
        errors[0].as_ref().unwrap_err().to_string(),
        "`add` has type i32 (i32, i32), and was invoked as i32 (i32)"
    );
    // This has as many parts as a memref of rank 2.
    let mixed = self::engine(
        "func.func @f(%a: memref<?xf32>, %b: index, %c: index) attributes {llvm.emit_c_interface} { return }",
    );
    let error = unsafe { mixed.invoke::<()>("f", (&MemRef::new(&mut [0.0_f32], [1, 1]).unwrap(),)) };
    assert!(matches!(error, Err(Error::Signature { .. })));
    assert!(matches!(unsafe { engine.invoke::<i32>("main", ()) }, Err(Error::NoInterface { .. })));
}

#[test]
fn a_symbol_may_come_even_after_a_failed_lookup() {
    extern "C" fn seven() -> i32 {
        7
    }
    let engine = engine(
        "func.func private @seven() -> i32
         func.func @f() -> i32 attributes {llvm.emit_c_interface} { %r = call @seven() : () -> i32  return %r : i32 }",
    );
    assert!(matches!(engine.lookup("f"), Err(Error::Unresolved { missing, .. }) if missing == ["seven"]));
    unsafe {
        engine.register_symbol("seven", seven as *const c_void);
        assert_eq!(engine.invoke::<i32>("f", ()).unwrap(), 7);
    }
}

#[test]
fn hooks_constructors_and_destructors_run_in_order() {
    let note = |name: &str, letter: u8| {
        format!(
            "llvm.func @{name}() {{ %0 = llvm.mlir.constant({letter} : i8) : i8  llvm.call @note(%0) : (i8) -> ()  llvm.return }}"
        )
    };
    let engine = engine(&format!(
        "llvm.func @note(i8)  {} {} {}
         llvm.mlir.global_ctors ctors = [@c], priorities = [0 : i32], data = [#llvm.zero]
         llvm.mlir.global_dtors dtors = [@d], priorities = [0 : i32], data = [#llvm.zero]",
        note("c", b'C'),
        note("f", b'F'),
        note("d", b'D')
    ));
    let path = build_on_llvm_with("mlir_hooks", LLVM, &["-shared", "-fPIC"]);
    unsafe {
        assert!(matches!(engine.load_library("absent.so"), Err(Error::Library { .. })));
        engine.load_library(&path).unwrap();
        let library = libc::dlopen(CString::new(path).unwrap().as_ptr(), libc::RTLD_LAZY);
        let log: extern "C" fn() -> *const c_char = std::mem::transmute(libc::dlsym(library, c"hooks_log".as_ptr()));
        engine.lookup("f").unwrap();
        assert_eq!(CStr::from_ptr(log()), c"I");
        (0..2).for_each(|_| engine.invoke_packed("f", &mut []).unwrap());
        drop(engine);
        assert_eq!(CStr::from_ptr(log()), c"ICFFDX");
    }
}

#[test]
fn async_and_openmp_engines_run_back_to_back_and_side_by_side() {
    for (name, runtime, expected) in [("async.mlir", "mlir_async_runtime", 42), ("openmp.mlir", "omp", 4950)] {
        let (program, runtime) = (Program::named(name), library(runtime));
        let module = Module::parse(name, &program.text).unwrap().lower(&program.pipeline()).unwrap();
        let mut earlier: Option<ExecutionEngine> = None;
        for _ in 0..10 {
            let (engine, mut result) = (ExecutionEngine::new(&module).unwrap(), 0);
            unsafe { engine.load_library(&runtime).unwrap() };
            drop(earlier.take());
            unsafe { engine.invoke_packed("main", &mut [(&raw mut result).cast()]).unwrap() };
            assert_eq!(result, expected);
            earlier = Some(engine);
        }

        // The async runtime's threads may be in the code until its hook has run, which a namespace leaves to its end.
        let registry = Registry::detached();
        let namespace = Jit::builder().registry(registry.clone()).build().unwrap().namespace(name);
        let (engine, mut result) = (ExecutionEngine::in_namespace(&module, &namespace).unwrap(), 0);
        unsafe { engine.load_library(&runtime).unwrap() };
        unsafe { engine.invoke_packed("main", &mut [(&raw mut result).cast()]).unwrap() };
        drop(engine);
        assert_eq!(
            (result, namespace.symbols().len(), registry.len()),
            (expected, 0, usize::from(name == "async.mlir"))
        );
        drop(namespace);
        assert!(registry.is_empty());
    }
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("memfd:mlir_async_runtime"));
}

#[test]
fn the_transformer_sees_the_wrappers_and_the_level_counts() {
    let (module, seen) = (lowered(&Program::named("affine.mlir").text), Arc::new(AtomicBool::new(false)));
    let flag = Arc::clone(&seen);
    let watching = Jit::builder().transform(move |ir| {
        flag.store(ir.get_function("_mlir_main").is_some(), Ordering::Relaxed);
        Err("no".to_owned())
    });
    assert!(matches!(ExecutionEngine::with_options(&module, watching), Err(Error::Transform { .. })));
    assert!(seen.load(Ordering::Relaxed));

    // The optimiser works the sum out.
    for (level, is_folded) in [(OptLevel::O0, false), (OptLevel::O2, true)] {
        let engine = ExecutionEngine::with_options(&module, Jit::builder().opt_level(level)).unwrap();
        let returns_285: &[u8] = by_cpu(&[0xb8, 0x1d, 1, 0, 0], &[0xa0, 0x23, 0x80, 0x52]);
        assert_eq!(engine.object().windows(returns_285.len()).any(|code| code == returns_285), is_folded);
    }
}

#[test]
fn a_dumped_object_loads_again() {
    let file = tempfile::NamedTempFile::new().unwrap();
    engine(ADD).dump_to_object_file(&file).unwrap();
    let module = Jit::new().unwrap().add(Source::object("add.o", std::fs::read(file).unwrap())).unwrap();
    assert_eq!(unsafe { module.function::<unsafe extern "C" fn(i32, i32) -> i32>("add").unwrap().call(1, 2) }, 3);
    assert!(matches!(engine(ADD).dump_to_object_file("/absent/add.o"), Err(Error::Io { .. })));
}

#[test]
fn the_cache_tells_modules_apart() {
    let cache = Cache::in_memory(1 << 20);
    for (operation, expected) in [("addi", 8), ("muli", 15), ("addi", 8)] {
        let module = lowered(&ADD.replace("addi", operation));
        let engine = ExecutionEngine::with_options(&module, Jit::builder().cache(cache.clone())).unwrap();
        assert_eq!(unsafe { engine.invoke::<i32>("add", (3, 5)) }.unwrap(), expected);
    }
    assert_eq!((cache.stats().misses, cache.stats().hits), (2, 1));
}

#[test]
fn bad_source_is_an_error() {
    let error = Module::parse("bad.mlir", "\u{feff}func.func @f() {\r\n  nonsense\r\n}").unwrap_err();
    assert!(matches!(error, Error::Parse { line: 2, column: 3, .. }), "{error}");
    assert!(Module::parse("deep.mlir", "module {".repeat(100_000)).unwrap_err().to_string().contains("500 deep"));
    assert!(Module::parse("cut.mlirbc", b"ML\xefR\x0d").is_err());
    let unlowered = ExecutionEngine::new(&Module::parse("add.mlir", ADD).unwrap()).unwrap_err();
    assert!(matches!(unlowered, Error::Unlowered { line: 1, .. }), "{unlowered}");
}

#[test]
fn several_results_bools_and_small_floats_come_back() {
    let engine = engine(
        "func.func @mixed(%n: i8, %h: f16, %b: bf16) -> (i1, f64, f16, memref<2xi8>, bf16, i8)
            attributes {llvm.emit_c_interface} {
           %is = arith.cmpi eq, %n, %n : i8
           %wide = arith.sitofp %n : i8 to f64
           %twice = arith.addf %h, %h : f16
           %pair = memref.alloc() : memref<2xi8>
           linalg.fill ins(%n : i8) outs(%pair : memref<2xi8>)
           return %is, %wide, %twice, %pair, %b, %n : i1, f64, f16, memref<2xi8>, bf16, i8
         }
         func.func @less(%a: i32, %b: i32) -> i1 attributes {llvm.emit_c_interface} {
           %is = arith.cmpi slt, %a, %b : i32  return %is : i1
         }
         func.func @same(%h: f16) -> f16 attributes {llvm.emit_c_interface} { return %h : f16 }",
    );
    let (one, two) = (F16(0x3c00), F16(0x4000));
    type Mixed = (bool, f64, F16, OwnedMemRef<i8, 1>, Bf16, i8);
    let (is, wide, twice, pair, brain, last): Mixed =
        unsafe { engine.invoke("mixed", (-3_i8, one, Bf16(0x3f80))).unwrap() };
    assert_eq!((is, wide, twice, pair.get([1]), brain, last), (true, -3.0, two, Some(&-3), Bf16(0x3f80), -3));
    assert_eq!([(1, 2), (2, 1)].map(|pair| unsafe { engine.invoke::<bool>("less", pair).unwrap() }), [true, false]);
    assert_eq!(unsafe { engine.invoke::<F16>("same", (two,)).unwrap() }, two);
    assert!(matches!(
        unsafe { engine.invoke::<(bool, f64)>("mixed", (0_i8, one, Bf16(0))) },
        Err(Error::Signature { .. })
    ));
    assert!(matches!(unsafe { engine.invoke::<F16>("same", (Bf16(0),)) }, Err(Error::Signature { .. })));
}

#[test]
fn unranked_memrefs_and_shared_slices_go_in_and_come_out() {
    static INPUT: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    let text = "func.func @copy(%from: memref<2x3xf32>, %to: memref<*xf32>) -> memref<*xf32>
        attributes {llvm.emit_c_interface} {
           %ranked = memref.cast %to : memref<*xf32> to memref<2x3xf32>
           %new = memref.alloc() : memref<2x3xf32>
           linalg.copy ins(%from : memref<2x3xf32>) outs(%ranked : memref<2x3xf32>)
           linalg.copy ins(%from : memref<2x3xf32>) outs(%new : memref<2x3xf32>)
           %unranked = memref.cast %new : memref<2x3xf32> to memref<*xf32>
           return %unranked : memref<*xf32>
         }";
    // Bufferisation would give the result its rank.
    let passes = "convert-linalg-to-loops,convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts";
    let engine = ExecutionEngine::new(&Module::parse("test.mlir", text).unwrap().lower(passes).unwrap()).unwrap();
    let (from, mut output) = (MemRefView::new(&INPUT, [2, 3]).unwrap(), [0.0_f32; 6]);
    let mut to = MemRef::new(&mut output, [2, 3]).unwrap();
    let new: OwnedUnrankedMemRef<f32> = unsafe { engine.invoke("copy", (&from, &to.unranked_mut())).unwrap() };
    assert!(new.rank() == 2 && new.ranked::<1>().is_none() && new.ranked::<2>().unwrap().iter().eq(&INPUT));
    assert_eq!(output, INPUT);
    assert!(MemRefView::strided(&INPUT, 1, [2], [5]).is_err());
}

#[test]
fn engines_in_a_namespace_call_each_other_and_outlive_each_others_handles() {
    let registry = Registry::detached();
    let namespace = Jit::builder().registry(registry.clone()).build().unwrap().namespace("kernels");
    let caller = "func.func private @add(i32, i32) -> i32
        func.func @twice(%n: i32) -> i32 attributes {llvm.emit_c_interface} {
          %r = call @add(%n, %n) : (i32, i32) -> i32  return %r : i32
        }";
    let destructor = |name: &str| {
        format!(
            "llvm.mlir.global_dtors dtors = [@{name}], priorities = [0 : i32], data = [#llvm.zero]
             llvm.func internal @{name}() {{ llvm.return }}"
        )
    };
    let join = |text: &str| ExecutionEngine::in_namespace(&lowered(&(destructor("end") + text)), &namespace);
    let (caller, callee) = (join(caller).unwrap(), join(ADD).unwrap());
    assert!(matches!(join(ADD), Err(Error::Duplicate { .. })));
    let twice = || unsafe { caller.invoke::<i32>("twice", (21,)).unwrap() };
    assert_eq!((twice(), drop(callee), twice(), registry.len()), (42, (), 42, 2));
    drop(caller);
    assert_eq!((namespace.symbols().len(), registry.len()), (0, 0));
}

#[test]
fn what_would_mislead_the_engine_is_refused() {
    let undefined_priority = "llvm.func @end() { llvm.return }
        llvm.mlir.global appending @llvm.global_dtors() : !llvm.array<1 x struct<(i32, ptr, ptr)>> {
          %rows = llvm.mlir.undef : !llvm.array<1 x struct<(i32, ptr, ptr)>>
          llvm.return %rows : !llvm.array<1 x struct<(i32, ptr, ptr)>>
        }";
    let cases = [(undefined_priority, "priority"), ("llvm.mlir.global @jitsan.destructors(0 : i32) : i32", "the name")];
    for (text, cause) in cases {
        let error = ExecutionEngine::new(&lowered(text)).unwrap_err();
        assert!(matches!(error, Error::Invalid { .. }) && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_kernel_that_is_entered_once_leaves_its_baseline() {
    let module = lowered(
        "func.func @sum(%of: memref<?xi64>) -> i64 attributes {llvm.emit_c_interface} {
           %zero = arith.constant 0 : index
           %size = memref.dim %of, %zero : memref<?xi64>
           %none = arith.constant 0 : i64
           %sum = affine.for %i = 0 to %size iter_args(%sum = %none) -> i64 {
             %one = memref.load %of[%i] : memref<?xi64>
             %more = arith.addi %sum, %one : i64
             affine.yield %more : i64
           }
           return %sum : i64
         }",
    );
    let registry = Registry::detached();
    let engine =
        ExecutionEngine::with_options(&module, Jit::builder().tier_after(100).registry(registry.clone())).unwrap();
    let numbers = Vec::from_iter(1..=1000_i64);
    let sum = unsafe { engine.invoke::<i64>("sum", (&MemRefView::new(&numbers, [1000]).unwrap(),)).unwrap() };
    assert_eq!((sum, registry.len()), (500_500, 2));
    assert!(engine.dump_to_object_file("/dev/null").unwrap_err().to_string().contains("a tiered engine has no object"));
    drop(engine);
    assert!(registry.is_empty());
}
