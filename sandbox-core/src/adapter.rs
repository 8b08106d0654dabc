//! A full session over anything that can only run a command: SSH, `docker exec`, a hosted API.
//!
//! Implement [`Transport`], or use [`HostProgram`], and [`ExecSession`] does the rest with fixed
//! shell scripts. Paths, arguments, secrets and content travel on stdin, never in a command line.
//!
//! The sandbox must be Linux, with a POSIX `sh` and the utilities that busybox and coreutils both
//! have. [`ExecSession::capabilities`] says what the adapter cannot promise.
//!
//! ```no_run
//! use sandbox_core::adapter::{ExecSession, HostProgram};
//! use sandbox_core::prelude::*;
//! use sandbox_core::{Identity, Secrets, SessionInfo};
//!
//! # async fn demo() -> Result<(), SandboxError> {
//! let transport = HostProgram::remote_shell("ssh", ["-T", "build-box"]);
//! let settings = Manifest::builder().workdir("/home/ci/work").build()?;
//! let info = SessionInfo::new(settings, ExecSession::capabilities("ssh", &transport));
//! let identity = Identity::new(SessionHandle::new("ssh", "buildbox")?, Secrets::default());
//!
//! let session = ExecSession::connect(transport, info, identity).await?;
//! session.write_file("a.txt", "one\n").await?;
//! assert_eq!(session.exec_command("cat a.txt", None).await?.checked_text()?, "one\n");
//! # Ok(()) }
//! ```

mod files;
mod frame;
mod host_program;
mod native;
mod process;
mod requests;
mod session;
mod transport;

pub use host_program::HostProgram;
pub use native::{Native, NativeFiles};
pub use session::ExecSession;
pub use transport::{Events, Input, Transport};
