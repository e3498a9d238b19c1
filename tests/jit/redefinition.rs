//! Functions that are replaced under their callers.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use jitsan::jit::{Error, Isolation, Jit, Module, Namespace, Source};

use crate::support::JITSAN;
use crate::{call, constant, forwarding, ir, jit_with, listed, namespace_with};

#[track_caller]
fn redefine(namespace: &Namespace, source: Source) -> Module {
    unsafe { namespace.redefine(source).unwrap() }
}

/// The calls of other tests hold versions back too, but not for long.
#[track_caller]
fn reclaim_all(namespace: &Namespace) {
    let started = Instant::now();
    while namespace.reclaim() > 0 {
        assert!(started.elapsed() < Duration::from_secs(120), "a version is never freed");
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn existing_callers_get_the_new_function_and_the_old_one_is_freed() {
    let (jit, registry) = jit_with(Jit::builder());
    let (namespace, importer) = (jit.namespace("test"), jit.namespace("importer"));
    importer.import(&namespace).unwrap();
    importer.add_lazy(forwarding("far", "f")).unwrap();
    namespace.add(forwarding("near", "f")).unwrap();
    // At O2, a function that could not be replaced would be inlined into its neighbour.
    redefine(
        &namespace,
        ir("define dso_local i32 @f() { ret i32 0 }  define i32 @beside() { %n = call i32 @f()  ret i32 %n }"),
    );
    let f = namespace.function::<unsafe extern "C" fn() -> i32>("f").unwrap();
    for number in 1..5 {
        redefine(&namespace, constant(number));
        let results =
            [unsafe { f.call() }, call(&namespace, "near"), call(&namespace, "beside"), call(&importer, "far")];
        reclaim_all(&namespace);
        assert_eq!((results, registry.len()), ([number; 4], 5));
    }
}

#[test]
fn a_version_stays_for_as_long_as_a_call_is_in_it() {
    static MEETING: Barrier = Barrier::new(2);
    extern "C" fn wait_twice() {
        MEETING.wait();
        MEETING.wait();
    }
    let (jit, registry) = jit_with(Jit::builder());
    unsafe { jit.define("wait", wait_twice as *const _) };
    let namespace = jit.namespace("test");
    redefine(&namespace, ir("declare void @wait()  define i32 @f() { call void @wait()  ret i32 1 }"));
    thread::scope(|scope| {
        let slow = scope.spawn(|| call(&namespace, "f"));
        MEETING.wait();
        redefine(&namespace, constant(2));
        let meanwhile = (call(&namespace, "f"), namespace.reclaim(), registry.len());
        MEETING.wait();
        assert_eq!((meanwhile, slow.join().unwrap()), ((2, 1, 2), 1));
    });
    reclaim_all(&namespace);
    assert_eq!(registry.len(), 1);
}

#[test]
fn a_bare_pointer_keeps_the_versions_that_it_can_lead_to() {
    let (jit, registry) = jit_with(Jit::builder());
    let (namespace, importer) = (jit.namespace("test"), jit.namespace("importer"));
    importer.import(&namespace).unwrap();
    let unrelated = || drop(redefine(&namespace, ir("define void @unrelated() { ret void }")));
    redefine(&namespace, constant(1));
    importer.add(forwarding("outer", "f")).unwrap();
    let outer = unsafe { importer.function::<unsafe extern "C" fn() -> i32>("outer").unwrap().as_raw() };
    for number in [2, 3] {
        redefine(&namespace, constant(number));
        unrelated();
        assert_eq!(unsafe { outer() }, number);
    }
    reclaim_all(&namespace);
    assert_eq!(registry.len(), 5);
    drop((namespace, importer));
    assert_eq!(registry.len(), 0);
}

#[test]
fn a_failed_redefinition_changes_nothing() {
    let (namespace, registry) = namespace_with(Jit::builder());
    redefine(&namespace, constant(1));
    namespace.add(Source::ir("fixed.ll", "define i32 @fixed() { ret i32 0 }")).unwrap();
    let failure = |more: &str| {
        let text = format!("define i32 @f() {{ ret i32 2 }}  define i32 @new() {{ ret i32 2 }} {more}");
        unsafe { namespace.redefine(ir(&text)).unwrap_err() }
    };
    assert!(matches!(failure("@p = global ptr @absent  declare void @absent()"), Error::Unresolved { .. }));
    assert!(
        matches!(failure("define i32 @fixed() { ret i32 2 }"), Error::Duplicate { first, .. } if first == "fixed.ll")
    );
    assert!(matches!(namespace.add(constant(2)), Err(Error::Duplicate { .. })));
    assert_eq!((call(&namespace, "f"), namespace.symbols().len(), registry.len()), (1, 2, 1));
}

#[test]
fn versions_that_share_an_inline_variable_do_not_keep_each_other() {
    let (namespace, registry) = namespace_with(Jit::builder());
    let text = "@n = linkonce_odr global i32 0  define i32 @f() { %old = atomicrmw add ptr @n, i32 1 monotonic
        ret i32 %old }";
    let mut latest = None;
    for count in 0..5 {
        latest = Some(redefine(&namespace, ir(text)));
        assert_eq!(call(&namespace, "f"), count);
    }
    reclaim_all(&namespace);
    // The first version has the variable.
    assert_eq!(registry.len(), 2);
    assert!(namespace.remove(&latest.take().unwrap()));
    assert_eq!((namespace.symbols().len(), registry.len()), (0, 0));
}

/// `@f` returns what `@g` does, which is `number`.
fn caller_and_callee(linkage: &str, attribute: &str, number: i32) -> String {
    format!(
        "define {linkage} i32 @g() {attribute} {{ ret i32 {number} }}
         define i32 @f() {{ %n = call i32 @g() {attribute}  ret i32 %n }}"
    )
}

#[test]
fn no_caller_keeps_a_copy_of_the_old_function() {
    let forbids_interposition = "!llvm.module.flags = !{!0}  !0 = !{i32 1, !\"SemanticInterposition\", i32 0}";
    let ways = [
        ("", "alwaysinline", ""),
        ("weak", "", ""),
        ("weak_odr", "alwaysinline", ""),
        ("linkonce_odr hidden", "", ""),
        ("", "", forbids_interposition),
    ];
    for builder in [Jit::builder(), Jit::builder().isolate(Isolation::new(JITSAN))] {
        for (linkage, attribute, rest) in ways {
            let (namespace, _) = namespace_with(builder.clone());
            redefine(&namespace, ir(&(caller_and_callee(linkage, attribute, 1) + rest)));
            redefine(&namespace, ir(&format!("define {linkage} i32 @g() {{ ret i32 2 }}")));
            assert_eq!([call(&namespace, "g"), call(&namespace, "f")], [2, 2], "{linkage} {attribute} {rest}");
        }
    }
}

#[test]
fn a_weak_function_gives_way_to_a_strong_version_and_to_one_that_was_added() {
    let (namespace, _) = namespace_with(Jit::builder());
    namespace.add(Source::ir("fixed.ll", "define weak i32 @fixed() { ret i32 0 }")).unwrap();
    for (linkage, number) in [("weak", 1), ("", 2), ("weak", 3)] {
        redefine(&namespace, ir(&caller_and_callee(linkage, "", number)));
    }
    assert_eq!(call(&namespace, "f"), 2);
    let error = unsafe { namespace.redefine(ir("define weak i32 @fixed() { ret i32 1 }")).unwrap_err() };
    assert!(error.to_string().contains("its weak `fixed` gives way to that of fixed.ll"), "{error}");
    redefine(&namespace, ir("define weak i32 @fixed() { ret i32 1 }  @pointer = global ptr @fixed"));
    assert_eq!(call(&namespace, "fixed"), 0);
}

#[test]
fn an_objects_functions_are_replaced_only_together() {
    let (jit, _) = jit_with(Jit::builder());
    let object = |number| Source::object("v.o", jit.add(ir(&caller_and_callee("", "", number))).unwrap().object());
    let namespace = jit.namespace("test");
    [1, 2].into_iter().for_each(|number| drop(redefine(&namespace, object(number))));
    let error = unsafe { namespace.redefine(ir("define i32 @g() { ret i32 3 }")).unwrap_err() };
    assert!(error.to_string().contains("`f` in v.o may have inlined"), "{error}");
    assert_eq!([call(&namespace, "f"), call(&namespace, "g")], [2, 2]);
}

#[test]
fn a_version_whose_constructor_unwinds_changes_nothing() {
    extern "C-unwind" fn fail() {
        panic::resume_unwind(Box::new(()));
    }
    let (namespace, registry) = namespace_with(Jit::builder());
    unsafe { namespace.define("fail", fail as *const _) };
    redefine(&namespace, constant(1));
    let bad = listed("ctors", 1, "fail") + "declare void @fail()  @n = global i32 0" + &caller_and_callee("", "", 2);
    assert!(panic::catch_unwind(AssertUnwindSafe(|| redefine(&namespace, ir(&bad)))).is_err());
    assert_eq!((call(&namespace, "f"), namespace.symbols().len(), registry.len()), (1, 1, 1));
    redefine(&namespace, ir(&caller_and_callee("", "", 3)));
    assert_eq!(call(&namespace, "f"), 3);
}

#[test]
fn a_table_that_the_host_can_read_keeps_the_versions_that_it_leads_to() {
    let (namespace, registry) = namespace_with(Jit::builder());
    redefine(&namespace, constant(1));
    namespace.add(ir("declare i32 @f()  @table = constant [1 x ptr] [ptr @f]")).unwrap();
    let f = unsafe { namespace.address("table").unwrap().cast::<extern "C" fn() -> i32>().read() };
    redefine(&namespace, constant(2));
    reclaim_all(&namespace);
    assert_eq!((f(), registry.len()), (2, 3));
}

#[test]
fn a_stub_keeps_every_argument_of_preserve_none() {
    let list = |item: &dyn Fn(i32) -> String| Vec::from_iter((1..=12).map(item)).join(", ");
    let (namespace, _) = namespace_with(Jit::builder());
    let text = format!(
        "define preserve_nonecc i32 @g({}) {{ ret i32 %a11 }}
         define i32 @f() {{ %n = call preserve_nonecc i32 @g({})  ret i32 %n }}",
        list(&|number| format!("i32 %a{number}")),
        list(&|number| format!("i32 {number}"))
    );
    redefine(&namespace, ir(&text));
    assert_eq!(call(&namespace, "f"), 11);
}
