//! The guest's entry point.

fn main() -> std::process::ExitCode {
    sandbox_guest::run()
}
