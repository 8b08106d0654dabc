//! The kit's own tests, on the fake.

#![allow(clippy::unwrap_used, clippy::panic)]

mod broken;
mod faults;
mod properties;
mod suite;
