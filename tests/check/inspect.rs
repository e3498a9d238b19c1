//! `jitsan inspect` on living processes, on the kernel's cores and on gcore's.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::server::*;
use crate::support::*;

/// A server that may leave a core in a folder of its own.
struct Patient {
    server: Server,
    folder: tempfile::TempDir,
}

impl Patient {
    fn start(program: impl FnOnce(&Path) -> Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let program = program(folder.path());
        let mut shell = command("sh", &["-c", r#"ulimit -c unlimited && exec "$0" "$@" 2>stderr"#]);
        let server = Server::start(shell.arg(program.get_program()).args(program.get_args()).current_dir(&folder));
        Self { server, folder }
    }

    /// Its executable is a copy, which the test may change.
    fn toy(orders: &str) -> Self {
        let mut patient = Self::start(|folder| {
            stdout(command("cp", &[&build_c("server.c", &["-lgcc_s"])]).arg(folder));
            Command::new(folder.join("server"))
        });
        patient.server.order(orders);
        patient
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.path().display())
    }

    fn await_sleep(&self) {
        wait_until(|| status_field(self.server.id(), "State").starts_with('S'));
    }

    fn gcore(&self) -> String {
        self.await_sleep();
        stdout(command("gcore", &[&self.server.id().to_string()]).current_dir(&self.folder));
        self.path(&format!("core.{}", self.server.id()))
    }

    /// This ends it.
    fn kernel_core(&mut self) -> String {
        self.await_sleep();
        send_signal("ABRT", self.server.id());
        self.server.child.wait().unwrap();
        let mut names = ["core".to_owned(), format!("core.{}", self.server.id())].into_iter().map(|it| self.path(&it));
        names.find(|path| Path::new(path).exists()).expect("this test needs kernel.core_pattern to be `core`")
    }

    /// What `inspect` says of the process, of gcore's core and of the kernel's.
    fn three_looks(mut self) -> [Checked; 3] {
        self.await_sleep();
        let (live, gcore) = (inspect(&format!("--pid={}", self.server.id())), self.gcore());
        let by_gcore = inspect(&format!("--core={gcore}"));
        fs::remove_file(gcore).unwrap();
        [live, by_gcore, inspect(&format!("--core={}", self.kernel_core()))]
    }
}

fn frames(look: &Checked) -> &[Value] {
    look.json["threads"][0]["stack"].as_array().unwrap_or_else(|| panic!("no stack in {}", look.stderr))
}

/// The first thread's frames that are in no file, each as its function and its `jit` field.
fn jit_frames(look: &Checked) -> Value {
    frames(look).iter().filter(|it| it["jit"].is_string()).map(|it| json!([it["function"], it["jit"]])).collect()
}

fn functions(look: &Checked) -> Vec<&str> {
    let entries = look.json["entries"].as_array().unwrap();
    entries.iter().flat_map(|it| it["functions"].as_array().unwrap()).map(|it| it.as_str().unwrap()).collect()
}

#[test]
fn llvms_frames_are_named_and_unwound_through() {
    let flags = ["-S", "-emit-llvm", "-O1", "-g", "-fomit-frame-pointer"];
    let module = build("clang-22", "deep_calls.c", &flags);
    for linker in ["--jit-linker=jitlink", "--jit-kind=mcjit"] {
        let mut patient = Patient::start(|_| command("lli-22", &[linker, &module]));
        assert_eq!(patient.server.answer(), "done");
        for look in patient.three_looks() {
            assert!(look.status == 0 && look.findings().is_empty(), "{}", look.stderr);
            assert!(["innermost", "middle", "main"].iter().all(|it| functions(&look).contains(it)), "{}", look.stderr);
            assert_eq!(jit_frames(&look), json!([["innermost", "listed"], ["middle", "listed"], ["main", "listed"]]));
            assert!(has_frame(&look.json["threads"][0], "middle", "deep_calls.c"), "{}", look.stderr);
            assert!(look.stderr.contains("__libc_start_main") && look.stderr.contains("[JIT]"), "{}", look.stderr);
        }
    }
}

#[test]
fn a_pc_in_a_stale_entry_in_two_or_in_none_is_pointed_out() {
    for (orders, frame, says, rule) in [
        ("add a; run a", json!(["a", "listed"]), "[JIT]", None),
        ("run a", json!([null, "unlisted"]), "in no entry", None),
        ("add a; make b 0; add b; run a", json!(["b", "several"]), "in two entries", Some("code-overlap")),
        ("add a; run-and-drop a", json!(["a", "stale"]), "in a stale entry", Some("stale-entry")),
    ] {
        let mut looks = Vec::from(Patient::toy(&format!("make a 0; {orders}")).three_looks());
        if rule == Some("stale-entry") {
            // gcore leaves no more trace of unmapped code than of code that is not to be dumped.
            let by_gcore = looks.remove(1);
            by_gcore.assert_only_unchecked(&["code-not-in-core"]);
        }
        for look in looks {
            assert_eq!(jit_frames(&look), json!([frame]), "{}", look.stderr);
            assert!(look.stderr.contains(says) && has_frame(&look.json["threads"][0], "main", "server.c"));
            assert_eq!(look.labels(), Vec::from_iter(rule.map(|rule| format!("error[{rule}]"))));
            assert_eq!(look.status, if rule.is_some() { 66 } else { 0 });
        }
    }
}

#[test]
fn one_look_proves_damage_and_excuses_a_change_that_is_under_way() {
    for (orders, rule) in [
        ("drop-image a", Some("stale-entry")),
        ("free-image a", Some("stale-entry")),
        ("knot a", Some("list-corrupt")),
        ("unlink a", None),
        ("unregister a", None),
        ("make c 2; link c", None),
        ("make c 2; tear c", None),
    ] {
        let server = Server::toy(&format!("make a 0; add a; make b 1; add b; {orders}"));
        wait_until(|| status_field(server.id(), "State").starts_with('S'));
        let look = inspect(&format!("--pid={}", server.id()));
        assert_eq!(look.labels(), Vec::from_iter(rule.map(|rule| format!("error[{rule}]"))), "{}", look.stderr);
    }
}

#[test]
fn memory_that_is_not_to_be_dumped_is_unchecked() {
    let [live, cores @ ..] = Patient::toy("make a 0; add a; dontdump a").three_looks();
    live.assert_only_unchecked(&[]);
    cores.iter().for_each(|core| core.assert_only_unchecked(&["not-in-core"]));
}

#[test]
fn a_busy_server_never_looks_faulty_and_goes_on() {
    let mut server = Server::toy("make a 0; add a; busy");
    for _ in 0..25 {
        let look = inspect(&format!("--pid={}", server.id()));
        assert!(look.status == 0 && look.findings().is_empty() && functions(&look).contains(&"a"), "{}", look.stderr);
        assert!(look.json["threads"].as_array().unwrap().len() >= 7);
    }
    server.order("progress");
}

#[test]
fn a_cut_core_is_said_to_be_cut_and_gives_no_finding() {
    let mut patient = Patient::toy("make a 0; add a; run a");
    let gcore = patient.path("by-gcore");
    fs::rename(patient.gcore(), &gcore).unwrap();
    for core in [gcore, patient.kernel_core()] {
        let (file, whole) = (File::options().write(true).open(&core).unwrap(), fs::metadata(&core).unwrap().len());
        for length in (0..10).rev().map(|tenths| whole * tenths / 10 + 30) {
            file.set_len(length).unwrap();
            let look = inspect(&format!("--core={core}"));
            assert!(look.status == 125 && look.stderr.contains("cut short"), "{length} of {whole}: {}", look.stderr);
            assert!(look.json.is_null() || (look.findings().is_empty() && functions(&look).len() <= 1));
        }
    }
}

#[test]
fn another_build_of_the_program_lends_no_names() {
    let mut patient = Patient::toy("make a 0; add a; run a");
    let (core, program) = (patient.kernel_core(), patient.path("server"));
    let elsewhere = tempfile::tempdir().unwrap();
    stdout(command("cp", &[&core, &program]).arg(elsewhere.path()));
    fs::copy(build_c("faults.c", &[]), &program).unwrap();

    let look = inspect(&format!("--core={core}"));
    assert!(look.status == 125 && look.stderr.contains("its build id differs"), "{}", look.stderr);
    let mut own = frames(&look).iter().filter(|frame| frame["module"] == program.as_str()).peekable();
    assert!(own.peek().is_some() && own.all(|frame| frame["function"].is_null()), "{}", look.stderr);

    // The original is found beside the core.
    let moved = elsewhere.path().join(Path::new(&core).file_name().unwrap());
    let look = inspect(&format!("--core={}", moved.display()));
    assert!(look.status == 0 && has_frame(&look.json["threads"][0], "main", "server.c"), "{}", look.stderr);
}

#[test]
fn a_file_that_is_no_core_is_refused() {
    for (path, says) in [(JITSAN, "not an ELF core"), ("/dev/zero", "not a regular file"), ("absent", "No such file")] {
        let look = inspect(&format!("--core={path}"));
        assert!(look.status == 125 && look.stderr.contains(says), "{}", look.stderr);
    }
}

#[test]
fn a_timeout_shows_where_each_thread_was() {
    let module = build("clang-22", "deep_calls.c", &["-S", "-emit-llvm", "-O1", "-g", "-fomit-frame-pointer"]);
    let attempt = |factor: u32| check_with(&[&format!("--timeout={factor}")], &command("lli-22", &[&module]));
    let run = patiently(attempt, |run| run.stdout == "done\n");
    assert_eq!(jit_frames(&run), json!([["innermost", "listed"], ["middle", "listed"], ["main", "listed"]]));
    assert!(run.json["timed_out"] == true && run.stderr.contains("deep_calls.c:"), "{}", run.stderr);

    let busy = format!("(echo busy; sleep 100) | '{}'", build_c("server.c", &["-lgcc_s"]));
    let attempt = |factor: u32| check_with(&[&format!("--timeout={factor}")], &command("sh", &["-c", &busy]));
    let run = patiently(attempt, |run| run.stdout == "done\n");
    let in_workers = run.json["threads"].as_array().unwrap().iter().filter(|it| has_frame(it, "work", "server.c"));
    assert!(in_workers.count() >= 6 && run.stderr.contains(": sleep 100"), "{}", run.stderr);
}

#[test]
fn a_thread_that_is_killed_at_a_breakpoint_keeps_its_stack() {
    // The hook begins with a `push` in one, and is a lone `ret` in the other.
    for level in ["-O0", "-O1"] {
        let queue = command(build_c("processes.c", &[level]), &["queue_at_the_hook"]);
        let attempt = |factor: u32| check_with(&[&format!("--timeout={factor}")], &queue);
        let run = patiently(attempt, |run| run.stdout.lines().count() == 8);
        let whole = run.json["threads"].as_array().unwrap().iter().filter(|it| has_frame(it, "main", "processes.c"));
        assert_eq!(whole.count(), 8, "{}", run.stderr);
    }
}

#[test]
fn our_free_filter_is_not_taken_for_jit_code() {
    let stopping = command(build_c("processes.c", &[]), &["stopped_in_free"]);
    let attempt = |factor: u32| check_with(&[&format!("--timeout={factor}")], &stopping);
    let run = patiently(attempt, |run| run.stdout == "stopped\n");
    assert!(run.stderr.contains("in [jitsan's filter]") && !run.stderr.contains("in no entry"), "{}", run.stderr);
}
