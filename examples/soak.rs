//! Keeps the JIT busy on four threads, and fails if memory grows: `soak [CYCLES [redefine]]`.
//!
//! A cycle adds, calls and drops a module. With `redefine`, it replaces a function that the threads keep calling.

use std::error::Error;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use jitsan::Registry;
use jitsan::jit::{Jit, Namespace, OptLevel, Source};

const THREADS: u32 = 4;

const STAGES: u32 = 5;

/// A pool may grow in any one stage, but only a leak makes the heap grow by this much in every stage.
const HEAP_STEP_KIB: u64 = 32;

/// How far resident memory may stray from what it was after the first stage.
const RESIDENT_SLACK_KIB: u64 = 8192;

#[expect(unsafe_code, reason = "calls JIT code")]
fn cycle(jit: &Jit, number: u32) {
    let text = format!(
        "@value = internal thread_local global [1024 x i32] zeroinitializer
         @llvm.global_ctors = appending global [1 x {{ i32, ptr, ptr }}] [{{ i32, ptr, ptr }} {{ i32 1, ptr @set, ptr null }}]
         define internal void @set() {{ store i32 {number}, ptr @value  ret void }}
         define i32 @get_{number}() {{ %value = load i32, ptr @value  ret i32 %value }}"
    );
    let module = jit.add(Source::ir("soak.ll", text)).unwrap();
    let get = module.function::<unsafe extern "C" fn() -> u32>(&format!("get_{number}")).unwrap();
    // SAFETY: that is the function's type, and it touches only its own global.
    assert_eq!(unsafe { get.call() }, number);
}

fn add_and_drop(jit: &Jit, numbers: Range<u32>) {
    thread::scope(|scope| {
        for thread in 0..THREADS as usize {
            let share = numbers.clone().skip(thread).step_by(THREADS as usize);
            scope.spawn(move || share.for_each(|number| cycle(jit, number)));
        }
    });
}

/// A version that takes a while, so that calls are in it when it is replaced.
fn version(number: u32) -> Source {
    let text = format!(
        "define i32 @version() {{
         start:
           br label %again
         again:
           %count = phi i32 [0, %start], [%next, %again]
           %next = add i32 %count, 1
           %more = icmp ult i32 %next, 5000
           br i1 %more, label %again, label %done
         done:
           ret i32 {number}
         }}"
    );
    Source::ir("version.ll", text)
}

#[expect(unsafe_code, reason = "calls and replaces JIT code")]
fn redefine(namespace: &Namespace, numbers: Range<u32>) {
    // SAFETY: every version has this type, and only counts.
    let replace = |number| drop(unsafe { namespace.redefine(version(number)) }.unwrap());
    replace(numbers.start);
    let (current, is_over) =
        (namespace.function::<unsafe extern "C" fn() -> u32>("version").unwrap(), AtomicBool::new(false));
    let keep_calling = || {
        let mut latest = numbers.start;
        while !is_over.load(Ordering::Relaxed) {
            // SAFETY: that is the function's type.
            let seen = unsafe { current.call() };
            assert!((latest..numbers.end).contains(&seen), "version {seen} ran after version {latest}");
            latest = seen;
            thread::yield_now();
        }
    };
    thread::scope(|scope| {
        (0..THREADS).for_each(|_| drop(scope.spawn(keep_calling)));
        numbers.clone().skip(1).for_each(replace);
        is_over.store(true, Ordering::Relaxed);
    });
    assert_eq!((namespace.reclaim(), Registry::global().len()), (0, 1));
}

#[expect(unsafe_code, reason = "asks the C library")]
fn heap_kib() -> u64 {
    // SAFETY: it only reads the allocator's counters.
    let heap = unsafe { libc::mallinfo2() };
    (heap.uordblks + heap.hblkhd) as u64 / 1024
}

fn resident_kib() -> Result<u64, Box<dyn Error>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).ok_or("no RssAnon")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let cycles: u32 = std::env::args().nth(1).map_or(Ok(100_000), |cycles| cycles.parse())?;
    let (jit, share) = (Jit::builder().opt_level(OptLevel::O0).build()?, cycles / STAGES);
    let namespace = match std::env::args().nth(2).as_deref() {
        None => None,
        Some("redefine") => Some(jit.namespace("soak")),
        Some(other) => return Err(format!("the second argument is `{other}`, not `redefine`").into()),
    };
    let mut samples = Vec::new();
    for numbers in (0..STAGES).map(|stage| stage * share..(stage + 1) * share) {
        match &namespace {
            None => add_and_drop(&jit, numbers.clone()),
            Some(namespace) => redefine(namespace, numbers.clone()),
        }
        let (heap, resident) = (heap_kib(), resident_kib()?);
        println!("{} cycles: {heap} KiB of heap in use, {resident} KiB resident", numbers.end);
        samples.push((heap, resident));
    }
    drop(namespace);
    let creeps = samples.windows(2).all(|pair| pair[1].0 > pair[0].0 + HEAP_STEP_KIB);
    let swells = samples.iter().any(|&(_, resident)| resident > samples[0].1 + RESIDENT_SLACK_KIB);
    if creeps || swells || !Registry::global().is_empty() {
        return Err("something leaks".into());
    }
    Ok(())
}
