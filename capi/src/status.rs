//! Failures, as C sees them.

use std::ffi::c_char;

use inner::KeyError;
use inner::ffi::boundary;
use inner::registry::{ListError, RegistryFull, UnknownAddress};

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
pub enum CallError {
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

impl boundary::BoundaryError for CallError {
    fn from_panic(message: String) -> Self {
        Self::Panic(message)
    }
}

pub fn guard(body: impl FnOnce() -> Result<(), CallError>) -> Status {
    match boundary::guard(body) {
        Ok(()) => Status::Ok,
        Err(CallError::Argument(_)) => Status::InvalidArgument,
        Err(CallError::Key(KeyError::Stale(_))) => Status::StaleKey,
        Err(CallError::Key(_) | CallError::Address(_)) => Status::UnknownKey,
        Err(CallError::Full(_)) => Status::Full,
        Err(CallError::List(_) | CallError::Panic(_)) => Status::Internal,
    }
}

#[unsafe(no_mangle)]
extern "C" fn jitsan_last_error() -> *const c_char {
    boundary::last_error()
}
