//! [`proptest`] strategies for what goes into a sandbox.
//!
//! Paths come from a handful of names, so that generated operations meet each other's files.
//!
//! ```
//! use proptest::prelude::*;
//! use sandbox_core::Manifest;
//! use sandbox_testkit::strategy;
//!
//! proptest!(|(manifest in strategy::manifest(&Manifest::default()))| {
//!     prop_assert!(manifest.settings().entries().is_empty());
//! });
//! ```

// Strategies are boxed, since nested unions otherwise overflow a test's stack in a debug build.
mod commands;
mod files;
mod operations;
mod patches;

pub use commands::shell_line;
pub use files::{any_path, content, manifest, name, path};
pub use operations::{modelled_operations, operations};
pub use patches::{PatchCase, patch};
