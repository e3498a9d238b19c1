//! Symbols that are not simply in the file: `doctor` and `check` against what gdb and lldb make of them.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::doctor::known;
use crate::support::*;

/// A program whose JIT is in `real/libfirst.so`, which it loads through a link beside it. `script` then changes that.
fn layout(flags: &str, script: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let build = format!(
        "set -e; mkdir real; ln -s real/libfirst.so libfirst.so
         gcc -g -O1 -shared -fPIC -DNAME=first {flags} \"$0\" -o real/libfirst.so
         gcc -O1 -DPROGRAM -DTOY_IMPORTS \"$0\" -L. -Wl,--no-as-needed,-rpath,$PWD -lfirst -o program
         cd real; {script}"
    );
    stdout(command("bash", &["-c", &build, &subject("two_jits.c")]).current_dir(&folder));
    folder
}

fn program(folder: &TempDir) -> Command {
    let mut program = command(folder.path().join("program"), &[]);
    program.env("DEBUGINFOD_URLS", "").env("DEBUGINFOD_CACHE_PATH", folder.path().join("cache"));
    program
}

fn doctor(program: &Command, libraries: &[&str]) -> String {
    let mut doctor = command(JITSAN, &["doctor"]);
    text(&output(same_environment(&mut doctor, program).arg(program.get_program()).args(libraries)).stdout)
}

/// Asserts that gdb and lldb see the JIT or not, and that `doctor` says so.
#[track_caller]
fn assert_seen(program: &Command, expected: [bool; 2]) {
    let said = doctor(program, &[]);
    assert_eq!(known(program, &["first"]), expected.map(|seen| vec![seen]), "{said}");
    assert_eq!(["gdb", "lldb"].map(|it| said.contains(&format!("{it} will see the JIT code"))), expected, "{said}");
}

const LOCAL: &str = "-DTOY_LINKAGE=static";
const SPLIT: &str = "objcopy --only-keep-debug libfirst.so first.debug
                     objcopy --strip-all --add-gnu-debuglink=first.debug libfirst.so";

#[test]
fn a_symbol_table_hides_the_dynamic_symbols() {
    let folder = layout("", "strip --strip-all --keep-symbol=first libfirst.so");
    assert_seen(&program(&folder), [false, false]);
    let run = check_with(&[], &program(&folder));
    assert!(run.root_cause("unread-descriptor")["message"].as_str().unwrap().contains("its symbol table lacks"));
}

#[test]
fn each_debugger_has_its_own_way_to_a_debug_link() {
    for (then, expected) in
        [("", [true, true]), ("echo >>first.debug", [false, true]), ("mv first.debug ..", [true, false])]
    {
        let folder = layout(LOCAL, &format!("{SPLIT}\n{then}"));
        assert_seen(&program(&folder), expected);
        check_with(&[], &program(&folder)).assert_clean();
    }
}

#[test]
fn compressed_symbols_are_read() {
    let pack = "objcopy --only-keep-debug libfirst.so mini; strip --strip-debug mini; xz mini
                strip --strip-all libfirst.so; objcopy --add-section .gnu_debugdata=mini.xz libfirst.so";
    let folder = layout(LOCAL, pack);
    // Debian builds its lldb without LZMA.
    assert_seen(&program(&folder), [true, false]);
    check_with(&[], &program(&folder)).assert_clean();
}

#[test]
#[ignore = "`scripts/test wide conda` runs it"]
fn gdb_15_needs_a_global_descriptor_and_takes_a_local_hook() {
    let gdb_15 = std::path::Path::new(GDB_15).parent().unwrap().display().to_string();
    for (global, is_seen) in [("__jit_debug_descriptor", true), ("__jit_debug_register_code", false)] {
        let folder = layout(LOCAL, &format!("objcopy --globalize-symbol={global} libfirst.so"));
        let mut program = program(&folder);
        let printed = gdb_at(GDB_15, "break done\nrun\ninfo functions ^jit_of_", &program);
        let said = doctor(program.env("PATH", &gdb_15), &[]);
        assert_eq!([printed.contains("jit_of_first"), said.contains("gdb will see")], [is_seen; 2], "{printed}{said}");
    }
}

#[test]
fn a_plugin_may_need_a_library_that_only_its_host_can_find() {
    let folder = layout("", "echo | gcc -shared -xc - -L. -Wl,--no-as-needed -lfirst -o ../plugin.so");
    let plugin = format!("{}/plugin.so", folder.path().display());
    assert!(doctor(&command("true", &[]), &[&plugin]).contains("libfirst.so is not found"));
    let said = doctor(&program(&folder), &[&plugin]);
    assert!(!said.contains("problem"), "{said}");
    assert!(
        gdb(&format!("break done\nrun\nprint !!(void *)dlopen(\"{plugin}\", 2)"), &program(&folder)).contains("$1 = 1")
    );
}

#[test]
fn names_that_dwz_has_moved_are_found() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"set -e; cp "$0" one; cp "$0" two; mkdir shared; dwz -m shared/common -r one two"#;
    stdout(command("bash", &["-c", script, &build_c("faults.c", &[])]).current_dir(&folder));
    let program = command(folder.path().join("one"), &["overlap"]);
    // Only DWARF names a function that has been inlined.
    let names_it =
        || has_frame(&check_with(&[], &program).finding("code-overlap")["events"][0], "announce", "toy_jit.h");
    assert!(names_it() && gdb("break __jit_debug_register_code\nrun\nbacktrace", &program).contains("announce ("));
    fs::remove_file(folder.path().join("shared/common")).unwrap();
    assert!(!names_it());
}

/// elfutils' own server, on this machine.
struct Server(Child, String);

impl Server {
    fn start(folder: &TempDir) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut server = command("debuginfod", &["-d", ":memory:", "-F", "served", "-p", &address.port().to_string()]);
        server.current_dir(folder).env("DEBUGINFOD_URLS", "").stdout(Stdio::null()).stderr(Stdio::null());
        let server = Self(server.spawn().unwrap(), format!("http://{address}"));
        wait_until(|| {
            let scratch = tempfile::tempdir().unwrap();
            let mut find = command("debuginfod-find", &["debuginfo", "./libfirst.so"]);
            find.current_dir(folder).env("DEBUGINFOD_URLS", &server.1).env("DEBUGINFOD_CACHE_PATH", scratch.path());
            TcpStream::connect(address).is_ok() && output(&mut find).status.success()
        });
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn debuginfod_is_asked_only_if_a_server_is_named_and_its_cache_is_always_read() {
    let folder = layout(LOCAL, &format!("{SPLIT}\nmkdir ../served; mv first.debug ../served"));
    let server = Server::start(&folder);
    assert_eq!(check_with(&[], &program(&folder)).counts(), (0, 0));
    assert_seen(&program(&folder), [false, false]);

    let mut asking = program(&folder);
    asking.env("DEBUGINFOD_URLS", &server.1).env("XDG_CACHE_HOME", folder.path().join("lldb"));
    check_with(&[], &asking).assert_clean();
    assert_seen(&asking, [true, true]);

    drop(server);
    check_with(&[], &program(&folder)).assert_clean();
    assert_seen(&program(&folder), [false, false]);
}
