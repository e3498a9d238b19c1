//! The object cache.

use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::{fs, thread};

use jitsan::jit::inkwell::context::Context;
use jitsan::jit::{Builder, Cache, Error, Jit, OptLevel, Source};

use crate::support::*;
use crate::{call_f, constant, ir};

const PLENTY: usize = 1 << 20;

/// Compiles and runs `constant(number)`, and says whether the cache had it.
#[track_caller]
fn hits(builder: Builder, cache: &Cache, number: i32) -> bool {
    let before = cache.stats().hits;
    assert_eq!(call_f(&builder.cache(cache.clone()).build().unwrap().add(constant(number)).unwrap()), number);
    cache.stats().hits > before
}

fn disk_only(folder: &Path, bytes: u64) -> Cache {
    Cache::on_disk(folder, 0, bytes).unwrap()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect()
}

fn object_size() -> usize {
    Jit::new().unwrap().add(constant(1)).unwrap().object().len()
}

#[test]
fn the_key_covers_the_ir_and_every_option() {
    let cache = Cache::in_memory(PLENTY);
    let new = Jit::builder;
    for builder in [
        new(),
        new().opt_level(OptLevel::O0),
        new().cpu("x86-64"),
        new().features("-sse4a,-fma"),
        new().pic(false),
        new().passes("dce"),
    ] {
        assert_eq!([1, 1, 2].map(|number| hits(builder.clone(), &cache, number)), [false, true, false]);
    }
}

#[test]
fn the_key_leaves_out_the_modules_name() {
    let context = Context::create();
    let named = |name: &str| {
        let (module, builder, int) = (context.create_module(name), context.create_builder(), context.i32_type());
        builder
            .position_at_end(context.append_basic_block(module.add_function("f", int.fn_type(&[], false), None), ""));
        builder.build_return(Some(&int.const_int(1, false))).unwrap();
        let sources = [Source::from(&module), Source::ir(name, module.to_string())];
        assert_eq!(module.get_source_file_name().to_str(), Ok(name));
        sources
    };
    for builder in [Jit::builder(), Jit::builder().transform(|_| Ok(()))] {
        let cache = Cache::in_memory(PLENTY);
        let jit = builder.cache(cache.clone()).build().unwrap();
        let misses_after = |name| {
            let modules = named(name).map(|source| jit.add(source).unwrap());
            assert!(modules.iter().all(|module| module.name() == name && call_f(module) == 1));
            cache.stats().misses
        };
        assert_eq!(misses_after("query_1"), misses_after("query_2"));
    }
}

#[test]
fn the_key_covers_what_a_transform_does() {
    let cache = Cache::in_memory(PLENTY);
    for value in [1, 2, 1] {
        let jit = Jit::builder().cache(cache.clone()).transform(move |module| {
            module.get_global("g").unwrap().set_initializer(&module.get_context().i32_type().const_int(value, false));
            Ok(())
        });
        let module =
            jit.build().unwrap().add(ir("@g = global i32 0  define i32 @f() { %n = load i32, ptr @g  ret i32 %n }"));
        assert_eq!(call_f(&module.unwrap()), value as i32);
    }
    assert_eq!((cache.stats().misses, cache.stats().hits), (2, 1));
}

#[test]
fn memory_forgets_what_was_used_longest_ago() {
    let cache = Cache::in_memory(object_size() * 2);
    assert_eq!([1, 2, 1, 3, 1, 2].map(|n| hits(Jit::builder(), &cache, n)), [false, false, true, false, true, false]);
}

#[test]
fn the_folder_stays_within_its_limit_and_spares_other_files() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("notes.txt"), "").unwrap();
    let limit = object_size() as u64 * 10;
    let cache = disk_only(folder.path(), limit);
    for number in 1..50 {
        hits(Jit::builder(), &cache, number);
        assert!(files(folder.path()).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= limit);
    }
    assert!(hits(Jit::builder(), &cache, 49) && !hits(Jit::builder(), &cache, 1));
    assert!(folder.path().join("notes.txt").exists());
}

#[test]
fn a_damaged_or_misplaced_entry_is_rebuilt() {
    let (folder, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let cache = disk_only(folder.path(), PLENTY as u64);
    hits(Jit::builder(), &cache, 1);
    hits(Jit::builder(), &disk_only(elsewhere.path(), PLENTY as u64), 2);
    let entry = &files(folder.path())[0];
    let (good, anothers) = (fs::read(entry).unwrap(), fs::read(&files(elsewhere.path())[0]).unwrap());
    let mut flipped = good.clone();
    flipped[good.len() / 8] ^= 1;
    for bad in [Vec::new(), good[..good.len() - 1].to_vec(), flipped, anothers] {
        fs::write(entry, bad).unwrap();
        assert_eq!([1, 1].map(|number| hits(Jit::builder(), &cache, number)), [false, true]);
    }
}

#[test]
fn a_folder_that_cannot_be_written() {
    assert!(matches!(Cache::on_disk("/dev/null/folder", 0, 0), Err(Error::Io { .. })));
    let folder = tempfile::tempdir().unwrap();
    let cache = disk_only(folder.path(), PLENTY as u64);
    drop(folder);
    assert!(!hits(Jit::builder(), &cache, 1));
    assert_eq!(cache.stats().failed_writes, 1);
}

/// The test runs itself in three more processes, which write, read and trim the folder at once.
#[test]
fn processes_can_share_the_folder() {
    const FOLDER: &str = "JITSAN_TEST_CACHE";
    let limit = object_size() as u64 * 30;
    if let Some(folder) = std::env::var_os(FOLDER) {
        let cache = disk_only(folder.as_ref(), limit);
        (0..150).map(|round| round * 7 % 40).chain([99]).for_each(|number| _ = hits(Jit::builder(), &cache, number));
        return assert_eq!(cache.stats().failed_writes, 0);
    }
    let folder = tempfile::tempdir().unwrap();
    let again = || {
        let mut again =
            command(std::env::current_exe().unwrap(), &["--exact", "cache::processes_can_share_the_folder"]);
        assert!(stdout(again.env(FOLDER, folder.path())).contains("1 passed"));
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(again))));
    assert!(hits(Jit::builder(), &disk_only(folder.path(), limit), 99));
}

#[test]
fn threads_that_miss_one_key_together_compile_it_once() {
    let (cache, start) = (Cache::in_memory(1 << 20), Barrier::new(8));
    let jit = Jit::builder().cache(cache.clone()).build().unwrap();
    let add = || assert_eq!(call_f(&(start.wait(), jit.add(constant(4))).1.unwrap()), 4);
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(add))));
    assert_eq!((cache.stats().misses, cache.stats().hits), (1, 7));
}
