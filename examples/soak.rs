//! Adds, calls and drops modules on four threads, and fails if memory grows: `soak [CYCLES]`.

use std::error::Error;
use std::thread;

use jitsan::Registry;
use jitsan::jit::{Jit, OptLevel, Source};

const THREADS: u32 = 4;

/// Pools fill during the first of these, and memory must stay flat from there on.
const STAGES: u32 = 5;

/// How far the heap in use may stray, and how far resident memory may, which fragmentation moves too.
const HEAP_SLACK_KIB: u64 = 1024;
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
    let mut settled = None;
    for stage in 0..STAGES {
        thread::scope(|scope| {
            for first in (0..THREADS).map(|thread| (stage * THREADS + thread) * share) {
                scope.spawn(move || (first..first + share).for_each(|number| cycle(jit, number)));
            }
        });
        let (heap, resident) = (heap_kib(), resident_kib()?);
        println!("{} cycles: {heap} KiB of heap in use, {resident} KiB resident", (stage + 1) * THREADS * share);
        let (first_heap, first_resident) = *settled.get_or_insert((heap, resident));
        let grew = heap > first_heap + HEAP_SLACK_KIB || resident > first_resident + RESIDENT_SLACK_KIB;
        if grew || !Registry::global().is_empty() {
            return Err("something leaks".into());
        }
    }
    Ok(())
}
