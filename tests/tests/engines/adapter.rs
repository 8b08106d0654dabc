//! The exec-only adapter, proven by the conformance suite over plain `docker exec` on busybox.

use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures::{StreamExt, stream};
use libtest_mimic::Trial;
use sandbox_core::adapter::{
    Events, ExecSession, HostProgram, Input, Native, NativeFiles, Transport,
};
use sandbox_core::backend::{Pending, SandboxRecord, apply_entries, random_id, run_setup};
use sandbox_core::prelude::*;
use sandbox_core::{
    Bytes, Capabilities, Feature, Identity, Namespace, Policy, ProvisionOptions, Result,
    SandboxInfo, SandboxState, Secrets, SessionInfo, StartOptions, Support, async_trait,
};
use sandbox_testkit::Conformance;
use sandbox_tests::{DockerEnv, Image, TestResult, docker_image, docker_trial};

/// With nothing resident each step is a `docker exec`, so that transport runs only these.
const ONE_SHOT_CASES: &[&str] = &[
    "arguments_and_lines_arrive_untouched",
    "stdin_is_empty_unless_given_and_need_not_be_read",
    "a_timeout_kills_a_command_that_ignores_term_and_keeps_its_output",
    "a_listing_is_exact_sorted_and_includes_dotfiles",
    "a_streamed_write_can_be_conditional",
    "stopping_is_repeatable_and_fails_every_session",
];

/// What depends on the utilities' flags and messages, and so is run on coreutils and dash too.
const DEBIAN_CASES: &[&str] =
    &["::files::", "::ending::", "_untouched", "_127_or_126", "_in_ranges"];

pub(crate) fn trials() -> Vec<Trial> {
    let only = |suite: Conformance, cases: &'static [&str]| {
        suite.trials().into_iter().filter(|t| cases.iter().any(|case| t.name().contains(case)))
    };
    let mut trials = suite("docker::adapter", Mode::Interactive, Image::Busybox).trials();
    let debian = suite("docker::adapter_debian", Mode::Interactive, Image::Debian);
    trials.extend(only(debian, DEBIAN_CASES));
    let one_shot = suite("docker::adapter_one_shot", Mode::OneShot, Image::Busybox);
    trials.extend(only(one_shot, ONE_SHOT_CASES));
    let native = "docker::adapter::a_native_step_replaces_its_command_and_stays_confined";
    trials.push(docker_trial(native, Image::Busybox, native_reads));
    let overtaken = "docker::adapter::a_command_whose_jobs_a_timeout_kills_is_no_success";
    trials.push(docker_trial(overtaken, Image::Busybox, overtaken_by_its_timeout));
    trials
}

fn suite(name: &str, mode: Mode, image: Image) -> Conformance {
    let engine = move || {
        let registry = Registry::default();
        move |namespace, policy| ready(Ok(Client::new(mode, registry.clone(), namespace, policy)))
    };
    let base =
        move || Manifest::builder().image(docker_image(image)?).build().map_err(|e| e.to_string());
    Conformance::per_case(name, engine).manifest_with(base).skip_slow()
}

async fn native_reads(env: DockerEnv) -> TestResult {
    let client = Client::new(
        Mode::NativeReads,
        Registry::default(),
        env.namespace.clone(),
        Policy::default(),
    );
    let manifest = env.manifest().file("d/f", "on disk").symlink("l", "d").symlink("out", "/etc");
    let sandbox = client.sandbox(&manifest.file("plain", "on disk").build()?);
    let reads = (sandbox.read_text("l/f").await, sandbox.read_text("plain").await);
    let escape = sandbox.read_text("out/passwd").await;
    sandbox.close().await?;
    assert_eq!((reads.0?, reads.1?), ("native /workspace/d/f".into(), "on disk".into()));
    assert_eq!(escape.unwrap_err().kind(), ErrorKind::OutsideWorkspace);
    Ok(())
}

/// The command exits at once, but this transport reports nothing until its job has ended too.
async fn overtaken_by_its_timeout(env: DockerEnv) -> TestResult {
    let client =
        Client::new(Mode::OneShot, Registry::default(), env.namespace.clone(), Policy::default());
    let sandbox = client.sandbox(&env.manifest().build()?);
    let command = Command::shell("sleep 600 & echo up").timeout(Duration::from_secs(2));
    let output = sandbox.exec(command).await;
    sandbox.close().await?;
    assert_eq!(output?.status, ExitStatus::TimedOut);
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Interactive,
    /// As a hosted API would be: one line for a shell, all input first, all output at the end.
    OneShot,
    NativeReads,
}

struct DockerExec {
    container: String,
    mode: Mode,
}

#[async_trait]
impl Transport for DockerExec {
    async fn run(&self, argv: &[&str], stdin: Input) -> Result<Events> {
        if self.is_interactive() {
            return HostProgram::new("docker", ["exec", "-i", &self.container])
                .run(argv, stdin)
                .await;
        }
        let shell =
            HostProgram::remote_shell("docker", ["exec", "-i", &self.container, "sh", "-c"]);
        let stdin = stream::iter(stdin.collect::<Vec<_>>().await).boxed();
        Ok(stream::iter(shell.run(argv, stdin).await?.collect::<Vec<_>>().await).boxed())
    }

    fn is_interactive(&self) -> bool {
        self.mode != Mode::OneShot
    }

    async fn check_alive(&self) -> Result<()> {
        match docker(&["inspect", "--format", "{{.State.Running}}", &self.container]).await {
            Ok(running) if running == "true\n" => Ok(()),
            _ => Err(SandboxError::sandbox_not_found(&self.container)),
        }
    }

    fn native_files(&self) -> Option<&dyn NativeFiles> {
        (self.mode == Mode::NativeReads).then_some(self)
    }
}

#[async_trait]
impl NativeFiles for DockerExec {
    async fn read(&self, path: &SandboxPath, _: u64, _: u64) -> Native<Bytes> {
        (path.file_name() == Some(b"f")).then(|| Ok(format!("native {path}").into()))
    }
}

async fn docker(arguments: &[&str]) -> Result<String> {
    let output = tokio::process::Command::new("docker").args(arguments).output().await?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err(SandboxError::new(ErrorKind::Other, String::from_utf8_lossy(&output.stderr))),
    }
}

/// What is under test is the session, so the lifecycle is the least that will do.
type Registry = Arc<Mutex<Vec<(SessionHandle, SandboxRecord, Secrets)>>>;

#[derive(Clone)]
struct Client {
    mode: Mode,
    registry: Registry,
    namespace: Namespace,
    policy: Policy,
    capabilities: Arc<Capabilities>,
}

impl Client {
    fn new(mode: Mode, registry: Registry, namespace: Namespace, policy: Policy) -> Self {
        let transport = DockerExec { container: String::new(), mode };
        let ours = [Feature::Image, Feature::NoNetwork];
        let capabilities =
            ExecSession::capabilities("exec", &transport).with(Support::Enforced, &ours);
        Self { mode, registry, namespace, policy, capabilities: capabilities.into() }
    }

    fn infos(&self, wanted: impl Fn(&SessionHandle, &SandboxRecord) -> bool) -> Vec<SandboxInfo> {
        let all = self.registry.lock().unwrap().clone().into_iter();
        let found = all.filter(|(handle, record, _)| wanted(handle, record));
        found
            .map(|(handle, record, _)| record.into_info(handle, SandboxState::Running, None))
            .collect()
    }
}

#[async_trait]
impl SandboxClient for Client {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn to_shared(&self) -> Arc<dyn SandboxClient> {
        Arc::new(self.clone())
    }

    async fn provision_with(
        &self,
        manifest: &Manifest,
        options: ProvisionOptions,
    ) -> Result<SessionHandle> {
        let secrets = self.policy.admit_provision(&self.capabilities, manifest, &options).await?;
        let record = SandboxRecord::new(&self.namespace, manifest, &options, SystemTime::now());
        let handle = SessionHandle::new("exec", &random_id())?;
        {
            let mut registry = self.registry.lock().unwrap();
            let same = |other: &SandboxRecord| {
                (&other.namespace, &other.name) == (&record.namespace, &record.name)
            };
            if record.name.is_some() && registry.iter().any(|(_, other, _)| same(other)) {
                return Err(SandboxError::new(ErrorKind::AlreadyExists, "the name is in use"));
            }
            registry.push((handle.clone(), record, secrets));
        }
        let (client, image, made) = (self.clone(), manifest.image().to_owned(), handle.clone());
        let create = async move {
            // It ends by itself, should the test be killed.
            let flags = "run --detach --rm --pull=never --network=none --cap-drop=ALL --name";
            let rest = [made.as_str(), &image, "sh", "-c", "sleep 900; true"];
            docker(&flags.split(' ').chain(rest).collect::<Vec<_>>()).await.map(|_| made)
        };
        let pending =
            Pending::create(create, |handle| async move { client.stop(&handle).await }).await?;
        let populated = async {
            if !manifest.entries().is_empty() || !manifest.setup().is_empty() {
                let session = self.start(&handle).await?;
                apply_entries(&*session, manifest.entries(), &options.progress).await?;
                run_setup(&*session, manifest, &options.progress).await?;
            }
            Ok(handle.clone())
        };
        pending.settle(populated.await).await
    }

    async fn start_with(
        &self,
        handle: &SessionHandle,
        _: StartOptions,
    ) -> Result<Arc<dyn SandboxSession>> {
        handle.id_for("exec")?;
        let found = self.registry.lock().unwrap().iter().find(|entry| entry.0 == *handle).cloned();
        let (_, record, secrets) = found.ok_or_else(|| SandboxError::sandbox_not_found(handle))?;
        let transport = DockerExec { container: handle.to_string(), mode: self.mode };
        let info = SessionInfo::new(record.settings, self.capabilities.clone());
        Ok(Arc::new(
            ExecSession::connect(transport, info, Identity::new(handle.clone(), secrets)).await?,
        ))
    }

    async fn stop(&self, handle: &SessionHandle) -> Result<()> {
        handle.id_for("exec")?;
        if self.inspect(handle).await.is_ok() {
            docker(&["rm", "--force", handle.as_str()]).await?;
            self.registry.lock().unwrap().retain(|entry| entry.0 != *handle);
        }
        Ok(())
    }

    async fn sandboxes(&self) -> Result<Vec<SandboxInfo>> {
        Ok(self.infos(|_, record| record.namespace == self.namespace))
    }

    async fn inspect(&self, handle: &SessionHandle) -> Result<SandboxInfo> {
        self.infos(|other, _| other == handle)
            .pop()
            .ok_or_else(|| SandboxError::sandbox_not_found(handle))
    }
}
