//! Stands in front of the engine, and spoils or answers chosen requests.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sandbox_tests::TestResult;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Notify, watch};
use tokio::task::{JoinHandle, JoinSet};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Treatment {
    Pass,
    /// The engine never sees the request, and this status and body are the answer.
    Answer(u16, String),
    /// The engine never sees it, and nothing comes back.
    Hang,
    /// The engine does it, and the connection is cut before the answer.
    LoseAnswer,
    /// The engine does it, and its answer comes this late.
    Delay(Duration),
}

type Rule = Box<dyn FnMut(&str) -> Treatment + Send>;

struct Shared {
    engine: PathBuf,
    rule: Mutex<Rule>,
    /// A request has been spoilt or delayed.
    treated: Notify,
    cuts: watch::Sender<()>,
}

pub(super) struct Proxy {
    folder: TempDir,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

/// The default engine's socket.
pub(super) async fn engine_socket() -> TestResult<PathBuf> {
    let host = super::cli(&["context", "inspect", "--format={{.Endpoints.docker.Host}}"]).await?;
    Ok(host.strip_prefix("unix://").ok_or("this test needs an engine on a Unix socket")?.into())
}

pub(super) async fn read_head(socket: &mut (impl AsyncRead + Unpin)) -> std::io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(socket.read_u8().await?);
    }
    Ok(String::from_utf8_lossy(&head).into())
}

impl Proxy {
    pub(super) async fn start() -> TestResult<Self> {
        let folder = TempDir::new()?;
        let listener = UnixListener::bind(folder.path().join("proxy.sock"))?;
        let rule: Rule = Box::new(|_| Treatment::Pass);
        let shared = Arc::new(Shared {
            engine: engine_socket().await?,
            rule: rule.into(),
            treated: Notify::new(),
            cuts: watch::Sender::new(()),
        });
        let serving = shared.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(serve(socket, serving.clone()));
            }
        });
        Ok(Self { folder, shared, task })
    }

    pub(super) fn host(&self) -> String {
        format!("unix://{}/proxy.sock", self.folder.path().display())
    }

    /// Decides from now on by each request's head.
    pub(super) fn set(&self, rule: impl FnMut(&str) -> Treatment + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    /// Treats the request with this index from now, and returns where its first line will be put.
    pub(super) fn treat_nth(
        &self,
        index: usize,
        treatment: Treatment,
    ) -> Arc<Mutex<Option<String>>> {
        let (hit, mut seen) = (Arc::new(Mutex::new(None)), 0);
        let record = hit.clone();
        self.set(move |head| {
            seen += 1;
            if seen - 1 != index {
                return Treatment::Pass;
            }
            *record.lock().unwrap() = head.lines().next().map(String::from);
            treatment.clone()
        });
        hit
    }

    /// Waits until the engine has done a request whose answer is then delayed.
    pub(super) async fn treated(&self) {
        self.shared.treated.notified().await;
    }

    /// Cuts every open connection.
    pub(super) fn cut_all(&self) {
        self.shared.cuts.send_replace(());
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(mut client: UnixStream, shared: Arc<Shared>) -> std::io::Result<()> {
    let mut cuts = shared.cuts.subscribe();
    let head = read_head(&mut client).await?;
    let treatment = shared.rule.lock().unwrap()(&head);
    if let Treatment::Answer(status, body) = &treatment {
        client
            .write_all(
                format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                    .as_bytes(),
            )
            .await?;
    }
    if matches!(treatment, Treatment::Answer(..) | Treatment::Hang) {
        return tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop);
    }
    let mut engine = UnixStream::connect(&shared.engine).await?;
    engine.write_all(head.as_bytes()).await?;
    if treatment != Treatment::Pass {
        let (mut answers, mut requests) = engine.split();
        let body = async {
            tokio::io::copy(&mut client, &mut requests).await.and(std::future::pending().await)
        };
        let answer =
            tokio::select! { answer = read_head(&mut answers) => answer?, never = body => never? };
        let Treatment::Delay(delay) = treatment else { return Ok(()) };
        shared.treated.notify_waiters();
        tokio::time::sleep(delay).await;
        client.write_all(answer.as_bytes()).await?;
    }
    tokio::select! {
        copied = copy_bidirectional(&mut client, &mut engine) => copied.map(drop),
        _ = cuts.changed() => Ok(()),
    }
}
