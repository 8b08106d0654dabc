//! What `sandbox doctor` shows. A missing engine or guest has already failed `connect`.

use sandbox_core::{Feature, Finding, GcMode, GcOptions, Health};

use crate::client::Backend;

impl Backend {
    pub(crate) async fn diagnose(&self) -> Vec<Finding> {
        let (engine, version) = (&self.engine, &self.engine.version);
        let product = if engine.is_podman() { "Podman" } else { "Docker" };
        let described = format!(
            "{product} {} (API {}, {}) at {}",
            version.version,
            version.api_version,
            version.arch,
            engine.endpoint()
        );
        let guest = format!("{}, {} KiB", self.guest.id(), self.guest.bytes().len() >> 10);
        let mut findings = vec![
            Finding::new(Health::Good, "engine", described),
            Finding::new(Health::Good, "guest", guest),
        ];
        for feature in Feature::ALL.iter().filter(|feature| !self.capabilities.enforces(**feature))
        {
            let finding =
                Finding::new(Health::Degraded, feature.to_string(), "not available on this engine");
            findings
                .push(self.capabilities.note(*feature).into_iter().fold(finding, Finding::hint));
        }
        findings.push(
            match self.collect_garbage(&GcOptions::default().mode(GcMode::DryRun)).await {
                Ok(garbage) if garbage.is_empty() => {
                    Finding::new(Health::Good, "storage", "nothing to clean up")
                }
                Ok(garbage) => Finding::new(
                    Health::Good,
                    "storage",
                    format!("{} things can be freed", garbage.len()),
                )
                .hint("run `sandbox gc`"),
                Err(error) => Finding::new(Health::Broken, "storage", error.to_string()),
            },
        );
        findings
    }
}
