//! Failures, as C sees them.

use super::boundary;
use crate::registry::{ListError, RegistryFull, UnknownAddress};
use crate::{KeyError, describe};

/// `jitsan_status`.
#[repr(C)]
pub enum Status {
    Ok = 0,
    InvalidArgument = 1,
    StaleKey = 2,
    UnknownKey = 3,
    Full = 4,
    Internal = 5,
    Io = 6,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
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
    #[error(transparent)]
    Description(#[from] describe::Error),
    #[error("{0}")]
    Panic(String),
}

impl boundary::BoundaryError for CallError {
    fn from_panic(message: String) -> Self {
        Self::Panic(message)
    }
}

pub(super) fn guard(body: impl FnOnce() -> Result<(), CallError>) -> Status {
    match boundary::guard(body) {
        Ok(()) => Status::Ok,
        Err(CallError::Argument(_) | CallError::Description(describe::Error::Invalid { .. })) => {
            Status::InvalidArgument
        }
        Err(CallError::Key(KeyError::Stale(_))) => Status::StaleKey,
        Err(CallError::Key(_) | CallError::Address(_)) => Status::UnknownKey,
        Err(CallError::Full(_) | CallError::Description(describe::Error::Full(_))) => Status::Full,
        Err(CallError::Description(describe::Error::Io { .. })) => Status::Io,
        Err(CallError::List(_) | CallError::Panic(_)) => Status::Internal,
    }
}
