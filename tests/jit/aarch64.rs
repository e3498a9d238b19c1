//! What only AArch64 needs: coherent instruction caches, short branches, scalable vectors and signed return addresses.

use jitsan::jit::Jit;

use crate::support::*;
use crate::{call_f, clang, ir};

/// No emulator shows what happens without the two calls, so this only sees that they are made, and in time.
#[test]
fn code_and_stubs_are_flushed_and_every_core_is_interrupted_before_they_run() {
    let folder = tempfile::tempdir().unwrap();
    write_files(&folder, &[("in.ll", "define i32 @lazy_entry() { ret i32 0 }")]);
    // gdb 13 has no name for `membarrier`.
    let script = r#"dprintf __clear_cache,"flush %lx %lx\n",$x0,$x1
        catch syscall 283
        commands
        printf "barrier %d\n",$x0
        continue
        end
        break lazy_entry
        run
        printf "runs %lx\n",$pc"#;
    let printed = gdb(script, command(JITSAN, &["run", "--lazy", "-e", "lazy_entry", "in.ll"]).current_dir(&folder));
    let number = |text: &str| u64::from_str_radix(text, 16).unwrap();
    let flushes = printed.lines().filter_map(|line| line.strip_prefix("flush ")?.split_once(' '));
    let flushed = Vec::from_iter(flushes.map(|(start, end)| number(start)..number(end)));
    let pc = number(printed.lines().find_map(|line| line.strip_prefix("runs ")).unwrap_or_else(|| panic!("{printed}")));
    assert!(flushed.len() >= 2 && flushed.iter().any(|code| code.contains(&pc)), "{printed}");
    let barrier = format!("barrier {}", libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE);
    assert_in_order(&printed, &["flush", &barrier, "flush", &barrier]);
    assert!(printed.rfind("flush ") < printed.rfind(&barrier), "{printed}");
}

#[test]
fn code_and_data_that_are_far_apart_link() {
    static FAR: i32 = 40;
    extern "C" fn far_function() -> i32 {
        2
    }
    let text = "@far = external hidden global i32  declare hidden i32 @far_function()
        define i32 @f() { %a = load i32, ptr @far  %b = call i32 @far_function()  %n = add i32 %a, %b  ret i32 %n }";
    for is_pic in [true, false] {
        let jit = Jit::builder().pic(is_pic).build().unwrap();
        unsafe { jit.define("far", (&raw const FAR).cast()) };
        unsafe { jit.define("far_function", far_function as *const _) };
        let module = jit.add(ir(text)).unwrap();
        assert!(module.address("f").unwrap().addr().get().abs_diff((&raw const FAR).addr()) > 1 << 32);
        assert_eq!(call_f(&module), 42);
    }
}

#[test]
fn a_first_call_keeps_scalable_vectors_and_predicates() {
    let text = "define i32 @count(<vscale x 4 x i32> %ones, <vscale x 4 x i1> %chosen) noinline {
          %kept = select <vscale x 4 x i1> %chosen, <vscale x 4 x i32> %ones, <vscale x 4 x i32> zeroinitializer
          %sum = call i32 @llvm.vector.reduce.add(<vscale x 4 x i32> %kept)
          ret i32 %sum }
        define i32 @f() {
          %sum = call i32 @count(<vscale x 4 x i32> splat (i32 1), <vscale x 4 x i1> splat (i1 true))
          %scale = call i32 @llvm.vscale.i32()
          %each = udiv i32 %sum, %scale
          ret i32 %each }";
    let jit = Jit::builder().features("+sve").build().unwrap();
    assert_eq!(call_f(&jit.namespace("test").add_lazy(ir(text)).unwrap()), 4);
}

#[test]
fn a_throw_passes_frames_that_sign_their_return_addresses() {
    let file = clang("exceptions.cpp", &["-c", "-emit-llvm", "-mbranch-protection=standard"]);
    for flags in [&[][..], &["--lazy"]] {
        let run = check_with(&["--deny-warnings"], command(JITSAN, &["run", &file]).args(flags));
        run.assert_clean();
        assert!(run.stdout.starts_with("~0\n~1\n~2\nagain\n"), "{}", run.stdout);
    }
}
