//! The path of every call: normalise, record, decide, run, mask.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use sandbox_core::{ErrorKind, Result, SandboxError, SandboxSession, SessionExt, SessionHandle};
use serde_json::{Value, json};

use crate::approval::{Approvals, Spent};
use crate::arguments::{nearest, normalise};
use crate::audit::Trail;
use crate::builtin::Commands;
use crate::mask::Mask;
use crate::tool::{Renames, invalid};
use crate::{
    Approval, ApprovalRequest, AuditSink, Decision, Effect, Format, ToolCall, ToolDefinition,
};
use crate::{Style, Tool, ToolContext, ToolOutput, ToolPolicy, ToolsetBuilder};

/// One sandbox's tools. Clones share everything, and calls may run concurrently.
///
/// ```
/// use sandbox_core::prelude::*;
/// use sandbox_tools::Toolset;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), SandboxError> {
/// # let sandbox = sandbox_local_fake::FakeClient::new().sandbox(&Manifest::default());
/// let tools = Toolset::standard(&sandbox)?;
/// let output = tools.call("Read", r#"{"path": "absent.txt"}"#).await?;
/// assert!(output.is_error); // Give `output.text` to the model, and carry on.
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Toolset(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) session: Arc<dyn SandboxSession>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) commands: Arc<Commands>,
    pub(crate) renames: Renames,
    pub(crate) policy: Option<Box<dyn ToolPolicy>>,
    pub(crate) audit: Option<Box<dyn AuditSink>>,
    pub(crate) isolated_by: Option<String>,
    pub(crate) approvals: Approvals,
}

pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) schema: Value,
    pub(crate) tool: Arc<dyn Tool>,
}

impl Toolset {
    /// Starts choosing tools for a session. A lazy [`Sandbox`](sandbox_core::Sandbox) starts with
    /// the first call.
    pub fn builder(session: &(impl SandboxSession + ?Sized)) -> ToolsetBuilder {
        ToolsetBuilder::new(session.to_shared())
    }

    /// All tools of [`Style::Standard`].
    pub fn standard(session: &(impl SandboxSession + ?Sized)) -> Result<Self> {
        Self::builder(session).build()
    }

    /// All tools of [`Style::OpenAi`].
    pub fn openai(session: &(impl SandboxSession + ?Sized)) -> Result<Self> {
        Self::builder(session).style(Style::OpenAi).build()
    }

    /// All tools of [`Style::Anthropic`].
    pub fn anthropic(session: &(impl SandboxSession + ?Sized)) -> Result<Self> {
        Self::builder(session).style(Style::Anthropic).build()
    }

    /// Starts the sandbox and finds out which shell it has, so that the descriptions name it and the
    /// first call is quick. This is optional.
    pub async fn prepare(&self) -> Result<()> {
        self.0.session.identity().await?;
        if self.0.entries.iter().any(|entry| entry.tool.effect() == Effect::Execute) {
            self.0.commands.shell().await?;
        }
        Ok(())
    }

    /// The tools' names.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.entries.iter().map(|entry| entry.name.as_str())
    }

    /// What to tell the model about each tool.
    pub fn definitions(&self) -> Vec<ToolDefinition> {
        let definition = |Entry { name, schema, tool }: &Entry| ToolDefinition {
            name: name.clone(),
            description: tool.description(),
            schema: schema.clone(),
            effect: tool.effect(),
        };
        self.0.entries.iter().map(definition).collect()
    }

    /// The definitions in a provider's shape.
    pub fn export(&self, format: Format) -> Vec<Value> {
        self.definitions().iter().map(|definition| definition.export(format)).collect()
    }

    /// Runs a model's call. `arguments` is an object, or its JSON text as a string.
    ///
    /// Whatever the model can act on is `Ok`, with [`is_error`](ToolOutput::is_error) set if it went
    /// wrong. `Err` means that the sandbox is lost, cannot be reached or cannot start, or that the
    /// audit log cannot be written. Dropping the future cancels the call and kills its command.
    pub async fn call(&self, name: &str, arguments: impl Into<Value>) -> Result<ToolOutput> {
        self.attempt(name, arguments.into(), None).await
    }

    /// Says yes to one call in one sandbox, to be made once within `valid_for`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use sandbox_tools::Toolset;
    /// # async fn demo(tools: &Toolset, name: &str, arguments: &str) -> sandbox_core::Result<()> {
    /// let mut output = tools.call(name, arguments).await?;
    /// if let Some(request) = &output.approval_request {
    ///     // Show `request` to the user. If they agree:
    ///     let approval = tools.approve(request, Duration::from_secs(60))?;
    ///     output = tools.call_approved(name, arguments, &approval).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn approve(&self, request: &ApprovalRequest, valid_for: Duration) -> Result<Approval> {
        let ApprovalRequest { tool, sandbox, digest, .. } = request;
        let trail = Trail::new(self.0.audit.as_deref(), Some(sandbox.clone()), Mask::default());
        let seconds = valid_for.as_secs_f64();
        trail
            .record("approval", || json!({ "tool": tool, "digest": digest, "seconds": seconds }))?;
        Ok(self.0.approvals.give(*digest, valid_for))
    }

    /// [`call`](Self::call), with an answer to the policy's question. Any attempt spends the
    /// approval, even one that fails, is cancelled, or is for another call.
    pub async fn call_approved(
        &self,
        name: &str,
        arguments: impl Into<Value>,
        approval: &Approval,
    ) -> Result<ToolOutput> {
        self.attempt(name, arguments.into(), Some(self.0.approvals.spend(approval))).await
    }

    /// Ends the persistent shell, if there is one, with its jobs. Dropping the toolset does that in
    /// the background, which a program that is about to exit cuts short. The sandbox stays, and so
    /// do the processes that the model left running.
    pub async fn close(&self) -> Result<()> {
        for entry in &self.0.entries {
            entry.tool.close().await?;
        }
        Ok(())
    }

    async fn attempt(
        &self,
        name: &str,
        arguments: Value,
        approval: Option<Spent>,
    ) -> Result<ToolOutput> {
        // A start that fails may do so with any kind of error, and none is the model's doing.
        let identity = self.0.session.identity().await;
        let mask = identity.as_ref().map(|it| Mask::new(&it.secrets)).unwrap_or_default();
        let handle = identity.as_ref().ok().map(|identity| identity.handle.clone());
        let mut trail = Trail::new(self.0.audit.as_deref(), handle, mask.clone());
        let resolved =
            identity.map(|identity| self.resolve(name, arguments.clone(), identity.handle));
        trail.begin(|| {
            let arguments = match &resolved {
                Ok(Ok((_, call))) => &call.arguments,
                Ok(Err(_)) => &arguments,
                // With no sandbox, its secrets are unknown and cannot be masked.
                Err(_) => &Value::Null,
            };
            json!({
                "tool": name,
                "arguments": arguments,
                "tools": self.names().collect::<Vec<_>>(),
                "isolation": self.isolation(),
            })
        })?;
        let result = async {
            let (tool, call) = match resolved? {
                Ok(resolved) => resolved,
                Err(mistake) => return Ok(ToolOutput::of_mistake(&mistake)),
            };
            match self.decide(&call, approval, &trail).await? {
                Decision::Allow => self.run(tool, call.arguments, &mask).await,
                Decision::Deny(reason) => Ok(ToolOutput::error(format!("Not allowed: {reason}"))),
                Decision::Ask(reason) => {
                    let (digest, reason) = (call.digest(), mask.text(&reason));
                    let output =
                        ToolOutput::error(format!("Not run, as it needs approval: {reason}"));
                    let ToolCall { tool, arguments, sandbox, .. } = call;
                    let arguments = mask.json(arguments);
                    let request = ApprovalRequest { tool, arguments, sandbox, digest, reason };
                    Ok(ToolOutput { approval_request: Some(request), ..output })
                }
            }
        };
        let result = result.await;
        trail.finish(&result);
        let output = result.map_err(|error| mask.error(error))?;
        Ok(ToolOutput { text: mask.text(&output.text), data: mask.json(output.data), ..output })
    }

    fn resolve(
        &self,
        name: &str,
        arguments: Value,
        sandbox: SessionHandle,
    ) -> Result<(&dyn Tool, ToolCall)> {
        let entry = self.0.entries.iter().find(|entry| entry.name == name).ok_or_else(|| {
            invalid(format!("there is no tool `{name:.80}`{}", nearest(name, self.names())))
                .with_hint(format!("the tools are {}", self.names().collect::<Vec<_>>().join(", ")))
        })?;
        let arguments = normalise(arguments, &entry.schema)?;
        let effect = entry.tool.effect_of(&arguments);
        Ok((&*entry.tool, ToolCall { tool: entry.name.clone(), arguments, effect, sandbox }))
    }

    async fn decide(
        &self,
        call: &ToolCall,
        approval: Option<Spent>,
        trail: &Trail<'_>,
    ) -> Result<Decision> {
        let decision = match &self.0.policy {
            Some(policy) => policy.decide(call).await,
            None => Decision::Allow,
        };
        let (decision, approved) = match (decision, approval) {
            (Decision::Ask(reason), Some(approval)) => match approval.objection(call.digest()) {
                Some(objection) => (Decision::Ask(format!("{reason} ({objection})")), false),
                None => (Decision::Allow, true),
            },
            (decision, _) => (decision, false),
        };
        trail.record("decision", || {
            let mut fields = json!(decision);
            fields["approved"] = approved.into();
            fields["digest"] = json!(call.digest());
            fields["effect"] = json!(call.effect);
            fields
        })?;
        Ok(decision)
    }

    async fn run(&self, tool: &dyn Tool, arguments: Value, mask: &Mask) -> Result<ToolOutput> {
        let Inner { session, renames, .. } = &*self.0;
        let context =
            ToolContext { session: session.clone(), mask: mask.clone(), renames: renames.clone() };
        match tool.call(arguments, context).await {
            Err(error) if self.is_for_the_model(&error).await? => {
                Ok(ToolOutput::of_mistake(&error))
            }
            result => result,
        }
    }

    async fn is_for_the_model(&self, error: &SandboxError) -> Result<bool> {
        use ErrorKind::*;
        match error.kind() {
            NotFound | AlreadyExists | IsADirectory | NotADirectory | DirectoryNotEmpty
            | OutsideWorkspace | Conflict | CheckpointNotFound | ProcessNotFound | InvalidInput
            | PatchRejected | LimitExceeded | StorageFull | CommandFailed | ConnectionRefused => {
                Ok(true)
            }
            // An engine can give these too, so ask the sandbox what no command can have spoilt.
            Other | TimedOut | PermissionDenied | Unsupported => {
                let session = self.0.session.with_file_access(sandbox_core::FileAccess::Sandbox);
                session.metadata("/").await.map(|_| true)
            }
            _ => Ok(false),
        }
    }

    fn isolation(&self) -> Value {
        let info = self.0.session.info();
        let (settings, capabilities) = (&info.settings, &info.capabilities);
        json!({
            "backend": capabilities.backend,
            "kind": capabilities.isolation,
            "asserted": self.0.isolated_by,
            "image": settings.image(),
            "user": settings.user(),
            "network": settings.network(),
            "file_access": info.file_access,
            "read_only_root": settings.read_only_root(),
            "add_capabilities": settings.add_capabilities(),
            "mounts": settings.mounts(),
            "secrets": settings.secrets(),
            "unenforced": capabilities.unenforced_defaults(settings),
        })
    }
}

impl fmt::Debug for Toolset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}
