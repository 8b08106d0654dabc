//! The Docker backend: the conformance suite, and what only an engine can show.

mod conformance;

use libtest_mimic::Trial;

pub(crate) fn trials() -> Vec<Trial> {
    conformance::trials()
}

pub(crate) fn run_as_child() -> Option<std::process::ExitCode> {
    None
}
