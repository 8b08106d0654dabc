//! What each test on the cluster is given.

use std::error::Error;
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use sandbox_checkpoint::Store;
use sandbox_core::backend::random_id;
use sandbox_core::manifest::ManifestBuilder;
use sandbox_core::{Grant, Namespace, Policy, SessionHandle};
use sandbox_kubernetes::{KubernetesBuilder, KubernetesClient, ROLE};
use sandbox_tests::{Cluster, Image};
use serde_json::Value;

pub(super) type Outcome<T = ()> = Result<T, Box<dyn Error>>;

macro_rules! on_cluster {
    ($($case:ident),* $(,)?) => {
        vec![$(super::scene::trial(stringify!($case), $case)),*]
    };
}
pub(super) use on_cluster;

pub(super) fn trial(
    name: &str,
    case: impl AsyncFnOnce(&mut Scene) -> Outcome + Send + 'static,
) -> Trial {
    sandbox_tests::cluster_trial(format!("kubernetes::{name}"), move |cluster| {
        let mut scene = Scene {
            manifest: cluster.manifest(Image::Busybox)?,
            cluster,
            namespace: format!("test-{}", random_id()).parse()?,
            pod_namespace: "sandbox-tests".into(),
            store: Store::memory(),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(runtime.block_on(case(&mut scene)).map_err(|error| format!("{error:?}"))?)
    })
}

pub(super) struct Scene {
    pub(super) cluster: Cluster,
    pub(super) store: Store,
    manifest: ManifestBuilder,
    namespace: Namespace,
    pod_namespace: String,
}

impl Scene {
    pub(super) fn manifest(&self) -> ManifestBuilder {
        self.manifest.clone()
    }

    pub(super) fn builder(&self) -> KubernetesBuilder {
        let builder = self.cluster.builder(self.namespace.clone()).store(self.store.clone());
        builder.pod_namespace(&self.pod_namespace).policy(Policy::default().allow([Grant::Network]))
    }

    pub(super) async fn client(&self) -> sandbox_core::Result<KubernetesClient> {
        self.builder().connect().await
    }

    /// Runs the script off the runtime, which must go on serving links meanwhile.
    pub(super) async fn script(&self, line: &str) -> Outcome<String> {
        let (cluster, line) = (self.cluster.clone(), line.to_owned());
        let run = move || cluster.script(&Vec::from_iter(line.split(' ')));
        Ok(tokio::task::spawn_blocking(run).await??)
    }

    /// As the administrator; `line` is split at spaces.
    pub(super) async fn kubectl(&self, line: &str) -> Outcome<String> {
        self.script(&format!("kubectl -n {} {line}", self.pod_namespace)).await
    }

    pub(super) async fn apply(&self, yaml: &str) -> Outcome {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, yaml)?;
        self.kubectl(&format!("apply -f {}", file.path().display())).await.map(drop)
    }

    /// Moves to a Kubernetes namespace whose rules the test may change.
    pub(super) async fn move_out(&mut self) -> Outcome {
        self.pod_namespace = self.namespace.to_string();
        self.kubectl(&format!("create namespace {}", self.namespace)).await?;
        self.apply(ROLE).await?;
        self.kubectl("create rolebinding sandbox --role sandbox --user tests").await?;
        let may = "auth can-i create pods --as tests";
        let account = "get serviceaccount default";
        eventually(async || self.kubectl(may).await.and(self.kubectl(account).await).is_ok()).await
    }

    /// Enforces the strictest Pod Security Standard, after [`move_out`](Self::move_out).
    pub(super) async fn restrict(&self) -> Outcome {
        let label = "pod-security.kubernetes.io/enforce=restricted";
        self.kubectl(&format!("label namespace {} {label}", self.namespace)).await.map(drop)
    }

    /// This test's pods, in any state.
    pub(super) async fn pods(&self) -> Outcome<Vec<Value>> {
        let listed = self.kubectl(&format!("get pods -o json -l {}", self.selector())).await?;
        Ok(serde_json::from_value(serde_json::from_str::<Value>(&listed)?["items"].take())?)
    }

    fn selector(&self) -> String {
        format!("sandbox.namespace={}", self.namespace)
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        let what = match self.pod_namespace == self.namespace.as_str() {
            true => format!("namespace {}", self.namespace),
            false => format!("pods -l {}", self.selector()),
        };
        let line = format!("kubectl -n {} delete --wait=false {what}", self.pod_namespace);
        let _ = self.cluster.script(&Vec::from_iter(line.split(' ')));
    }
}

pub(super) fn pod_name(handle: &SessionHandle) -> String {
    format!("sandbox-{}", &handle.id()[12..])
}

pub(super) async fn eventually(mut holds: impl AsyncFnMut() -> bool) -> Outcome {
    let start = Instant::now();
    while !holds().await {
        if start.elapsed() > Duration::from_secs(120) {
            return Err("it never held".into());
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}
