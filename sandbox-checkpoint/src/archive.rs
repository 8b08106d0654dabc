//! Checkpoints as plain tar files.

mod export;
mod import;
mod parse;
