//! Compiled objects, kept in memory and on disk.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lru::LruCache;
use parking_lot::Mutex;

use super::passes::Recipe;
use crate::jit::error::Error;
use crate::jit::llvm;

/// Only files that end like this are ever read or deleted.
const ENTRY: &str = ".jitsan-object";
const PARTIAL: &str = ".jitsan-partial";

/// A partial file this old was left by a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// Other processes fill the folder too, so it is measured again after each such part of the limit that we write.
/// Trimming frees as much, so that a full cache is not measured at every write.
const SLACK_DIVISOR: u64 = 16;

/// A hash of everything that decides what an object holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::jit) struct CacheKey(blake3::Hash);

impl CacheKey {
    pub fn new(recipe: &Recipe, format: &dyn std::fmt::Debug, source: &[u8]) -> Self {
        let mut hasher = blake3::Hasher::new();
        let recipe = Recipe { is_optional: false, ..recipe.clone() };
        // The target's features are the host's own unless a CPU was named.
        let context = format!("{:?}", (env!("CARGO_PKG_VERSION"), llvm::version(), recipe, format));
        hasher.update(context.as_bytes()).update(source);
        Self(hasher.finalize())
    }

    /// Ties an object to this key, so that neither damage nor a file under the wrong name goes unnoticed.
    fn seal(self, object: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(self.0.as_bytes(), object)
    }
}

/// IR text without the lines at its top in which LLVM prints the module's name.
pub(in crate::jit) fn without_name(mut text: &[u8]) -> &[u8] {
    while let Some(line) = text.split_inclusive(|&byte| byte == b'\n').next() {
        let name = line.strip_prefix(b"source_filename = \"").and_then(|rest| rest.strip_suffix(b"\"\n"));
        let is_comment = line.starts_with(b"; ModuleID = ") && !line.contains(&b'\r');
        if !is_comment && name.is_none_or(|name| name.contains(&b'"')) {
            break;
        }
        text = &text[line.len()..];
    }
    text
}

/// How a [`Cache`] has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Compilations that were saved.
    pub hits: u64,
    /// Compilations that were not.
    pub misses: u64,
    /// Objects that could not be written to the folder. They were still used.
    pub failed_writes: u64,
}

/// Keeps compiled objects, and forgets those that were used longest ago. Clones share one cache.
///
/// The key covers the IR after any transform, the options, the CPU's features and LLVM's version. It does not cover the
/// module's name.
#[derive(Clone)]
pub struct Cache(Arc<Inner>);

struct Inner {
    memory_limit: usize,
    memory: Mutex<Memory>,
    folder: Option<Folder>,
}

struct Memory {
    objects: LruCache<CacheKey, Arc<[u8]>>,
    bytes: usize,
    stats: CacheStats,
    /// The keys that some thread is looking for. The first one leaves the object there for those that wait.
    wanted: HashMap<CacheKey, Arc<Flight>>,
}

type Flight = Mutex<Option<Arc<[u8]>>>;

impl Cache {
    /// A cache of at most `bytes` of objects.
    pub fn in_memory(bytes: usize) -> Self {
        Self::new(bytes, None)
    }

    /// A cache of at most `memory_bytes` in memory and `disk_bytes` in `folder`, which is made if need be.
    ///
    /// Processes can share the folder. Each of the others may take it a sixteenth past the limit for a while. A damaged
    /// entry is rebuilt, but whoever can write to the folder can forge one, so keep it as private as the program.
    pub fn on_disk(folder: impl AsRef<Path>, memory_bytes: usize, disk_bytes: u64) -> Result<Self, Error> {
        let failure = |cause: io::Error| Error::Io { path: folder.as_ref().to_owned(), cause };
        fs::create_dir_all(&folder).map_err(failure)?;
        let path = folder.as_ref().canonicalize().map_err(failure)?;
        let folder = Folder { path, limit: disk_bytes, room: Mutex::new(0) };
        Ok(Self::new(memory_bytes, Some(folder)))
    }

    fn new(memory_limit: usize, folder: Option<Folder>) -> Self {
        let memory = Mutex::new(Memory {
            objects: LruCache::unbounded(),
            bytes: 0,
            stats: CacheStats::default(),
            wanted: HashMap::new(),
        });
        Self(Arc::new(Inner { memory_limit, memory, folder }))
    }

    /// The counts so far.
    pub fn stats(&self) -> CacheStats {
        self.0.memory.lock().stats
    }

    /// Threads that miss one key at the same time wait for one compilation.
    pub(in crate::jit) fn get_or_compile(
        &self,
        key: CacheKey,
        compile: impl FnOnce() -> Result<Arc<[u8]>, Error>,
    ) -> Result<Arc<[u8]>, Error> {
        let flight = Arc::clone(self.0.memory.lock().wanted.entry(key).or_default());
        let object = {
            let mut left = flight.lock();
            self.find_or_compile(key, left.clone(), compile).inspect(|object| *left = Some(Arc::clone(object)))
        };
        let wanted = &mut self.0.memory.lock().wanted;
        drop(flight);
        if wanted.get(&key).is_some_and(|flight| Arc::strong_count(flight) == 1) {
            wanted.remove(&key);
        }
        object
    }

    fn find_or_compile(
        &self,
        key: CacheKey,
        left_by_another: Option<Arc<[u8]>>,
        compile: impl FnOnce() -> Result<Arc<[u8]>, Error>,
    ) -> Result<Arc<[u8]>, Error> {
        let in_memory = left_by_another.or_else(|| self.0.memory.lock().objects.get(&key).cloned());
        let found = in_memory.or_else(|| self.0.folder.as_ref()?.read(key));
        let hit = found.is_some();
        let object = found.map_or_else(compile, Ok)?;
        let failed = !hit && self.0.folder.as_ref().is_some_and(|folder| folder.write(key, &object).is_err());

        let Memory { objects, bytes, stats, .. } = &mut *self.0.memory.lock();
        *if hit { &mut stats.hits } else { &mut stats.misses } += 1;
        stats.failed_writes += u64::from(failed);
        if object.len() <= self.0.memory_limit {
            *bytes += object.len();
            *bytes -= objects.put(key, Arc::clone(&object)).map_or(0, |replaced| replaced.len());
        }
        while *bytes > self.0.memory_limit
            && let Some((_, oldest)) = objects.pop_lru()
        {
            *bytes -= oldest.len();
        }
        Ok(object)
    }
}

impl std::fmt::Debug for Cache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cache").field("stats", &self.stats()).finish_non_exhaustive()
    }
}

/// One file per object: its seal, then the object. Files are renamed into place, so readers need no lock.
struct Folder {
    path: PathBuf,
    limit: u64,
    /// How much we may write before measuring the folder again.
    room: Mutex<u64>,
}

impl Folder {
    fn entry(&self, key: CacheKey) -> PathBuf {
        self.path.join(format!("{}{ENTRY}", key.0.to_hex()))
    }

    fn read(&self, key: CacheKey) -> Option<Arc<[u8]>> {
        let path = self.entry(key);
        path.metadata().ok().filter(|meta| meta.is_file() && meta.len() <= self.limit)?;
        let bytes = fs::read(&path).ok()?;
        let (seal, object) = bytes.split_first_chunk()?;
        (key.seal(object) == *seal).then(|| {
            // This marks it as used. In a folder that we cannot write to, nothing is trimmed either.
            let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
            object.into()
        })
    }

    fn write(&self, key: CacheKey, object: &[u8]) -> io::Result<()> {
        let size = (blake3::OUT_LEN + object.len()) as u64;
        if size > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        // Held to the end, so that a measurement never misses a file that another thread is writing.
        let mut room = self.room.lock();
        if *room < size {
            *room = self.trim(size)?;
        }
        *room -= size;

        // Other users may share the folder, so the mode is left to the umask.
        let mode = Permissions::from_mode(0o666);
        let mut partial = tempfile::Builder::new().suffix(PARTIAL).permissions(mode).tempfile_in(&self.path)?;
        partial.write_all(&[key.seal(object).as_bytes(), object].concat())?;
        partial.persist(self.entry(key))?;
        Ok(())
    }

    /// Deletes the least recently used entries until `needed` bytes fit, and says how much may now be written.
    fn trim(&self, needed: u64) -> io::Result<u64> {
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.path)?.flatten() {
            // Another process may have deleted it already.
            let Ok((used, size)) = file.metadata().and_then(|meta| Ok((meta.modified()?, meta.len()))) else {
                continue;
            };
            let name = file.file_name();
            if name.as_encoded_bytes().ends_with(ENTRY.as_bytes()) {
                entries.push((used, size, file.path()));
            } else if name.as_encoded_bytes().ends_with(PARTIAL.as_bytes())
                && used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
            {
                let _ = fs::remove_file(file.path());
            }
        }
        entries.sort();
        let room = needed.max(self.limit / SLACK_DIVISOR);
        let mut total: u64 = entries.iter().map(|&(_, size, _)| size).sum();
        for (_, size, path) in entries {
            if total <= self.limit - room {
                break;
            }
            let _ = fs::remove_file(path);
            total -= size;
        }
        Ok(room)
    }
}
