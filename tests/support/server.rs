//! Programs that keep running while a test attaches to them or inspects them.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};

use serde_json::Value;

use super::{Checked, JITSAN, build_c, command, public_folder, stdout};

pub fn send_signal(signal: &str, process: u32) {
    stdout(&mut command("sh", &["-c", &format!("kill -{signal} {process}")]));
}

/// A field of `/proc/PROCESS/status`.
pub fn status_field(process: u32, name: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap().trim().to_owned()
}

/// It is killed when this is dropped.
pub struct Server {
    pub child: Child,
    answers: BufReader<ChildStdout>,
}

impl Server {
    pub fn start(program: &mut Command) -> Self {
        let mut child = program.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// `tests/subjects/toy/server.c`, once it has obeyed `orders`.
    pub fn toy(orders: &str) -> Self {
        let mut server = Self::start(&mut Command::new(build_c("server.c", &["-lgcc_s"])));
        server.order(orders);
        server
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn say(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// The next line that it prints, which is empty if it has ended.
    pub fn answer(&mut self) -> String {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    /// All that it prints before this line.
    #[track_caller]
    pub fn read_until(&mut self, last: &str) -> String {
        let lines = std::iter::repeat_with(|| self.answer()).take_while(|line| line != last);
        lines.inspect(|line| assert!(!line.is_empty(), "it has ended")).map(|line| line + "\n").collect()
    }

    /// Gives the toy server each of the orders that semicolons part, and waits for them to be done.
    #[track_caller]
    pub fn order(&mut self, orders: &str) {
        for order in orders.split(';') {
            self.say(order);
            assert_eq!(self.answer(), "done", "{order}: {:?}", self.child.wait());
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A `jitsan check --pid` that has attached.
pub struct Attachment {
    pub jitsan: Child,
    stderr: BufReader<ChildStderr>,
    printed: String,
    folder: tempfile::TempDir,
}

impl Attachment {
    #[track_caller]
    pub fn to(process: u32, options: &[&str]) -> Self {
        Self::through(Command::new(JITSAN), process, options)
    }

    /// `jitsan` is a command that starts jitsan in some way of its own.
    #[track_caller]
    pub fn through(mut jitsan: Command, process: u32, options: &[&str]) -> Self {
        let folder = public_folder();
        jitsan.args(["check", "--json=report.json", &format!("--pid={process}")]);
        let mut jitsan = jitsan.args(options).current_dir(&folder).stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(jitsan.stderr.take().unwrap());
        let mut attachment = Self { jitsan, stderr, printed: String::new(), folder };
        attachment.await_text("attached to process");
        attachment
    }

    #[track_caller]
    pub fn await_text(&mut self, text: &str) {
        while !self.printed.contains(text) {
            assert!(self.stderr.read_line(&mut self.printed).unwrap() > 0, "no {text} in {}", self.printed);
        }
    }

    pub fn detach(self) -> Checked {
        send_signal("INT", self.jitsan.id());
        self.finish()
    }

    /// Waits for it to end. The status is -1 if a signal has killed it.
    pub fn finish(mut self) -> Checked {
        self.stderr.read_to_string(&mut self.printed).unwrap();
        let status = self.jitsan.wait().unwrap().code().unwrap_or(-1);
        Checked { status, stdout: String::new(), stderr: self.printed, json: report_in(self.folder.path()) }
    }
}

/// A finished `jitsan inspect --stacks`. Its `json` is null if it wrote none.
pub fn inspect(subject: &str) -> Checked {
    let folder = tempfile::tempdir().unwrap();
    let (status, stderr) = super::jitsan(&folder, &["inspect", "--stacks", "--json=report.json", subject]);
    Checked { status, stdout: String::new(), stderr, json: report_in(folder.path()) }
}

fn report_in(folder: &Path) -> Value {
    serde_json::from_slice(&fs::read(folder.join("report.json")).unwrap_or_default()).unwrap_or_default()
}
