//! A sandbox backend from a string, so that a program's configuration can choose it.
//!
//! ```
//! use sandbox_core::prelude::*;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), SandboxError> {
//! # #[cfg(feature = "fake")] {
//! let client = sandbox_backends::connect("fake").await?;
//! let sandbox = client.sandbox(&Manifest::default());
//! assert_eq!(sandbox.exec_command("echo hi", None).await?.checked_text()?, "hi\n");
//! # }
//! # Ok(())
//! # }
//! ```
//!
//! The string is a backend's name, then any options as in a URL's query:
//! `docker?runtime=runsc&namespace=evals`. Write `&` as `%26` and `%` as `%25` in a value.
//! [`Backend`] sets the same things from code, and also takes a secret source and an open store.
//!
//! Each backend is behind the feature of its name.
//!
#![doc = include_str!("options.md")]

mod backend;
mod connectors;
mod options;

use std::sync::Arc;

pub use backend::Backend;
use sandbox_core::{Result, SandboxClient};

/// Connects to the backend that `configuration` describes.
///
/// An unknown backend or option is `InvalidInput`, and a backend whose feature is off `Unsupported`.
pub async fn connect(configuration: &str) -> Result<Arc<dyn SandboxClient>> {
    configuration.parse::<Backend>()?.connect().await
}
