//! Builds the programs in `tests/subjects`, and runs them under `jitsan check` and under debuggers.
//!
//! A missing tool fails the test that needs it. `scripts/test` installs them all.

#![allow(dead_code, reason = "each test binary uses a part")]

pub mod perf;
pub mod server;
pub mod users;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const JITSAN: &str = env!("CARGO_BIN_EXE_jitsan");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// The one of two that is for this CPU.
pub const fn by_cpu<T: Copy>(x86_64: T, aarch64: T) -> T {
    if cfg!(target_arch = "aarch64") { aarch64 } else { x86_64 }
}

/// The one of two that is for this release of Debian. The later has libgcc 14, and newer runtimes.
pub fn by_debian<T>(twelve: T, later: T) -> T {
    if fs::read_to_string("/etc/os-release").unwrap().contains("bookworm") { twelve } else { later }
}

/// The major version of the LLVM that jitsan has been built with, or else of the one that the tests use most.
pub const LLVM: u32 = match option_env!("JITSAN_LLVM_VERSION") {
    Some(version) if let Ok(major) = u32::from_str_radix(version.split_at(2).0, 10) => major,
    _ => 22,
};

/// Where Debian keeps this CPU's libraries.
pub const LIBRARIES: &str = by_cpu("/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu");

/// The one file of this name in the folders of `tests/subjects`.
pub fn subject(name: &str) -> String {
    let folders = fs::read_dir(format!("{ROOT}/tests/subjects")).unwrap();
    let found = Vec::from_iter(folders.map(|folder| folder.unwrap().path().join(name)).filter(|path| path.exists()));
    assert_eq!(found.len(), 1, "{name}: {found:?}");
    found[0].display().to_string()
}

/// A file that a released jitsan wrote or read. These are never regenerated.
pub fn fixture(name: &str) -> String {
    format!("{ROOT}/tests/fixtures/{name}")
}

pub fn json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn command(program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    command
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn output(command: &mut Command) -> Output {
    command.output().unwrap_or_else(|why| panic!("cannot run {command:?}: {why}; scripts/test installs it"))
}

/// The standard output of a command that must succeed.
pub fn stdout(command: &mut Command) -> String {
    let output = output(command);
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}{}",
        output.status,
        text(&output.stdout),
        text(&output.stderr)
    );
    text(&output.stdout)
}

#[track_caller]
pub fn assert_in_order(printed: &str, parts: &[&str]) {
    parts
        .iter()
        .fold(printed, |rest, part| rest.split_once(part).unwrap_or_else(|| panic!("no {part} in\n{printed}")).1);
}

/// Writes files, each given by its path from `folder` and its contents.
pub fn write_files(folder: impl AsRef<Path>, files: &[(&str, &str)]) {
    for (name, contents) in files {
        let path = folder.as_ref().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
}

/// A text as it is, and as Windows saves it: with CRLF and a byte-order mark, in UTF-8 and in UTF-16 both ways round.
pub fn ways_to_save(text: &str) -> [Vec<u8>; 4] {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = |bytes_of: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes_of).collect();
    [text.into(), marked.clone().into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)]
}

/// The exit status and standard error of jitsan, run in `folder`.
pub fn jitsan(folder: impl AsRef<Path>, arguments: &[&str]) -> (i32, String) {
    let output = output(command(JITSAN, arguments).current_dir(folder));
    (output.status.code().unwrap(), text(&output.stderr))
}

/// The lines of a list in `tests/released`, less its comments.
pub fn released(list: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("{ROOT}/tests/released/{list}")).unwrap();
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with("# "));
    let lines: Vec<_> = lines.map(str::to_owned).collect();
    assert!(!lines.is_empty(), "{list} is empty");
    lines
}

/// Asserts that every line of a list in `tests/released` is among those that describe today's interface.
#[track_caller]
pub fn assert_still_has(list: &str, today: impl IntoIterator<Item = String>) {
    let today: BTreeSet<_> = today.into_iter().collect();
    // A release adds these lines to the list.
    fs::write(format!("{SCRATCH}/{list}"), today.iter().flat_map(|line| [line, "\n"]).collect::<String>()).unwrap();
    let gone: Vec<_> = released(list).into_iter().filter(|line| !today.contains(line)).collect();
    assert!(gone.is_empty(), "these were released, and are gone:\n{}", gone.join("\n"));
}

/// Has cargo build one target of this package, and gives its file. Whatever was there may have had other features.
pub fn cargo_build(target: &str, arguments: &[&str]) -> String {
    let mut cargo = command(env!("CARGO"), &["build", "--locked", "--message-format=json-render-diagnostics"]);
    let messages = stdout(cargo.args(arguments).current_dir(ROOT));
    let mut messages = messages.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let built =
        messages.find(|message| message["reason"] == "compiler-artifact" && message["target"]["name"] == target);
    built.unwrap()["filenames"][0].as_str().unwrap().to_owned()
}

/// A program from the Python environment that `scripts/test` makes.
pub fn python_tool(name: &str) -> String {
    format!("{ROOT}/target/python/bin/{name}")
}

/// Compiles a subject, unless it has been compiled in just this way before.
pub fn build(compiler: &str, source: &str, flags: &[&str]) -> String {
    let mut hasher = DefaultHasher::new();
    (compiler, flags).hash(&mut hasher);
    let text = fs::read_to_string(subject(source)).unwrap();
    let headers = [
        "toy_cpu.h",
        "toy_dump.h",
        "toy_jit.h",
        "toy_frames.h",
        "toy_image.h",
        "toy_listener.h",
        "harm.h",
        "llvm_subject.h",
        "one_definition.hpp",
        "templates.hpp",
    ];
    (&text, headers.map(|header| fs::read(subject(header)).unwrap())).hash(&mut hasher);

    let folder = format!("{SCRATCH}/subjects/{:016x}", hasher.finish());
    fs::create_dir_all(&folder).unwrap();
    let built = format!("{folder}/{}", Path::new(source).file_stem().unwrap().display());
    let lock = File::create(format!("{folder}/lock")).unwrap();
    lock.lock().unwrap();
    if !Path::new(&built).exists() {
        let partial = format!("{built}.partial");
        stdout(command(compiler, &[&subject(source), "-o", &partial]).args(flags));
        fs::rename(partial, &built).unwrap();
    }
    built
}

pub fn build_c(source: &str, flags: &[&str]) -> String {
    build("gcc", source, &[&["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"], flags].concat())
}

pub fn llvm_config(version: u32, arguments: &[&str]) -> String {
    stdout(&mut command(format!("llvm-config-{version}"), arguments)).trim().to_owned()
}

/// Builds a subject against Debian's stripped, release-build libLLVM.
pub fn build_on_llvm(name: &str, version: u32) -> String {
    build_on_llvm_with(name, version, &[])
}

pub fn build_on_llvm_with(name: &str, version: u32, extra: &[&str]) -> String {
    let flags = llvm_config(version, &["--cxxflags", "--ldflags", "--libs"]);
    let flags: Vec<&str> = ["-O1", "-g1", "-pthread"].into_iter().chain(flags.split_whitespace()).collect();
    build("g++", &format!("{name}.cpp"), &[extra, &flags].concat())
}

/// It throws, which LLVM's own flags forbid.
pub fn frames_outlive_memory() -> String {
    let flags = llvm_config(22, &["--cxxflags", "--ldflags", "--libs"]) + " -O1 -g1 -fexceptions";
    build("g++", "frames_outlive_memory.cpp", &Vec::from_iter(flags.split_whitespace()))
}

/// Forty GoogleTest tests on LLVM's listener, of which `Backend.Forgets` leaks.
pub fn gtest_on_llvm() -> String {
    build_on_llvm_with("gtest_llvm", 22, &["-lgtest_main", "-lgtest"])
}

/// clippy-driver is rustc with the lints that the rest of the code gets.
pub fn libtest_suite() -> String {
    build("clippy-driver", "libtest_suite.rs", &["--test", "--edition=2024", "-Dwarnings", "-g"])
}

/// Repeats a run with a longer time limit if the machine was too busy for the program to get far enough.
///
/// `attempt` is given 1, 2, 4, 8 or 16, by which it scales its limit. `has_kept_up` must ask about the program, never
/// about what the test goes on to assert. The last result is returned whatever it is.
pub fn patiently<T>(attempt: impl Fn(u32) -> T, has_kept_up: impl Fn(&T) -> bool) -> T {
    [1, 2, 4, 8].into_iter().map(&attempt).find(has_kept_up).unwrap_or_else(|| attempt(16))
}

/// Pays for so many holds that one run proves a race, even on a busy machine. Holds end once it is proved.
pub const AMPLE_RACE_BUDGET: &str = "--race-budget=30000";

/// Far longer than anything that a test waits for should take. It only keeps a broken test from hanging.
pub const DEADLINE_SECONDS: &str = "120";

#[track_caller]
pub fn wait_until(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(DEADLINE_SECONDS.parse().unwrap());
    while !is_done() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A folder that any user may use.
pub fn public_folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
    folder
}

/// A shell that runs `script` while a PostgreSQL server of its own compiles every query. There, `ask` is its client.
pub fn with_postgresql(settings: &str, script: &str) -> Command {
    let script = format!(
        r#"set -e
        PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -1):$PATH
        initdb --no-sync --auth=trust --username=test data >/dev/null
        pg_ctl --wait --silent --pgdata=data --log=log start --options="-c listen_addresses= -c fsync=off -k $PWD \
            -c jit_debugging_support=on -c jit_above_cost=0 {settings}" </dev/null >/dev/null
        trap 'pg_ctl --wait --silent --pgdata=data stop' EXIT
        ask() {{ psql --host="$PWD" --username=test --dbname=postgres --quiet --no-align --tuples-only "$@"; }}
        {script}"#
    );
    command("sh", &["-c", &script])
}

/// Runs a command as `nobody` if the tests are running as root.
pub fn unprivileged(mut command: Command) -> Command {
    if fs::metadata("/proc/self").unwrap().uid() == 0 {
        command.uid(65534).gid(65534);
    }
    command
}

/// A finished run of `jitsan check`.
pub struct Checked {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub json: Value,
}

pub fn check(program: &str, arguments: &[&str]) -> Checked {
    check_with(&[], &command(program, arguments))
}

pub fn check_with(options: &[&str], program: &Command) -> Checked {
    check_through(Command::new(JITSAN), options, program)
}

/// `jitsan` is a command that starts jitsan in some way of its own.
pub fn check_through(mut jitsan: Command, options: &[&str], program: &Command) -> Checked {
    let folder = public_folder();
    let json = folder.path().join("report.json");
    jitsan.arg("check").args(options).arg("--json").arg(&json);
    jitsan.arg("--").arg(program.get_program()).args(program.get_args());
    let output = output(same_environment(&mut jitsan, program));
    let stderr = text(&output.stderr);
    let json = serde_json::from_slice(&fs::read(json).unwrap()).unwrap_or_else(|_| panic!("no report: {stderr}"));
    Checked { status: output.status.code().unwrap(), stdout: text(&output.stdout), stderr, json }
}

pub fn same_environment<'a>(wrapper: &'a mut Command, program: &Command) -> &'a mut Command {
    if let Some(folder) = program.get_current_dir() {
        wrapper.current_dir(folder);
    }
    wrapper.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))))
}

impl Checked {
    pub fn findings(&self) -> &[Value] {
        self.json["findings"].as_array().unwrap()
    }

    /// Every finding as `severity[rule]`, in order.
    pub fn labels(&self) -> Vec<String> {
        let label = |it: &Value| format!("{}[{}]", it["severity"].as_str().unwrap(), it["rule"].as_str().unwrap());
        self.findings().iter().map(label).collect()
    }

    pub fn has(&self, rule: &str) -> bool {
        self.findings().iter().any(|finding| finding["rule"] == rule)
    }

    /// The first finding of a rule, be it a root cause or not.
    #[track_caller]
    pub fn finding(&self, rule: &str) -> &Value {
        let found = self.findings().iter().find(|finding| finding["rule"] == rule);
        found.unwrap_or_else(|| panic!("no {rule} in {}", self.stderr))
    }

    pub fn unchecked(&self) -> &[Value] {
        self.json["unchecked"].as_array().unwrap()
    }

    /// The entry of `unchecked` that has these words. The text must show it too.
    #[track_caller]
    pub fn blind_spot(&self, words: &str) -> &Value {
        let found = self.unchecked().iter().find(|spot| spot.to_string().contains(words));
        let spot = found.unwrap_or_else(|| panic!("nothing about {words} in {}", self.stderr));
        assert!(self.stderr.contains(&format!("not checked: {}", spot["what"].as_str().unwrap())), "{}", self.stderr);
        spot
    }

    pub fn unwind_counts(&self) -> (u64, u64) {
        (self.json["unwind"]["registered"].as_u64().unwrap(), self.json["unwind"]["unregistered"].as_u64().unwrap())
    }

    pub fn counts(&self) -> (u64, u64) {
        (self.json["registered"].as_u64().unwrap(), self.json["unregistered"].as_u64().unwrap())
    }

    /// Asserts that an error of this rule comes first and explains all the others, and returns it.
    #[track_caller]
    pub fn root_cause(&self, rule: &str) -> &Value {
        assert_eq!(self.labels().first(), Some(&format!("error[{rule}]")), "{}", self.stderr);
        let errors = self.findings()[1..].iter().filter(|finding| finding["severity"] == "error");
        errors.for_each(|error| assert_eq!(error["follows"], 0, "{}", self.stderr));
        assert_eq!(self.status, 66);
        &self.findings()[0]
    }

    pub fn unchecked_ids(&self) -> Vec<&str> {
        self.unchecked().iter().map(|spot| spot["id"].as_str().unwrap()).collect()
    }

    /// Asserts that the program succeeded with no finding at all, and with no blind spot but these.
    #[track_caller]
    pub fn assert_at_most_unchecked(&self, ids: &[&str]) {
        let is_clean = self.findings().is_empty() && self.unchecked_ids().iter().all(|id| ids.contains(id));
        assert!(is_clean && self.status == 0, "status {}\n{}{}", self.status, self.stdout, self.stderr);
    }

    /// The same, with each of these blind spots.
    #[track_caller]
    pub fn assert_only_unchecked(&self, ids: &[&str]) {
        self.assert_at_most_unchecked(ids);
        assert!(ids.iter().all(|id| self.unchecked_ids().contains(id)), "{}", self.stderr);
    }

    /// The percentage of the samples in JIT code that `gdb`, `unwind` or `perf` can explain.
    #[track_caller]
    pub fn coverage(&self, consumer: &str) -> f64 {
        let count = |field: &str| self.json["coverage"][field].as_f64().unwrap();
        assert!(count("samples") >= count("jit") && count("jit") > 0.0, "{}", self.stderr);
        100.0 * count(consumer) / count("jit")
    }

    /// Asserts that a JIT was seen, and that all of it was checked and found sound.
    #[track_caller]
    pub fn assert_clean(&self) {
        self.assert_clean_but_for(&[]);
    }

    /// The same, though it may have these blind spots.
    #[track_caller]
    pub fn assert_clean_but_for(&self, ids: &[&str]) {
        self.assert_at_most_unchecked(ids);
        let perf = &self.json["perf"];
        assert!(self.counts().0 > 0 || perf["lines"] != 0 || perf["records"] != 0, "{}", self.stderr);
    }
}

pub fn roles(finding: &Value) -> Vec<&str> {
    finding["events"].as_array().unwrap().iter().map(|event| event["role"].as_str().unwrap()).collect()
}

/// Whether an event's stack has a frame in `function` with a line of `file`.
pub fn has_frame(event: &Value, function: &str, file: &str) -> bool {
    event["stack"].as_array().unwrap().iter().any(|frame| {
        frame["function"].as_str().is_some_and(|name| name.contains(function))
            && frame["file"].as_str().is_some_and(|path| path.ends_with(file))
            && frame["line"].as_u64() > Some(0)
    })
}

/// Whether this is `scripts/test wide conda`, which has the versions of some tools that only conda-forge offers.
pub fn has_conda() -> bool {
    std::env::var_os("JITSAN_TEST_CONDA").is_some()
}

/// Debian's versions of a tool, and in the wide check conda-forge's too.
pub fn and_condas<T>(debians: impl IntoIterator<Item = T>, condas: impl IntoIterator<Item = T>) -> Vec<T> {
    debians.into_iter().chain(condas.into_iter().filter(|_| has_conda())).collect()
}

/// The versions of LLVM that programs are built on, the newest first. The wide check names one.
pub fn llvms() -> Vec<u32> {
    std::env::var("JITSAN_TEST_LLVM").map_or(vec![22, 19], |version| vec![version.parse().unwrap()])
}

/// Objects of `stepping.c` with a section for each function: with one name for all, with names of their own, and so but
/// with no `.text`.
pub fn with_function_sections(folder: &tempfile::TempDir) -> [String; 3] {
    let [same, own] = ["-fno-unique-section-names", "-funique-section-names"]
        .map(|names| build("clang-22", "stepping.c", &["-c", "-g", "-fPIC", "-ffunction-sections", names]));
    let without = format!("{}/without.o", folder.path().display());
    stdout(&mut command("objcopy", &["--remove-section=.text", &own, &without]));
    [same, own, without]
}

pub const GDB_15: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/gdb-15/bin/gdb");
pub const GDB_18: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/gdb-18/bin/gdb");

pub fn gdbs() -> Vec<&'static str> {
    and_condas(["gdb"], [GDB_15, GDB_18])
}

/// Everything that gdb prints as it runs `script` on `program`.
pub fn gdb(script: &str, program: &Command) -> String {
    gdb_at("gdb", script, program)
}

pub fn gdb_at(gdb: &str, script: &str, program: &Command) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("set breakpoint pending on\nset width 0\n{script}\n")).unwrap();
    let mut gdb = command(gdb, &["-batch", "-nx", "-x"]);
    gdb.arg(file.path()).arg("--args").arg(program.get_program()).args(program.get_args());
    let output = output(same_environment(&mut gdb, program));
    text(&output.stdout) + &text(&output.stderr)
}

/// Everything that lldb prints as it runs `commands` on `program`.
pub fn lldb(commands: &[&str], program: &Command) -> String {
    let mut lldb = command("lldb-22", &["--batch", "--no-lldbinit", "-O", "settings set target.disable-aslr false"]);
    lldb.args(commands.iter().flat_map(|command| ["-o", command]));
    lldb.arg("--").arg(program.get_program()).args(program.get_args());
    let output = output(same_environment(&mut lldb, program));
    text(&output.stdout) + &text(&output.stderr)
}

/// conda-forge's environment with the Python bindings of MLIR 19. Those of MLIR 22 are in `python_tool`'s.
pub const BINDINGS_19: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/mlir-python-bindings-19.1.7");

pub const LIBUNWIND: &str = "/usr/lib/llvm-19/lib/libunwind.so.1";

/// conda-forge's, which comes with its gdb.
pub const NEW_LIBGCC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/gdb-18/lib/libgcc_s.so.1");

/// What every run of wasmtime with debug information gets. `docs/rules.md` has them.
pub const WASMTIMES_FAULTS: [&str; 2] = ["warning[misplaced-code]", "warning[bad-image]"];
