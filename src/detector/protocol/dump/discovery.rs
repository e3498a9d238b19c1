//! Finds a process's jitdumps, by their paths as they are opened, and by their mappings.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::Jitdumps;
use super::file::{AllDumps, Dump, Identity, has_magic, id_in, inode};
use crate::detector::protocol::open_files::OpenFile;
use crate::detector::target::path_of;
use crate::detector::trace::{DumpObservation, Site};
use crate::detector::watch::{Context, Opening, Stopped};

/// Only so many of the latest candidates are kept.
const CANDIDATES: usize = 16;

/// A file that may turn out to be a dump, once it exists and has been written to.
pub struct Candidate {
    pub path: PathBuf,
    pub site: Option<Site>,
    pub is_mapped: bool,
}

impl Jitdumps {
    pub(super) fn propose(&mut self, candidate: Candidate) {
        if self.candidates.len() == CANDIDATES {
            self.candidates.remove(0);
        }
        self.candidates.push(candidate);
    }

    pub(super) fn examine_candidates(&mut self, context: &mut Context<'_, '_>) {
        for candidate in std::mem::take(&mut self.candidates) {
            let target = &context.space.target;
            match target.open_named(target.last_stopped(), &candidate.path) {
                Ok(file) => self.examine(candidate, file, context),
                Err(_) => self.candidates.push(candidate),
            }
        }
    }

    fn examine(&mut self, mut candidate: Candidate, file: File, context: &mut Context<'_, '_>) {
        let Some((path, inode)) = path_of(&file).ok().zip(file.metadata().ok().as_ref().map(inode)) else { return };
        let process = context.space.process.as_raw().cast_unsigned();
        if let Some(earlier) = self.candidates.extract_if(.., |earlier| earlier.path == path).next() {
            (candidate.site, candidate.is_mapped) = (earlier.site, candidate.is_mapped || earlier.is_mapped);
        }
        if let Some(dump) = self.dumps.iter_mut().find(|dump| dump.identity.inode == inode) {
            // perf goes by the name that the file has when it is mapped.
            if candidate.is_mapped {
                context.session.shared::<AllDumps>().0.insert(path.clone(), dump.identity);
                (dump.is_mapped, dump.path) = (true, path);
            }
            return;
        }
        let known = context.session.shared::<AllDumps>().find(&path, || file.metadata().ok());
        match has_magic(&file) {
            _ if known.is_some_and(|known| known.process != process) => return,
            None if id_in(&path).is_none() => return self.propose(Candidate { path, ..candidate }),
            Some(false) if id_in(&path).is_none() => return,
            _ => {}
        }

        if let Some(mut replaced) = self.dumps.extract_if(.., |dump| dump.path == path).next() {
            replaced.catch_up(&mut self.probes, context.session);
            replaced.identity.emit(DumpObservation::Truncated { site: candidate.site.clone() }, context.session);
            replaced.identity.emit(DumpObservation::Closed, context.session);
        }
        let identity =
            Identity { id: context.session.new_id(), inode, process, since: known.map_or(self.since, |it| it.since) };
        context.session.shared::<AllDumps>().0.insert(path.clone(), identity);
        let opened = DumpObservation::Opened { process, path: path.display().to_string(), site: candidate.site };
        identity.emit(opened, context.session);
        let mut dump = Dump::new(identity, path, file, own_id(context));
        dump.is_mapped = candidate.is_mapped;
        self.dumps.push(dump);
    }

    /// Finds the mappings that were not made through the C library, or were made before jitsan came.
    pub(super) fn examine_mappings(&mut self, context: &mut Context<'_, '_>) {
        let paths = context.space.memory_map.was_jit.iter().map(|(_, path)| path).filter(|path| path.has_root());
        let is_new = |path: &&PathBuf| {
            !self.seen_mappings.contains(*path)
                && (id_in(path).is_some() || self.dumps.iter().any(|it| it.path == **path))
        };
        for path in Vec::from_iter(paths.filter(is_new).cloned()) {
            self.seen_mappings.insert(path.clone());
            if let Some(dump) = self.dumps.iter_mut().find(|dump| dump.path == path) {
                dump.is_mapped = true;
            } else if id_in(&path) == Some(own_id(context)) {
                self.propose(Candidate { path, site: None, is_mapped: true });
                self.examine_candidates(context);
            }
        }
    }

    /// `is_running` says that JIT code is running, so that a dump is of use now.
    pub(super) fn look_around(&mut self, is_running: bool, context: &mut Context<'_, '_>) {
        self.examine_candidates(context);
        let is_wanted = |dump: &Dump| !(dump.is_mapped || is_running && dump.was_looked_for);
        if self.dumps.iter().any(is_wanted) && context.space.look_at_mappings() {
            let thread = context.space.target.last_stopped();
            for dump in &mut self.dumps {
                dump.was_looked_for |= is_running || OpenFile::all(thread).any(|open| open.path == dump.path);
            }
        }
        self.examine_mappings(context);
    }

    pub(super) fn mapping(&mut self, open: &OpenFile, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        let can_run = |file: &File| fstatvfs(file).is_ok_and(|mount| !mount.flags().contains(FsFlags::ST_NOEXEC));
        let Some(file) = open.reopen().filter(|file| open.allows(libc::S_IRUSR) && can_run(file)) else { return };
        if id_in(&open.path).is_some() || has_magic(&file) != Some(false) {
            self.examine_candidates(context);
            let candidate =
                Candidate { path: open.path.clone(), site: Some(stop.site(context.space)), is_mapped: true };
            self.examine(candidate, file, context);
        }
    }
}

/// The id by which the process knows itself.
fn own_id(context: &Context<'_, '_>) -> u32 {
    let process = context.space.process.as_raw();
    let status = procfs::process::Process::new(process).and_then(|process| process.status()).ok();
    status.and_then(|status| status.nstgid?.pop()).unwrap_or(process).cast_unsigned()
}

/// The path that a thread is opening, from its root on.
pub fn full_path(
    &Opening { path, folder, .. }: &Opening,
    stop: &Stopped<'_>,
    context: &Context<'_, '_>,
) -> Option<PathBuf> {
    let path = context.space.target.c_string(path);
    let path = PathBuf::from(OsString::from_vec(Some(path).filter(|path| path.ends_with(b"dump"))?));
    let start = match folder {
        _ if path.has_root() => PathBuf::new(),
        libc::AT_FDCWD => fs::read_link(format!("/proc/{}/cwd", stop.thread.tid)).ok()?,
        folder => OpenFile::of(stop.thread.tid, folder)?.path,
    };
    Some(start.join(path))
}
