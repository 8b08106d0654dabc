//! Commands, from PID 1's side.

mod launcher;
mod oom;
mod procfs;
mod reaper;
mod running;
mod stdio;
mod table;
mod tree;

pub(super) use procfs::{end_all, parent_of};
pub(super) use reaper::Reaper;
pub(super) use table::Processes;
