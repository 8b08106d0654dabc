//! The names that a configuration string may use.

use sandbox_core::{ErrorKind, Result, SandboxError};

pub(crate) const BACKENDS: &[&str] = &["docker", "fake", "kubernetes"];

fn keys(backend: &str) -> &'static [&'static str] {
    match backend {
        "docker" => &["host", "runtime", "guest"],
        "fake" => &["seed"],
        _ => &[
            "kubeconfig",
            "context",
            "pod_namespace",
            "network_policy",
            "store",
            "runtime_class",
            "node_selector",
            "toleration",
            "pull_secret",
            "pod_patch",
            "guest",
            "installer_image",
            "start_timeout",
            "scheduling_timeout",
            "concurrency",
        ],
    }
}

pub(crate) fn backend_named(name: &str) -> Result<&'static str> {
    choose(&name.trim().to_ascii_lowercase(), BACKENDS, "a backend")
}

pub(crate) fn key_named(backend: &str, key: &str) -> Result<&'static str> {
    let known = [&["namespace", "allow"], keys(backend)].concat();
    choose(&key.trim().replace('-', "_"), &known, &format!("an option of the {backend} backend"))
}

fn choose(word: &str, known: &[&'static str], what: &str) -> Result<&'static str> {
    known.iter().copied().find(|name| *name == word).ok_or_else(|| {
        let near = known.iter().find(|name| strsim::damerau_levenshtein(name, word) <= 2);
        // What follows the word may be a mistyped value, and hold a password.
        let shown = word.split([':', '=', '/']).next().unwrap_or_default();
        invalid(format!("{shown:?} is not {what}")).with_hint(match near {
            Some(near) => format!("did you mean {near}?"),
            None => format!("choose from {}", known.join(", ")),
        })
    })
}

pub(crate) fn invalid(message: String) -> SandboxError {
    SandboxError::new(ErrorKind::InvalidInput, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_option_is_documented() {
        let table = include_str!("options.md");
        for backend in BACKENDS {
            for key in keys(backend) {
                let names = |row: &str, name: &str| row.contains(&format!("`{name}`"));
                assert!(table.lines().any(|row| names(row, backend) && names(row, key)), "{key}");
            }
        }
    }
}
