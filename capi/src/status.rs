//! Failures, as C sees them.

use std::ffi::c_char;

use inner::registry::{ListError, RegistryFull, UnknownAddress};
use inner::{KeyError, boundary};

/// `jitsan_status`.
#[repr(C)]
pub enum Status {
    Ok = 0,
    InvalidArgument = 1,
    StaleKey = 2,
    UnknownKey = 3,
    Full = 4,
    Internal = 5,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Argument(&'static str),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Address(#[from] UnknownAddress),
    #[error(transparent)]
    Full(#[from] RegistryFull),
    #[error(transparent)]
    List(#[from] ListError),
    #[error("{0}")]
    Panic(String),
}

impl boundary::Failure for Failure {
    fn from_panic(message: String) -> Self {
        Self::Panic(message)
    }
}

pub fn guard(body: impl FnOnce() -> Result<(), Failure>) -> Status {
    match boundary::guard(body) {
        Ok(()) => Status::Ok,
        Err(Failure::Argument(_)) => Status::InvalidArgument,
        Err(Failure::Key(KeyError::Stale(_))) => Status::StaleKey,
        Err(Failure::Key(_) | Failure::Address(_)) => Status::UnknownKey,
        Err(Failure::Full(_)) => Status::Full,
        Err(Failure::List(_) | Failure::Panic(_)) => Status::Internal,
    }
}

#[unsafe(no_mangle)]
extern "C" fn jitsan_last_error() -> *const c_char {
    boundary::last_error()
}
