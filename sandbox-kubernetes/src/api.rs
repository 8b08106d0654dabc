//! Calls to the API server, repeated with back-off while it is busy or away.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use http::{Method, Request};
use kube::client::Connection;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sandbox_core::{ErrorKind, Result, SandboxError};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::error::{from_kube, is_denial, unless};

/// How long one attempt may take, and for how long new ones are begun.
const PATIENCE: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
const JSON: &str = "application/json";

/// A kind of object, as its API group and its plural.
#[derive(Clone, Copy)]
pub(crate) struct Kind(pub(crate) &'static str, pub(crate) &'static str);

pub(crate) const PODS: Kind = Kind("", "pods");
pub(crate) const CONFIG_MAPS: Kind = Kind("", "configmaps");
pub(crate) const NETWORK_POLICIES: Kind = Kind("networking.k8s.io", "networkpolicies");

/// One Kubernetes namespace. Every call made here is safe to repeat.
#[derive(Clone)]
pub(crate) struct Api {
    client: kube::Client,
    pub(crate) namespace: String,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct PageMetadata {
    #[serde(default)]
    r#continue: String,
}

impl Api {
    pub(crate) fn new(client: kube::Client, namespace: String) -> Self {
        Self { client, namespace }
    }

    /// The path of a kind's objects, or of what `tail` names among them.
    pub(crate) fn path(&self, Kind(group, plural): Kind, tail: &str) -> String {
        let root = if group.is_empty() { "api".into() } else { format!("apis/{group}") };
        format!("/{root}/v1/namespaces/{}/{plural}{tail}", self.namespace)
    }

    /// The server's version. It is asked once, so that a wrong address is reported at once.
    pub(crate) async fn version(&self) -> Result<String> {
        let version = timeout(PATIENCE, self.client.apiserver_version()).await;
        Ok(version.map_err(|_| silence())?.map_err(from_kube)?.git_version)
    }

    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        kind: Kind,
        name: &str,
    ) -> Result<Option<T>> {
        let path = self.path(kind, &format!("/{name}"));
        unless(ErrorKind::NotFound, self.call(Method::GET, &path, JSON, None).await)
    }

    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        kind: Kind,
        labels: &str,
    ) -> Result<Vec<T>> {
        self.pages(kind, labels, JSON).await
    }

    /// Lists without the objects' content.
    pub(crate) async fn list_metadata<T: DeserializeOwned>(
        &self,
        kind: Kind,
        labels: &str,
    ) -> Result<Vec<T>> {
        let form = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
        self.pages(kind, labels, form).await
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        kind: Kind,
        labels: &str,
        form: &str,
    ) -> Result<Vec<T>> {
        let (mut all, mut next) = (Vec::new(), String::new());
        loop {
            let query =
                format!("?limit=500&labelSelector={}&continue={}", escape(labels), escape(&next));
            let page: Page<T> =
                self.call(Method::GET, &self.path(kind, &query), form, None).await?;
            all.extend(page.items.into_iter().flatten());
            next = page.metadata.r#continue;
            if next.is_empty() {
                return Ok(all);
            }
        }
    }

    /// `None` if the name is taken, perhaps by an attempt of this very call whose answer was lost.
    /// A field that the server does not know is an error, so a mistake in a patch is not ignored.
    pub(crate) async fn create<T: DeserializeOwned>(
        &self,
        kind: Kind,
        object: &Value,
    ) -> Result<Option<T>> {
        let path = self.path(kind, "?fieldValidation=Strict");
        unless(ErrorKind::AlreadyExists, self.post(&path, object).await)
    }

    pub(crate) async fn post<T: DeserializeOwned>(&self, path: &str, object: &Value) -> Result<T> {
        self.call(Method::POST, path, JSON, Some(object)).await
    }

    pub(crate) async fn merge(&self, kind: Kind, name: &str, patch: &Value) -> Result<()> {
        let path = self.path(kind, &format!("/{name}"));
        self.call(Method::PATCH, &path, JSON, Some(patch)).await.map(|IgnoredAny| ())
    }

    /// Deletes the object with this `uid`. It is fine if that is gone, or another has its name.
    pub(crate) async fn delete(&self, kind: Kind, name: &str, uid: &str) -> Result<()> {
        let (path, options) =
            (self.path(kind, &format!("/{name}")), json!({ "preconditions": { "uid": uid } }));
        let deleted = self.call::<IgnoredAny>(Method::DELETE, &path, JSON, Some(&options)).await;
        unless(ErrorKind::Conflict, unless(ErrorKind::NotFound, deleted)).map(drop)
    }

    /// The lines of a watch on one object, from the version `since` on.
    pub(crate) async fn watch(
        &self,
        kind: Kind,
        name: &str,
        since: &str,
    ) -> Result<impl futures::AsyncBufRead + use<>> {
        let query = format!(
            "?watch=true&timeoutSeconds=60&fieldSelector=metadata.name%3D{name}&resourceVersion={}",
            escape(since)
        );
        let request = request(Method::GET, &self.path(kind, &query), JSON, None)?;
        persist(|| self.verified(|| self.client.request_stream(request.clone()))).await
    }

    /// Opens a WebSocket, with one attempt: the link has its own way of trying again.
    pub(crate) async fn upgrade(&self, path: &str) -> Result<Connection> {
        let request = request(Method::GET, path, "*/*", None)?;
        let connecting = self.verified(|| self.client.connect(request.clone()));
        timeout(PATIENCE, connecting).await.map_err(|_| silence())?.map_err(from_kube)
    }

    /// A server that has just started denies everyone until it has read the roles. So a denial
    /// stands only if a server that is ready repeats it.
    async fn verified<T, F: Future<Output = kube::Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> kube::Result<T> {
        let mut denial = match attempt().await {
            Err(kube::Error::Api(status)) if is_denial(status.code, &status.message) => status,
            other => return other,
        };
        let probe = Request::get("/readyz").body(Vec::new()).map_err(kube::Error::HttpError)?;
        if self.client.request_text(probe).await.is_ok() {
            return attempt().await;
        }
        denial.code = 503;
        Err(kube::Error::Api(denial))
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<&Value>,
    ) -> Result<T> {
        let request = request(method, path, accept, body)?;
        decode(&persist(|| self.verified(|| self.client.request_text(request.clone()))).await?)
    }
}

pub(crate) fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        SandboxError::new(ErrorKind::Other, "the API server's answer cannot be read")
            .with_source(error)
    })
}

pub(crate) fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

fn request(
    method: Method,
    path: &str,
    accept: &str,
    body: Option<&Value>,
) -> Result<Request<Vec<u8>>> {
    let content = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
    let head = Request::builder().method(method).uri(path);
    let head = head.header("accept", accept).header("content-type", content);
    let request = head.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
    request.map_err(|error| from_kube(kube::Error::HttpError(error)))
}

fn silence() -> SandboxError {
    SandboxError::new(ErrorKind::Unavailable, "the API server does not answer")
}

async fn persist<T, F: Future<Output = kube::Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, FIRST_PAUSE);
    loop {
        let error = match timeout(PATIENCE, attempt()).await.map_err(|_| silence())? {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let asked = match &error {
            kube::Error::Api(status) => status.details.as_ref().map(|it| it.retry_after_seconds),
            _ => None,
        };
        // The random part keeps clients that were refused together from coming back together.
        let share = (RandomState::new().hash_one(()) % 1024) as u32;
        let wait = Duration::from_secs(asked.unwrap_or(0).into()) + pause + pause * share / 1024;
        let error = from_kube(error);
        // Pods that are created together can also collide on their quota's counters.
        let is_passing = error.is_retryable() || error.message().contains("on resourcequotas");
        if !is_passing || Instant::now() + wait > deadline {
            return Err(error);
        }
        tracing::debug!(%error, ?wait, "trying again");
        sleep(wait).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

#[cfg(test)]
mod tests;
