//! The failures that several modules report, worded once.

use std::fmt::Display;
use std::io;
use std::path::Path;

use sandbox_core::{ErrorKind, Result, SandboxError, SandboxPath};

pub(crate) fn invalid(message: impl Into<String>) -> SandboxError {
    SandboxError::new(ErrorKind::InvalidInput, message)
}

pub(crate) fn exceeded(message: impl Into<String>) -> SandboxError {
    SandboxError::new(ErrorKind::LimitExceeded, message)
}

/// Something in a store is not what was put there.
pub(crate) fn damaged(place: &str, fault: impl Display) -> SandboxError {
    SandboxError::new(ErrorKind::Corrupt, format!("the store is damaged: {place} {fault}"))
}

/// A sandbox answered with something that no honest one could.
pub(crate) fn dishonest(fault: impl Display) -> SandboxError {
    SandboxError::new(ErrorKind::Protocol, format!("the sandbox's answer is not valid: {fault}"))
}

/// Names the host path in an error.
pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> SandboxError {
    move |error| {
        SandboxError::from(error)
            .with_subject(SandboxPath::from(path.as_os_str().as_encoded_bytes()))
    }
}

pub(crate) fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Runs `work` where it may block.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
