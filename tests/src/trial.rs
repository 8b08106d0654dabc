//! One test on Docker, in a namespace of its own.

use std::error::Error;

use libtest_mimic::{Completion, Failed, Trial};
use sandbox_core::backend::random_id;
use sandbox_core::manifest::ManifestBuilder;
use sandbox_core::prelude::*;
use sandbox_core::{GcOptions, Namespace};
use sandbox_docker::DockerClient;

use crate::{Image, docker_image};

/// What a test returns.
pub type TestResult<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

/// What a test on Docker starts with.
#[derive(Clone)]
pub struct DockerEnv {
    /// A client in [`namespace`](Self::namespace).
    pub client: DockerClient,
    /// A namespace that no other test uses, and that is emptied afterwards.
    pub namespace: Namespace,
    /// The image that the test asked for.
    pub image: String,
}

impl DockerEnv {
    /// Connects in a fresh namespace.
    pub async fn connect(image: String) -> Result<Self, SandboxError> {
        let namespace = fresh_namespace();
        Ok(Self {
            client: DockerClient::builder().namespace(namespace.clone()).connect().await?,
            namespace,
            image,
        })
    }

    /// A manifest with the image.
    pub fn manifest(&self) -> ManifestBuilder {
        Manifest::builder().image(&self.image)
    }

    /// Empties the namespace.
    pub async fn clean(&self) -> Result<(), SandboxError> {
        for sandbox in self.client.sandboxes().await? {
            self.client.stop(&sandbox.handle).await?;
        }
        for snapshot in self.client.snapshots().await? {
            self.client.delete_snapshot(&snapshot.id).await?;
        }
        self.client
            .gc_with(GcOptions::default().abandoned_after(std::time::Duration::ZERO))
            .await
            .map(drop)
    }
}

/// A namespace that nothing else uses.
pub fn fresh_namespace() -> Namespace {
    format!("test-{:.12}", random_id()).parse().unwrap()
}

/// The outcome of a test that lacks what it needs: ignored, or failed if `SANDBOX_REQUIRE` names `what`.
pub fn unavailable(what: &str, reason: &str) -> Result<Completion, Failed> {
    match std::env::var("SANDBOX_REQUIRE")
        .unwrap_or_default()
        .split(',')
        .any(|name| name.trim() == what)
    {
        true => Err(format!("SANDBOX_REQUIRE names {what}, but: {reason}").into()),
        false => Ok(Completion::ignored_with(reason)),
    }
}

/// A test that needs Docker and `image`.
pub fn docker_trial<F>(
    name: impl Into<String>,
    image: Image,
    test: impl FnOnce(DockerEnv) -> F + Send + 'static,
) -> Trial
where
    F: Future<Output = TestResult>,
{
    Trial::ignorable_test(name, move || {
        let image = match docker_image(image) {
            Ok(image) => image,
            Err(reason) => return unavailable("docker", &reason),
        };
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let env = runtime.block_on(DockerEnv::connect(image))?;
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            runtime.block_on(test(env.clone()))
        }));
        let cleaned = runtime.block_on(env.clean());
        outcome
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .map_err(|error| format!("{error:?}"))?;
        cleaned?;
        Ok(Completion::Completed)
    })
}
