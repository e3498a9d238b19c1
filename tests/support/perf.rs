//! What the real perf makes of a program.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use super::{by_debian, command, output, same_environment, stdout, text};

/// A finished `perf record`, in a folder of its own.
pub struct Recording {
    folder: tempfile::TempDir,
    /// What the program has printed.
    pub stdout: String,
}

impl Recording {
    pub fn of(program: &Command, options: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut record = command("perf", &["record", "--quiet", "--no-buildid", "-e", "cpu-clock:u", "-k", "1", "-o"]);
        record.arg(folder.path().join("perf.data")).args(options).arg("--");
        let output = output(same_environment(record.arg(program.get_program()).args(program.get_args()), program));
        assert!(folder.path().join("perf.data").exists(), "{}", text(&output.stderr));
        Self { folder, stdout: text(&output.stdout) }
    }

    /// Has `perf inject --jit` put the jitdumps in, and says whether it has succeeded.
    pub fn inject(&self) -> bool {
        let mut inject = command("perf", &["inject", "--jit", "--input=perf.data", "--output=injected"]);
        let has_succeeded = output(inject.current_dir(&self.folder).env("HOME", self.folder.path())).status.success();
        has_succeeded
            && std::fs::rename(self.folder.path().join("injected"), self.folder.path().join("perf.data")).is_ok()
    }

    /// Each sample with these fields, as `perf script` prints them.
    pub fn script(&self, fields: &str) -> String {
        self.script_with(&["--fields", fields])
    }

    /// The functions of each sample, from the innermost on, with spaces between them.
    pub fn stacks(&self) -> Vec<String> {
        let names =
            |stack: &str| Vec::from_iter(stack.lines().filter_map(|frame| frame.split_whitespace().nth(1))).join(" ");
        self.script("ip,sym").split("\n\n").map(names).collect()
    }

    /// The source line of each sample in `function`. perf takes seconds to find one in a large program.
    pub fn source_lines(&self, function: &str) -> String {
        self.script_with(&["--fields=ip,srcline", "--hide-call-graph", "--symbols", function])
    }

    fn script_with(&self, options: &[&str]) -> String {
        let mut script = command("perf", &["script", "--input=perf.data"]);
        stdout(script.args(options).current_dir(&self.folder).env("HOME", self.folder.path()))
    }

    /// A JIT function's instructions among its source lines.
    pub fn annotate(&self, function: &str) -> String {
        // The annotate of perf 6.12 crashes on some recordings, of native code too, so this runs objdump as it would.
        let script = by_debian(
            "perf annotate --input=perf.data --stdio $0",
            "objdump --source --disassemble=$0 $(perf script -i perf.data -F ip,dso | grep -o '/.*/jitted-.*so' | sort -u)",
        );
        stdout(command("sh", &["-c", script, function]).current_dir(&self.folder).env("HOME", self.folder.path()))
    }

    /// How many samples in JIT code have each name. Those that have none are under "[unknown]".
    pub fn names_in_jit_code(&self) -> BTreeMap<String, u32> {
        let mut names = BTreeMap::new();
        for line in self.script("ip,sym,dso").lines() {
            let (name, file) = line
                .trim()
                .split_once(' ')
                .unwrap_or_default()
                .1
                .trim_end_matches(" (deleted))")
                .rsplit_once(" (")
                .unwrap_or_default();
            if ["/tmp/perf-", "/memfd:", "/jitted-", "[unknown]"].iter().any(|part| file.contains(part)) {
                *names.entry(name.trim().to_owned()).or_default() += 1;
            }
        }
        names
    }

    /// The percentage of the samples in JIT code that have a name.
    pub fn coverage(&self) -> f64 {
        let names = self.names_in_jit_code();
        let all = f64::from(names.values().sum::<u32>());
        assert!(all > 0.0, "no sample fell in JIT code");
        100.0 - 100.0 * f64::from(names.get("[unknown]").copied().unwrap_or(0)) / all
    }
}

/// Some runtimes put their dumps into `/tmp`, and perf then makes a file there for each load.
impl Drop for Recording {
    fn drop(&mut self) {
        let processes =
            output(command("perf", &["script", "--input=perf.data", "--fields=pid"]).current_dir(&self.folder));
        let processes = BTreeSet::from_iter(text(&processes.stdout).split_whitespace().map(str::to_owned));
        let is_own = |name: &str| {
            let mut parts = name.split(['-', '.']);
            matches!(parts.next(), Some("jit" | "jitted")) && parts.next().is_some_and(|id| processes.contains(id))
        };
        let files = std::fs::read_dir("/tmp").unwrap().flatten();
        files
            .filter(|file| file.file_name().to_str().is_some_and(is_own))
            .for_each(|file| _ = std::fs::remove_file(file.path()));
    }
}

/// Removes the maps whose paths a program has printed.
pub fn remove_maps(printed: &str) {
    printed.lines().filter(|line| line.starts_with("/tmp/perf-")).for_each(|path| _ = std::fs::remove_file(path));
}
