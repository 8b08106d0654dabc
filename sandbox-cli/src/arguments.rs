//! The top of the command line, and the values that several commands take.

use std::path::PathBuf;
use std::time::Duration;

use sandbox_core::{Grants, Manifest, Namespace, Result};

use crate::commands::Command;

/// Sandboxes for AI agents: run commands, edit files, snapshot, fork and rewind.
#[derive(clap::Parser)]
#[command(name = "sandbox", version)]
pub(crate) struct Arguments {
    #[command(flatten)]
    pub(crate) global: Global,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// docker, fake or kubernetes, with any options: docker?runtime=runsc. By default a handle's
    /// own, or else docker
    #[arg(long, global = true, env = "SANDBOX_BACKEND", hide_env_values = true)]
    pub(crate) backend: Option<String>,
    /// Keeps listings, names and cleanup apart from other users'
    #[arg(long, global = true, env = "SANDBOX_NAMESPACE", hide_env_values = true)]
    pub(crate) namespace: Option<String>,
    /// The folder or URL for checkpoints. By default it is in the user's data directory
    #[arg(long, global = true, env = "SANDBOX_STORE", hide_env_values = true)]
    pub(crate) store: Option<String>,
    /// What a resumed snapshot may have: some of secrets,mounts,capabilities,network
    #[arg(long, global = true, value_name = "GRANTS", value_parser = parsed::<Grants>)]
    pub(crate) allow: Option<Grants>,
    /// Print results and errors as JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

impl Global {
    /// A variable that is set but empty counts as unset.
    pub(crate) fn without_blanks(mut self) -> Self {
        for value in [&mut self.backend, &mut self.namespace, &mut self.store] {
            value.take_if(|value| value.is_empty());
        }
        self
    }

    pub(crate) fn namespace(&self) -> Result<Option<Namespace>> {
        self.namespace.as_deref().map(str::parse).transpose()
    }
}

/// What a new sandbox is made from.
#[derive(clap::Args)]
pub(crate) struct ManifestArgs {
    /// The manifest, in TOML or JSON
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// The image, in place of the manifest's
    #[arg(long)]
    image: Option<String>,
}

impl ManifestArgs {
    pub(crate) fn load(&self) -> Result<Manifest> {
        let manifest = self.file.as_ref().map(Manifest::from_file).transpose()?.unwrap_or_default();
        match &self.image {
            Some(image) => manifest.to_builder().image(image).build(),
            None => Ok(manifest),
        }
    }
}

fn parsed<T: std::str::FromStr<Err = sandbox_core::SandboxError>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error| format!("{error:#}"))
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    sandbox_core::manifest::parse_duration(text).map_err(|error| format!("{error:#}"))
}

pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.into(), value.into()))
}
