//! A hand-written JIT on jitsan's registry, linked with `llvm_side.cpp`. Its first argument says what to do.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, io, panic, ptr, thread};

use jitsan::registry::ShareError;
use jitsan::{Registration, Registry, image};

type Function = extern "C" fn() -> i32;

unsafe extern "C" {
    safe fn llvm_load() -> Function;
    safe fn llvm_churn(rounds: c_int);
    safe fn llvm_entries() -> c_int;

    fn mmap(at: *mut c_void, size: usize, protection: c_int, flags: c_int, fd: c_int, offset: i64) -> *mut u8;
    fn prctl(option: c_int, ...) -> c_int;
    fn fork() -> c_int;
    fn waitpid(pid: c_int, status: &mut c_int, options: c_int) -> c_int;
    safe fn alarm(seconds: u32) -> u32;
    safe fn atexit(handler: extern "C" fn()) -> c_int;
    safe fn _exit(status: c_int) -> !;
}

/// Makes and registers a function that returns 42.
fn compile(name: &str) -> (Registration, Function) {
    const CODE: &[u8] = if cfg!(target_arch = "aarch64") {
        &[0x40, 0x05, 0x80, 0x52, 0xc0, 0x03, 0x5f, 0xd6]
    } else {
        &[0xb8, 42, 0, 0, 0, 0xc3]
    };
    let (read_write_execute, private_anonymous) = (7, 0x22);
    unsafe {
        let code = mmap(ptr::null_mut(), 4096, read_write_execute, private_anonymous, -1, 0);
        code.copy_from(CODE.as_ptr(), CODE.len());
        let range = code as u64..code as u64 + CODE.len() as u64;
        let registration = Registry::global().register(image::for_function(name, range)).unwrap();
        (registration, std::mem::transmute::<*mut u8, Function>(code))
    }
}

/// Keeps four entries going, so that they leave from the head, the middle and the tail.
fn churn(mut go_on: impl FnMut() -> bool) {
    let mut live: [Option<Registration>; 4] = Default::default();
    for round in (0..).take_while(|_| go_on()) {
        live[round * 3 % 4] = Some(Registry::global().register(format!("image {round}").into_bytes()).unwrap());
    }
}

fn churn_for(rounds: usize) {
    let mut left = 0..rounds;
    churn(|| left.next().is_some());
}

fn debug(words: &[String]) {
    let has = |word: &str| words.iter().any(|it| it == word);
    if has("share") {
        unsafe { Registry::share_llvm_list() }.unwrap();
    }
    let (theirs, (_registration, ours)) = (llvm_load(), compile("ours_fn"));
    if !has("share") {
        assert!(matches!(unsafe { Registry::share_llvm_list() }, Err(ShareError::NotEmpty { entries: 1, .. })));
    }
    if has("daemon") && unsafe { fork() } != 0 {
        _exit(0);
    }
    let (set_ptracer, any) = (0x59616d61, -1_i64);
    unsafe { prctl(set_ptracer, any) };
    println!("{:?}, {} in LLVM's list, pid {}", Registry::global().placement(), llvm_entries(), std::process::id());
    if has("wait") {
        io::stdin().read_line(&mut String::new()).unwrap();
    }
    assert_eq!((ours(), theirs()), (42, 0));
}

fn beside_llvm(rounds: usize) {
    llvm_load();
    let _kept = compile("ours_fn");
    thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(|| churn_for(rounds))));
        llvm_churn(rounds as c_int);
    });
    assert_eq!((Registry::global().verify(), Registry::global().len(), llvm_entries()), (Ok(()), 1, 1));
}

fn forks(count: usize) {
    let done = AtomicBool::new(false);
    let mut failed = 0;
    // The lock is not fair. A traced thread that never rested could keep each fork waiting for seconds.
    let churn_in_bursts = || {
        while !done.load(Ordering::Relaxed) {
            churn_for(100);
            thread::sleep(Duration::from_micros(1));
        }
    };
    thread::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn(churn_in_bursts)));
        for _ in 0..count {
            let child = unsafe { fork() };
            if child == 0 {
                alarm(60);
                // Two threads, so that the child's lock is contended too.
                thread::scope(|scope| {
                    scope.spawn(|| churn_for(50));
                    churn_for(50);
                });
                _exit(Registry::global().verify().is_err().into());
            }
            let mut status = -1;
            unsafe { waitpid(child, &mut status, 0) };
            failed += usize::from(status != 0);
        }
        done.store(true, Ordering::Relaxed);
    });
    assert_eq!(failed, 0);
}

static UNTIL_THE_END: Mutex<Option<Registration>> = Mutex::new(None);

extern "C" fn at_exit() {
    churn_for(10);
    println!("atexit: {:?}", Registry::global().verify());
}

extern "C" fn static_destructor() {
    if let Some(registration) = UNTIL_THE_END.lock().unwrap().take() {
        let key = registration.key();
        drop(registration);
        churn_for(10);
        println!("static destructor: {}", Registry::global().contains(key));
    }
}

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = static_destructor;

fn exit_under_load() {
    thread_local!(static LOCAL: (Registration, Function) = compile("thread_local"));
    atexit(at_exit);
    *UNTIL_THE_END.lock().unwrap() = Some(compile("static").0);
    LOCAL.with(|local| local.1());
    thread::spawn(|| churn(|| true));
    churn_for(100);
}

fn first_use_on_many_threads() {
    let together = std::sync::Barrier::new(8);
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| (together.wait(), churn_for(1))))));
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let names = maps.lines().filter(|line| line.contains("r-xp")).filter_map(|line| line.rsplit('/').next());
    assert_eq!(names.filter(|name| name.starts_with("jitsan-") || name.starts_with("memfd:jitsan")).count(), 1);
}

fn panics() {
    struct Bomb;
    impl From<Bomb> for Box<[u8]> {
        fn from(_: Bomb) -> Self {
            panic!("while making the image")
        }
    }
    let result = panic::catch_unwind(|| {
        let _unwound = compile("unwound");
        Registry::global().register(Bomb)
    });
    assert!(result.is_err() && Registry::global().is_empty());
    churn_for(10);
}

fn main() {
    let words: Vec<String> = env::args().skip(1).collect();
    match words[0].as_str() {
        "debug" => debug(&words),
        "beside-llvm" => beside_llvm(words[1].parse().unwrap()),
        "fork" => forks(words[1].parse().unwrap()),
        "exit" => exit_under_load(),
        "first-use" => first_use_on_many_threads(),
        "panic" => panics(),
        other => panic!("no such mode: {other}"),
    }
}
