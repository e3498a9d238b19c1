//! Where in a program something happened.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

/// No stack has more frames. ORC puts some 40 of its own between the hook and its caller.
pub const MAX_FRAMES: usize = 128;

/// An executable or a library.
#[derive(Debug, Serialize, Deserialize)]
pub struct Module {
    /// Tells it from every other file of the run, also one that had the same path.
    pub id: u32,
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
}

fn as_text<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Module {
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

impl std::fmt::Display for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name())
    }
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Module {}

impl Hash for Module {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id.hash(hasher);
    }
}

/// An instruction: at an address as its module's file counts them, or at an absolute one outside any module.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub module: Option<Arc<Module>>,
    pub address: u64,
}

/// Frames, innermost first. It is serialised as its id alone, and a trace file has the frames once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Stack {
    /// A hash of the frames.
    pub id: u64,
    #[serde(skip)]
    pub(super) frames: Arc<[Frame]>,
}

impl Stack {
    pub fn new(frames: Arc<[Frame]>) -> Self {
        let mut hasher = std::hash::DefaultHasher::new();
        frames.hash(&mut hasher);
        Self { id: hasher.finish(), frames }
    }
}

impl Deref for Stack {
    type Target = [Frame];

    fn deref(&self) -> &[Frame] {
        &self.frames
    }
}

/// Who did something, when, and from where.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    pub process: u32,
    /// Threads are numbered from 1 in the order of their birth, across all processes.
    pub thread: u32,
    /// Nanoseconds since the run's first event.
    pub time: u64,
    pub stack: Stack,
    /// As its harness spells it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<Arc<str>>,
    /// The process's program and arguments. A trace file has them once, and not in each site.
    #[serde(skip)]
    pub command: Arc<[String]>,
}

impl Site {
    /// This stands for whichever thread did something before jitsan came. Such a site has no stack.
    pub const UNSEEN_THREAD: u32 = 0;

    pub fn is_unseen(&self) -> bool {
        self.thread == Self::UNSEEN_THREAD
    }
}

/// A frame as people read it. Inlining gives one machine frame several.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: Option<String>,
    /// As the module's file counts addresses, so `addr2line` takes it.
    pub address: u64,
}

/// Knows what frames are called: from the program's files, or from a trace.
pub trait Names {
    fn frame(&mut self, frame: &Frame) -> &[Location];

    fn stack(&mut self, frames: &[Frame]) -> Vec<Location> {
        frames.iter().flat_map(|frame| self.frame(frame).to_vec()).collect()
    }
}
