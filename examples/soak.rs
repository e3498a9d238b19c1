//! Adds, calls and drops modules on four threads, and fails if memory grows: `soak [CYCLES]`.

use std::error::Error;
use std::thread;

use jitsan::Registry;
use jitsan::jit::{Jit, OptLevel, Source};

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
    let (jit, share) = (&Jit::builder().opt_level(OptLevel::O0).build()?, cycles / STAGES / THREADS);
    let mut samples = Vec::new();
    for stage in 0..STAGES {
        thread::scope(|scope| {
            for first in (0..THREADS).map(|thread| (stage * THREADS + thread) * share) {
                scope.spawn(move || (first..first + share).for_each(|number| cycle(jit, number)));
            }
        });
        let (heap, resident) = (heap_kib(), resident_kib()?);
        println!("{} cycles: {heap} KiB of heap in use, {resident} KiB resident", (stage + 1) * THREADS * share);
        samples.push((heap, resident));
    }
    let creeps = samples.windows(2).all(|pair| pair[1].0 > pair[0].0 + HEAP_STEP_KIB);
    let swells = samples.iter().any(|&(_, resident)| resident > samples[0].1 + RESIDENT_SLACK_KIB);
    if creeps || swells || !Registry::global().is_empty() {
        return Err("something leaks".into());
    }
    Ok(())
}
