//! What an entry of a GDB JIT list says of its code.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::address::Address;

/// An entry's image as it was when it was announced.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Image {
    pub address: Address,
    pub size: u64,
    pub fingerprint: u64,
    #[serde(default)]
    pub format: Format,
    pub code: Vec<Range<Address>>,
    /// The first few of the functions that it defines.
    pub functions: Vec<String>,
    pub function_count: usize,
    pub defect: Option<ImageDefect>,
}

impl Image {
    /// Where its own bytes are.
    pub fn span(&self) -> Range<Address> {
        self.address..self.address.offset(self.size)
    }

    pub fn has_code_at(&self, at: Address) -> bool {
        self.code.iter().any(|code| code.contains(&at))
    }

    /// What to call the image itself.
    pub fn title(&self) -> String {
        if self.functions.is_empty() { self.name() } else { format!("the image of {}", self.name()) }
    }

    /// What to call its code.
    pub fn name(&self) -> String {
        match (self.functions.first(), self.function_count) {
            (None, _) => format!("the image at {}", self.address),
            (Some(only), ..=1) => only.clone(),
            (Some(first), count) => format!("{first} (and {} more)", count - 1),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Elf,
    /// That of Erlang's JIT, which describes each load of a module once.
    Beam,
    /// It is for a custom reader, and says nothing to us.
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImageDefect {
    /// Some of the memory that the entry names is not there.
    Unreadable,
    /// It begins as ELF does, and then is not.
    Malformed(String),
}
