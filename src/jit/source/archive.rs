//! A static library, whose members are taken as they are needed.

use std::collections::HashMap;

use object::read::archive::{ArchiveFile, ArchiveOffset};

use super::Source;
use crate::jit::error::Error;

pub struct Archive {
    pub name: String,
    bytes: Vec<u8>,
    /// Whether the user vouches for the members that are bitcode.
    is_trusted: bool,
    /// From a symbol to the first member that defines it, for the members that have not been taken.
    index: HashMap<String, u64>,
}

impl Archive {
    pub fn new(name: String, bytes: Vec<u8>, is_trusted: bool) -> Result<Self, Error> {
        let invalid = |why: object::Error| Error::invalid(&name, format!("it is not a whole archive: {why}"));
        let file = ArchiveFile::parse(&*bytes).map_err(invalid)?;
        if file.is_thin() {
            return Err(Error::invalid(&name, "it is a thin archive, which holds only the paths of its members"));
        }
        let symbols = file.symbols().map_err(invalid)?;
        if symbols.is_none() && file.members().next().is_some() {
            return Err(Error::invalid(&name, "the archive has no index of its symbols; run ranlib on it"));
        }
        let mut index = HashMap::new();
        for symbol in symbols.into_iter().flatten() {
            let symbol = symbol.map_err(invalid)?;
            index.entry(String::from_utf8_lossy(symbol.name()).into_owned()).or_insert(symbol.offset().0);
        }
        Ok(Self { name, bytes, is_trusted, index })
    }

    /// The member that defines `symbol`, under a name such as `libm.a(sin.o)`.
    pub fn member(&self, symbol: &str) -> Option<Result<Source, Error>> {
        let offset = ArchiveOffset(*self.index.get(symbol)?);
        let read = || {
            let member = ArchiveFile::parse(&*self.bytes)?.member(offset)?;
            let name = format!("{}({})", self.name, String::from_utf8_lossy(member.name()));
            let source = Source::detect(name, member.data(&*self.bytes)?);
            Ok(if self.is_trusted { source.trusted() } else { source })
        };
        Some(read().map_err(|why: object::Error| Error::invalid(&self.name, format!("a member is damaged: {why}"))))
    }

    /// Notes that the member which defines `symbol` has been taken.
    pub fn forget_member(&mut self, symbol: &str) {
        if let Some(taken) = self.index.remove(symbol) {
            self.index.retain(|_, member| *member != taken);
        }
    }
}
