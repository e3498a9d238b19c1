//! The trace file: one JSON record to a line, each written as it happens. `docs/formats.md` describes it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::upgrade::Upgrade;
use super::{Event, Frame, Location, Names, Run};

const VERSION: u32 = 3;

/// How every version's first line begins.
pub const MAGIC: &[u8] = br#"{"jitsan_trace":"#;

/// The longest lines are audits. This is enough for one that has found five million entries missing.
const LINE_LIMIT: u64 = 256 << 20;

/// After this many processes, each one's command is written again.
const REMEMBERED_COMMANDS: usize = 1024;

#[derive(Serialize, Deserialize)]
struct Header {
    jitsan_trace: u32,
    #[serde(default)]
    command: Vec<String>,
    /// The kinds of event record that the writer knew. Version 1 has no such list, and only the kind `event`.
    #[serde(default)]
    records: Vec<String>,
}

/// All that a later version's header is sure to have.
#[derive(Deserialize)]
struct Version {
    jitsan_trace: u64,
}

/// The records that are not events. Frames and stacks come before their first use. Frames are numbered from 0 in the
/// order of their records.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    Frame {
        frame: Frame,
        locations: Vec<Location>,
    },
    Stack {
        id: u64,
        frames: Vec<usize>,
    },
    /// It holds for the sites of this process from here on.
    Command {
        process: u32,
        words: Arc<[String]>,
    },
    End(Box<Run>),
}

pub struct Writer<W> {
    out: W,
    frames: HashMap<Frame, usize>,
    stacks: HashSet<u64>,
    commands: HashMap<u32, Arc<[String]>>,
    lines: Vec<u8>,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, command: Vec<String>) -> io::Result<Self> {
        let (frames, stacks, commands, lines) = Default::default();
        let mut writer = Self { out, frames, stacks, commands, lines };
        let records = Event::RECORDS.iter().map(|&kind| kind.to_owned()).collect();
        writer.add(&Header { jitsan_trace: VERSION, command, records })?;
        writer.flush().map(|()| writer)
    }

    fn add(&mut self, record: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.lines, record)?;
        self.lines.write_all(b"\n")
    }

    /// Nothing waits in a buffer, so that a kill loses nothing.
    fn flush(&mut self) -> io::Result<()> {
        self.out.write_all(self.lines.drain(..).as_slice())
    }

    pub fn event(&mut self, mut event: Event, names: &mut dyn Names) -> io::Result<()> {
        for site in event.sites() {
            if self.commands.len() == REMEMBERED_COMMANDS {
                self.commands.clear();
            }
            if self.commands.insert(site.process, Arc::clone(&site.command)).as_ref() != Some(&site.command) {
                self.add(&Record::Command { process: site.process, words: Arc::clone(&site.command) })?;
            }
            if self.stacks.insert(site.stack.id) {
                let frames = site.stack.iter().map(|frame| self.frame(frame, names)).collect::<io::Result<_>>()?;
                self.add(&Record::Stack { id: site.stack.id, frames })?;
            }
        }
        self.add(&event)?;
        self.flush()
    }

    fn frame(&mut self, frame: &Frame, names: &mut dyn Names) -> io::Result<usize> {
        let next = self.frames.len();
        let number = *self.frames.entry(frame.clone()).or_insert(next);
        if number == next {
            self.add(&Record::Frame { frame: frame.clone(), locations: names.frame(frame).to_vec() })?;
        }
        Ok(number)
    }

    pub fn finish(mut self, run: &Run) -> io::Result<W> {
        self.add(&Record::End(Box::new(run.clone())))?;
        self.flush().map(|()| self.out)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a jitsan trace, or ends inside its first line")]
    NotATrace,
    #[error("it is a version {0} trace, and this jitsan reads up to version {VERSION}; install a newer one")]
    Newer(u64),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The names that a trace carries.
#[derive(Default)]
pub struct Recorded(HashMap<Frame, Vec<Location>>);

impl Names for Recorded {
    fn frame(&mut self, frame: &Frame) -> &[Location] {
        self.0.get(frame).map_or(&[], Vec::as_slice)
    }
}

/// What can be wrong with a trace, other than being cut short by a kill.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Damage {
    /// It goes on past a line that cannot be read.
    BadLine,
    OverLimit,
}

/// What is left of a trace once its events have been handed on.
pub struct Contents {
    pub command: Vec<String>,
    pub names: Recorded,
    /// How the run ended, or why the trace does not say.
    pub run: Result<Run, String>,
    pub damage: Option<Damage>,
    /// The kinds of event that a later release has recorded here, and that were passed over.
    pub skipped: BTreeSet<String>,
}

/// Hands on every event up to the end, or up to the first line that is cut or damaged.
pub fn read(mut input: impl BufRead, mut each: impl FnMut(Event, &mut Recorded)) -> Result<Contents, Error> {
    let mut line = Vec::new();
    let mut next_line = |line: &mut Vec<u8>| {
        line.clear();
        input.by_ref().take(LINE_LIMIT).read_until(b'\n', line)
    };
    next_line(&mut line)?;
    let version = match serde_json::from_slice(&line).map_err(|_| Error::NotATrace)? {
        Version { jitsan_trace: 0 } => return Err(Error::NotATrace),
        Version { jitsan_trace: newer } if newer > VERSION.into() => return Err(Error::Newer(newer)),
        Version { jitsan_trace } => jitsan_trace,
    };
    let Header { command, records: mut foreign, .. } = serde_json::from_slice(&line).map_err(|_| Error::NotATrace)?;
    foreign.retain(|kind| !Event::RECORDS.contains(&kind.as_str()));

    let (mut names, mut frames, mut skipped) = (Recorded::default(), Vec::new(), BTreeSet::new());
    let mut stacks = HashMap::<u64, Arc<[Frame]>>::new();
    let mut commands = HashMap::new();
    let mut upgrade = (version < VERSION.into()).then(|| Upgrade::from(version));
    let mut events_in = |line: &[u8]| match &mut upgrade {
        Some(upgrade) => upgrade.events(serde_json::from_slice(line).ok()?),
        None => Some(vec![serde_json::from_slice(line).ok()?]),
    };
    let mut number = 1_u64;
    let run = loop {
        number += 1;
        if next_line(&mut line)? as u64 == LINE_LIMIT {
            break Err(too_long(number));
        }
        let understood = match serde_json::from_slice(&line) {
            Ok(Record::Frame { frame, locations }) => {
                names.0.insert(frame.clone(), locations);
                frames.push(frame);
                Some(())
            }
            Ok(Record::Stack { id, frames: numbers }) => {
                let found: Option<_> = numbers.into_iter().map(|number| frames.get(number).cloned()).collect();
                found.map(|found| drop(stacks.insert(id, found)))
            }
            Ok(Record::Command { process, words }) => {
                commands.insert(process, words);
                Some(())
            }
            Ok(Record::End(run)) => {
                while next_line(&mut line)? > 0 && line.trim_ascii().is_empty() {}
                if line.is_empty() {
                    break Ok(*run);
                }
                if line.len() as u64 == LINE_LIMIT {
                    break Err(too_long(number + 1));
                }
                line.push(b'\n');
                break Err(format!("the trace has more after its end at line {number}"));
            }
            Err(_) => match events_in(&line) {
                Some(events) => events.into_iter().try_for_each(|mut event| {
                    fill_sites(&mut event, &stacks, &commands).map(|()| each(event, &mut names))
                }),
                None => kind_of(&line).filter(|kind| foreign.contains(kind)).map(|kind| skipped.extend([kind])),
            },
        };
        if understood.is_none() {
            let how = if line.ends_with(b"\n") { "is damaged" } else { "was cut short" };
            break Err(format!("the trace {how} at line {number}"));
        }
    };
    let damage = match line.len() as u64 {
        LINE_LIMIT => Some(Damage::OverLimit),
        _ => (run.is_err() && line.ends_with(b"\n")).then_some(Damage::BadLine),
    };
    Ok(Contents { command, names, run, damage, skipped })
}

fn too_long(number: u64) -> String {
    format!("line {number} of the trace is longer than the limit of {} MiB", LINE_LIMIT >> 20)
}

/// It fails if the event names a stack that has had no record.
fn fill_sites(
    event: &mut Event,
    stacks: &HashMap<u64, Arc<[Frame]>>,
    commands: &HashMap<u32, Arc<[String]>>,
) -> Option<()> {
    for site in event.sites() {
        site.stack.frames = Arc::clone(stacks.get(&site.stack.id)?);
        site.command = commands.get(&site.process).cloned().unwrap_or_default();
    }
    Some(())
}

/// A record is an object with one key, which is its kind.
fn kind_of(line: &[u8]) -> Option<String> {
    let record: HashMap<String, IgnoredAny> = serde_json::from_slice(line).ok()?;
    let [kind] = Vec::from_iter(record.into_keys()).try_into().ok()?;
    Some(kind)
}
