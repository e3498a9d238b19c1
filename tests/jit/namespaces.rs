//! Modules that are linked to each other.

use std::cell::RefCell;
use std::ptr::NonNull;
use std::{fs, thread};

use jitsan::jit::{Error, Jit, Module, Namespace, OptLevel, Source};

use crate::support::*;
use crate::{LLVM, call, call_f, constant, forwarding, ir, jit_with, listed, namespace_with};

thread_local!(static EVENTS: RefCell<Vec<i32>> = const { RefCell::new(Vec::new()) });

extern "C" fn note(event: i32) {
    EVENTS.with_borrow_mut(|events| events.push(event));
}

fn add(namespace: &Namespace, name: &str, text: &str) -> Module {
    namespace.add(Source::ir(name, text)).unwrap()
}

/// `name(n)` is `last` for 0, and else `other(n - 1)`. Its constructor notes `number`, and its destructor the negative.
fn half_of_a_cycle(name: &str, other: &str, last: i32, number: i32) -> Source {
    let text = format!(
        "declare hidden i32 @{other}(i32)  declare void @note(i32)
         define hidden i32 @{name}(i32 %n) {{
           %done = icmp eq i32 %n, 0
           br i1 %done, label %stop, label %go
         stop: ret i32 {last}
         go: %less = sub i32 %n, 1  %r = call i32 @{other}(i32 %less)  ret i32 %r
         }}
         define internal void @start() {{ call void @note(i32 {number})  ret void }}
         define internal void @end() {{ call i32 @{other}(i32 3)  call void @note(i32 -{number})  ret void }}"
    );
    Source::ir(name, text + &listed("ctors", number as u32, "start") + &listed("dtors", number as u32, "end"))
}

#[test]
fn a_cycle_is_linked_and_is_freed_once_nothing_outside_holds_it() {
    for add in [|it: &Namespace, source: Source| it.add(source), |it: &Namespace, source| it.add_lazy(source)] {
        let (jit, registry) = jit_with(Jit::builder().opt_level(OptLevel::O0));
        unsafe { jit.define("note", note as *const _) };
        let namespace = jit.namespace("cycle");
        let sources = [half_of_a_cycle("even", "odd", 1, 2), half_of_a_cycle("odd", "even", 0, 1)];
        let modules = sources.map(|source| add(&namespace, source).unwrap());
        let even = namespace.function::<unsafe extern "C" fn(i32) -> i32>("even").unwrap();
        assert_eq!(modules.map(|module| [namespace.remove(&module), namespace.remove(&module)]), [[true, false]; 2]);
        assert!(matches!(namespace.address("even"), Err(Error::NotFound { .. })));

        assert_eq!([10, 7].map(|number| unsafe { even.call(number) }), [1, 0]);
        assert!(EVENTS.take() == [1, 2] && registry.len() >= 2);
        drop(even);
        assert_eq!((EVENTS.take(), registry.len()), (vec![-2, -1], 0));
    }
}

#[test]
fn a_lookup_links_only_what_it_needs_and_a_failure_links_nothing() {
    let (namespace, registry) = namespace_with(Jit::builder());
    for source in [constant(5), forwarding("outer", "inner"), forwarding("inner", "absent")] {
        namespace.add(source).unwrap();
    }
    assert_eq!((call(&namespace, "f"), registry.len()), (5, 1));
    let message = "cannot link inner.ll: missing absent (looked in the namespace test, the host symbols, the process)";
    assert_eq!((namespace.link().unwrap_err().to_string().as_str(), registry.len()), (message, 1));
    namespace.add(forwarding("absent", "f")).unwrap();
    assert_eq!((call(&namespace, "outer"), registry.len()), (5, 4));
    drop(namespace);
    assert_eq!(registry.len(), 0);
}

#[test]
fn the_strongest_definition_wins_and_else_the_first() {
    let cases = [
        (["weak", "", "linkonce"], 1),
        (["linkonce", "weak", ""], 2),
        (["linkonce", "weak", "weak hidden"], 0),
        (["weak dso_local", "weak dso_local", "dso_local"], 2),
    ];
    for (linkages, winner) in cases {
        let (namespace, _) = namespace_with(Jit::builder());
        for (number, linkage) in linkages.into_iter().enumerate() {
            let text = format!(
                "@n = {linkage} global i32 {number}
                 define {linkage} i32 @f() {{ ret i32 {number}0 }}
                 define i32 @sum{number}() {{ %n = load i32, ptr @n  %f = call i32 @f()  %r = add i32 %n, %f
                     ret i32 %r }}"
            );
            add(&namespace, "weak.ll", &text);
        }
        assert_eq!(["sum2", "sum1", "sum0"].map(|name| call(&namespace, name)), [winner * 11; 3], "{linkages:?}");
    }
}

#[test]
fn a_comdat_and_its_constructor_are_kept_once_and_the_largest_common_wins() {
    let (namespace, _) = namespace_with(Jit::builder());
    let text = |size: usize| {
        format!(
            "$f = comdat any  $runs = comdat any
             @runs = global i32 0, comdat  @buffer = common global [{size} x i8] zeroinitializer
             @llvm.global_ctors = appending global [1 x {{ i32, ptr, ptr }}] [{{ i32, ptr, ptr }} {{ i32 1, ptr @run,
                 ptr @runs }}]
             define internal void @run() comdat($runs) {{ atomicrmw add ptr @runs, i32 1 monotonic  ret void }}
             define i32 @f() comdat {{ %runs = load i32, ptr @runs  ret i32 %runs }}"
        )
    };
    let modules =
        [("small", 8), ("large", 9000), ("middle", 16)].map(|(name, size)| add(&namespace, name, &text(size)));
    unsafe { namespace.initialize().unwrap() };
    assert_eq!(modules.each_ref().map(call_f), [1; 3]);
    assert!(modules.iter().all(|module| module.address("buffer").unwrap() == namespace.address("buffer").unwrap()));
    let symbols: Vec<_> = namespace.symbols().into_iter().map(|it| (it.name, it.module, it.is_function)).collect();
    let expected = [("buffer", "large", false), ("f", "small", true), ("runs", "small", false)];
    assert_eq!(symbols, expected.map(|(name, module, is_function)| (name.to_owned(), module.to_owned(), is_function)));
}

#[test]
fn a_weak_variable_stays_one_after_its_module_has_been_removed() {
    let (namespace, registry) = namespace_with(Jit::builder());
    let counter = |name: &str| {
        let text = format!("define i32 @{name}() {{ %old = atomicrmw add ptr @n, i32 1 monotonic  ret i32 %old }}");
        add(&namespace, name, &(text + "@n = linkonce_odr global i32 0"))
    };
    let [first, second] = ["first", "second"].map(counter);
    assert_eq!([call(&namespace, "first"), call(&namespace, "second")], [0, 1]);
    namespace.remove(&first);
    let third = counter("third");
    assert_eq!(call(&namespace, "third"), 2);
    namespace.remove(&second);
    drop((first, second));
    assert_eq!((call(&namespace, "third"), registry.len()), (3, 2));
    namespace.remove(&{ third });
    assert_eq!(registry.len(), 0);
}

#[test]
fn a_second_strong_definition_is_refused_and_names_both_modules() {
    let (namespace, _) = namespace_with(Jit::builder());
    let first = add(&namespace, "a.ll", "define i32 @f() { ret i32 1 }  define weak i32 @g() { ret i32 1 }");
    let again = || namespace.add(Source::ir("b.ll", "define i32 @h() { ret i32 2 }  define i32 @f() { ret i32 2 }"));
    assert_eq!(again().unwrap_err().to_string(), "`f` is defined in both a.ll and b.ll");
    assert!(matches!(namespace.address("h"), Err(Error::NotFound { .. })));

    assert_eq!(call(&namespace, "g"), 1);
    let late = namespace.add(ir("define i32 @g() { ret i32 2 }")).unwrap_err().to_string();
    assert!(late.contains("`g`, and a.ll is linked to a weaker definition"), "{late}");
    namespace.remove(&first);
    assert_eq!([call_f(&again().unwrap()), call_f(&first), call(&namespace, "f")], [2, 1, 2]);
}

#[test]
fn the_search_order_leaves_out_hidden_symbols_and_keeps_what_it_finds() {
    let (jit, registry) = jit_with(Jit::builder());
    let [main, first, second] = ["main", "first", "second"].map(|name| jit.namespace(name));
    add(&first, "1.ll", "define i32 @f() { ret i32 1 }  define hidden i32 @g() { ret i32 1 }");
    let library = add(&second, "2.ll", "define i32 @f() { ret i32 2 }  define i32 @g() { ret i32 2 }");
    [&first, &second].into_iter().for_each(|other| main.import(other).unwrap());
    main.add(forwarding("calls_f", "f")).unwrap();
    let user = main.add(forwarding("calls_g", "g")).unwrap();
    assert_eq!(["calls_f", "calls_g", "f", "g"].map(|name| call(&main, name)), [1, 2, 1, 2]);
    assert!(second.import(&main).unwrap_err().to_string().contains("cycle") && main.import(&main).is_err());
    assert!(!main.remove(&library) && user.import(&library).is_err());

    second.remove(&{ library });
    assert_eq!((call(&main, "calls_g"), registry.len()), (2, 4));
    main.remove(&{ user });
    assert_eq!(registry.len(), 2);
}

#[test]
fn an_archive_gives_only_the_members_that_are_needed() {
    let (folder, jit) = (tempfile::tempdir().unwrap(), Jit::new().unwrap());
    let members = [
        ("leaf.o", ir("define i32 @leaf() { ret i32 4 }  define i32 @hook() { ret i32 6 }")),
        ("branch.o", forwarding("branch", "leaf")),
        ("broken.o", forwarding("optional", "absent")),
    ];
    for (name, source) in members.clone() {
        fs::write(folder.path().join(name), jit.add(source).unwrap().object()).unwrap();
    }
    let archive = |flags: &str| {
        let mut pack = command(format!("llvm-ar-{LLVM}"), &[flags, flags]);
        stdout(pack.args(members.each_ref().map(|(name, _)| name)).current_dir(&folder));
        fs::read(folder.path().join(flags)).unwrap()
    };
    let (namespace, registry) = namespace_with(Jit::builder());
    namespace.add_archive("lib.a", archive("rc")).unwrap();
    let text = "declare i32 @branch()  declare extern_weak i32 @optional()  define weak i32 @hook() { ret i32 0 }
        define i32 @f() {
          %a = call i32 @branch()  %b = call i32 @hook()  %n = add i32 %a, %b
          %c = ptrtoint ptr @optional to i32  %r = add i32 %n, %c  ret i32 %r
        }";
    assert_eq!((call_f(&add(&namespace, "main.ll", text)), registry.len()), (10, 3));
    assert!(namespace.address("optional").unwrap_err().to_string().contains("lib.a(broken.o): missing absent"));

    let trusting = jit.namespace("trusting");
    unsafe { trusting.add_archive_unchecked("lib.a", archive("rc")).unwrap() };
    assert_eq!(call(&trusting, "branch"), 4);

    for (bytes, cause) in [(archive("rcS"), "ranlib"), (archive("rcT"), "thin"), (b"text".into(), "not a whole")] {
        assert!(namespace.add_archive("bad.a", bytes).unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn the_host_can_resolve_undefine_and_hide_the_process() {
    extern "C" fn seven() -> i32 {
        7
    }
    let jit = Jit::builder().search_process(false).build().unwrap();
    let linked = |callee| jit.add(forwarding("f", callee)).and_then(|module| module.link().map(|()| call_f(&module)));
    assert!(linked("getpid").unwrap_err().to_string().ends_with("missing getpid (looked in the host symbols)"));
    unsafe { jit.define("pid", libc::getpid as *const _) };
    unsafe { jit.set_resolver(|name| name.ends_with("id").then(|| NonNull::new(seven as *mut _)).flatten()) };
    assert_eq!([linked("pid").unwrap(), linked("getpid").unwrap()], [std::process::id() as i32, 7]);
    assert_eq!(([jit.undefine("pid"), jit.undefine("pid")], linked("pid").unwrap()), ([true, false], 7));
    assert!(linked("rand").unwrap_err().to_string().contains("the resolver"));
}

#[test]
fn threads_add_call_and_remove_at_once() {
    let (namespace, registry) = namespace_with(Jit::builder().opt_level(OptLevel::O0));
    namespace.add(constant(9)).unwrap();
    let work = |name: &str| {
        for _ in 0..50 {
            let module = namespace.add(forwarding(name, "f")).unwrap();
            assert!(call(&namespace, name) == 9 && namespace.remove(&module));
        }
    };
    thread::scope(|scope| ["a", "b", "c", "d"].into_iter().for_each(|name| drop(scope.spawn(move || work(name)))));
    assert_eq!(registry.len(), 1);
}
