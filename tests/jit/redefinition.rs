//! Functions that are replaced under their callers.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Barrier;
use std::thread;

use jitsan::jit::{Error, Isolation, Jit, Module, Namespace, Pending, Source};

use crate::support::JITSAN;
use crate::{call, call_f, constant, forwarding, ir, jit_with, listed, namespace_with, reclaim_all};

#[track_caller]
fn redefine(namespace: &Namespace, source: Source) -> Module {
    unsafe { namespace.redefine(source).unwrap() }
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

#[test]
fn a_lazy_function_can_be_redefined_before_and_after_its_first_call() {
    for is_called_first in [false, true] {
        let (namespace, registry) = namespace_with(Jit::builder());
        let cold = namespace.add_lazy(ir(&caller_and_callee("", "", 1))).unwrap();
        assert!(!is_called_first || call(&namespace, "f") == 1);
        for number in [2, 3] {
            redefine(&namespace, ir(&format!("define i32 @g() {{ ret i32 {number} }}")));
            assert_eq!([call(&namespace, "g"), call(&namespace, "f"), call_f(&cold)], [number; 3]);
        }
        assert!(namespace.remove(&cold));
        drop(cold);
        reclaim_all(&namespace);
        assert_eq!((call(&namespace, "g"), registry.len()), (3, 1));
    }
}

#[test]
fn a_first_version_may_call_one_that_comes_later() {
    let (namespace, _) = namespace_with(Jit::builder());
    redefine(&namespace, forwarding("f", "misspelt"));
    redefine(&namespace, forwarding("f", "later"));
    redefine(&namespace, forwarding("outer", "f"));
    for error in [namespace.address("outer").unwrap_err(), namespace.link().unwrap_err()] {
        assert!(matches!(error, Error::Unresolved { missing, .. } if missing == ["later"]));
    }
    redefine(&namespace, ir("define i32 @later() { ret i32 7 }"));
    assert_eq!(call(&namespace, "outer"), 7);

    redefine(&namespace, forwarding("mended", "misspelt"));
    redefine(&namespace, forwarding("mended", "later"));
    assert_eq!(call(&namespace, "mended"), 7);
}

#[test]
fn a_prepared_version_is_committed_unless_a_newer_one_has_come() {
    let (namespace, registry) = namespace_with(Jit::builder());
    namespace.add_lazy(constant(0)).unwrap();
    let [first, second, third, fourth] = [1, 2, 3, 4].map(|number| namespace.prepare(constant(number)).unwrap());
    assert_eq!(call(&namespace, "f"), 0);
    let commit = |version: Pending| (unsafe { version.commit() }.is_ok(), call(&namespace, "f"));
    assert_eq!([first, third, second].map(commit), [(true, 1), (true, 3), (false, 3)]);
    redefine(&namespace, Source::ir("newer.ll", "define i32 @f() { ret i32 5 }"));
    let error = unsafe { fourth.commit() }.unwrap_err();
    assert_eq!(error.to_string(), "test.ll is out of date, since `f` has the newer version in newer.ll");
    reclaim_all(&namespace);
    assert_eq!((call(&namespace, "f"), registry.len()), (5, 3));
}

#[test]
fn a_weak_lazy_function_that_two_modules_have_is_redefined_for_both() {
    let (namespace, _) = namespace_with(Jit::builder());
    namespace.add_lazy(ir(&caller_and_callee("linkonce_odr", "", 1))).unwrap();
    namespace.add_lazy(ir(&caller_and_callee("linkonce_odr", "", 1).replace("@f", "@other"))).unwrap();
    for number in 1..4 {
        assert_eq!(["f", "other", "g"].map(|name| call(&namespace, name)), [number; 3]);
        redefine(&namespace, ir(&format!("define linkonce_odr i32 @g() {{ ret i32 {} }}", number + 1)));
    }
}
