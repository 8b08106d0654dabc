//! The record of what was asked, decided and done.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Instant, SystemTime};

use sandbox_core::{ErrorKind, Result, SandboxError, SessionHandle};
use serde_json::{Value, json};

use crate::ToolOutput;
use crate::mask::Mask;

const VERSION: u32 = 1;

/// Takes audit events, which are JSON objects with secrets masked.
pub trait AuditSink: Send + Sync {
    /// Records one. If a call or its decision cannot be recorded, the call does not run.
    fn record(&self, event: &Value) -> io::Result<()>;
}

impl<S: AuditSink + ?Sized> AuditSink for Arc<S> {
    fn record(&self, event: &Value) -> io::Result<()> {
        (**self).record(event)
    }
}

/// Writes each event as one line, and flushes it.
#[derive(Debug)]
pub struct JsonLines<W>(Mutex<W>);

impl<W: Write + Send> JsonLines<W> {
    /// Writes to `writer`.
    pub fn new(writer: W) -> Self {
        Self(Mutex::new(writer))
    }
}

impl JsonLines<File> {
    /// Appends to a file, which is made readable only by its owner if it is new.
    pub fn append(path: impl AsRef<Path>) -> Result<Self> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.append(true).create(true).open(&path);
        file.map(Self::new)
            .map_err(|error| SandboxError::from(error).with_subject(path.as_ref().display()))
    }
}

impl<W: Write + Send> AuditSink for JsonLines<W> {
    fn record(&self, event: &Value) -> io::Result<()> {
        let mut writer = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        writer.write_all(format!("{event}\n").as_bytes())?;
        writer.flush()
    }
}

/// The events of one call. Dropped between its call and its outcome, it records a cancellation.
pub(crate) struct Trail<'a> {
    sink: Option<&'a dyn AuditSink>,
    sandbox: Option<SessionHandle>,
    mask: Mask,
    id: String,
    started: Instant,
    open: bool,
}

impl<'a> Trail<'a> {
    pub(crate) fn new(
        sink: Option<&'a dyn AuditSink>,
        sandbox: Option<SessionHandle>,
        mask: Mask,
    ) -> Self {
        let id = sink.map(|_| uuid::Uuid::new_v4().to_string()).unwrap_or_default();
        Self { sink, sandbox, mask, id, started: Instant::now(), open: false }
    }

    pub(crate) fn begin(&mut self, fields: impl FnOnce() -> Value) -> Result<()> {
        self.record("call", fields).inspect(|()| self.open = true)
    }

    pub(crate) fn record(&self, event: &str, fields: impl FnOnce() -> Value) -> Result<()> {
        let Some(sink) = self.sink else { return Ok(()) };
        let mut line = self.mask.json(fields());
        line["version"] = VERSION.into();
        line["event"] = event.into();
        line["time"] = humantime::format_rfc3339_millis(SystemTime::now()).to_string().into();
        line["id"] = self.id.as_str().into();
        line["sandbox"] = json!(self.sandbox);
        sink.record(&line).map_err(|error| {
            SandboxError::new(ErrorKind::Other, "the audit log cannot be written")
                .with_source(error)
        })
    }

    pub(crate) fn finish(mut self, result: &Result<ToolOutput>) {
        self.outcome(|| match result {
            Ok(output) => json!({
                "outcome": if output.is_error { "error" } else { "ok" },
                "text": output.text,
                "images": output.images.len(),
                "data": output.data,
            }),
            Err(error) => {
                json!({ "outcome": "failed", "kind": error.kind(), "text": error.to_string() })
            }
        });
    }

    fn outcome(&mut self, fields: impl FnOnce() -> Value) {
        if !std::mem::take(&mut self.open) {
            return;
        }
        let recorded = self.record("outcome", || {
            let mut fields = fields();
            fields["milliseconds"] = (self.started.elapsed().as_millis() as u64).into();
            fields
        });
        // The call has had its effect, so its result must still reach the caller.
        if let Err(error) = recorded {
            tracing::error!("{error:#}");
        }
    }
}

impl Drop for Trail<'_> {
    fn drop(&mut self) {
        self.outcome(|| json!({ "outcome": "cancelled" }));
    }
}
