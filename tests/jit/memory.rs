//! Many small modules, which share pages.

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, panic, thread};

use jitsan::jit::{Jit, Module, Source};

use crate::{assert_passes_alone, call, call_f, constant, in_own_process, ir};

const COUNTER: &str = "@n = global i32 0  @step = constant i32 1
    define i32 @f() nounwind {
      %by = load volatile i32, ptr @step  %old = atomicrmw add ptr @n, i32 %by monotonic  ret i32 %old
    }";

fn copies(source: Source, count: usize) -> Vec<Module> {
    let jit = Jit::new().unwrap();
    let object = Source::object("copy.o", jit.add(source).unwrap().object());
    (0..count).map(|_| jit.add(object.clone()).and_then(|module| module.link().map(|()| module)).unwrap()).collect()
}

/// How many mappings there are, and the resident kilobytes of code that is in no file.
fn mappings_and_code() -> (usize, u64) {
    let all = fs::read_to_string("/proc/self/smaps").unwrap();
    assert!(!all.contains(" rwx"));
    let (mut count, mut kilobytes, mut is_code) = (0, 0, false);
    for words in all.lines().map(|line| Vec::from_iter(line.split_whitespace())) {
        match words[..] {
            ["Rss:", size, _] if is_code => kilobytes += size.parse::<u64>().unwrap(),
            [range, rights, ..] if range.contains('-') => {
                (count, is_code) = (count + 1, rights == "r-xp" && words.len() == 5)
            }
            _ => {}
        }
    }
    (count, kilobytes)
}

#[test]
fn a_hundred_thousand_modules_with_variables_take_few_mappings_and_give_their_memory_back() {
    assert_passes_alone(&[], || {
        let (before, _) = mappings_and_code();
        let mut modules = copies(ir(COUNTER), 100_000);
        assert!((0..2).all(|round| modules.iter().all(|module| call_f(module) == round)));
        let (mappings, code) = mappings_and_code();
        assert!(mappings < before + 100 && code < 100_000 / 10, "{mappings} mappings, {code} kB");

        // The holes are more than may each have a mapping.
        let mut number = 0..;
        modules.retain(|_| number.next().unwrap() % 150 == 0);
        let (mappings, left) = mappings_and_code();
        assert!(mappings < before + 4000 && left < code / 2, "{mappings} mappings, {left} kB");
        assert!(modules.iter().all(|module| call_f(module) == 2));
        assert!(copies(ir(COUNTER), 1000).iter().all(|module| call_f(module) == 0));
        drop(modules);
        assert_eq!(mappings_and_code().1, 0);
    });
}

#[test]
fn a_process_that_cannot_write_to_its_own_code_gets_whole_pages_and_no_more_mappings() {
    assert_passes_alone(&[], || {
        let (before, _) = mappings_and_code();
        let first = copies(ir(COUNTER), 1);
        let limit =
            |files| unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: files, rlim_max: 64 }) };
        limit(0);
        let modules = copies(ir(COUNTER), 2000);
        limit(64);
        assert!(modules.iter().chain(&first).all(|module| call_f(module) == 0));
        let (mappings, code) = mappings_and_code();
        assert!(mappings < before + 100 && code >= 2000 * 4, "{mappings} mappings, {code} kB");
    });
}

#[test]
fn a_call_to_freed_code_traps_though_its_page_lives_on() {
    let output = in_own_process(&["prlimit", "--core=0"], || {
        let mut modules = copies(constant(1), 3);
        let dangling = modules.remove(1).address("f").unwrap();
        unsafe { std::mem::transmute::<*mut libc::c_void, extern "C" fn() -> i32>(dangling.as_ptr())() };
    });
    assert_eq!(output.status.signal(), Some(libc::SIGTRAP));
}

#[test]
fn a_forked_child_adds_and_frees_code_without_touching_its_parents() {
    assert_passes_alone(&[], || {
        let mut modules = copies(constant(1), 2);
        let child = unsafe { libc::fork() };
        if child == 0 {
            modules[0] = copies(constant(2), 1).remove(0);
            unsafe { libc::_exit(call_f(&modules[0]) + call_f(&modules[1])) };
        }
        let mut status = 0;
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!((status >> 8, call_f(&modules[0]), call_f(&copies(constant(5), 1)[0])), (3, 1, 5));
    });
}

fn caller() -> Source {
    ir("define void @f(ptr %back) uwtable { call void %back()  fence seq_cst  ret void }")
}

#[test]
fn panics_pass_through_a_module_while_thousands_of_its_neighbours_come_and_go() {
    extern "C-unwind" fn throw() {
        panic::resume_unwind(Box::new(()));
    }
    let passes = |module: &Module| {
        let f = module.function::<unsafe extern "C-unwind" fn(extern "C-unwind" fn())>("f").unwrap();
        panic::catch_unwind(panic::AssertUnwindSafe(|| unsafe { f.call(throw) })).is_err()
    };
    assert_passes_alone(&[], || {
        let (modules, is_done) = (copies(caller(), 1500), AtomicBool::new(false));
        // libgcc 12 walks past every table that lies above a frame's address.
        let is_above = |module: &&Module| module.address("f").unwrap().addr().get() > throw as *const () as usize;
        assert_eq!(modules.iter().filter(is_above).count(), 1000);
        thread::scope(|scope| {
            let thrower =
                scope.spawn(|| modules.iter().cycle().take_while(|_| !is_done.load(Ordering::Relaxed)).all(passes));
            let all_pass = (0..100).all(|_| copies(caller(), 30).iter().all(passes));
            is_done.store(true, Ordering::Relaxed);
            assert!(all_pass && thrower.join().unwrap());
        });
    });
}

#[test]
fn direct_references_reach_other_modules_and_the_c_library_beside_a_thousand_modules() {
    let nearby = r#"module asm ".globl f; f: xorl %eax, %eax; cmpq $0, environ(%rip); setne %al; ret""#;
    assert_passes_alone(&[], || {
        let (namespace, hidden) = (Jit::new().unwrap().namespace("near"), "@n = linkonce_odr hidden global i32 7");
        let reads = |name: &str| {
            namespace
                .add(ir(&format!("{hidden}  define i32 @{name}() {{ %n = load volatile i32, ptr @n  ret i32 %n }}")))
                .unwrap();
            call(&namespace, name)
        };
        let (before, _crowd) = (reads("before"), copies(caller(), 1100));
        assert_eq!([before, reads("after")], [7, 7]);
        namespace.add(ir("@m = weak global i32 8")).unwrap();
        let loser = "@m = weak hidden global i32 9  define i32 @loser() { %m = load i32, ptr @m  ret i32 %m }";
        namespace.add(ir(loser)).unwrap();
        assert_eq!(call(&namespace, "loser"), 8);
        assert_eq!(call_f(&copies(ir(nearby), 1)[0]), 1);
    });
}

#[test]
fn a_process_that_may_not_make_memory_executable_is_told_so() {
    assert_passes_alone(&[], || {
        let refuse = libc::PR_MDWE_REFUSE_EXEC_GAIN as libc::c_ulong;
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_MDWE, refuse, 0_u64, 0_u64, 0_u64) }, 0, "this needs Linux 6.3");
        let large = Jit::new().unwrap().add(ir("module asm \".text; .zero 5000\"")).unwrap();
        let error = large.link().unwrap_err().to_string();
        assert!(error.contains("PR_SET_MDWE") && !error.contains("max_map_count"), "{error}");
    });
}

#[test]
fn the_variables_of_threads_that_have_ended_are_freed() {
    assert_passes_alone(&[], || {
        let text = "@room = thread_local global [1000000 x i8] zeroinitializer
            define i32 @f() { %n = load volatile i32, ptr @room  ret i32 %n }";
        let (module, in_use) = (&copies(ir(text), 1)[0], || unsafe { libc::mallinfo2() });
        let before = in_use();
        (0..200).for_each(|_| thread::scope(|scope| assert_eq!(scope.spawn(|| call_f(module)).join().unwrap(), 0)));
        assert!(in_use().uordblks + in_use().hblkhd < before.uordblks + before.hblkhd + 20_000_000);
    });
}
