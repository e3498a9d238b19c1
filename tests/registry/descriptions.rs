//! Descriptions that are refused, and what `symbolize` makes of those that are not. Their code does not exist.

#![expect(unsafe_code, reason = "registers descriptions")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use gimli::write::{Address, CommonInformationEntry, EhFrame, EndianVec, FrameDescriptionEntry, FrameTable};
use jitsan::describe::{Description, EXTENT_LIMIT, Error, Function};
use jitsan::symbolize::SignalSafe;
use jitsan::{Registration, Registry, image};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection};
use proptest::prelude::*;

use crate::support::{build, build_c};

fn register(description: Description) -> Result<Registration, Error> {
    // SAFETY: no code is at these addresses, so the unwinder never follows the rules.
    unsafe { description.register_in(&Registry::detached()) }
}

fn rules_for(functions: &[Range<u64>]) -> Vec<u8> {
    let encoding = gimli::Encoding { format: gimli::Format::Dwarf32, version: 1, address_size: 8 };
    let (mut table, mut bytes) = (FrameTable::default(), EhFrame(EndianVec::new(gimli::LittleEndian)));
    let cie = table.add_cie(CommonInformationEntry::new(encoding, 1, -8, gimli::X86_64::RA));
    for code in functions {
        table.add_fde(cie, FrameDescriptionEntry::new(Address::Constant(code.start), (code.end - code.start) as u32));
    }
    table.write_eh_frame(&mut bytes).unwrap();
    bytes.0.into_vec()
}

fn named(address: usize) -> Option<String> {
    jitsan::symbolize(address).map(|symbol| symbol.frames[0].to_string())
}

#[test]
fn a_description_that_contradicts_itself_is_refused_with_the_cause() {
    let (f, of) = (Function::new("f", 0x1000..0x1020), |functions: &[Function]| {
        Description::of_functions("m", functions.to_vec())
    });
    let with_rules = |table: &[u8]| of(std::slice::from_ref(&f)).frame_rules(table);
    let scattered = (1..=EXTENT_LIMIT as u64 + 1).map(|number| Function::new("f", number << 8..(number << 8) + 1));
    let object = fs::read(build_c("stepping.c", &["-c"])).unwrap();
    let cases = [
        (of(&[]), "in 0 separate places"),
        (Description::of_functions("m", scattered), "in 60001 separate places"),
        (of(&[Function::new("", 1..2)]), "empty or holds a NUL"),
        (of(&[f.clone().lines("a\0b", [(0, 1)])]), "empty or holds a NUL"),
        (of(&[Function::new("f", 8..8)]), "`f` has no code"),
        (of(&[f.clone().lines("a", [(32, 1)])]), "`f` has 32 bytes, and a line at offset 32"),
        (of(&[Function::new("g", 0x101f..0x1030), f.clone()]), "`f` and `g` overlap"),
        (with_rules(&rules_for(&[0x1000..0x1010, 0x1010..0x1021])), "rules for 0x1010..0x1021, which is not its code"),
        (with_rules(&rules_for(&[0x1000..0x1010, 0x1008..0x1020])), "two sets of frame rules for 0x1008"),
        (with_rules(&rules_for(&[0x1000..0x1010, 0x1010..0x1020])[..30]), "not a whole .eh_frame"),
        (Description::of_object("m", &object[..100], &[]), "not a whole 64-bit ELF object"),
        (Description::of_object("m", &object[..], &[]), "none of its sections of code has an address"),
        (Description::of_object("m", &object[..], &[0x1000]), "one address for each"),
        (Description::of_object("m", object, &[]).frame_rules(&[0; 4]), "brings its own"),
    ];
    for (description, cause) in cases {
        let message = register(description).unwrap_err().to_string();
        assert!(message.starts_with("cannot describe m: ") && message.contains(cause), "{message}");
    }
}

proptest! {
    #[test]
    fn damaged_rules_are_refused_or_registered_and_never_panic(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let mut table = rules_for(&[0x2000..0x2010, 0x2010..0x2020]);
        for (place, byte) in changes {
            *place.get_mut(&mut table) = byte;
        }
        let outcome = register(Description::of_functions("m", [Function::new("f", 0x2000..0x2020)]).frame_rules(&table));
        prop_assert_eq!(named(0x2000).is_some(), outcome.is_ok());
    }
}

#[test]
fn each_address_gets_its_function_and_its_line_for_as_long_as_it_is_registered() {
    let functions = [
        Function::new("_ZN4toys3sumEii", 0x1_0000..0x1_0040)
            .lines("é.toy", [(0x20, 0), (4, 7)])
            .lines("/b.toy", [(0x30, 2)]),
        Function::new("bare", 0x1_0100..0x1_0110),
    ];
    let registration = register(Description::of_functions("toys", functions)).unwrap();
    let expected = [
        (0xffff, None),
        (0x1_0000, Some("toys::sum(int, int) at é.toy:7")),
        (0x1_0020, Some("toys::sum(int, int) in toys")),
        (0x1_003f, Some("toys::sum(int, int) at /b.toy:2")),
        (0x1_0040, None),
        (0x1_010f, Some("bare in toys")),
    ];
    for (address, name) in expected {
        assert_eq!(named(address).as_deref(), name, "{address:#x}");
    }
    assert_eq!(jitsan::symbolize(0x1_0108).unwrap().start, 0x1_0100);
    drop(registration);
    assert!(expected.iter().all(|&(address, _)| named(address).is_none()));
}

#[test]
fn a_small_function_may_lie_in_what_looks_like_anothers_padding() {
    let around = [Function::new("before", 0x4_0000..0x4_0003), Function::new("after", 0x4_0010..0x4_0013)];
    let _around = register(Description::of_functions("m", around)).unwrap();
    let _between = register(Description::of_functions("n", [Function::new("between", 0x4_0008..0x4_000b)])).unwrap();
    let names = [0x4_0000, 0x4_0008, 0x4_0010].map(|address| named(address).unwrap());
    assert_eq!(names, ["before in m", "between in n", "after in m"]);
}

/// Describes an object of which only `.text` has been loaded, at `start`.
fn with_code_at(start: u64, object: &[u8]) -> Description {
    let sections = ElfFile64::<Endianness>::parse(object).unwrap();
    let addresses = sections.sections().map(|it| if it.name() == Ok(".text") { start } else { 0 });
    Description::of_object("m", object, &Vec::from_iter([0].into_iter().chain(addresses)))
}

#[test]
fn type_units_do_not_hide_inlined_frames() {
    let flags = ["-c", "-O1", "-gdwarf-5", "-fdebug-types-section"];
    let object = fs::read(build("clang-22", "inlined.cpp", &flags)).unwrap();
    let _registration = register(with_code_at(0x5_0000, &object)).unwrap();
    assert_eq!((0x5_0000..0x5_0040).filter_map(jitsan::symbolize).map(|it| it.frames.len()).max(), Some(3));
}

#[test]
fn a_bare_image_is_named_only_if_it_is_in_the_global_registry() {
    let image = image::for_function("plain", 0x2_0000..0x2_0010);
    let _hidden = Registry::detached().register(image.clone()).unwrap();
    assert_eq!(named(0x2_0000), None);
    let _shown = Registry::global().register(image).unwrap();
    assert_eq!(named(0x2_0000).as_deref(), Some("plain"));
}

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes each call on as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller has made the same promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller has made the same promises.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn the_form_for_handlers_never_allocates_while_code_comes_and_goes() {
    let describe = |code: Range<u64>| {
        register(Description::of_functions("m", [Function::new("f", code).lines("f.toy", [(0, 3)])]))
    };
    let _before = describe(0x3_0000..0x3_0010).unwrap();
    let (names, is_done) = (SignalSafe::prepare(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..2000).for_each(|_| drop(describe(0x3_0010..0x3_0020).unwrap()));
            is_done.store(true, Ordering::Relaxed);
        });
        let allocations = ALLOCATIONS.get();
        let count = |address| {
            names.symbolize(address, |it| assert_eq!((it.function, it.file, it.line), ("f", Some("f.toy"), 3)))
        };
        while !is_done.load(Ordering::Relaxed) {
            assert!(count(0x3_0000) == 1 && count(0x3_0010) <= 1);
        }
        assert_eq!(ALLOCATIONS.get(), allocations);
    });
}
