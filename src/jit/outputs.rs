//! The copies of its objects that a JIT writes on request.

use std::path::Path;

use super::error::Error;

/// Names are cut to this, well within what a file's name may be.
const NAME_LIMIT: usize = 100;

/// Writes an object into `folder` under its source's name and a hash, so that two sources of one name both survive.
pub(super) fn dump_object(folder: &Path, name: &str, object: &[u8]) -> Result<(), Error> {
    let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '_' };
    let name: String = name.rsplit('/').next().unwrap_or(name).chars().take(NAME_LIMIT).map(plain).collect();
    let path = folder.join(format!("{name}-{}.o", &blake3::hash(object).to_hex()[..16]));
    let written = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, object));
    written.map_err(|cause| Error::Io { path, cause })
}
