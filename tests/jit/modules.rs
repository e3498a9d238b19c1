//! Inputs, options, handles and threads.

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;
use std::{fs, thread};

use jitsan::jit::inkwell::context::Context;
use jitsan::jit::{Error, Jit, OptLevel, Source};

use crate::support::*;
use crate::{call_f, clang, constant, example, ir, jit_with};

#[test]
fn every_kind_of_input() {
    let jit = Jit::new().unwrap();
    let files =
        [&["-S", "-emit-llvm"][..], &["-c", "-emit-llvm"], &["-c", "-fPIC"]].map(|flags| clang("stepping.c", flags));
    for file in files.into_iter().chain([build("gcc", "stepping.c", &["-c", "-g3", "-gz", "-fPIC"])]) {
        let module = jit.add(Source::detect(&file, fs::read(&file).unwrap())).unwrap();
        assert_eq!(unsafe { module.function::<unsafe extern "C" fn(i32) -> i32>("middle").unwrap().call(6) }, 7);
    }
}

#[test]
fn a_borrowed_module_is_left_alone_and_need_not_outlive_its_code() {
    let compiled = {
        let context = Context::create();
        let (module, builder, int) = (context.create_module("m"), context.create_builder(), context.i32_type());
        builder
            .position_at_end(context.append_basic_block(module.add_function("f", int.fn_type(&[], false), None), ""));
        builder.build_return(Some(&int.const_int(11, false))).unwrap();
        let before = module.to_string();
        let compiled = Jit::new().unwrap().add(&module).unwrap();
        assert_eq!(module.to_string(), before);
        compiled
    };
    assert_eq!(call_f(&compiled), 11);
}

const VECTOR_ADD: &str = "
    @total = global i32 5
    define internal i32 @helper() { %n = load i32, ptr @total  ret i32 %n }
    define i32 @f() { %n = call i32 @helper()  ret i32 %n }
    define <8 x float> @add(<8 x float> %a) { %b = fadd <8 x float> %a, %a  ret <8 x float> %b }";

#[cfg(target_arch = "x86_64")]
fn disassembly(jit: jitsan::jit::Builder) -> String {
    let folder = tempfile::tempdir().unwrap();
    let module = jit.dump_objects(folder.path().join("new")).build().unwrap().add(ir(VECTOR_ADD)).unwrap();
    let dumped = fs::read_dir(folder.path().join("new")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(fs::read(&dumped).unwrap(), module.object());
    assert_eq!(call_f(&module), 5);
    stdout(command("objdump", &["-dr"]).arg(dumped))
}

#[test]
#[cfg(target_arch = "x86_64")]
fn options_reach_the_code() {
    let plain = || Jit::builder().cpu("x86-64");
    assert!(disassembly(plain().opt_level(OptLevel::O0)).contains("<helper>:"));
    for level in [OptLevel::O1, OptLevel::O2, OptLevel::O3] {
        assert!(!disassembly(plain().opt_level(level)).contains("<helper>:"));
    }
    assert!(!disassembly(plain()).contains("ymm"));
    assert!(disassembly(plain().features("avx")).contains("ymm"));
    assert!(disassembly(Jit::builder().cpu("x86-64-v3")).contains("ymm"));
    assert!(!disassembly(Jit::builder().features("-avx")).contains("ymm"));
    assert!(disassembly(plain()).contains("GOTPCREL") && disassembly(plain().pic(false)).contains("R_X86_64_64"));
}

#[test]
fn a_transform_sees_the_ir_before_the_optimiser() {
    let jit = Jit::builder().transform(|module| {
        let total = module.get_global("total").ok_or("no total")?;
        module.get_function("helper").ok_or("already inlined")?;
        total.set_initializer(&module.get_context().i32_type().const_int(9, false));
        Ok(())
    });
    let jit = jit.build().unwrap();
    assert_eq!(call_f(&jit.add(ir(VECTOR_ADD)).unwrap()), 9);
    assert!(matches!(jit.add(constant(1)), Err(Error::Transform { message, .. }) if message == "no total"));
}

#[test]
fn a_function_keeps_its_code_loaded_and_registered() {
    let (jit, registry) = jit_with(Jit::builder());
    let module = jit.add(constant(3)).unwrap();
    assert_eq!(registry.len(), 0);
    let function = module.function::<unsafe extern "C" fn() -> i32>("f").unwrap();
    drop((jit, module));
    assert_eq!((unsafe { function.call() }, registry.len()), (3, 1));
    drop(function);
    assert_eq!(registry.len(), 0);
}

#[test]
fn modules_have_their_own_names_and_can_import_each_other() {
    let (jit, registry) = jit_with(Jit::builder());
    let [one, two] = [1, 2].map(|number| jit.add(constant(number)).unwrap());
    assert_eq!([call_f(&one), call_f(&two)], [1, 2]);

    let user = jit.add(ir("declare i32 @f()  define i32 @g() { %n = call i32 @f()  ret i32 %n }")).unwrap();
    user.import(&two).unwrap();
    user.import(&one).unwrap();
    drop((one, two));
    assert_eq!(unsafe { user.function::<unsafe extern "C" fn() -> i32>("g").unwrap().call() }, 2);
    assert!(matches!(user.import(&user), Err(Error::AlreadyLinked { .. })));
    assert_eq!(registry.len(), 3);
    drop(user);
    assert_eq!(registry.len(), 0);
}

#[test]
fn host_variables_libraries_and_weak_symbols() {
    static HOST: i32 = 30;
    let jit = Jit::new().unwrap();
    let text = "
        @host = external dso_local global i32
        @absent = extern_weak global i32
        @tentative = common global i32 0
        declare i32 @middle(i32)
        define i32 @f() {
          %a = load i32, ptr @host
          %b = call i32 @middle(i32 6)
          %is_null = icmp eq ptr @absent, null
          %c = zext i1 %is_null to i32
          %ab = add i32 %a, %b
          %abc = add i32 %ab, %c
          store i32 %abc, ptr @tentative
          ret i32 %abc
        }";
    let module = jit.add(ir(text)).unwrap();
    unsafe {
        jit.define("host", (&raw const HOST).cast());
        jit.load_library(build_c("stepping.c", &["-shared", "-fPIC"])).unwrap();
        assert_eq!((call_f(&module), module.address("tentative").unwrap().cast::<i32>().read()), (38, 38));
    }
}

#[test]
fn any_threads_may_do_anything_at_once() {
    let (jit, registry) = jit_with(Jit::builder().opt_level(OptLevel::O0));
    let slot = Mutex::new((jit.add(constant(0)).unwrap(), 0));
    thread::scope(|scope| {
        for thread in 0..4 {
            let (jit, slot) = (&jit, &slot);
            scope.spawn(move || {
                for number in thread * 100..(thread + 1) * 100 {
                    let new = jit.add(constant(number)).unwrap();
                    let (old, expected) = std::mem::replace(&mut *slot.lock().unwrap(), (new.clone(), number));
                    unsafe { jit.define(format!("unused_{number}"), std::ptr::null()) };
                    assert_eq!([call_f(&new), call_f(&old)], [number, expected]);
                }
            });
        }
    });
    drop(slot);
    assert_eq!((registry.len(), registry.verify()), (0, Ok(())));
}

/// LLVM's RuntimeDyld layer leaks an entry when code that another thread has compiled is removed at once.
#[test]
fn code_that_is_dropped_as_soon_as_it_can_be_called_leaves_no_entry() {
    let (jit, registry) = jit_with(Jit::builder().opt_level(OptLevel::O0));
    for round in 0..50 {
        for module in jit.add_all([constant(round), constant(round)]) {
            assert_eq!(call_f(&module.unwrap()), round);
        }
        assert!(registry.is_empty());
    }
}

#[test]
fn a_batch_compiles_on_several_threads_and_keeps_its_order() {
    assert!(thread::available_parallelism().unwrap().get() > 1, "this test needs two cores");
    let seen = Arc::new((Mutex::new(HashSet::new()), Condvar::new()));
    // Each compilation waits here until two are under way together.
    let jit = Jit::builder().transform(move |_| {
        let mut threads = seen.0.lock().unwrap();
        threads.insert(thread::current().id());
        seen.1.notify_all();
        let waited = seen.1.wait_timeout_while(threads, Duration::from_secs(60), |threads| threads.len() < 2);
        if waited.unwrap().1.timed_out() { Err("alone".into()) } else { Ok(()) }
    });
    let mut results = jit.build().unwrap().add_all((0..20).map(constant).chain([ir("nonsense")]));
    assert!(matches!(results.pop(), Some(Err(Error::Parse { .. }))));
    assert!(results.iter().map(|module| call_f(module.as_ref().unwrap())).eq(0..20));
}

#[test]
fn the_demos_tests_are_clean() {
    let run = check(&example("back_to_back"), &["50"]);
    run.assert_clean();
    assert_eq!(run.counts(), (50, 50));
}

#[test]
fn a_short_soak_is_clean_and_flat() {
    let run = check(&example("soak"), &["4000"]);
    run.assert_clean();
    assert_eq!(run.counts(), (4000, 4000));
}

#[test]
fn a_long_chain_of_imports_needs_no_deep_stack() {
    let (jit, registry) = jit_with(Jit::builder());
    let object = Source::object("line.o", jit.add(constant(1)).unwrap().object());
    let chain = (0..3000).map(|_| jit.add(object.clone()).unwrap()).reduce(|before, next| {
        next.import(&before).unwrap();
        next
    });
    let last = chain.inspect(|last| last.link().unwrap()).unwrap();
    let small = thread::Builder::new().stack_size(128 << 10).spawn(move || call_f(&last));
    assert_eq!((small.unwrap().join().unwrap(), registry.len()), (1, 0));
}

#[test]
fn a_module_compiles_to_the_same_bytes_whatever_came_before() {
    let texts = [
        "define i32 @f() { ret i32 1 }",
        "@s = constant [3 x i8] c\"ab\\00\"  declare i32 @strlen(ptr)  define i32 @f() { %n = call i32 @strlen(ptr @s)  ret i32 %n }",
        "define internal double @g(double %x) section \"own\" { %y = fmul double %x, 1.5  ret double %y }
         define i32 @f() uwtable { %y = call double @g(double 2.0)  %n = fptosi double %y to i32  ret i32 %n }",
        "$f = comdat any  define linkonce_odr i32 @f() comdat { ret i32 4 }",
    ];
    let (jit, _) = jit_with(Jit::builder().opt_level(OptLevel::O0).cpu(by_cpu("x86-64-v2", "generic")));
    let first = texts.map(|text| jit.add(ir(text)).unwrap());
    for index in [3, 1, 1, 0, 2, 0, 3, 2] {
        let again = jit.add(ir(texts[index])).unwrap();
        assert!(again.object() == first[index].object() && call_f(&again) == index as i32 + 1, "{}", texts[index]);
    }

    // Each of these leaves pointers in the passes that compile it, which must not outlive it.
    let troublesome = [
        "define void @f() { ret void }  define void @g() { ret void }  !llvm.module.flags = !{!0}
         !0 = !{i32 5, !\"CG Profile\", !1}  !1 = !{!2}  !2 = !{ptr @f, ptr @g, i64 3}",
        "declare void @llvm.pseudoprobe(i64, i64, i32, i64)
         define void @f() { call void @llvm.pseudoprobe(i64 1, i64 1, i32 0, i64 -1)  ret void }
         !llvm.pseudo_probe_desc = !{!0}  !0 = !{i64 1, i64 2, !\"f\"}",
    ];
    for text in troublesome {
        jit.add(ir(text)).unwrap();
        assert!(jit.add(ir(texts[0])).unwrap().object() == first[0].object(), "after {text}");
    }
}

#[test]
fn a_modules_own_data_layout_is_kept() {
    let offset = "define i32 @f() { %p = getelementptr { i32, i64 }, ptr null, i32 0, i32 1
        %n = ptrtoint ptr %p to i32  ret i32 %n }";
    for (layout, expected) in [("", 8), ("e-i64:32", 4), ("e-m:o-i64:128", 16)] {
        for level in [OptLevel::O0, OptLevel::O2] {
            let source = ir(&format!("target datalayout = \"{layout}\" {offset}")).opt_level(level);
            match Jit::new().unwrap().add(source) {
                Err(error) if LLVM >= 23 && !layout.is_empty() => {
                    assert!(error.to_string().contains("DataLayout"), "{error}")
                }
                module => assert_eq!(call_f(&module.unwrap()), expected, "{layout}"),
            }
        }
    }
    for layout in ["E", "e-p:32:32"] {
        let error = Jit::new().unwrap().add(ir(&format!("target datalayout = \"{layout}\""))).unwrap_err();
        assert!(error.to_string().contains("not little-endian with 64-bit pointers"), "{error}");
    }
}

#[test]
fn a_definition_is_found_whatever_its_linkage_its_name_and_the_level() {
    for (linkage, name) in [("linkonce_odr", "f"), ("linkonce hidden", "f"), ("", "jitsan.4"), ("", "jitsan.stub")] {
        let text = format!(
            "@variable = {linkage} constant i32 1  @odd = global target(\"spirv.Event\") zeroinitializer
             define i32 @first() {{ ret i32 1 }}  define {linkage} i32 @{name}() {{ ret i32 7 }}"
        );
        for level in [OptLevel::O0, OptLevel::O1, OptLevel::O3] {
            let module = Jit::new().unwrap().add(ir(&text).opt_level(level)).unwrap();
            assert_eq!(unsafe { module.function::<unsafe extern "C" fn() -> i32>(name).unwrap().call() }, 7);
            module.address("variable").unwrap();
        }
    }
}

#[test]
fn a_hidden_declaration_may_be_far_away() {
    // The executable is further than 2 GiB from any mapping.
    static FAR: i32 = 11;
    let jit = Jit::new().unwrap();
    unsafe { jit.define("far", (&raw const FAR).cast()) };
    for visibility in ["hidden", "protected", "dso_local"] {
        let text = format!(
            "@far = external {visibility} global i32  define i32 @f() {{ %n = load i32, ptr @far  ret i32 %n }}"
        );
        assert_eq!(call_f(&jit.add(ir(&text)).unwrap()), FAR);
    }
    let fixed = jit
        .add(ir(&format!("module asm \".hidden far; .text; {}\"", by_cpu("movl far(%rip), %eax", "adrp x0, far"))))
        .unwrap();
    let error = fixed.link().unwrap_err().to_string();
    assert!(error.contains("`far` is declared hidden") && !error.contains("-fPIC"), "{error}");
}

#[test]
fn each_module_can_have_its_own_level_or_passes() {
    let text = "define internal i32 @helper() { ret i32 1 }  define i32 @f() { %n = call i32 @helper()  ret i32 %n }";
    let is_inlined = |jit: &Jit, source: Source| {
        let module = jit.add(source).unwrap();
        assert_eq!(call_f(&module), 1);
        !module.object().windows(6).any(|name| name == b"helper")
    };
    let sources = [ir(text), ir(text).opt_level(OptLevel::O2), ir(text).passes("cgscc(inline)"), ir(text).passes("")];
    for (builder, by_default) in [
        (Jit::builder().opt_level(OptLevel::O0), false),
        (Jit::builder().passes("function(dce)"), false),
        (Jit::builder(), true),
    ] {
        let jit = builder.build().unwrap();
        assert_eq!(sources.clone().map(|source| is_inlined(&jit, source)), [by_default, true, true, false]);
    }
    let error = Jit::new().unwrap().add(ir(text).passes("no-such-pass")).unwrap_err();
    assert!(error.to_string().contains("unknown pass name 'no-such-pass'"), "{error}");
}

#[test]
fn a_module_says_how_much_memory_it_takes() {
    let jit = Jit::new().unwrap();
    let size = |bytes: u64| {
        let module = jit
            .add(ir(&format!("@data = global [{bytes} x i8] zeroinitializer  define void @f() {{ ret void }}")))
            .unwrap();
        assert_eq!(module.memory_size(), None);
        module.link().map(|()| module.memory_size()).unwrap().unwrap()
    };
    assert_eq!(size(1 << 20) - size(4096), (1 << 20) - 4096);
}
