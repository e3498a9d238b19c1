//! `doctor`'s verdicts, against what the real debuggers then see.

use std::fs;
use std::process::Command;

use crate::support::*;

fn doctor(arguments: &[&str]) -> (i32, String) {
    let output = output(command(JITSAN, &["doctor"]).args(arguments));
    (output.status.code().unwrap(), text(&output.stdout) + &text(&output.stderr))
}

#[test]
fn the_machine() {
    let (status, said) = doctor(&[]);
    let built = if cfg!(feature = "_jit") { "built for LLVM" } else { "built without LLVM" };
    for part in ["ptrace works", "hardware watchpoints work", "GNU gdb", "lldb version", built, " 19.", " 22."] {
        assert!(status == 0 && said.contains(part), "no {part} in {said}");
    }
    let forbidden = output(&mut command(build_c("without_ptrace.c", &[]), &[JITSAN, "doctor"]));
    assert!(forbidden.status.code() == Some(1) && text(&forbidden.stdout).contains("fix: A seccomp filter"));
}

const LOCAL: &str = "-DTOY_LINKAGE=static";
const IMPORTS: &str = "-DTOY_IMPORTS";
const DIRECT_CALL: &str = "-Wl,-Bsymbolic-functions";

/// The flags of the program, and of each of its libraries, and something that `doctor` must say.
const LAYOUTS: [(&str, &[&str], &str); 16] = [
    ("-DNAME=program", &[], "global but not exported"),
    ("-DNAME=program -DTOY_LINKAGE=static -static", &[], "is local"),
    ("-DNAME=program -s -Wl,--export-dynamic-symbol=done", &[], "is stripped"),
    ("-DNAME=program -s -rdynamic", &[], "is exported"),
    ("-DNAME=program -O2 -Dnoinline=used", &[], "probably been inlined"),
    (
        IMPORTS,
        &["-Wl,--default-symver", "-Wl,--default-symver,-Bsymbolic-functions"],
        "gdb will see the JIT code of libsecond",
    ),
    (IMPORTS, &["-s"], "is exported"),
    (IMPORTS, &["-s -fvisibility=hidden"], "will not see any JIT code"),
    (IMPORTS, &[LOCAL, LOCAL], "finds the symbol in libfirst.so first"),
    (IMPORTS, &["", ""], "interposed by the one in libfirst.so"),
    (IMPORTS, &["", DIRECT_CALL], "calls the hook in libsecond.so"),
    (IMPORTS, &["", IMPORTS], "will see the JIT code of libsecond.so"),
    ("-DNAME=program", &[DIRECT_CALL], "interposed by the one in program"),
    ("-DNAME=program", &["-Wl,-Bsymbolic"], "where gdb reads the one in program"),
    ("-DNAME=program -DTOY_LINKAGE=static", &[""], "lldb will not see the JIT code of libfirst.so"),
    ("-DNAME=program -DTOY_IMPORTS", &[DIRECT_CALL], "copy relocation"),
];

/// Without it, about one run in a hundred takes the pair in the second library.
const IN_ORDER: &str = "settings set target.parallel-module-load false";

/// Which of the functions in `jits` gdb and lldb know by the time that the program is done.
pub fn known(program: &Command, jits: &[&str]) -> [Vec<bool>; 2] {
    let by_gdb = gdb("set debuginfod enabled on\nbreak done\nrun\ninfo functions ^jit_of_", program);
    let by_lldb = lldb(&[IN_ORDER, "breakpoint set -n done", "run", "image lookup -r -s ^jit_of_"], program);
    assert!(by_gdb.contains("Breakpoint 1, ") && by_lldb.contains("stop reason = breakpoint"), "{by_gdb}{by_lldb}");
    [by_gdb, by_lldb].map(|printed| jits.iter().map(|jit| printed.contains(&format!("jit_of_{jit}"))).collect())
}

fn compile(folder: &tempfile::TempDir, flags: &str) {
    stdout(command("gcc", &["-O1", &subject("two_jits.c")]).args(flags.split_whitespace()).current_dir(folder));
}

#[test]
fn verdicts_agree_with_gdb_and_lldb() {
    for (flags, libraries, says) in LAYOUTS {
        let (folder, mut jits, mut links) = (tempfile::tempdir().unwrap(), Vec::new(), String::new());
        for (flags, name) in libraries.iter().zip(["first", "second"]) {
            compile(&folder, &format!("-shared -fPIC -DNAME={name} {flags} -o lib{name}.so"));
            links += &format!(" -L. -Wl,--no-as-needed,-rpath,$ORIGIN -l{name}");
            jits.push((name, format!("lib{name}.so")));
        }
        compile(&folder, &format!("-DPROGRAM {flags} {links} -o program"));
        jits.extend(flags.contains("-DNAME").then(|| ("program", "program".to_owned())));

        let program = format!("{}/program", folder.path().display());
        let (status, said) = doctor(&[&program]);
        let verdicts = ["gdb", "lldb"].map(|debugger| {
            let will_see = |file: &String| said.contains(&format!("{debugger} will see the JIT code of {file}"));
            jits.iter().map(|(_, file)| will_see(file)).collect::<Vec<_>>()
        });
        let names: Vec<_> = jits.iter().map(|(name, _)| *name).collect();
        assert_eq!(verdicts, known(&command(&program, &[]), &names), "{flags} {libraries:?}\n{said}");
        let have_pairs = libraries.iter().filter(|&&flags| flags != IMPORTS).count();
        assert_eq!(said.contains(IN_ORDER), have_pairs == 2, "{flags} {libraries:?}\n{said}");
        let is_well = verdicts.iter().flatten().all(|&seen| seen);
        assert!(said.contains(says) && status == i32::from(!is_well), "{flags} {libraries:?}\n{said}");
    }
}

#[test]
fn two_pairs_in_one_file_hide_one_jit() {
    let folder = tempfile::tempdir().unwrap();
    compile(&folder, &format!("-c -DNAME=first {LOCAL} -o first.o"));
    compile(&folder, "-DPROGRAM -DNAME=program first.o -o program");
    let program = format!("{}/program", folder.path().display());
    let (status, said) = doctor(&[&program]);
    assert!(
        status == 1 && said.contains("is defined twice") && said.contains("will see at most one of the JITs"),
        "{said}"
    );
    // Which hook and which descriptor lldb takes differs from run to run.
    let [by_gdb, by_lldb] = known(&command(&program, &[]), &["first", "program"]);
    assert!(by_gdb == by_debian([false, true], [true, false]) && by_lldb != [true, true], "{by_gdb:?} {by_lldb:?}");
    let run = check(&program, &[]);
    let unread = run.root_cause("unread-descriptor");
    assert!(unread["count"] == 1 && unread["events"][0]["stack"][1]["function"] == "first", "{}", run.stderr);
}

#[test]
fn doctor_and_check_agree_with_gdb_and_lldb_on_a_plugin_with_its_own_pair() {
    for (binding, flags, is_seen) in [
        ("RTLD_DEEPBIND", &[][..], [false, false]),
        ("RTLD_DEEPBIND", &[IMPORTS], [true, true]),
        ("RTLD_DEEPBIND", &[LOCAL], [true, false]),
        ("0", &[], [true, true]),
    ] {
        let host = build_c("plugin_host.c", &["-rdynamic", &format!("-DBINDING={binding}")]);
        let plugin = build_c("plugin.c", &[&["-shared", "-fPIC", "-DKEEPS"], flags].concat());
        let (said, run) = (doctor(&[&host, &plugin]).1, check(&host, &[&plugin]));
        let will_see = |debugger| !said.contains(&format!("{debugger} will not see the JIT code of plugin"));
        assert_eq!(known(&command(&host, &[&plugin]), &["plugin"]), is_seen.map(|seen| vec![seen]), "{flags:?}");
        assert_eq!(["gdb", "lldb"].map(will_see), is_seen, "{said}");
        let expected = Vec::from_iter((is_seen == [false, false]).then_some("error[unread-descriptor]"));
        assert_eq!(run.labels(), expected, "{}", run.stderr);
    }
}

#[test]
fn real_programs() {
    let (status, said) = doctor(&["lli-22"]);
    assert!(status == 0 && said.contains("gdb will see the JIT code of libLLVM"), "{said}");
    assert_eq!(doctor(&["clang-22"]).0, 0);
    let find = "import llvmlite, glob; print(*glob.glob(llvmlite.__path__[0] + '/binding/*.so'), end='')";
    let library = stdout(&mut command(python_tool("python"), &["-c", find]));
    let (status, said) = doctor(&[&python_tool("pytest"), &library]);
    assert!(
        status == 0
            && said.contains("its interpreter")
            && said.contains("libllvmlite.so: __jit_debug_descriptor is local"),
        "{said}"
    );
    let (status, said) = doctor(&["luajit"]);
    assert!(status == 1 && said.contains("luajit is stripped"), "{said}");
}

#[test]
fn a_file_that_is_no_program_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for contents in [&b""[..], b"text", b"\x7fELF\x01"] {
        fs::write(&file, contents).unwrap();
        assert_eq!(doctor(&[file.path().to_str().unwrap()]).0, 125);
    }
    assert!(doctor(&["absent"]).1.contains("cannot read absent") && doctor(&["/"]).1.contains("not a file"));
}

#[test]
fn it_names_the_unwinder_that_tables_will_go_to() {
    let libunwind = ["-Wl,--no-as-needed", "/usr/lib/llvm-19/lib/libunwind.so.1"];
    let libgcc = by_debian("a libgcc up to 12", "a libgcc from 13 on");
    for (flags, file, kind, effect) in [
        (&["-shared-libgcc"][..], "libgcc_s.so.1", libgcc, "this libgcc"),
        (&["-static"], "frames", libgcc, "this libgcc"),
        (&libunwind, "libunwind.so.1", "LLVM's libunwind", "libunwind prints"),
    ] {
        let program = build_c("frames.c", flags);
        let said = doctor(&[&program]).1;
        assert!(said.contains(&format!("frames can register unwind tables with {file}, {kind}")), "{said}");
        assert!(check(&program, &["wrong_unit"]).stderr.contains(effect));
    }
    assert!(doctor(&[&build_c("perf_map.c", &[])]).1.contains("perf_map can write a perf map"));
}

#[test]
fn python_is_told_how_to_find_the_library_that_it_opens_later() {
    let folder = tempfile::tempdir().unwrap();
    let run = output(command(JITSAN, &["doctor", "--json=doctor.json", &python_tool("python")]).current_dir(&folder));
    let report = json(folder.path().join("doctor.json"));
    assert!(run.status.success() && report["ok"] == true && report["machine"][0]["level"] == "ok");
    let mut remarks = report["program"]["remarks"].as_array().unwrap().iter();
    let note = remarks.find(|remark| remark["fix"].is_string()).unwrap();
    let (cause, fix) = (note["text"].as_str().unwrap(), note["fix"].as_str().unwrap());
    assert!(cause.contains("the files prove nothing") && text(&run.stdout).contains(fix), "{note}");
    assert!(fix.starts_with("`jitsan check --require gdb -- "), "{fix}");

    let search = fix.split('`').nth(3).unwrap().replace("jitsan doctor", &format!("'{JITSAN}' doctor"));
    let found = text(&output(&mut command("sh", &["-c", &search])).stdout);
    assert!(found.contains("will see the JIT code of") && found.contains("libllvmlite.so"), "{found}");
}
