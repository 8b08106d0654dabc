//! A persistent shell.

/// Adds a persistent shell to every session.
pub trait ShellExt: crate::SandboxSession {}

impl<S: crate::SandboxSession + ?Sized> ShellExt for S {}
