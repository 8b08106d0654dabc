//! Tests for sandbox backends, and for the programs that use them.
//!
//! | To | Use |
//! |---|---|
//! | Prove that a backend keeps the contract | [`Conformance`] |
//! | Generate paths, manifests, patches and operations | [`strategy`] |
//! | Check a backend against a model, or against another backend | [`check_model`], [`check_agreement`], [`shrink`] |
//! | See how a program copes with errors, delays and losses | [`FaultyClient`] |
//! | Compare whole workspaces | [`Contents`] |

mod conformance;
mod contents;
mod faults;
mod replay;
pub mod strategy;

pub use conformance::{Conformance, Program, SpecialImage, Verdict};
pub use contents::{Contents, Node};
pub use faults::{Call, Fault, FaultyClient, Injection, Rule};
pub use replay::{Divergence, Operation, check_agreement, check_model, shrink};
