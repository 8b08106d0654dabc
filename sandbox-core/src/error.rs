//! The one error type.

use std::error::Error;
use std::sync::Arc;
use std::{fmt, io};

use sandbox_fs::{FsError, FsErrorKind};
use serde::{Deserialize, Serialize};

/// A result whose error is a [`SandboxError`].
pub type Result<T, E = SandboxError> = std::result::Result<T, E>;

/// What went wrong, sorted by what the caller can do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, folder or secret does not exist.
    NotFound,
    /// A path or a name is taken.
    AlreadyExists,
    /// Permission bits, a read-only mount or the backend's access control forbid the call.
    PermissionDenied,
    /// A file was needed.
    IsADirectory,
    /// A folder was needed.
    NotADirectory,
    /// The folder has entries.
    DirectoryNotEmpty,
    /// The path leaves the workspace.
    OutsideWorkspace,
    /// A condition did not hold: something changed meanwhile. Look again, then repeat.
    Conflict,
    /// The sandbox was stopped, has expired, or is lost.
    SandboxNotFound,
    /// The snapshot was deleted, or never existed.
    SnapshotNotFound,
    /// The checkpoint was deleted, or never existed.
    CheckpointNotFound,
    /// The process id was released, or does not belong to this sandbox.
    ProcessNotFound,
    /// The image is not there and cannot be pulled.
    ImageNotFound,
    /// The request is malformed: a manifest, path, handle, pattern or patch.
    InvalidInput,
    /// A well-formed patch does not fit the files.
    PatchRejected,
    /// A snapshot asks for something that the caller has not [granted](crate::Grants).
    NotAllowed,
    /// The backend cannot do this; see its [`Capabilities`](crate::Capabilities).
    Unsupported,
    /// A stated limit was reached.
    LimitExceeded,
    /// A disk is full.
    StorageFull,
    /// A command that had to succeed did not.
    CommandFailed,
    /// Nothing listens on the port.
    ConnectionRefused,
    /// What was waited for did not happen in time.
    TimedOut,
    /// The backend cannot be reached or is overloaded. Repeating the call is safe.
    Unavailable,
    /// The request may or may not have taken effect, and its reply is lost for good.
    OutcomeUnknown,
    /// Stored data fails its checks.
    Corrupt,
    /// The sandbox broke the protocol. Treat it as compromised.
    Protocol,
    /// Anything else.
    Other,
}

/// Why a sandbox could not do a job. A command that ran and failed is an
/// [`Output`](crate::Output), not an error.
///
/// `Display` gives the operation, its subject and the cause, and `{:#}` adds the sources and the
/// hint. Neither holds a secret.
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct SandboxError(Box<Details>);

#[derive(Clone, Debug, thiserror::Error)]
struct Details {
    kind: ErrorKind,
    operation: Option<&'static str>,
    subject: Option<String>,
    message: String,
    hint: Option<String>,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

impl SandboxError {
    /// An error of `kind`, whose `message` names the cause.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details {
            kind,
            operation: None,
            subject: None,
            message,
            hint: None,
            source: None,
        }))
    }

    /// The error for a sandbox that is gone.
    pub fn sandbox_not_found(handle: impl fmt::Display) -> Self {
        Self::new(
            ErrorKind::SandboxNotFound,
            "no such sandbox: it was stopped, has expired, or never existed",
        )
        .with_subject(handle)
        .with_hint("list the sandboxes that exist, or provision or resume a new one")
    }

    /// The error for a snapshot that is gone.
    pub fn snapshot_not_found(id: impl fmt::Display) -> Self {
        Self::new(ErrorKind::SnapshotNotFound, "no such snapshot: it was deleted, or never existed")
            .with_subject(id)
            .with_hint("list the snapshots that exist")
    }

    /// The error for a process id that its sandbox does not know.
    pub fn process_not_found(id: impl fmt::Display) -> Self {
        Self::new(
            ErrorKind::ProcessNotFound,
            "no such process: it was released, or is not of this sandbox",
        )
        .with_subject(id)
        .with_hint("list the sandbox's processes")
    }

    /// Names the operation. The outermost caller's name stands.
    #[must_use]
    pub fn with_operation(mut self, operation: &'static str) -> Self {
        self.0.operation = Some(operation);
        self
    }

    /// Names the path, handle or image concerned. The first one named stands, as the most precise.
    #[must_use]
    pub fn with_subject(mut self, subject: impl fmt::Display) -> Self {
        self.0.subject.get_or_insert_with(|| shorten(subject.to_string()));
        self
    }

    /// Says what to do next.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Keeps the underlying error.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        self.0.source = Some(source.into().into());
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the same call is safe to repeat and may then succeed.
    pub fn is_retryable(&self) -> bool {
        matches!(
            self.kind(),
            ErrorKind::Unavailable | ErrorKind::TimedOut | ErrorKind::ConnectionRefused
        )
    }

    /// The call that failed, such as `read_file`.
    pub fn operation(&self) -> Option<&'static str> {
        self.0.operation
    }

    /// The path, handle or image concerned.
    pub fn subject(&self) -> Option<&str> {
        self.0.subject.as_deref()
    }

    /// The cause in words. Match on [`kind`](Self::kind), never on this.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The next step, where there is one.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn exceeded(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::LimitExceeded, message)
    }

    /// A failure on the host's own file system.
    pub(crate) fn host(path: &std::path::Path, error: io::Error) -> Self {
        // Part of it may be a name from a sandbox, which this escapes.
        Self::from(error)
            .with_subject(crate::SandboxPath::from(path.as_os_str().as_encoded_bytes()))
    }
}

/// Keeps an oversized input from becoming an oversized error.
fn shorten(mut subject: String) -> String {
    if subject.len() > 300 {
        subject.truncate(subject.floor_char_boundary(300));
        subject.push('…');
    }
    subject
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.operation, &self.subject) {
            (Some(operation), Some(subject)) => write!(f, "{operation} {subject}: ")?,
            (Some(operation), None) => write!(f, "{operation}: ")?,
            (None, Some(subject)) => write!(f, "{subject}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.message)?;
        if f.alternate() {
            for source in std::iter::successors(self.source(), |error| (*error).source()) {
                write!(f, ": {source}")?;
            }
            if let Some(hint) = &self.hint {
                write!(f, " (hint: {hint})")?;
            }
        }
        Ok(())
    }
}

/// Reads well as the result of `main` or `unwrap`.
impl fmt::Debug for SandboxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {:#}", self.kind(), self.0)
    }
}

impl From<FsError> for SandboxError {
    fn from(error: FsError) -> Self {
        let kind = match error.kind {
            FsErrorKind::NotFound => ErrorKind::NotFound,
            FsErrorKind::AlreadyExists => ErrorKind::AlreadyExists,
            FsErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            FsErrorKind::IsADirectory => ErrorKind::IsADirectory,
            FsErrorKind::NotADirectory => ErrorKind::NotADirectory,
            FsErrorKind::DirectoryNotEmpty => ErrorKind::DirectoryNotEmpty,
            FsErrorKind::OutsideWorkspace => ErrorKind::OutsideWorkspace,
            FsErrorKind::Conflict => ErrorKind::Conflict,
            FsErrorKind::InvalidInput => ErrorKind::InvalidInput,
            FsErrorKind::LimitExceeded => ErrorKind::LimitExceeded,
            FsErrorKind::StorageFull => ErrorKind::StorageFull,
            _ => ErrorKind::Other,
        };
        let mut converted = Self::new(kind, error.message);
        if kind == ErrorKind::OutsideWorkspace {
            converted = converted.with_hint(
                "use a path inside the workspace, or set file_access = \"sandbox\" in the manifest",
            );
        }
        error.path.into_iter().fold(converted, Self::with_subject)
    }
}

impl From<io::Error> for SandboxError {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| FsError::from(error).into())
    }
}

/// Converting back gives the same error.
impl From<SandboxError> for io::Error {
    fn from(error: SandboxError) -> Self {
        let kind = match error.kind() {
            ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::AlreadyExists => io::ErrorKind::AlreadyExists,
            ErrorKind::PermissionDenied => io::ErrorKind::PermissionDenied,
            ErrorKind::IsADirectory => io::ErrorKind::IsADirectory,
            ErrorKind::NotADirectory => io::ErrorKind::NotADirectory,
            ErrorKind::DirectoryNotEmpty => io::ErrorKind::DirectoryNotEmpty,
            ErrorKind::InvalidInput => io::ErrorKind::InvalidInput,
            ErrorKind::StorageFull => io::ErrorKind::StorageFull,
            ErrorKind::ConnectionRefused => io::ErrorKind::ConnectionRefused,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl From<tokio::task::JoinError> for SandboxError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new(ErrorKind::Other, "a background task ended early").with_source(error)
    }
}

/// Adds the operation and its subject to an error.
pub(crate) trait Context {
    fn during(self, operation: &'static str, subject: impl fmt::Display) -> Self;
}

impl<T> Context for Result<T> {
    fn during(self, operation: &'static str, subject: impl fmt::Display) -> Self {
        self.map_err(|error| error.with_operation(operation).with_subject(subject))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_alternate_form_adds_source_and_hint() {
        let error = SandboxError::invalid("bad")
            .with_subject("a.txt")
            .with_operation("read_file")
            .with_source("deeper")
            .with_hint("fix it");
        assert_eq!(error.to_string(), "read_file a.txt: bad");
        assert_eq!(format!("{error:#}"), "read_file a.txt: bad: deeper (hint: fix it)");
    }

    #[test]
    fn a_trip_through_io_error_keeps_the_kind() {
        let error = io::Error::from(SandboxError::sandbox_not_found("x"));
        assert_eq!(SandboxError::from(error).kind(), ErrorKind::SandboxNotFound);
    }
}
