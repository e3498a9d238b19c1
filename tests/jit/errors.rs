//! Bad input gets a typed error, and leaves nothing behind.

use std::fs;

use jitsan::jit::inkwell::context::Context;
use jitsan::jit::{Error, Jit, Source};

use crate::support::*;
use crate::{call_f, clang, constant, ir, jit_with};

/// The error from adding and linking `source`. The JIT must still work afterwards.
#[track_caller]
fn failure(source: Source) -> Error {
    let (jit, registry) = jit_with(Jit::builder());
    let error = jit.add(source).and_then(|module| module.link()).unwrap_err();
    assert_eq!(registry.len(), 0);
    assert_eq!(call_f(&jit.add(constant(1)).unwrap()), 1);
    error
}

#[test]
fn bad_ir_gives_the_file_and_the_line() {
    for text in ["define i32 @f() {\n  ret i32 %nope\n}", "\u{feff}define i32 @f() {\r\n  ret i32 %nope\r\n}"] {
        let error = failure(Source::ir("a:b.ll", text));
        assert!(matches!(&error, Error::Parse { file, line: 2, column: 11, .. } if file == "a:b.ll"), "{error}");
        assert!(error.to_string().starts_with("a:b.ll:2:11: use of undefined value '%nope'"));
    }
}

#[test]
fn modules_that_break_llvms_rules() {
    let uses_itself = "define i32 @f() { %a = add i32 %a, 1  ret i32 %a }";
    let with_debug_info =
        format!("{uses_itself} !llvm.module.flags = !{{!0}} !0 = !{{i32 2, !\"Debug Info Version\", i32 3}}");
    for text in [uses_itself, &with_debug_info, "target triple = \"aarch64-unknown-linux-gnu\""] {
        assert!(matches!(failure(ir(text)), Error::Invalid { .. }), "{text}");
    }
    let context = Context::create();
    let unfinished = context.create_module("unfinished");
    context.append_basic_block(unfinished.add_function("f", context.void_type().fn_type(&[], false), None), "");
    assert!(failure((&unfinished).into()).to_string().contains("terminator"));
}

#[test]
fn what_would_make_llvm_exit_is_an_error() {
    let cases = [
        ("define void @f() { call void asm sideeffect \"bogus\", \"\"()  ret void }", "bogus"),
        ("module asm \"bogus\"", "bogus"),
        ("define i32 @f() { %n = call i32 asm \"\", \"={nope}\"()  ret i32 %n }", "nope"),
        ("define i32 @f() { %n = call i32 @llvm.amdgcn.workitem.id.x()  ret i32 %n }", "amdgcn"),
        ("define void @f() gc \"unheard-of\" { ret void }", "unheard-of"),
    ];
    for (text, culprit) in cases {
        let error = failure(ir(text));
        assert!(matches!(error, Error::Compile { .. }) && error.to_string().contains(culprit), "{error}");
    }
}

#[test]
fn files_cut_short_anywhere() {
    let jit = Jit::new().unwrap();
    for flags in [&["-c", "-emit-llvm"], &["-c", "-fPIC"]] {
        let bytes = fs::read(clang("stepping.c", flags)).unwrap();
        // Bitcode ends with padding and a symbol table that the reader does without.
        for length in (4..bytes.len() / 2).step_by(4) {
            assert!(matches!(jit.add(Source::detect("cut", &bytes[..length])), Err(Error::Invalid { .. })), "{length}");
        }
    }
    assert!(matches!(failure(Source::bitcode("empty", [])), Error::Invalid { .. }));
    assert!(matches!(failure(Source::object("text", "hello")), Error::Invalid { .. }));
    assert!(matches!(failure(Source::ir("binary", [0xff, 0, 0xfe])), Error::Parse { .. }));
}

#[test]
fn any_one_damaged_byte_is_survived() {
    let (jit, registry) = jit_with(Jit::builder());
    for flags in [&["-c", "-emit-llvm"], &["-c", "-fPIC"]] {
        let bytes = fs::read(clang("arguments.c", flags)).unwrap();
        let mut refused = 0;
        for at in (4..bytes.len()).step_by(if flags.contains(&"-fPIC") { 1 } else { 5 }) {
            let mut damaged = bytes.clone();
            damaged[at] ^= 1 << (at % 7);
            refused += usize::from(jit.add(Source::detect("damaged", damaged)).and_then(|it| it.link()).is_err());
        }
        assert!(refused > 100 && registry.is_empty(), "{refused}");
    }
}

#[test]
fn objects_that_cannot_be_linked_say_what_to_do() {
    let object = |file: String| failure(Source::object("x.o", fs::read(file).unwrap())).to_string();
    assert!(object(clang("runtime.cpp", &["-c", "-fPIC"])).contains("-femulated-tls"));
    assert!(object(clang("arguments.c", &["-c", "-fno-pic"])).contains("-fPIC"));
    assert!(object(clang("stepping.c", &["-c", "--target=aarch64-linux-gnu"])).contains("another machine"));
    assert!(object(JITSAN.to_owned()).contains("not a relocatable object"));
}

#[test]
fn a_failed_link_names_everything_missing_and_can_be_retried() {
    extern "C" fn one() -> i32 {
        1
    }
    let (jit, registry) = jit_with(Jit::builder());
    let text = "declare i32 @b()  declare i32 @a()
        define i32 @f() { %a = call i32 @a()  %b = call i32 @b()  %n = add i32 %a, %b  ret i32 %n }";
    let module = jit.add(ir(text)).unwrap();
    unsafe { jit.load_library("libm.so.6").unwrap() };
    module.import(&jit.add(Source::ir("other.ll", "")).unwrap()).unwrap();
    let message = "cannot link test.ll: missing a, b (looked in other.ll, the host symbols, libm.so.6, the process)";
    assert_eq!(module.link().unwrap_err().to_string(), message);

    unsafe { jit.define("a", one as *const _) };
    assert!(matches!(module.link(), Err(Error::Unresolved { missing, .. }) if missing == ["b"]));
    assert_eq!(registry.len(), 1);
    unsafe { jit.define("b", one as *const _) };
    assert_eq!(call_f(&module), 2);
}

#[test]
fn wrong_names() {
    let jit = Jit::new().unwrap();
    let module = jit.add(ir("@data = global i32 0  define internal void @private() { ret void }")).unwrap();
    let function = |name| module.function::<unsafe extern "C" fn()>(name).unwrap_err();
    assert!(matches!(function("data"), Error::NotAFunction { .. }));
    for name in ["private", "", "a\0b", "jitsan.stub"] {
        assert!(matches!(function(name), Error::NotFound { .. }));
    }
    assert!(matches!(unsafe { jit.load_library("no-such-library.so") }, Err(Error::Library { .. })));
    assert!(Jit::builder().cpu("z80").build().unwrap_err().to_string().contains("z80"));
    assert!(Jit::builder().features("+avx,+warp").build().unwrap_err().to_string().contains("warp"));
    let dumping = Jit::builder().dump_objects("/dev/null/folder").build().unwrap();
    assert!(matches!(dumping.add(constant(1)), Err(Error::Io { .. })));
}

#[test]
fn limits_are_refused_before_llvm_runs_into_them() {
    let deep = format!("@g = external global {}i8{}", "[1 x ".repeat(100_000), "]".repeat(100_000));
    for before in ["", r#"@s = constant [1 x i8] c"\""#] {
        assert!(failure(ir(&format!("{before}\n{deep}"))).to_string().contains("500 deep"));
    }
    assert!(failure(ir("@g = constant [100000000000 x i8] zeroinitializer")).to_string().contains("2 GiB"));
    assert!(failure(ir("target triple = \"x86_64-pc-windows-msvc\"")).to_string().contains("windows"));
    let brackets = "(".repeat(1000);
    Jit::new().unwrap().add(ir(&format!("; {brackets}\n@s = constant [1000 x i8] c\"{brackets}\""))).unwrap();
}

#[test]
fn an_unwind_table_may_not_claim_other_code() {
    let text = |length: u32| {
        format!(
            r#"module asm ".text; start: ret; .section .eh_frame,\22a\22,@unwind"
            module asm ".long 16, 0; .byte 1, 122, 82, 0, 1, 120, 16, 1, 27, 0, 0, 0"
            module asm ".long 16, 24, start - ., {length}, 0""#
        )
    };
    Jit::new().unwrap().add(ir(&text(1))).unwrap().link().unwrap();
    assert!(failure(ir(&text(1 << 30))).to_string().contains("unwind tables"));
}

#[test]
fn an_unwind_table_is_checked_once_it_has_been_relocated() {
    let table = |encoding: u8, start_and_length: &str| {
        ir(&format!(
            r#"module asm ".text; .globl f; f: ret; .section .eh_frame,\22a\22,@unwind"
            module asm "cie: .long 16, 0; .byte 1, 122, 82, 0, 1, 120, 16, 1, {encoding}, 0, 0, 0"
            module asm ".long 2f - 1f; 1: .long 1b - cie; {start_and_length}; .long 0; 2:""#
        ))
    };
    Jit::new().unwrap().add(table(0, ".quad f, 1")).unwrap().link().unwrap();
    // The first has a relative start where its CIE says an absolute one, and the others relocate their lengths.
    for source in [table(0, ".long f - ., 0; .quad 1"), table(0, ".quad f, f"), table(27, ".long f - ., f - . + 65536")]
    {
        assert!(failure(source).to_string().contains("unwind tables"));
    }
}

#[test]
fn bitcode_is_checked_under_any_name_unless_the_caller_vouches_for_it() {
    let (jit, bitcode) = (Jit::new().unwrap(), fs::read(clang("stepping.c", &["-c", "-emit-llvm"])).unwrap());
    let whole = unsafe { [Source::bitcode_unchecked("a", &*bitcode), Source::detect_unchecked("b", &*bitcode)] };
    for source in whole.into_iter().chain([Source::ir("c", &*bitcode)]) {
        jit.add(source).unwrap().address("middle").unwrap();
    }
    for mark in ["", "\u{feff}"] {
        assert!(matches!(
            failure(Source::ir("cut", [mark.as_bytes(), &bitcode[..100]].concat())),
            Error::Invalid { .. }
        ));
    }
}
