//! The files that reports are written to. What a file held is lost only once its replacement is whole.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use tempfile::NamedTempFile;

use crate::exit::CliError;
use crate::overwrite::{self, Kind};
use crate::signals;
use crate::streams::BlockingWriter;

/// The kernel follows no more links than this either.
const LINK_LIMIT: usize = 40;

enum Destination {
    /// A pipe, a device, or a file that we were handed open. It is appended to.
    Stream(File),
    /// A regular file's real path, whether or not it exists yet.
    File(PathBuf),
}

/// A path that has been tried, so that a wrong one does not cost a long run. Nothing there has been changed yet.
pub struct Output {
    pub path: PathBuf,
    place: Destination,
}

/// What two paths have in common if they reach one file.
#[derive(PartialEq)]
enum Identity {
    Inode(u64, u64),
    Future(PathBuf),
}

impl From<Metadata> for Identity {
    fn from(meta: Metadata) -> Self {
        Self::Inode(meta.dev(), meta.ino())
    }
}

/// Opens the outputs that are named, unless one would destroy an input, another output or a file of another kind.
pub fn open<'a, const N: usize>(
    paths: [(Option<PathBuf>, Kind); N],
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<[Option<Output>; N], CliError> {
    let mut taken = identities(inputs);
    let (mut outputs, mut streams) = ([const { None }; N], Vec::new());
    for (output, (path, kind)) in outputs.iter_mut().zip(&paths) {
        let Some(path) = path else { continue };
        let place = Destination::of(path).map_err(|why| cannot_write(path, why))?;
        let identity = match &place {
            Destination::File(real) => {
                Some(fs::metadata(real).map_or_else(|_| Identity::Future(real.clone()), Identity::from))
            }
            Destination::Stream(stream) => stream.metadata().ok().filter(Metadata::is_file).map(Identity::from),
        };
        // Any number of outputs can be appended to one stream.
        let is_stream = matches!(place, Destination::Stream(_));
        if identity.as_ref().is_some_and(|it| taken.contains(it) || (!is_stream && streams.contains(it))) {
            return Err(named_twice(path));
        }
        if is_stream { &mut streams } else { &mut taken }.extend(identity);
        if let Destination::File(real) = &place {
            overwrite::refuse_other_kind(path, *kind)?;
            replacement(real).map_err(|why| cannot_write(path, why))?;
        }
        *output = Some(Output { path: path.clone(), place });
    }
    survive_the_size_limit().map_err(CliError::own).map(|()| outputs)
}

/// The same refusals, for a file that some other code writes.
pub fn check<'a>(path: &Path, kind: Kind, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<(), CliError> {
    if fs::metadata(path).is_ok_and(|meta| identities(inputs).contains(&meta.into())) {
        return Err(named_twice(path));
    }
    overwrite::refuse_other_kind(path, kind)
}

/// Those of the inputs that are regular files, standard input among them.
fn identities<'a>(inputs: impl IntoIterator<Item = &'a PathBuf>) -> Vec<Identity> {
    let inputs = inputs.into_iter().map(PathBuf::as_path).chain([Path::new("/dev/stdin")]);
    inputs.flat_map(fs::metadata).filter(Metadata::is_file).map(Into::into).collect()
}

fn named_twice(path: &Path) -> CliError {
    CliError::own(format!("{} is named twice, and would be overwritten", path.display()))
}

/// Makes a write past `ulimit -f` fail, where it would kill us. Unlike ignoring the signal, this is not inherited.
fn survive_the_size_limit() -> io::Result<()> {
    if !signals::is_ignored(libc::SIGXFSZ) {
        signal_hook::flag::register(libc::SIGXFSZ, Arc::default())?;
    }
    Ok(())
}

impl Destination {
    fn of(path: &Path) -> io::Result<Self> {
        let meta = fs::metadata(path).ok();
        // Writing through the same open file keeps our text after the program's.
        for stream in [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()] {
            let stream = File::from(stream?);
            if meta.clone().map(Identity::from) == Some(stream.metadata()?.into()) {
                return Ok(Self::Stream(stream));
            }
        }
        match meta.is_none_or(|meta| meta.is_file()).then(|| real_path(path)).transpose()?.flatten() {
            Some(real) => Ok(Self::File(real)),
            None => File::options().append(true).open(path).map(Self::Stream),
        }
    }
}

/// Follows links, also one that dangles. It returns `None` if they lead to an open file, as `/dev/fd/3` does.
fn real_path(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..LINK_LIMIT {
        let names =
            path.parent().zip(path.file_name()).filter(|_| !path.as_os_str().as_encoded_bytes().ends_with(b"/"));
        let (folder, name) = names.ok_or(io::ErrorKind::IsADirectory)?;
        let folder = folder.canonicalize()?;
        match fs::read_link(&path) {
            Ok(_) if folder.starts_with("/proc") => return Ok(None),
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(Some(folder.join(name))),
        }
    }
    Err(nix::errno::Errno::ELOOP.into())
}

/// An empty file beside `real`, to take its place. There is none if only the file itself can be written.
fn replacement(real: &Path) -> io::Result<Option<NamedTempFile>> {
    let old = real.exists().then(|| File::options().write(true).open(real)?.metadata()).transpose()?;
    let mut builder = tempfile::Builder::new();
    builder.prefix(".jitsan-").permissions(Permissions::from_mode(0o666));
    match (builder.tempfile_in(real.parent().unwrap_or(real)), old) {
        (Ok(new), Some(old)) => new.as_file().set_permissions(old.permissions()).map(|()| Some(new)),
        (Ok(new), None) => Ok(Some(new)),
        (Err(why), Some(_)) if why.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        // The error's own text names the temporary file, which the user does not know.
        (Err(why), _) => Err(io::Error::other(format!("no file can be made in its folder: {}", why.kind()))),
    }
}

impl Output {
    /// Gives up what the file held, for contents that must be there as they come.
    pub fn into_stream(self) -> io::Result<BlockingWriter<File>> {
        match self.place {
            Destination::Stream(file) => Ok(BlockingWriter(file)),
            Destination::File(real) => File::create(real).map(BlockingWriter),
        }
    }

    fn write(self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let fill = |out: &mut dyn Write| {
            let mut out = BufWriter::new(out);
            contents(&mut out).and_then(|()| out.flush())
        };
        let Destination::File(real) = &self.place else { return fill(&mut self.into_stream()?) };
        let Some(mut new) = replacement(real)? else { return fill(&mut self.into_stream()?) };
        fill(new.as_file_mut())?;
        // Renaming would change the owner, or part the file from its other names. It fails for a mount point.
        let can_stand_in = |old: Metadata| old.nlink() == 1 && fchown(&new, Some(old.uid()), Some(old.gid())).is_ok();
        if fs::metadata(real).ok().is_none_or(can_stand_in) {
            let Err(refused) = new.persist(real) else { return Ok(()) };
            new = refused.file;
        }
        new.rewind()?;
        io::copy(&mut new, &mut File::create(real)?).map(drop)
    }
}

pub fn write(output: Option<Output>, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), CliError> {
    let Some(output) = output else { return Ok(()) };
    let path = output.path.clone();
    output.write(contents).map_err(|why| cannot_write(&path, why))
}

pub fn write_json(output: Option<Output>, value: &impl Serialize) -> Result<(), CliError> {
    write(output, |out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        writeln!(out)
    })
}

pub fn cannot_write(path: &Path, why: io::Error) -> CliError {
    CliError::own(format!("cannot write {}: {why}", path.display()))
}
