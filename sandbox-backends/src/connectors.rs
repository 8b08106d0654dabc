//! From options to each backend's own builder.

use std::sync::Arc;

use sandbox_core::{ErrorKind, Policy, Result, SandboxClient, SandboxError};

use crate::Backend;

#[allow(unused_variables, reason = "every backend's feature may be off")]
pub(crate) async fn connect(backend: Backend, policy: Policy) -> Result<Arc<dyn SandboxClient>> {
    match backend.name() {
        name => Err(SandboxError::new(
            ErrorKind::Unsupported,
            format!("this build has no {name} backend"),
        )
        .with_hint(format!("build with the feature `{name}`"))),
    }
}
