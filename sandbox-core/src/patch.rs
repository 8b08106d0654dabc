//! Patches, computed on the host.

/// Adds `apply_patch` to every session.
pub trait PatchExt: crate::SandboxSession {}

impl<S: crate::SandboxSession + ?Sized> PatchExt for S {}
