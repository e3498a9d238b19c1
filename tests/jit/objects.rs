//! Objects and hosts that are less usual, and that a static linker takes.

use std::fs;

use jitsan::jit::{Error, Jit, Source};

use crate::support::*;
use crate::{call, call_f, clang, ir};

fn assembled(source: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    write_files(&folder, &[("in.s", source)]);
    stdout(command("as", &["in.s", "-o", "out.o"]).current_dir(&folder));
    fs::read(folder.path().join("out.o")).unwrap()
}

#[test]
fn an_absolute_symbol_is_defined_for_other_modules() {
    let namespace = Jit::new().unwrap().namespace("test");
    namespace.add(Source::object("size.o", assembled(".globl size; size = 6"))).unwrap();
    namespace.add(ir("@size = external global i8  define i32 @f() { ret i32 ptrtoint (ptr @size to i32) }")).unwrap();
    assert_eq!((call(&namespace, "f"), namespace.address("size").unwrap().addr().get()), (6, 6));
}

#[test]
fn a_function_may_come_after_more_sections_than_a_symbol_can_number() {
    let many: String = (0..66_000).map(|number| format!(".section .text.{number}, \"ax\"; ret\n")).collect();
    let object = assembled(&(many + ".section .text.f, \"ax\"; .globl f; f: mov $9, %eax; ret"));
    assert_eq!(call_f(&Jit::new().unwrap().add(Source::object("many.o", object)).unwrap()), 9);
}

#[test]
fn a_call_through_the_got_reaches_a_function_below_4_gib() {
    let low = build_c("stepping.c", &["-shared", "-fPIC", "-Dmiddle=low", "-Wl,-Ttext-segment=0x10000000"]);
    let jit = Jit::new().unwrap();
    unsafe { jit.load_library(low).unwrap() };
    let text = "declare i32 @low(i32) nonlazybind  @address = global ptr @low
        define i32 @f() { %n = notail call i32 @low(i32 6)  ret i32 %n }";
    let module = jit.add(ir(text)).unwrap();
    assert!(unsafe { module.address("address").unwrap().cast::<u64>().read() } < 1 << 32);
    let jumping = assembled(".globl f; f: mov $6, %edi; jmp *low@GOTPCREL(%rip)");
    assert_eq!([call_f(&module), call_f(&jit.add(Source::object("jump.o", jumping)).unwrap())], [7, 7]);
}

#[test]
fn exceptions_are_caught_under_llvms_libunwind() {
    let file = clang("exceptions.cpp", &["-c", "-emit-llvm"]);
    for flags in [&[][..], &["--lazy"]] {
        let mut program = command(JITSAN, &["run", &file]);
        let run = check_with(&[], program.args(flags).env("LD_PRELOAD", LIBUNWIND));
        run.assert_clean();
        assert!(run.stdout.starts_with("~0\n~1\n~2\nagain\n") && run.unwind_counts().0 > 1, "{}", run.stdout);
    }
}

#[test]
fn what_jitlink_would_skip_or_read_past_is_refused() {
    const INIT_ARRAY: [u8; 12] = [14, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 0];
    let mut typeless = assembled(".section .init_array, \"aw\"; .quad 0");
    let type_and_flags = typeless.windows(INIT_ARRAY.len()).position(|bytes| bytes == INIT_ARRAY).unwrap();
    typeless[type_and_flags] = 0;
    let without_opcode = assembled(".reloc 0, R_X86_64_GOTPCRELX, environ - 4; .zero 4096");
    for object in [typeless, without_opcode, assembled(".reloc 0, R_X86_64_64, 5; .quad 0")] {
        let outcome = Jit::new().unwrap().add(Source::object("bad.o", object)).and_then(|module| module.link());
        assert!(matches!(outcome, Err(Error::Invalid { file, .. }) if file == "bad.o"));
    }
}

#[test]
fn a_section_of_zeroes_that_is_not_loaded_is_passed_over() {
    let object = assembled(".section .spare, \"\", @nobits; .zero 9; .text; .globl f; f: mov $3, %eax; ret");
    assert_eq!(call_f(&Jit::new().unwrap().add(Source::object("spare.o", object)).unwrap()), 3);
}
