//! The parts of a backend that need not be written again.
//!
//! | Step | Use |
//! |---|---|
//! | Check a provision or resume, and get its secrets | [`Policy`] |
//! | Leave nothing behind when a call fails or is dropped | [`Pending`] |
//! | Put the manifest's entries in place and run its setup | [`apply_entries`], [`run_setup`] |
//! | Store what another process must know | [`SandboxRecord`], [`SnapshotRecord`] |

mod git;
mod pending;
mod policy;
mod populate;
mod record;

pub use pending::Pending;
pub use policy::Policy;
pub use populate::{apply_entries, run_setup};
pub use record::{SandboxRecord, SnapshotRecord};

/// Checks the `ttl` of a renewal as a manifest's is checked.
pub fn check_ttl(ttl: std::time::Duration) -> crate::Result<()> {
    crate::Manifest::builder().ttl(ttl).build().map(drop)
}

/// A random id of 24 hexadecimal digits.
pub fn random_id() -> String {
    let digits = uuid::Uuid::new_v4().simple().to_string();
    // The digits in between hold the UUID's version and variant.
    [&digits[..12], &digits[20..]].concat()
}
