//! Tests for sandbox backends, and for the programs that use them.
//!
//! | To | Use |
//! |---|---|
//! | Prove that a backend keeps the contract | [`Conformance`] |

mod conformance;
mod contents;

pub use conformance::{Conformance, Program, SpecialImage, Verdict};
pub use contents::{Contents, Node};
